"""Fit an index's model on its dev documents, and on its corpus by leaving documents out."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.arrays import Array, Runs
from knowlink.data.documents import Document, fingerprint
from knowlink.link.detection import Matches, match
from knowlink.link.examples import Examples, Marked, entity_numbers, gather
from knowlink.link.rank.model import Model, load_model
from knowlink.link.rank.network import binary_loss, choice_loss
from knowlink.link.rank.stages import doubt_signals, full_chances, leaders, quick_chances, with_quick_belief
from knowlink.link.store.entries import NIL
from knowlink.link.store.records import dev_documents, stored_documents
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.matching import unmarked_spans
from knowlink.link.text.sites import Reading
from knowlink.link.views import Views

FEWEST_LABELS = 50

_FOLDS = 10
_MOST_LABELS = 10_000
_MOST_CHARACTERS = 3_000_000
_MOST_DEV_WEIGHT = 4
# Corpora seldom label what their knowledge base lacks, yet real text holds such names.
_SIMULATED_NIL_SHARE = 0.01
_TYPE_PRIOR_COUNT = 5
_DETECTOR_STIFFNESS = 3
_TOLERATED_LOSS = 0.001


class Effort(NamedTuple):
    """How far a fit may stray from the model that it starts from, and how long it runs."""

    quick_stiffness: float = 20
    full_stiffness: float = 60
    gate_stiffness: float = 5
    steps: int = 50


class Trial(NamedTuple):
    """Documents, and the index as it would be without them."""

    snapshot: Snapshot
    documents: list[Document]
    from_corpus: bool


def calibrate(db: sqlite3.Connection, snapshot: Snapshot, views: Views) -> Model | None:
    """Return the fitted model, or None if there are too few labels to improve on the shipped one."""
    every = list(trials(db, snapshot))
    labels = sum(len(document.mentions or ()) for trial in every for document in trial.documents)
    if labels < FEWEST_LABELS:
        return None
    model = fit_ranking(load_model(), weighted_examples(db, views, every), Effort())
    return replace(fit_detector(model, every), examples=labels)


def trials(db: sqlite3.Connection, snapshot: Snapshot) -> Iterator[Trial]:
    """Yield the dev documents, and then folds of the corpus; large ones are sampled."""
    if dev := list(_sample(dev_documents(db))):
        yield Trial(snapshot, dev, False)
    numbers, texts = (
        np.array(db.execute("SELECT number, fingerprint FROM documents ORDER BY 2, 1").fetchall(), np.int64)
        .reshape(-1, 2)
        .T
    )
    sample = list(_sample(stored.labelled() for stored in stored_documents(db, numbers.tolist())))
    # Folds go by text, so that a copy under another id is left out too.
    folds = Runs(texts).of % _FOLDS
    fold_of = dict(zip(texts.tolist(), folds.tolist(), strict=True))
    for fold in range(_FOLDS):
        if documents := [document for document in sample if fold_of[fingerprint(document.text)] == fold]:
            yield Trial(snapshot.without(numbers[folds == fold]), documents, True)


def _sample(documents: Iterable[Document]) -> Iterator[Document]:
    labels = characters = 0
    for document in documents:
        if not document.mentions and not document.complete:
            continue
        yield replace(document, mentions=(document.mentions or [])[:_MOST_LABELS])
        labels, characters = labels + len(document.mentions or ()), characters + len(document.text)
        if labels >= _MOST_LABELS or characters >= _MOST_CHARACTERS:
            return


def weighted_examples(db: sqlite3.Connection, views: Views, every: Sequence[Trial]) -> Examples:
    """Gather the trials' examples. Dev ones count more, being most like what is to come."""
    dev: list[Examples] = []
    corpus: list[Examples] = []
    for trial in progress.tracked(every, "Calibrating", len(every)):
        (corpus if trial.from_corpus else dev).extend(gather(db, trial.snapshot, views, trial.documents))
    dev_weight, corpus_weight = (sum(part.weight.sum() for part in parts) for parts in (dev, corpus))
    if dev and corpus:
        factor = np.clip(corpus_weight / dev_weight, 1, _MOST_DEV_WEIGHT)
        dev, dev_weight = [part.scaled(factor) for part in dev], dev_weight * factor
        for part in corpus:
            part.quick.outcomes.signals["from_corpus"][:] = part.full.outcomes.signals["from_corpus"][:] = 1
    orphans = _orphans(db, views, every[0])
    share = _SIMULATED_NIL_SHARE * (dev_weight + corpus_weight) / max(1, sum(part.weight.sum() for part in orphans))
    return Examples.joined(dev + corpus + [part.scaled(min(1, share)) for part in orphans])


