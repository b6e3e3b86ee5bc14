"""BERT's masked language model."""

import numpy as np
from numpy.random import Generator

from knowlink.data.arrays import Array
from knowlink.inject.examples import Example
from knowlink.inject.objectives.masking import Masking, word_numbers


class MaskedWords(Masking):
    """Predicts pieces chosen at random."""

    name = "masked_words"

    class Options(Masking.Options):
        """With `whole_words`, a word's pieces are chosen together. With `outside_mentions`, no mention's are."""

        whole_words: bool = False
        outside_mentions: bool = False

    @classmethod
    def uses(cls, options: Options) -> set[str]:
        """Use mentions only to avoid them."""
        return {"mentions"} if options.outside_mentions else set()

    def choose(self, example: Example, rng: Generator) -> tuple[Array, Array]:
        """Spend the budget on pieces, or on those whole words that fit it."""
        free = example.ordinary.copy()
        for site in example.sites() if self.options.outside_mentions else ():
            free[site.first : site.stop] = False
        places = np.flatnonzero(free)
        budget = max(1, round(self.options.rate * len(places)))
        if not self.options.whole_words:
            chosen = np.sort(rng.permutation(places)[:budget])
            return chosen, chosen
        words = word_numbers(example)
        sizes, taken = np.bincount(words), np.zeros(words[-1] + 1, bool)
        for word in rng.permutation(np.setdiff1d(words, words[~free])).tolist():
            if sizes[word] <= budget:
                taken[word], budget = True, budget - sizes[word]
        chosen = np.flatnonzero(taken[words])
        return chosen, chosen
