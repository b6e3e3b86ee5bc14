"""ERNIE 2.0's token-document relation."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from numpy.random import Generator

from knowlink.inject.examples import Example, Targets
from knowlink.inject.objectives.base import LackingError, Objective
from knowlink.inject.spool import Spool


class TokenDocument(Objective):
    """Says of each piece whether another passage of its document has it too."""

    name, optional, role = "token_document", True, "depend on letter case"
    classes = ("only here", "elsewhere too")

    def prepare(self) -> None:
        """List the pieces that each passage shares with the rest of its document."""
        self.source = self.material.corpus.where(lambda passage: passage.document[1] - passage.document[0] > 1)
        if not self.source:
            raise LackingError("needs documents that are longer than one input")
        self._shared = Spool(self._shared_pieces(), list[int])

    def _shared_pieces(self) -> Iterator[list[int]]:
        passages = self.material.corpus.items
        for _, document in groupby(passages.read(range(len(passages))), lambda passage: passage.document):
            pieces = [set(ids) for ids in self.material.layout.ids([passage.text for passage in document])]
            counts = Counter(id for each in pieces for id in each)
            yield from ([id for id in each if counts[id] > 1] for each in pieces)

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Label each piece that comes from the corpus as it was written."""
        labels = np.full(len(example), -1)
        for segment, text in enumerate(example.texts):
            if text.number >= 0:
                own = example.ordinary & (example.segments == segment)
                labels[own] = np.isin(example.original[own], self._shared[text.number])
        return Targets(np.flatnonzero(labels >= 0), labels[labels >= 0])
