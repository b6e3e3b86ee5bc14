"""ERNIE 2.0's sentence distance."""

from numpy.random import Generator

from knowlink.inject.examples import Draft
from knowlink.inject.objectives.base import LackingError, SentenceObjective
from knowlink.inject.texts import Passage


class SentenceDistance(SentenceObjective):
    """Says whether two sentences are neighbours, share a document, or neither."""

    name, optional = "sentence_distance", True
    classes = ("adjacent", "same document", "another document")

    def prepare(self) -> None:
        """Keep the passages for which each answer can occur."""
        corpus = self.material.corpus
        self.source = corpus.where(lambda p: p.size > 2 or (p.size == 2 and len(corpus.own(p)) > 1))
        if not self.source or not corpus.has_several_documents:
            raise LackingError("needs several documents, of three sentences or more")

    def draft(self, item: Passage, rng: Generator) -> Draft:
        """Pair a sentence with the next, with a distant one of its document, or with one of another."""
        corpus, label = self.material.corpus, int(rng.integers(3))
        if label == 0:
            first = int(rng.integers(item.size - 1))
            return Draft([item.sentences(first), item.sentences(first + 1)], label)
        own = corpus.own(item)
        while True:
            other = corpus.items[own[rng.integers(len(own))]] if label == 1 else corpus.other(item, rng)
            first, second = int(rng.integers(item.size)), int(rng.integers(other.size))
            if label == 2 or not _are_near(item, first, other, second):
                return Draft([item.sentences(first), other.sentences(second)], label)


def _are_near(passage: Passage, first: int, other: Passage, second: int) -> bool:
    """Say whether two sentences of a document are one, or neighbours."""
    shift = {0: 0, 1: passage.size, -1: -other.size}.get(other.number - passage.number)
    return shift is not None and abs(second + shift - first) < 2
