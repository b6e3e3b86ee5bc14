"""What the objectives that mask pieces have in common."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from knowlink.data.arrays import Array, Runs
from knowlink.inject.examples import Example, Targets
from knowlink.inject.objectives.base import Asked, Objective
from knowlink.inject.settings import Share

MASKED, RANDOM = 0.8, 0.1


def word_numbers(example: Example) -> Array:
    """Number each piece by its word. A special piece is a word by itself."""
    return np.cumsum(example.opens | (np.diff(example.segments, prepend=-2) != 0)) - 1


class Masking(Objective):
    """Hides the pieces that `choose` picks, and predicts them with the encoder's own masked-word head."""

    short, role = "mlm", "mask pieces"

    class Options(msgspec.Struct):
        """`rate` is the share of pieces to choose."""

        rate: Share = 0.15

    def new_head(self) -> nn.Module:
        """Add nothing."""
        self._ordinary = np.flatnonzero(self.material.layout.ordinary)
        return nn.Identity()

    def choose(self, example: Example, rng: Generator) -> tuple[Array, Array]:
        """Return the places to predict, in order, and a number for each; equal numbers are corrupted alike."""
        raise NotImplementedError

    def random_pieces(self, count: int, rng: Generator) -> Array:
        """Draw ordinary pieces, each as likely as another."""
        return self._ordinary[rng.integers(len(self._ordinary), size=count)]

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Corrupt what is chosen."""
        return self.corrupt(example, *self.choose(example, rng), rng)

    def corrupt(self, example: Example, places: Array, units: Array, rng: Generator) -> Targets:
        """Mask 80% of the units, make 10% random and leave 10%."""
        runs = Runs(units)
        draws = rng.random(len(runs.first))[runs.of]
        swapped = places[(draws >= MASKED) & (draws < MASKED + RANDOM)]
        example.ids[places[draws < MASKED]] = self.material.layout.mask
        example.ids[swapped] = self.random_pieces(len(swapped), rng)
        example.masked[places] = True
        return Targets(places, example.original[places])

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Score the vocabulary: (targets, vocabulary)."""
        return self.material.model.word_logits(asked.states), asked.labels

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Give the text of each run of chosen pieces."""
        places = np.asarray(targets.places)
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        return [example.piece(run[0], run[-1] + 1) for run in runs]
