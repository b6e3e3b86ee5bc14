"""A new objective, and a recipe that uses it: python examples/objective.py OUT ENCODER CORPUS."""

import sys

import numpy as np

import knowlink
from knowlink.inject import Example, Objective, Recipe, Targets


class Numbers(Objective):
    """Says of each word, masked or not, whether it is a number."""

    name = "numbers"
    classes = ("word", "number")

    def mark(self, example: Example, rng: np.random.Generator) -> Targets:
        """Label each word's first piece."""
        places = np.flatnonzero(example.opens)
        return Targets(places, [example.piece(place).isdigit() for place in places])


recipe = Recipe([["masked_words", Numbers]], masked_words={"rate": 0.2})

if __name__ == "__main__":
    out, encoder, corpus = sys.argv[1:]
    print(knowlink.pretrain(out, recipe, encoder, corpus, minutes=5)["objectives"])
