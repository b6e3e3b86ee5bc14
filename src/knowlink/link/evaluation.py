"""Score answers against a person's labels."""

import logging
import sqlite3
from collections import Counter, defaultdict
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from knowlink.data import progress
from knowlink.data.arrays import Array, Runs
from knowlink.data.documents import Document, fingerprint
from knowlink.data.errors import InputError
from knowlink.data.ids import Ids
from knowlink.formats import DocumentSource, documents_in
from knowlink.link.editing import named
from knowlink.link.pipeline import Link
from knowlink.link.store.generation import Reader
from knowlink.link.store.stored import entity_ids, has_entity

_RATES = ("accuracy", "recall@10", "new_surface", "unseen_entity", "ambiguous", "open_world")
_TIMES_LABELLED = {"0": 0, "1": 1, "2-4": 2, "5-19": 5, "20-99": 20, "100+": 100}
_CONFUSIONS = 10
_COVERAGE_STEPS = 20

logger = logging.getLogger(__name__)


def evaluate(reader: Reader, gold: DocumentSource, link: Link, trained: frozenset[int]) -> dict[str, Any]:
    """Link labelled documents and score them. `trained` are the fingerprints of the texts that the encoder has seen."""
    with reader.reading() as (db, generation):
        seen = Seen.read(db)
        indexed, dev = ({text for (text,) in db.execute(f"SELECT fingerprint FROM {t}")} for t in ("documents", "dev"))
    ids, fresh, known, in_dev, trained_on = _ids(reader), Scorer(seen), Scorer(seen), 0, 0
    labelled = (d for d in documents_in(gold) if d.mentions == [] or any(m.is_gold for m in d.mentions or ()))
    documents, copies = tee(ids.matched(labelled))
    for answered, document in zip(progress.tracked(link(copies), "Evaluating"), documents, strict=True):
        text = fingerprint(document.text)
        (known if text in indexed else fresh).add(document, answered)
        in_dev += text in dev
        trained_on += text not in indexed and text in trained
    if not fresh.mentions + known.mentions:
        raise InputError("there are no labels to score against; knowlink's own answers do not count", named(gold))
    if doubt := ids.doubt():
        logger.warning("%s", doubt)
    if in_dev and generation.model:
        logger.warning("%d of these documents calibrated the index, so their figures are optimistic", in_dev)
    if trained_on:
        logger.warning("the encoder was trained on %d of these documents, so their figures are optimistic", trained_on)
    return fresh.figures() | ({"indexed": known.figures()} if known.documents else {})


def _ids(reader: Reader) -> Ids:
    """Match ids to the index's, without holding it for longer than each question takes."""

    def has(id: str) -> bool:
        with reader.reading() as (db, _):
            return has_entity(db, id)

    def listed(clue: str) -> list[tuple[str, Any]]:
        with reader.reading() as (db, _):
            return list(entity_ids(db, clue))

    return Ids(has, listed)


class Seen(NamedTuple):
    """An index's entities, how many labels each has, and how many senses each lower-cased text is labelled in."""

    entities: set[str]
    labelled: Counter[str]
    senses: dict[str, int]

    @classmethod
    def read(cls, db: sqlite3.Connection) -> Seen:
        """Read it from the records."""
        spans: dict[tuple[str, int, int, int], set[str]] = defaultdict(set)
        query = "SELECT text, document, start, end, id FROM labels LEFT JOIN entities ON entity = number WHERE gold"
        for text, document, start, end, id in db.execute(query):
            spans[text.lower(), document, start, end].update([id] if id else [])
        senses: Counter[str] = Counter()
        for text, ids in {(span[0], frozenset(ids)) for span, ids in spans.items()}:
            senses[text] += bool(ids)
        labelled = Counter(id for ids in spans.values() for id in ids)
        return cls({id for (id,) in db.execute("SELECT id FROM entities WHERE NOT retired")}, labelled, senses)


def _percent(part: float, whole: float) -> float | None:
    return round(float(100 * part / whole), 2) if whole else None


def _rates(mentions: int, first: int, in_ten: int) -> dict[str, float | None]:
    return {"mentions": int(mentions), "accuracy": _percent(first, mentions), "recall@10": _percent(in_ten, mentions)}


def _reliability(chances: Array, right: Array) -> dict[str, float | None]:
    count = len(right)
    return {"probability": _percent(chances.sum(), count), "right": _percent(right.sum(), count), "mentions": count}


