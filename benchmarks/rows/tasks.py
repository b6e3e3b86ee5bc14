"""Fine-tuning and prediction, for each task and each injection.

The peer has the same encoder, with transformers' own head for the kind of task. It has no knowledge to inject.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers

import knowlink
from knowlink import Document
from knowlink.encode.export import ENGLISH, model_folder
from knowlink.formats.tasks import examples_in
from knowlink.inject.tasks import TASKS
from rows import Bench, Row, best_of, pipelines, timed
from rows.steps import NO_DROPOUT, step_seconds, trainer_seconds


class Set(NamedTuple):
    """A task's data, the peer's kind of head, and how many batches to train on and to answer."""

    folder: str
    head: str
    batches: int
    answered: int


SETS = {
    "classify": Set("rte", "SequenceClassification", 3, 6),
    "ner": Set("wnut17", "TokenClassification", 8, 12),
    "typing": Set("open-entity", "SequenceClassification", 6, 12),
    "relation": Set("wiki80", "SequenceClassification", 6, 12),
    "qa": Set("squad", "QuestionAnswering", 2, 3),
    "srl": Set("srl", "TokenClassification", 24, 18),
}
INJECTED = {"kbert": "relation", "ernie-thu": "relation", "sembert": "classify"}

_ALONE, _DRAWN_FROM = 10, 2000
# So high that a few steps teach the role tagger to find predicates: finding none would be quick.
_RATE = 2e-3


def rows(bench: Bench) -> Iterator[Row]:
    """Time each task, and then each injection beside its task's peer."""
    trained = {}
    for task in SETS:
        trained[task] = _train_peer(bench, task)
        yield from _in_python(bench, task, trained[task], {})
        yield from _by_command(bench, task)
    wiki = bench.data / "tasks/wiki80"
    knowlink.embed(vectors := bench.scratch / "wiki80-vectors", kb=wiki / "kb.jsonl.gz", dimensions=100, epochs=1)
    knowledge = {
        "kbert": {"kb": wiki / "kb.jsonl.gz", "relations": wiki / "relations.tsv.gz"},
        "ernie-thu": {"vectors": vectors},
        "sembert": {"roles": bench.scratch / "srl"},
    }
    for inject, task in INJECTED.items():
        yield from _in_python(bench, task, trained[task], {"inject": inject} | knowledge[inject])


