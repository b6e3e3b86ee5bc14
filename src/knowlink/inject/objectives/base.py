"""An objective is an example builder, a head and a loss."""

from collections.abc import Iterable, Sequence, Set
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from knowlink.data.arrays import Array
from knowlink.data.errors import InputError
from knowlink.inject.examples import Draft, Example, Targets
from knowlink.inject.material import Material
from knowlink.inject.spool import Split

NEEDS_MENTIONS = "needs mentions: give a labelled corpus, or --index, or a --kb whose names are in the text"


class LackingError(InputError):
    """The data lacks what an objective needs. The message goes on from "it"."""


class Asked(NamedTuple):
    """A batch's targets: for each, the states at its places side by side, its label and its extra number."""

    states: Tensor
    labels: Tensor
    extra: Tensor


class Objective(nn.Module):  # type: ignore[misc]
    """Labels places in an example, and scores their states by cross-entropy.

    A new objective needs only a `name`, its `classes` and `mark`.

    Attributes:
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
    classes: Sequence[str] = ("no", "yes")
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
        return nn.Linear(self.reads * self.material.model.width, len(self.classes))

    def shown(self, text: str) -> str:
        """Change the text that the model reads, but not its length."""
        return text

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Say what to ask of an example, which it may also corrupt."""
        raise NotImplementedError

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Return a row of scores for each target, and the right column of each."""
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
        return [self.draft(item, rng) for item in items]

    def draft(self, item: Any, rng: Generator) -> Draft:
        """Make one input, from a passage unless the objective has a source of its own."""
        raise NotImplementedError


class SentenceObjective(InputObjective):
    """Classifies a whole input, by its pooled first token. A new one needs a `name`, `classes` and `draft`."""

    def new_head(self) -> nn.Module:
        """Make a linear layer, after a pooler of its own if the encoder has none."""
        width = self.material.model.width
        self.pooler = None if getattr(self.material.model.encoder, "pooler", None) else nn.Linear(width, width)
        return super().new_head()

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Ask for the draft's label."""
        return Targets([0], [example.label])

    def pooled(self, states: Tensor) -> Tensor:
        """Pass the first tokens' states through a dense layer and tanh."""
        pooler = self.pooler or self.material.model.encoder.pooler
        return torch.tanh(getattr(pooler, "dense", pooler)(states))

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Score the pooled states."""
        return self.head(self.pooled(asked.states)), asked.labels

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Name the class."""
        return [self.classes[targets.labels[0]]]
