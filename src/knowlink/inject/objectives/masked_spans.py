"""SpanBERT's span masking."""

import math

import numpy as np
from numpy.random import Generator

from knowlink.data.arrays import Array
from knowlink.inject.examples import Example
from knowlink.inject.objectives.base import NEEDS_MENTIONS, LackingError
from knowlink.inject.objectives.masking import Masking, word_numbers
from knowlink.inject.settings import Chance

_WEIGHTS = 0.2 * 0.8 ** np.arange(10)
# The chance of a span of 1 to 10 words.
LENGTHS = _WEIGHTS / _WEIGHTS.sum()


class MaskedSpans(Masking):
    """Predicts runs of whole words."""

    name = "masked_spans"

    class Options(Masking.Options):
        """`entities` is the share of spans that are mentions, where there are any; the paper's variant has 0.5."""

        entities: Chance = 0

    @classmethod
    def uses(cls, options: Options) -> set[str]:
        """Use mentions only in the entity variant."""
        return {"mentions"} if options.entities else set()

    def prepare(self) -> None:
        """Count the corpus's pieces."""
        corpus = self.material.corpus
        if self.options.entities and not any(passage.mentions for passage in corpus.items.read(corpus.train)):
            raise LackingError(NEEDS_MENTIONS)
        self._cumulative = np.cumsum(self.material.frequencies)

    def random_pieces(self, count: int, rng: Generator) -> Array:
        """Draw pieces as often as the corpus has them."""
        return np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right")

    def choose(self, example: Example, rng: Generator) -> tuple[Array, Array]:
        """Draw spans until the budget is spent, finishing the last word. Spans that touch are one."""
        words, free = word_numbers(example), example.ordinary.copy()
        left = free.sum() - math.ceil(self.options.rate * free.sum())
        sites = example.sites() if self.options.entities else []
        while free.sum() > left:
            if sites and rng.random() < self.options.entities:
                site = sites.pop(rng.integers(len(sites)))
                free[(words >= words[site.first]) & (words <= words[site.stop - 1])] = False
                continue
            piece = rng.choice(np.flatnonzero(free))
            for word in range(words[piece], words[piece] + 1 + rng.choice(len(LENGTHS), p=LENGTHS)):
                if free.sum() > left:
                    free[(words == word) & (example.segments == example.segments[piece])] = False
        places = np.flatnonzero(example.ordinary & ~free)
        return places, places - np.arange(len(places))
