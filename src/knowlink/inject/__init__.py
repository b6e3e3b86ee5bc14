"""Teach an encoder what a knowledge base knows, and probe what it learned. This needs the `train` extra."""

from knowlink.data.extras import needing

with needing("train"):
    from knowlink.inject.examples import Draft, Example, Targets
    from knowlink.inject.objectives.base import InputObjective, Objective, SentenceObjective
    from knowlink.inject.recipes import Batch, Recipe
    from knowlink.inject.texts import Passage, Text

__all__ = [
    "Batch",
    "Draft",
    "Example",
    "InputObjective",
    "Objective",
    "Passage",
    "Recipe",
    "SentenceObjective",
    "Targets",
    "Text",
]