def _orphans(db: sqlite3.Connection, views: Views, trial: Trial) -> list[Examples]:
    """Make NIL examples by hiding the entities of some documents' mentions."""
    documents = [replace(d, mentions=(d.mentions or [])[:20]) for d in trial.documents[:30]]
    numbers = entity_numbers(db, (id for document in documents for m in document.mentions or () for id in m.ids))
    return list(gather(db, trial.snapshot.without(np.array(list(numbers.values()), np.int64)), views, documents))


def fit_ranking(start: Model, examples: Examples, effort: Effort) -> Model:
    """Fit the quick network, then the full one on top of it, then the gate between them."""
    (quick, quick_right), (full, full_right), _, weight = examples
    with progress.task("Fitting"):
        loss = choice_loss(Runs(quick.site), quick_right, weight)
        model = replace(start, quick=start.quick.fitted(quick.signals, loss, effort.quick_stiffness, effort.steps))
        signals, logs = with_quick_belief(model, full)
        loss = choice_loss(Runs(full.site), full_right, weight, logs)
        model.full = start.full.fitted(signals, loss, effort.full_stiffness, effort.steps)

        chances = quick_chances(model, quick)
        before, after = _verdicts(examples.quick, chances), _verdicts(examples.full, full_chances(model, full))
        doubts, gains = doubt_signals(quick, chances), after - before
        model.gate = start.gate.fitted(
            doubts, binary_loss(gains.any(axis=0), weight), effort.gate_stiffness, effort.steps
        )
        model.threshold = _threshold(model.gate(doubts), gains * examples.times, examples.times.sum())
    return model


def _verdicts(marked: Marked, chances: Array) -> Array:
    """Return (2, sites): whether the answer is right, and whether the best candidate is."""
    answer, candidate = leaders(marked.outcomes, chances)
    return np.stack([marked.right[answer], marked.right[candidate] & (marked.outcomes.entity[candidate] > NIL)]) * 1.0


def _threshold(odds: Array, gains: Array, total: float) -> float:
    """Return the highest threshold at which the mentions kept from stage 3 lose next to nothing by it."""
    order = np.argsort(odds)
    lost = np.cumsum(gains[:, order], axis=1).max(axis=0)
    beyond = np.flatnonzero(lost > _TOLERATED_LOSS * total)
    return float(odds[order[beyond[0]]]) if len(beyond) else 0.0


def fit_detector(start: Model, every: Sequence[Trial]) -> Model:
    """Fit detection on the documents that have every mention marked."""
    parts: list[tuple[Matches, Array, Array]] = []
    for trial in every:
        documents = [document for document in trial.documents if document.complete]
        matches = match(trial.snapshot, [Reading(document.text) for document in documents])
        parts.append((matches, *_mark(matches, documents)))
    truth, weight = (np.concatenate([part[field] for part in parts]) for field in (1, 2))
    if not weight.any():
        return start
    signals = {name: np.concatenate([part[0].signals[name] for part in parts]) for name in parts[0][0].signals}
    matches = Matches(np.empty(0), [], signals, [types for part in parts for types in part[0].types])
    odds = _type_odds(matches, truth, weight)
    detector = start.detector.fitted(matches.with_type_odds(odds), binary_loss(truth, weight), _DETECTOR_STIFFNESS, 100)
    return replace(start, detector=detector, type_odds=odds)


def _mark(matches: Matches, documents: Sequence[Document]) -> tuple[Array, Array]:
    """Return whether each match is a mention, and its weight, which is 0 inside a longer mention."""
    truth, weight = [], []
    bounds = np.searchsorted(matches.reading, np.arange(len(documents) + 1))
    for place, document in enumerate(documents):
        spans, marked = (
            matches.spans[bounds[place] : bounds[place + 1]],
            {(m.start, m.end) for m in document.mentions or ()},
        )
        judged = marked.union(unmarked_spans(document.text, marked, spans))
        repeats = Counter(document.text[start:end] for start, end in spans)
        truth += [span in marked for span in spans]
        weight += [((start, end) in judged) / repeats[document.text[start:end]] ** 0.5 for start, end in spans]
    return np.array(truth, float), np.array(weight)


def _type_odds(matches: Matches, truth: Array, weight: Array) -> dict[str, float]:
    """Return how much likelier than on average the names of each type are marked, among names not seen before."""
    tallies: dict[str, Array] = {}
    weight = weight * np.where(matches.signals["sighted"], 0.1, 1)
    for types, marked, counts in zip(matches.types, truth, weight, strict=True):
        for kind in types or [""]:
            tallies[kind] = tallies.get(kind, 0) + np.array([marked * counts, counts])
    average = (truth @ weight + 1) / (weight.sum() + 2)
    rates = {
        kind: (hits + _TYPE_PRIOR_COUNT * average) / (seen + _TYPE_PRIOR_COUNT)
        for kind, (hits, seen) in tallies.items()
    }
    return {kind: float(np.log(rate / (1 - rate) * (1 - average) / average)) for kind, rate in sorted(rates.items())}
