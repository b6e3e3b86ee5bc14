"""ERNIE's dialogue language model (Baidu)."""

from collections.abc import Iterator
from typing import NamedTuple

from numpy.random import Generator

from knowlink.data.errors import InputError
from knowlink.formats.examples import Dialogue, records_in
from knowlink.inject.examples import Draft
from knowlink.inject.objectives.base import LackingError, SentenceObjective
from knowlink.inject.spool import Split, Spool, shuffled
from knowlink.inject.texts import Text
from knowlink.link.editing import named

_TURNS = 3
_TRIES = 20


class Exchange(NamedTuple):
    """Some turns in a row, with each one's role: 0 for the first speaker's queries, 1 for responses."""

    dialogue: int
    turns: list[str]
    roles: list[int]


class RealDialogue(SentenceObjective):
    """Tells real exchanges from those in which one turn comes from another dialogue."""

    name, short, inputs, optional, own_data = "dialogue", "dlm", frozenset({"dialogues"}), True, True
    classes = ("real", "fake")

    def prepare(self) -> None:
        """Cut the dialogues into exchanges."""
        if (given := self.material.inputs.dialogues) is None:
            raise LackingError("needs --dialogues")
        count, dialogues = shuffled(records_in(given, Dialogue), Dialogue, repr, lambda _: "")
        exchanges = Spool((each for n, dialogue in enumerate(dialogues) for each in _exchanges(n, dialogue)), Exchange)
        self.source = self._exchanges = Split.of(exchanges, lambda exchange: exchange.dialogue)
        if count < 2 or not self.source:
            raise InputError("expected at least two dialogues, each of two turns or more", named(given))
        self._held_out = exchanges[self.source.dev[-1]].dialogue

    def draft(self, item: Exchange, rng: Generator) -> Draft:
        """Half the time, replace one turn."""
        turns, split = list(item.turns), self._exchanges
        for attempt in range(_TRIES if rng.random() < 0.5 else 0):
            # Held-out fakes take held-out turns, unless those all belong to this dialogue.
            side = split.dev if item.dialogue <= self._held_out and attempt < _TRIES // 2 else split.train
            other = split.items[side[rng.integers(len(side))]]
            if other.dialogue != item.dialogue and (turn := other.turns[rng.integers(len(other.turns))]) not in turns:
                turns[rng.integers(len(turns))] = turn
                break
        return Draft([Text(turn) for turn in turns], int(turns != item.turns), item.roles)


def _exchanges(number: int, dialogue: Dialogue) -> Iterator[Exchange]:
    turns = [
        (n % 2, turn) if isinstance(turn, str) else (turn.speaker, turn.text) for n, turn in enumerate(dialogue.turns)
    ]
    turns = [(speaker, text) for speaker, text in turns if text.strip()]
    for first in range(max(1, len(turns) - _TURNS + 1) if len(turns) > 1 else 0):
        window = turns[first : first + _TURNS]
        yield Exchange(number, [text for _, text in window], [int(speaker != window[0][0]) for speaker, _ in window])
