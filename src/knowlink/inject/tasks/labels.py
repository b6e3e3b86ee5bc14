"""The tasks that label a whole example: classification, relations and entity typing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.documents import Document
from knowlink.inject.items import Item
from knowlink.inject.models.reading import Reading
from knowlink.inject.tasks import metrics
from knowlink.inject.tasks.base import DECIMALS, Case, Label, Task, answered, as_array, field, name_of, second_text
from knowlink.train.tower import pool

_Label = Annotated[str, Meta(pattern=r"\S")] | int | bool
# What TACRED, NYT and SemEval call the absence of a relation. By custom, F1 does not count it.
_NO_RELATION = frozenset({"no_relation", "no relation", "na", "none", "other"})


class _Labelling(Task):
    """Reads an example's summary, and the mean of each marked span."""

    marks = ""

    @classmethod
    def case(cls, document: Document) -> Case:
        mentions = document.mentions or []
        if len(mentions) != len(cls.markers):
            raise document.error(f'its "mentions" must be {cls.marks}, but it has {len(mentions)}')
        return Case([document], 0, [(each.start, each.end) for each in mentions])

    def new_head(self, width: int) -> nn.Module:
        return nn.Linear(width * (1 if self.first else 1 + len(self.markers)), len(self.labels))

    def logits(self, reading: Reading) -> Tensor:
        """Return (items, labels)."""
        spans = () if self.first else zip(*(item.marked for item in reading.items), strict=True)
        return self.head(
            torch.cat([reading.summary, *(pool(reading.words, *reading.ranges(each)) for each in spans)], 1)
        )


class Classify(_Labelling):
    """Gives a text, or a pair of them, one label."""

    name, metric = "classify", "accuracy"

    @classmethod
    def case(cls, document: Document) -> Case:
        """Read `text_pair` too, if there is one."""
        pair = field(document, "text_pair", str | None, "a text")
        return Case([document] if pair is None else [document, second_text(document, pair)])

    @classmethod
    def gold(cls, document: Document) -> Label:
        """Return the label."""
        return field(document, "label", _Label, "a name or a whole number")

    @classmethod
    def labels_of(cls, documents: Sequence[Document]) -> list[Label]:
        """List the classes."""
        if len(labels := _distinct(map(cls.gold, documents))) < 2:
            raise ValueError(f"every example has the label {labels[0]!r}")
        return labels

    @classmethod
    def tally(cls, document: Document, answered: Document) -> metrics.Tally:
        """Count accuracy, and F1 over the labels that count."""
        gold, found = (name_of(cls.gold(each)) for each in (document, answered))
        return {"accuracy": (gold == found, 1)} | metrics.overlap(cls._counted(gold), cls._counted(found))

    @classmethod
    def _counted(cls, label: str) -> set[tuple[str]]:
        return {(label,)}

    def lessons(self, item: Item) -> Iterator[tuple[Item, Any]]:
        """Ask for the class."""
        yield item, self.numbers[name_of(self.gold(item.document))]

    def loss(self, reading: Reading, targets: Sequence[int]) -> Tensor:
        """Take the cross-entropy."""
        logits = self.logits(reading)
        return functional.cross_entropy(logits, torch.as_tensor(targets, device=logits.device))

    def answers(self, reading: Reading) -> Iterator[Document]:
        """Give the likeliest class."""
        for item, chances in zip(reading.items, as_array(self.logits(reading).softmax(1)), strict=True):
            best = int(chances.argmax())
            yield answered(item.document, label=self.labels[best], label_score=round(float(chances[best]), DECIMALS))


class Relation(Classify):
    """Labels the relation from one mention to another."""

    name, metric, markers, marks = "relation", "f1", ("[HD]", "[TL]"), "two, the head and then the tail"

    @classmethod
    def case(cls, document: Document) -> Case:
        """Mark the head and the tail."""
        return super(Classify, cls).case(document)

    @classmethod
    def _counted(cls, label: str) -> set[tuple[str]]:
        return set() if label.lower() in _NO_RELATION else {(label,)}


class Typing(_Labelling):
    """Gives a mention any number of labels."""

    name, markers, marks = "typing", ("[ENT]",), "just the one to type"

    @classmethod
    def gold(cls, document: Document) -> list[Label]:
        """Return the labels."""
        return field(document, "labels", list[_Label], "a list of names")

    @classmethod
    def labels_of(cls, documents: Sequence[Document]) -> list[Label]:
        """List the types."""
        if not (labels := _distinct(label for each in documents for label in cls.gold(each))):
            raise ValueError("no example has a label")
        return labels

    @classmethod
    def tally(cls, document: Document, answered: Document) -> metrics.Tally:
        """Count F1 over the labels, and as accuracy how often the whole set is right."""
        gold, found = ({(name_of(label),) for label in cls.gold(each)} for each in (document, answered))
        return metrics.overlap(gold, found) | {"accuracy": (gold == found, 1)}

    def lessons(self, item: Item) -> Iterator[tuple[Item, Any]]:
        """Ask for the types."""
        yield item, [self.numbers[name_of(label)] for label in self.gold(item.document)]

    def loss(self, reading: Reading, targets: Sequence[list[int]]) -> Tensor:
        """Add up each type's binary cross-entropy."""
        logits = self.logits(reading).float()
        truth = torch.zeros_like(logits)
        for row, numbers in zip(truth, targets, strict=True):
            row[numbers] = 1
        return functional.binary_cross_entropy_with_logits(logits, truth, reduction="sum") / len(targets)

    def answers(self, reading: Reading) -> Iterator[Document]:
        """Give each type that is more likely than not."""
        for item, chances in zip(reading.items, as_array(self.logits(reading).sigmoid()), strict=True):
            chosen = np.flatnonzero(chances > 0.5)
            scores = [round(float(chances[number]), DECIMALS) for number in chosen]
            yield answered(item.document, labels=[self.labels[number] for number in chosen], label_scores=scores)


def _distinct(labels: Iterable[Label]) -> list[Label]:
    named = {name_of(label): label.strip() if isinstance(label, str) else label for label in labels}
    return [named[name] for name in sorted(named)]