@cache
def _examples(bench: Bench, task: str, split: str) -> list[Document]:
    """Draw batches that are each of like length, from short to long, and shuffle their examples.

    In a random sample so small, the peer would pad far more than it does in a whole split.
    """
    chosen, size = SETS[task], pipelines.BATCH
    (file,) = (bench.data / "tasks" / chosen.folder).glob(f"{split}.json*")
    documents = list(islice(examples_in(file), _DRAWN_FROM))
    order = pipelines.by_length(_tokenizer(), [pipelines.texts(task, each.to_dict()) for each in documents])
    parts = np.array_split(order, chosen.batches if split == "train" else chosen.answered)
    middles = np.concatenate([part[max(0, len(part) - size) // 2 :][:size] for part in parts])
    return [documents[n] for n in np.random.default_rng(0).permutation(middles)]


@cache
def _tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(model_folder(ENGLISH))


def _train_peer(bench: Bench, task: str) -> float:
    """Save the peer's model, and return its seconds. Its targets are all the first class, which costs the same."""
    head, documents = SETS[task].head, _examples(bench, task, "train")
    tokenizer, labels, examples = _tokenizer(), TASKS[task].labels_of(documents), []
    for document in documents:
        tokens = tokenizer(*pipelines.texts(task, document.to_dict()), truncation=True)
        targets = {
            "SequenceClassification": {"labels": 0},
            "TokenClassification": {"labels": [0] * len(tokens.input_ids)},
            "QuestionAnswering": {"start_positions": 0, "end_positions": 0},
        }
        examples.append({**tokens, **targets[head]})
    is_tagger = head == "TokenClassification"
    names = ["O", *(f"{side}-{each}" for each in labels for side in "BI")] if is_tagger else labels
    shape = {} if task == "qa" else {"id2label": dict(enumerate(map(str, names)))}
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(model_folder(ENGLISH), **shape, **NO_DROPOUT)
    collator = transformers.DataCollatorForTokenClassification if is_tagger else transformers.DataCollatorWithPadding
    seconds = trainer_seconds(model, collator(tokenizer), examples, pipelines.BATCH, bench.scratch)
    for each in (model, tokenizer):
        each.save_pretrained(bench.scratch / f"{task}-peer")
    return seconds


def _in_python(bench: Bench, task: str, peer_seconds: float, knowledge: dict[str, Any]) -> Iterator[Row]:
    """Train for an epoch in as many steps as the peer, and predict with the result."""
    chosen, inject, train = SETS[task], knowledge.get("inject"), _examples(bench, task, "train")
    folder, name = bench.scratch / (inject or task), f"{task} with {inject}" if inject else task
    read = knowlink.preview_task(task, ENGLISH, train, count=len(train), length=512, **knowledge)
    batch_tokens = round(sum(len(each.tokens) for each in read) / chosen.batches)
    run = {"steps": chosen.batches, "batch_tokens": batch_tokens, "length": 512, "dropout": False, "precision": "fp32"}
    with step_seconds() as seconds:
        report = knowlink.finetune(folder, task, ENGLISH, train, learning_rate=_RATE, **run, **knowledge)
    assert report["epochs"] == 1 and bool(report["train"]["with_knowledge"]) == bool(inject), report
    caveat = ", with no knowledge" if inject else ", one tag a token" if task == "srl" else ""
    peer = f"transformers' Trainer{caveat}"
    yield Row(f"finetune, {name}", "Python", chosen.folder, len(train), "examples", sum(seconds), peer, peer_seconds)

    records = [each.to_dict() for each in _examples(bench, task, "test")]
    answer, peer = pipelines.answerer(task, bench.scratch / f"{task}-peer"), _predictor(task) + caveat
    with knowlink.TaskModel.open(folder) as model:
        few = records[:_ALONE]
        alone = best_of(
            partial(timed, lambda: list(map(model.predict, few))),
            partial(timed, lambda: [answer([each]) for each in few]),
            repeats=2,
        )
        many = timed(lambda: list(model.predict_many(records))), timed(lambda: answer(records))
    for input, count, (ours, theirs) in (("one at a time", len(few), alone), ("many", len(records), many)):
        yield Row(f"predict, {name}", "Python", f"{chosen.folder}, {input}", count, "examples", ours, peer, theirs)


def _by_command(bench: Bench, task: str) -> Iterator[Row]:
    """Time whole processes, from their start."""
    documents, file = _examples(bench, task, "test"), bench.scratch / "examples.jsonl"
    ours = ["-m", "knowlink", "predict", bench.scratch / task, file]
    theirs = ["-P", pipelines.__file__, task, bench.scratch / f"{task}-peer", file]
    for count in (1, len(documents)):
        knowlink.write_documents(file, documents[:count])
        seconds, peer_seconds = (_process_seconds(each, count) for each in (ours, theirs))
        input = f"{SETS[task].folder}, {'one example' if count == 1 else f'{count} examples'}"
        yield Row(f"predict, {task}", "command", input, count, "", seconds, _predictor(task), peer_seconds)


def _process_seconds(arguments: list[str | Path], answers: int) -> float:
    def run() -> None:
        done = subprocess.run([sys.executable, *arguments], capture_output=True)
        assert len(done.stdout.splitlines()) == answers, done.stderr.decode()

    return timed(run)


def _predictor(task: str) -> str:
    return "transformers' model in sorted batches" if task == "qa" else "transformers' pipeline in sorted batches"
