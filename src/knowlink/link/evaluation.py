"""Score answers against a person's labels."""

import sqlite3
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from knowlink.data.documents import Document

Figures = dict[str, float | None]

_RATES = ("accuracy", "recall@10", "new_surface", "unseen_entity", "ambiguous", "open_world")


class Seen(NamedTuple):
    """An index's entities, those with labels, and how many senses each lower-cased text is labelled in."""

    entities: set[str]
    labelled: set[str]
    senses: dict[str, int]

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Seen":
        """Read it from the records."""
        spans: dict[tuple[str, int, int, int], set[str]] = defaultdict(set)
        query = "SELECT text, document, start, end, id FROM labels LEFT JOIN entities ON entity = number WHERE gold"
        for text, document, start, end, id in db.execute(query):
            spans[text.lower(), document, start, end].update([id] if id else [])
        senses: Counter[str] = Counter()
        for text, ids in {(span[0], frozenset(ids)) for span, ids in spans.items()}:
            senses[text] += bool(ids)
        return cls({id for (id,) in db.execute("SELECT id FROM entities")}, set().union(*spans.values()), senses)


def _percent(part: float, whole: float) -> float | None:
    return round(float(100 * part / whole), 2) if whole else None


class Scorer:
    """Tallies documents, and reports percentages."""

    def __init__(self, seen: Seen) -> None:
        self._seen = seen
        self._right: Counter[str] = Counter()
        self._asked: Counter[str] = Counter()
        self._judged: list[tuple[float, bool]] = []
        self._matched = self._claimed_or_due = 0
        self.documents = 0

    def add(self, gold: Document, linked: Document) -> None:
        """Compare one document's answers with its labels."""
        labels = [mention for mention in gold.mentions or () if mention.is_gold]
        answers = {(mention.start, mention.end): mention for mention in linked.mentions or ()}
        matched, due = set(), set()
        for label in labels:
            span, ids = (label.start, label.end), set(label.ids)
            answer = answers.get(span)
            final = answer.entity if answer else None
            right = final in ids if ids & self._seen.entities else bool(answer) and final is None
            self._tally(right, open_world=True)
            if answer and answer.probability is not None:
                self._judged.append((answer.probability, right))
            if ids:
                due.add(span)
                matched.update([span] * (final in ids))
                ranked = [candidate.entity in ids for candidate in answer.candidates[:10]] if answer else []
                senses = self._seen.senses.get(label.text.lower())
                slices = {"new_surface": senses is None, "ambiguous": (senses or 0) > 1}
                self._tally(any(ranked[:1]), accuracy=True, unseen_entity=not ids & self._seen.labelled, **slices)
                self._tally(any(ranked), **{"recall@10": True})
        # An answer is wrong only where a person has said what is right, or that nothing else is a mention.
        unjudged = {(m.start, m.end) for m in gold.mentions or ()} if gold.complete is not False else set(answers)
        unjudged -= {(label.start, label.end) for label in labels}
        claimed = [span for span, answer in answers.items() if answer.entity is not None and span not in unjudged]
        self._matched += len(matched)
        self._claimed_or_due += len(claimed) + len(due)
        self.documents += 1

    @property
    def mentions(self) -> int:
        """How many labels have been scored."""
        return self._asked["open_world"]

    def figures(self) -> Figures:
        """Return the percentages, with None where nothing was there to count."""
        chances, right = np.array(self._judged, float).reshape(-1, 2).T
        gaps = np.bincount(np.minimum(9, (chances * 10).astype(int)), chances - right)
        errors = np.flatnonzero(right[np.argsort(chances, kind="stable")] == 0)
        return {name: _percent(self._right[name], self._asked[name]) for name in _RATES} | {
            "calibration_error": _percent(np.abs(gaps).sum(), len(chances)),
            "doubted_errors": _percent((2 * errors < len(chances)).sum(), len(errors)),
            "end_to_end_f1": _percent(2 * self._matched, self._claimed_or_due),
            "documents": self.documents,
            "mentions": self.mentions,
        }

    def _tally(self, right: bool, **applies: bool) -> None:
        for name, counted in applies.items():
            self._asked[name] += counted
            self._right[name] += counted and right
