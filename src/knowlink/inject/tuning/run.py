"""One fine-tuning run, from checked examples to its scores."""

import time
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from accelerate import Accelerator
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.documents import Document
from knowlink.data.errors import InputError
from knowlink.inject.entity_vectors import NEEDS_VECTORS
from knowlink.inject.items import ID, Item
from knowlink.inject.models import kbert
from knowlink.inject.models.encoder import KnowledgeEncoder, load
from knowlink.inject.tasks.base import Task, name_of
from knowlink.inject.tasks.metrics import Tally
from knowlink.inject.tuning.facts import dealt_anew
from knowlink.inject.tuning.gold import informed_share, scores
from knowlink.inject.tuning.lesson import Finetuning
from knowlink.inject.tuning.model import TaskModel
from knowlink.inject.tuning.preparer import Preparer
from knowlink.inject.tuning.settings import Settings
from knowlink.inject.tuning.sources import Sources
from knowlink.train.loop import Loop
from knowlink.train.output import stamp

Splits = Mapping[str, Sequence[Document]]


def check_pairing(task: type[Task], inject: str | None) -> None:
    """Refuse an injection that a task cannot take."""
    if inject and task.name == "srl":
        raise InputError(f"the task srl takes no --inject {inject}: it trains the plain tagger that sembert reads")


def digest(documents: Iterable[Document]) -> str:
    """Hash examples, but not their ids, which may hold their file's name."""
    state = blake2b(digest_size=16)
    for document in documents:
        state.update(replace(document, id="-").to_json())
    return state.hexdigest()


def identity(task: type[Task], folder: Path, splits: Splits, sources: Sources, settings: Settings) -> bytes:
    """Describe all that a run depends on."""
    data = {name: digest(documents) for name, documents in splits.items()}
    return msgspec.json.encode([task.name, stamp(folder), data, sources.identity(settings.inject), settings])


def set_up(
    task: type[Task], folder: Path, sources: Sources, settings: Settings, notes: list[str]
) -> tuple[KnowledgeEncoder, Preparer]:
    """Load an encoder, and ready it for the injection."""
    encoder = load(folder, head=False)
    if settings.inject == "kbert":
        kbert.check_family(encoder)
    if settings.inject == "ernie-thu":
        if sources.given.vectors is not None or not encoder.fusion:
            if not sources.vectors:
                raise InputError(f"ernie-thu {NEEDS_VECTORS}, or an encoder from `pretrain --recipe ernie-thu`")
            if bool(encoder.fusion) & encoder.fuse(sources.vectors):
                notes.append("the encoder's entity layers start afresh, since they were trained for other vectors")
        if settings.shuffled and encoder.fusion:
            encoder.fusion.rows = dealt_anew(encoder.fusion.rows, settings.seed)
    elif encoder.fusion:
        encoder.fusion = None
        notes.append("the encoder's entity layers are dropped; --inject ernie-thu uses them")
    return encoder, Preparer(encoder, task, settings, sources)


class Run:
    """Prepares the splits, of which one is `train`; then trains, and scores the others.

    Attributes:
        notes: What the user should know of the run.
        tallies: After `train`, each scored example's, by split.
    """

    def __init__(self, task: type[Task], folder: Path, splits: Splits, sources: Sources, settings: Settings) -> None:
        self.notes, self.tallies = list[str](), dict[str, list[Tally]]()
        try:
            labels = task.labels_of(splits["train"])
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"there is nothing to learn: {error}", _file_of(splits["train"])) from None
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            encoder, preparer = set_up(task, folder, sources, settings, self.notes)
            self._items = {name: _prepared(preparer, name, documents) for name, documents in splits.items()}
            # Seeded again, so that the head starts alike whatever the injection drew.
            torch.manual_seed(settings.seed)
            self.model = TaskModel(encoder, preparer, labels)
        train = self._items["train"]
        ids = np.concatenate([np.concatenate(item.windows)[item.places, ID] for item in train])
        preparer.layout.check_script(ids, _file_of(splits["train"]))
        scored = sum(item.size for name, items in self._items.items() if name != "train" for item in items)
        self.lesson = Finetuning(self.model, train, self._items.get("dev", []), scored)
        self.notes += [*sources.notes, *self.model.task.notes(train)]
        self.notes += self.model.doubts({"with_knowledge": informed_share(train)}, "train")
        if len({name_of(each).casefold() for each in labels}) < len(labels):
            self.notes.append("some labels differ only in case, and are learned as different ones")

    def train(self, accelerator: Accelerator, checkpoint: Path, tokens: int | None = None) -> dict[str, Any]:
        """Train for as long as the settings say, or on so many `tokens`, and return the report."""
        lesson, settings, started = self.lesson, self.model.settings, time.monotonic()
        a_step = lesson.tokens / lesson.batches
        schedule = replace(settings, steps=max(1, round(tokens / a_step))) if tokens else settings
        standing = Loop(lesson, schedule, accelerator, checkpoint, started + 60 * settings.minutes).run()
        lesson.finish()
        report = {
            "task": self.model.task.name,
            "inject": settings.inject,
            "metric": self.model.task.metric,
            "labels": self.model.task.labels,
            "steps": standing.total,
            "kept_step": standing.best.step if lesson.keeps_best else standing.total,
            "epochs": round(standing.total / lesson.batches, 2),
            "batch_tokens": lesson.batch_tokens,
            "tokens": round(standing.total * a_step),
            "training_seconds": round(time.monotonic() - started, 2),
            "train": {"examples": len(self._items["train"]), "with_knowledge": informed_share(self._items["train"])},
        }
        report |= {name: self._scored(name) for name in self._items if name != "train"}
        return report | {"notes": self.notes, "settings": msgspec.to_builtins(settings)}

    def _scored(self, name: str) -> dict[str, Any]:
        """Score a split; and apart, its examples that are not in train too, if some are."""
        items = self._items[name]
        tallies = self.tallies[name] = self.model.tallies(items)
        trained = {self._input(item) for item in self._items["train"]}
        new = [number for number, item in enumerate(items) if self._input(item) not in trained]
        figures = scores(items, tallies)
        if len(new) < len(items):
            figures["not_in_train"] = scores([items[n] for n in new], [tallies[n] for n in new]) if new else None
        self.notes += self.model.doubts(figures, name)
        return figures

    def _input(self, item: Item) -> tuple[Any, ...]:
        case = self.model.task.case(item.document)
        return *(part.text for part in case.parts), *case.marked


def _prepared(preparer: Preparer, name: str, documents: Sequence[Document]) -> list[Item]:
    tracked = progress.tracked(documents, f"Preparing {name}", len(documents))
    return [item for batch in preparer.batches(tracked, learn_roles=name == "train") for item in batch]


def _file_of(documents: Sequence[Document]) -> str:
    return documents[0].origin.rpartition(":")[0] or documents[0].origin
