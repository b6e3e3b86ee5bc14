"""ERNIE 2.0's capitalisation task."""

import numpy as np
from numpy.random import Generator

from knowlink.inject.examples import Example, Targets
from knowlink.inject.objectives.base import LackingError, Objective


class Capitals(Objective):
    """Says of each word, in lower case, whether it was capitalised."""

    name, optional, role = "capitals", True, "depend on letter case"
    classes = ("small", "capitalised")

    def prepare(self) -> None:
        """Refuse text that has only one letter case."""
        if all(text in (text.lower(), text.upper()) for text in self.material.corpus.sample()):
            raise LackingError("needs text with both capital and small letters")

    def shown(self, text: str) -> str:
        """Hide the answer from a cased tokenizer. A dotted capital I would become two characters."""
        return text.replace("İ", "i").lower()

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Label the first piece of each word that starts with a letter of either case."""
        places = np.flatnonzero(example.opens).tolist()
        # A word may open with a piece that is only a space.
        initials = [(example.piece(place) or example.piece(place + 1))[:1] for place in places]
        cased = [
            (place, int(initial.isupper()))
            for place, initial in zip(places, initials, strict=True)
            if initial.lower() != initial.upper()
        ]
        return Targets([place for place, _ in cased], [label for _, label in cased])
