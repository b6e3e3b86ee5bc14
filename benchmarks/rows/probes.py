"""The probes, beside the same passes through transformers' own models. Each side loads its model and its data."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from scipy.stats import spearmanr

import knowlink
from knowlink.formats.bear import OBJECT, SUBJECT, read_questions
from knowlink.formats.tables import SIMILARITIES, rows_in
from rows import Bench, Row, best_of, timed

_QUESTIONS, _BATCH = 30, 64


def rows(bench: Bench, encoder: Path) -> Iterator[Row]:
    """Time questions and word similarity, with an encoder that has a masked-word head."""
    bear, simlex = bench.data / "probes/bear", bench.data / "probes/simlex.tsv.gz"
    seconds = timed(partial(knowlink.probe, encoder, facts=bear, limit=_QUESTIONS))
    peer = "transformers' masked-word model, each distinct statement once"
    yield Row(
        "probe, facts", "Python", "BEAR", _QUESTIONS, "questions", seconds, peer, timed(partial(_ask, encoder, bear))
    )

    found = {}
    seconds, peer_seconds = best_of(
        partial(timed, lambda: found.update(knowlink.probe(encoder, similarity=simlex)["similarity"]["all"])),
        partial(timed, lambda: found.update(peer=_correlate(encoder, simlex))),
        repeats=2,
    )
    quality = round(100 * found["spearman"], 1), round(100 * found["peer"], 1)
    peer = "transformers' encoder, each distinct word once"
    yield Row(
        "probe, similarity", "Python", "SimLex-999", found["count"], "pairs", seconds, peer, peer_seconds, quality
    )


def _batches(tokenizer: transformers.PreTrainedTokenizerBase, texts: set[str]) -> Iterator[tuple[list[str], dict]]:
    ordered = sorted(texts, key=lambda text: (len(tokenizer.tokenize(text)), text))
    for first in range(0, len(ordered), _BATCH):
        yield (some := ordered[first : first + _BATCH]), tokenizer(some, padding=True, return_tensors="pt")


@torch.inference_mode()
def _ask(encoder: Path, folder: Path) -> None:
    """Find the log-probabilities at the masks of the questions that knowlink samples. No answer is picked."""
    model = transformers.AutoModelForMaskedLM.from_pretrained(encoder)
    tokenizer, every = transformers.AutoTokenizer.from_pretrained(encoder), list(read_questions(folder))
    statements = {
        template.replace(SUBJECT, question.subject).replace(OBJECT, tokenizer.mask_token * pieces)
        for question in (every[n] for n in np.random.default_rng(0).permutation(len(every))[:_QUESTIONS])
        for pieces in set(map(len, tokenizer(list(question.options), add_special_tokens=False).input_ids))
        for template in question.templates
    }
    for _, batch in _batches(tokenizer, statements):
        model(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id].log_softmax(1)


@torch.inference_mode()
def _correlate(encoder: Path, file: Path) -> float:
    model, vectors = transformers.AutoModel.from_pretrained(encoder), {}
    tokenizer, pairs = transformers.AutoTokenizer.from_pretrained(encoder), list(rows_in(file, SIMILARITIES))
    for words, batch in _batches(tokenizer, {word for row in pairs for word in row.cells[:2]}):
        vectors.update(zip(words, (model(**batch)[0] * batch["attention_mask"][..., None]).sum(1), strict=True))
    sides = (torch.stack([vectors[row.cells[side]] for row in pairs]) for side in (0, 1))
    return float(spearmanr(torch.cosine_similarity(*sides), [row.number(2) for row in pairs])[0])
