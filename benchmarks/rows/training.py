"""Training, prediction and probes. Both sides use MiniLM-L6 in fp32 without dropout, and read the same text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import transformers
from recipes import runs

import knowlink
from knowlink.encode.export import ENGLISH, model_folder
from knowlink.encode.pretrained import quiet_transformers
from knowlink.inject.lesson import Pretraining
from knowlink.inject.recipes import BUILT_IN
from knowlink.train.tower import Tower
from rows import Bench, Row, graphs, probes, tasks
from rows.steps import NO_DROPOUT, step_seconds, trainer_seconds

BATCH_TOKENS, LENGTH, STEPS = 1024, 128, 7
BASELINE = "transformers' Trainer on masked words, as many tokens"

_DOCUMENTS = 60


def rows(bench: Bench) -> Iterator[Row]:
    """Time each recipe, the linker's training, each task, TransE and the probes."""
    with quiet_transformers(), _without_warnings():
        encoder = _with_head(bench.scratch / "masked-words")
        pace = _trainer_pace(bench, encoder)
        yield from _recipes(bench, encoder, pace)
        yield _linker(bench, pace)
        yield from tasks.rows(bench)
        yield from graphs.rows(bench)
        yield from probes.rows(bench, encoder)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Runs this short draw notes that say nothing of speed."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _with_head(folder: Path) -> Path:
    """Save MiniLM with a masked-word head, which it lacks. A random one costs what a trained one does."""
    transformers.AutoModelForMaskedLM.from_pretrained(model_folder(ENGLISH)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model_folder(ENGLISH)).save_pretrained(folder)
    return folder


def _trainer_pace(bench: Bench, encoder: Path) -> float:
    """Return the baseline's seconds a token. Its text is packed, so it has no padding at all."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    documents = islice(knowlink.read_documents(bench.data / "pretraining/wikipedia-en.jsonl.gz"), _DOCUMENTS)
    ids = tokenizer(
        " ".join(each.text for each in documents), truncation=True, max_length=STEPS * BATCH_TOKENS
    ).input_ids
    return trainer_seconds(
        transformers.AutoModelForMaskedLM.from_pretrained(encoder, **NO_DROPOUT),
        transformers.DataCollatorForLanguageModeling(tokenizer),
        [{"input_ids": ids[first : first + LENGTH]} for first in range(0, len(ids), LENGTH)],
        BATCH_TOKENS // LENGTH,
        bench.scratch,
    ) / len(ids)


def _recipes(bench: Bench, encoder: Path, pace: float) -> Iterator[Row]:
    run = {"encoder": encoder, "steps": STEPS, "batch_tokens": BATCH_TOKENS, "length": LENGTH, "precision": "fp32"}
    for name in BUILT_IN:
        given: dict[str, Any] = runs(bench.data, bench.scratch)[name]
        text = "Wikipedia" if "kb" not in given else given["kb"].parent.name
        given["corpus"] = list(islice(knowlink.read_documents(given["corpus"]), _DOCUMENTS))
        if "vectors" in given:
            knowlink.embed(given["vectors"], kb=given["kb"], dimensions=100, epochs=1)
        # Scoring is not timed, and would take longer than the steps.
        with step_seconds() as seconds, patch.object(Pretraining, "evaluate", lambda _: {}):
            tokens = knowlink.pretrain(bench.scratch / "taught", overwrite=True, **given | run)["tokens"]
        yield Row(f"pretrain, {name}", "Python", text, tokens, "tokens", sum(seconds), BASELINE, tokens * pace)


def _linker(bench: Bench, pace: float) -> Row:
    folder, forward, tokens = bench.data / "linking/ncbi", Tower.forward, []

    def counting(tower: Tower, ids: list[list[int]], *types: Any) -> Any:
        if (states := forward(tower, ids, *types)).requires_grad:
            tokens.append(len(states))
        return states

    kb, corpus = folder / "kb.jsonl.gz", list(islice(knowlink.read_documents(folder / "train.jsonl.gz"), _DOCUMENTS))
    with step_seconds() as seconds, patch.object(Tower, "forward", counting):
        knowlink.train_encoder(
            bench.scratch / "tuned", kb, corpus, lang="en", steps=STEPS, batch_tokens=BATCH_TOKENS, precision="fp32"
        )
    return Row("train", "Python", folder.name, sum(tokens), "tokens", sum(seconds), BASELINE, sum(tokens) * pace)