def _coverage(chances: Array, right: Array) -> list[dict[str, float | None]]:
    """At some thresholds of probability, say how many answers reach it, and how many of those are right."""
    order = np.argsort(-chances, kind="stable")
    # A threshold cannot part equal probabilities.
    possible = np.append(Runs(chances[order]).first, len(order))[1:]
    wanted = np.arange(1, _COVERAGE_STEPS + 1) * len(order) / _COVERAGE_STEPS
    kept, won = np.unique(possible[np.searchsorted(possible, wanted)]) if len(order) else (), np.cumsum(right[order])
    return [
        {
            "threshold": float(chances[order[n - 1]]),
            "coverage": _percent(n, len(order)),
            "precision": _percent(won[n - 1], n),
        }
        for n in kept
    ]


class Scorer:
    """Tallies documents, and reports percentages."""

    def __init__(self, seen: Seen) -> None:
        self._seen = seen
        self._right: Counter[str] = Counter()
        self._asked: Counter[str] = Counter()
        self._judged: list[tuple[float, bool]] = []
        self._groups: dict[str, dict[str, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(3, int)))
        self._confusions: dict[tuple[str | None, str | None], Counter[str]] = defaultdict(Counter)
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
            if answer and not right:
                known = next((id for id in label.ids if id in self._seen.entities), None)
                self._confusions[known, answer.ids[0] if answer.ids else None][label.text] += 1
            if ids:
                due.add(span)
                matched.update([span] * (final in ids))
                ranked = [candidate.entity in ids for candidate in answer.candidates[:10]] if answer else []
                senses = self._seen.senses.get(label.text.lower())
                times = max(self._seen.labelled[id] for id in ids)
                slices = {"new_surface": senses is None, "ambiguous": (senses or 0) > 1}
                self._tally(any(ranked[:1]), accuracy=True, unseen_entity=not times, **slices)
                self._tally(any(ranked), **{"recall@10": True})
                for breakdown, group in (
                    ("by_language", gold.lang or "unknown"),
                    ("by_times_labelled", [name for name, least in _TIMES_LABELLED.items() if least <= times][-1]),
                    ("by_name", "new" if senses is None else "seen"),
                ):
                    self._groups[breakdown][group] += 1, any(ranked[:1]), any(ranked)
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

    def figures(self) -> dict[str, Any]:
        """Return the percentages, with None where nothing was there to count."""
        chances, right = np.array(self._judged, float).reshape(-1, 2).T
        bins = np.minimum(9, (chances * 10).astype(int))
        gaps = np.bincount(bins, chances - right)
        errors = np.flatnonzero(right[np.argsort(chances, kind="stable")] == 0)
        return {name: _percent(self._right[name], self._asked[name]) for name in _RATES} | {
            "calibration_error": _percent(np.abs(gaps).sum(), len(chances)),
            "doubted_errors": _percent(int((2 * errors < len(chances)).sum()), len(errors)),
            "end_to_end_f1": _percent(2 * self._matched, self._claimed_or_due),
            "documents": self.documents,
            "mentions": self.mentions,
            **self._breakdowns(),
            "confusions": self._commonest_confusions(),
            "reliability": [_reliability(chances[bins == each], right[bins == each]) for each in np.unique(bins)],
            "coverage": _coverage(chances, right),
        }

    def _breakdowns(self) -> dict[str, dict[str, Any]]:
        orders = {
            "by_language": sorted(self._groups["by_language"]),
            "by_times_labelled": [*_TIMES_LABELLED],
            "by_name": ["seen", "new"],
        }
        return {
            breakdown: {
                group: _rates(*self._groups[breakdown][group]) for group in order if group in self._groups[breakdown]
            }
            for breakdown, order in orders.items()
        }

    def _commonest_confusions(self) -> list[dict[str, Any]]:
        commonest = sorted(self._confusions.items(), key=lambda item: -item[1].total())[:_CONFUSIONS]
        return [
            {"gold": gold, "answer": answer, "mentions": texts.total(), "text": texts.most_common(1)[0][0]}
            for (gold, answer), texts in commonest
        ]

    def _tally(self, right: bool, **applies: bool) -> None:
        for name, counted in applies.items():
            self._asked[name] += counted
            self._right[name] += counted and right
