"""An objective is an example builder, a head and a loss."""

from collections.abc import Iterable, Sequence, Set
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.arrays import Array, offsets
from knowlink.data.errors import InputError
from knowlink.inject.examples import Draft, Example, Targets
from knowlink.inject.material import Material
from knowlink.inject.spool import Split
from knowlink.inject.texts import Text

NEEDS_MENTIONS = "needs mentions in several passages, from labels, from --index or from the names of --kb"


class LackingError(InputError):
    """The data lacks what an objective needs. The message goes on from "it"."""


class Asked(NamedTuple):
    """A batch's targets.

    Attributes:
        states: Those at each target's places, side by side: (targets, reads * width).
        labels: (targets,), like `extra`.
    """

    states: Tensor
    labels: Tensor
    extra: Tensor


class Objective(nn.Module):  # type: ignore[misc]
    """Labels places in an example, and scores their states by cross-entropy.

    A new objective needs only a `name`, its `classes` and `mark`.

    Attributes:
        classes: The names of the classes, which labels index. An objective with its own `logits` may have none.
        short: The paper's abbreviation, which `without` takes too.
        reads: How many places' states the head reads for one target.
        inputs: Which of the user's inputs it has a use for. With `mentions`, unlabelled text is linked for it.
        optional: Whether data that lacks what it needs only leaves it out of the run, and is no error.
        role: What no two objectives of one batch may both do.
        source: The records that its examples are drawn from, if not every passage of the corpus.
        own_data: Whether those are no passages, so that its batch means nothing without it.
        needs_masks: Whether it reads which pieces another objective of its batch masked.
    """

    name: ClassVar[str]
    short: ClassVar[str] = ""
    classes: Sequence[str] = ()
    reads: ClassVar[int] = 1
    inputs: ClassVar[Set[str]] = frozenset()
    optional: ClassVar[bool] = False
    role: ClassVar[str] = ""
    own_data: ClassVar[bool] = False
    needs_masks: ClassVar[bool] = False

    class Options(msgspec.Struct):
        """The objective's settings, which a user gives as `name.option`."""

    def __init__(self, material: Material, options: Any) -> None:
        super().__init__()
        self.material, self.options = material, options
        self.source: Split[Any] | None = None
        self.prepare()
        self.head = self.new_head()

    @classmethod
    def uses(cls, options: Any) -> Set[str]:
        """Name the inputs that it has a use for with these options."""
        return cls.inputs

    def prepare(self) -> None:
        """Read the data that it needs, or raise LackingError."""

    def new_head(self) -> nn.Module:
        """Make the weights that are its own."""
        if isinstance(self.classes, str) or len(self.classes) < 2:
            raise InputError(f"{self.name}: its classes must be two names or more, not {self.classes!r}")
        return nn.Linear(self.reads * self.material.model.width, len(self.classes))

    def shown(self, text: str) -> str:
        """Change the text that the model reads, but not its length."""
        return text

    def mark(self, example: Example, rng: Generator) -> Targets | None:
        """Say what to ask of an example, if anything. It may also corrupt the example."""
        raise NotImplementedError(f"{self.name} needs a method mark(example, rng)")

    def checked(self, targets: Targets | None, example: Example) -> Targets:
        """Refuse targets that would be misread, or fail later with no word of their cause."""
        if targets is None or not len(targets.places) + len(targets.labels):
            return Targets([], [])
        places, labels = np.asarray(targets.places), np.asarray(targets.labels)
        if places.dtype.kind not in "iu" or places.min() < 0 or places.max() >= len(example):
            raise InputError(f"{self.name}: places must be whole numbers below the example's length, not {places[:5]}")
        if places.size != self.reads * labels.size:
            raise InputError(f"{self.name}: it gives {labels.size} labels, but {places.size} places")
        if labels.dtype.kind not in "iub" or labels.min() < 0 or (self.classes and labels.max() >= len(self.classes)):
            raise InputError(f"{self.name}: each label must be an index of its classes, not {labels[:5]}")
        return targets

    def asked(self, examples: Sequence[Example], states: Tensor) -> Asked | None:
        """Gather a batch's targets, if it has any, from the states of all its pieces in a row: (pieces, width)."""
        starts, rows = offsets(np.array([len(each) for each in examples])), []
        for start, example in zip(starts, examples, strict=False):
            places, labels, extra, _ = example.targets[self.name]
            if count := len(labels):
                rows.append((start + np.reshape(places, (count, -1)), labels, [0] * count if extra is None else extra))
        if not rows:
            return None
        columns = [
            torch.as_tensor(np.concatenate(each), device=states.device).long() for each in zip(*rows, strict=True)
        ]
        return Asked(functional.embedding(columns[0], states).flatten(1), *columns[1:])

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Return the scores, (targets, classes), and the right column of each row, (targets,)."""
        return self.head(asked.states), asked.labels

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Put an example's targets into words, for a preview."""
        for number, name in enumerate(self.classes):
            if pieces := [
                example.piece(np.ravel(at)[0])
                for at, label in zip(targets.places, targets.labels, strict=True)
                if label == number
            ]:
                yield f"{name}: {' '.join(pieces)}"

    def taught(self) -> Iterable[Array]:
        """Give the keys of the pairs or facts that it trains on, besides those in the corpus."""
        return ()


class InputObjective(Objective):
    """An objective that draws its batch's inputs itself."""

    role = "draw the input"

    def drafts(self, items: Sequence[Any], rng: Generator) -> list[Draft]:
        """Make a batch's inputs from records of the source."""
        drafts = [draft for item in items if (draft := self.draft(item, rng))]
        if not all(isinstance(text, Text) for draft in drafts for text in draft.texts):
            raise InputError(f"{self.name}: a draft needs a list of Text objects; wrap a string as Text(string)")
        return drafts or [Draft([Text("")])]

    def draft(self, item: Any, rng: Generator) -> Draft | None:
        """Make one input, or None to skip, from a passage unless the objective has a source of its own."""
        raise NotImplementedError(f"{self.name} needs a method draft(passage, rng)")


class SentenceObjective(InputObjective):
    """Classifies a whole input, by its pooled first token. A new one needs a `name`, `classes` and `draft`."""

    def new_head(self) -> nn.Module:
        """Make a linear layer, after a pooler of its own if the encoder has none."""
        width = self.material.model.width
        self.pooler = None if getattr(self.material.model.encoder, "pooler", None) else nn.Linear(width, width)
        return super().new_head()

    def mark(self, example: Example, rng: Generator) -> Targets | None:
        """Ask for the draft's label."""
        return None if example.label is None else Targets([0], [example.label])

    def pooled(self, states: Tensor) -> Tensor:
        """Pass the first tokens' states, (inputs, width), through a dense layer and tanh."""
        pooler = self.pooler or self.material.model.encoder.pooler
        return torch.tanh(getattr(pooler, "dense", pooler)(states))

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Score the pooled states."""
        return self.head(self.pooled(asked.states)), asked.labels

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Name the class."""
        return [self.classes[targets.labels[0]]]
