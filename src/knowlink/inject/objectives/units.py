"""ERNIE's knowledge masking (Baidu): phrases and entities are masked whole."""

import numpy as np
from numpy.random import Generator

from knowlink.inject.examples import Example, Targets
from knowlink.inject.objectives.base import NEEDS_MENTIONS, LackingError
from knowlink.inject.objectives.masking import Masking, word_numbers
from knowlink.inject.texts import Span, Text, disjoint


class _Units(Masking):
    """Divides a text into `spans` and single words, and chooses each by chance. Spans are also scored apart."""

    def spans(self, text: Text) -> list[Span]:
        raise NotImplementedError

    def mark(self, example: Example, rng: Generator) -> Targets:
        inside, joined = np.zeros((2, len(example)), bool)
        for site in example.sites(self.spans):
            inside[site.first : site.stop] = joined[site.first + 1 : site.stop] = True
        units = np.cumsum((np.diff(word_numbers(example), prepend=0) > 0) & ~joined)
        places = np.flatnonzero((rng.random(units[-1] + 1) < self.options.rate)[units] & example.ordinary)
        targets = self.corrupt(example, places, units[places], rng)
        return targets._replace(parts=np.where(inside[places], "whole units", "").tolist())


class MaskedPhrases(_Units):
    """Masks whole phrases: those that a document marks, or else the corpus's collocations."""

    name = "masked_phrases"

    def prepare(self) -> None:
        """Find the collocations."""
        corpus = self.material.corpus
        if not self.material.phrases.known and not any(passage.phrases for passage in corpus.items.read(corpus.train)):
            raise LackingError('needs phrases: a corpus in which some recur, or documents with "phrases"')

    def spans(self, text: Text) -> list[Span]:
        """Return the phrases."""
        return self.material.phrases.of(text)


class MaskedEntities(_Units):
    """Masks whole mentions."""

    name, inputs = "masked_entities", frozenset({"mentions"})

    def prepare(self) -> None:
        """Keep the passages that have mentions."""
        self.source = self.material.corpus.where(lambda passage: passage.mentions)
        if not self.source:
            raise LackingError(NEEDS_MENTIONS)

    def spans(self, text: Text) -> list[Span]:
        """Return the mentions."""
        return text.mentions


class MaskedKnowledge(_Units):
    """Masks whole phrases and mentions alike, as ERNIE 2.0 does."""

    name, inputs = "masked_knowledge", frozenset({"mentions"})

    def prepare(self) -> None:
        """Say if there are only phrases."""
        corpus = self.material.corpus
        if not any(passage.mentions for passage in corpus.items.read(corpus.train)):
            self.material.notes.append(f"{self.name} masks only phrases and words: the corpus has no mentions")

    def spans(self, text: Text) -> list[Span]:
        """Return the phrases and mentions; of two that overlap, the longer."""
        return disjoint([*text.mentions, *self.material.phrases.of(text)])
