"""ERNIE 2.0's sentence reordering."""

from itertools import pairwise, permutations
from typing import Annotated

import msgspec
from numpy.random import Generator

from knowlink.inject.examples import Draft, Example, Targets
from knowlink.inject.objectives.base import LackingError, SentenceObjective
from knowlink.inject.texts import Passage


def orders(most: int) -> list[tuple[int, ...]]:
    """List the classes: every order of one segment, then of two, and so on, each lexicographically."""
    return [order for count in range(1, most + 1) for order in permutations(range(count))]


class SentenceOrder(SentenceObjective):
    """Says in which order a passage's shuffled segments stand."""

    name, optional = "sentence_order", True

    class Options(msgspec.Struct):
        """`segments` is the most that a passage is cut into."""

        segments: Annotated[int, msgspec.Meta(ge=2, le=5)] = 3

    def prepare(self) -> None:
        """Keep the passages that can be cut."""
        self._orders = orders(self.options.segments)
        self.classes = [f"order {', '.join(str(n + 1) for n in order)}" for order in self._orders]
        self.source = self.material.corpus.where(lambda passage: passage.size > 1)
        if not self.source:
            raise LackingError("needs documents of several sentences")

    def draft(self, item: Passage, rng: Generator) -> Draft:
        """Cut a passage at random ends of sentences, and shuffle the segments."""
        count = int(rng.integers(1, min(item.size, self.options.segments) + 1))
        cuts = [0, *sorted((1 + rng.choice(item.size - 1, count - 1, replace=False)).tolist()), item.size]
        segments, order = [item.sentences(*each) for each in pairwise(cuts)], tuple(rng.permutation(count).tolist())
        return Draft([segments[n] for n in order], self._orders.index(order), [n % 2 for n in range(count)])

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Also score each number of segments apart, since the separators give that much away."""
        count = len(example.texts)
        return Targets([0], [example.label], parts=[f"{count} segments" if count > 1 else ""])
