"""Build the examples of one kind of batch."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.random import Generator

from knowlink.inject.examples import Draft, Example
from knowlink.inject.material import Material
from knowlink.inject.objectives.base import InputObjective, Objective
from knowlink.inject.spool import Split

_ITEMS_TO_JUDGE_BY = 256


class Batches:
    """Examples that some objectives share. A batch depends only on its number and the seed.

    Attributes:
        source: The records that it draws from: the narrowest choice that any of the objectives made.
        size: How many of them fill a batch.
        idle: The objectives that found nothing to ask in a trial.
    """

    def __init__(self, weighted: Sequence[tuple[Objective, float]], material: Material, tokens: int) -> None:
        self.weighted, self._layout = weighted, material.layout
        self.objectives = sorted((objective for objective, _ in weighted), key=lambda each: each.needs_masks)
        self._drawer = next((each for each in self.objectives if isinstance(each, InputObjective)), None)
        # Another objective's choice of passages might not suit the one that draws the input.
        choosers = [self._drawer] if self._drawer and self._drawer.source else self.objectives
        self.source: Split[Any] = min(
            (each.source for each in choosers if each.source),
            key=lambda split: len(split.train),
            default=material.corpus,
        )
        items = self.source.take(self.source.train, 0, min(_ITEMS_TO_JUDGE_BY, len(self.source.train)), 0)
        trial = self.built(items, np.random.default_rng(0))
        self.size = min(len(self.source.train), max(2, round(tokens * len(items) / sum(map(len, trial)))))
        self.idle = [each for each in self.objectives if not any(len(e.targets[each.name].labels) for e in trial)]

    def items(self, number: int, seed: int) -> list[Any]:
        """Return the records of a batch to train on."""
        return self.source.take(self.source.train, number * self.size, self.size, seed)

    def train(self, number: int, seed: int) -> list[Example]:
        """Build a batch to train on."""
        return self.built(self.items(number, seed), np.random.default_rng([seed, number, 2]))

    def dev(self, number: int) -> list[Example]:
        """Build a held-out batch, which is the same in every run."""
        size = min(self.size, len(self.source.dev))
        return self.built(self.source.take(self.source.dev, number * size, size, 0), np.random.default_rng([number, 3]))

    def built(self, items: Sequence[Any], rng: Generator) -> list[Example]:
        """Draw inputs from records, lay them out, and let each objective mark them."""
        drafts = self._drawer.drafts(items, rng) if self._drawer else [Draft([item]) for item in items]
        examples = self._layout.examples(drafts, rng, self.shown)
        for example in examples:
            for objective in self.objectives:
                example.targets[objective.name] = objective.checked(objective.mark(example, rng), example)
        return examples

    def shown(self, text: str) -> str:
        """Change a text as the objectives want the model to read it."""
        return reduce(lambda text, objective: objective.shown(text), self.objectives, text)
