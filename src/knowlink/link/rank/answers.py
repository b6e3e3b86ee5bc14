"""Turn a batch into answers: probabilities, candidates and their evidence."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter

import msgspec
import numpy as np

from knowlink.data.arrays import Array, best_of_groups, offsets
from knowlink.data.documents import Candidate, Evidence
from knowlink.link.rank.corrections import corrected_sites, follow_corrections
from knowlink.link.rank.model import Model
from knowlink.link.rank.stages import Batch, Outcomes, doubt_signals, full_chances, leaders, quick_chances
from knowlink.link.rank.translation import with_translations
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot

DECIMALS = 5

_CACHED_TEXTS = 2**15


class Answer(msgspec.Struct, gc=False):
    """What the linker says of one site."""

    entity: str | None
    probability: float
    candidates: list[Candidate]


def answer(batch: Batch, model: Model, count: int, exhaustive: bool) -> list[Answer]:
    """Answer each site, sending on to the full context those that it may change."""
    outcomes = batch.quick()
    chances = quick_chances(model, outcomes)
    onward = corrected = np.zeros(len(batch.sites), bool)
    if batch.has_full_context:
        corrected = corrected_sites(batch)
        exhaustive |= not batch.views.encoder.manifest.size("name")
        onward = corrected | exhaustive | (model.gate(doubt_signals(outcomes, chances)) >= model.threshold)
    answers = _answers(batch.snapshot, outcomes, with_translations(batch, model, outcomes, chances), count, ~onward)
    if onward.any():
        quick, outcomes = outcomes, batch.full(np.flatnonzero(onward))
        chances = with_translations(batch, model, outcomes, full_chances(model, quick, chances, outcomes))
        if corrected.any():
            follow_corrections(batch, np.flatnonzero(corrected), outcomes, chances)
        answers |= _answers(batch.snapshot, outcomes, chances, count, onward)
    return [answers[site] for site in range(len(batch.sites))]


def _answers(snapshot: Snapshot, outcomes: Outcomes, chances: Array, count: int, wanted: Array) -> dict[int, Answer]:
    real = np.flatnonzero((outcomes.entity > NIL) & wanted[outcomes.site])
    shown = real[best_of_groups(outcomes.site[real], chances[real], count)]
    listed = candidates(snapshot, outcomes.entity[shown], chances[shown], outcomes.row[shown], outcomes.context[shown])
    bounds = offsets(np.bincount(outcomes.site[shown], minlength=len(wanted))).tolist()
    chosen = leaders(outcomes, chances)[0]
    chosen = chosen[wanted[outcomes.site[chosen]]]
    return {
        site: Answer(listed[bounds[site]].entity if linked else None, chance, listed[bounds[site] : bounds[site + 1]])
        for site, linked, chance in zip(
            outcomes.site[chosen].tolist(),
            (outcomes.entity[chosen] != NIL).tolist(),
            chances[chosen].round(DECIMALS).tolist(),
            strict=True,
        )
    }


def identities(snapshot: Snapshot, entities: Array) -> tuple[list[str], list[str]]:
    """Return some entities' ids and names."""
    places = snapshot.entity_ids(entities)
    return snapshot.strings("entity_ids", places), snapshot.strings("entity_names", places)


def candidates(snapshot: Snapshot, entities: Array, scores: Array, rows: Array, contexts: Array) -> list[Candidate]:
    """Make candidates, whose evidence is a context where that is not -1, and otherwise what their row comes from."""
    named = _remembered(snapshot, "identities", entities, lambda new: zip(*identities(snapshot, new), strict=True))
    sources = np.where(contexts < 0, rows, -1 - contexts)
    evidence = _remembered(snapshot, "evidence", sources, partial(_evidence, snapshot))
    rounded = scores.astype(np.float64).round(DECIMALS).tolist()
    return list(map(Candidate, map(itemgetter(0), named), map(itemgetter(1), named), rounded, evidence, strict=True))


def _remembered[T](snapshot: Snapshot, name: str, keys: Array, make: Callable[[Array], Iterable[T]]) -> list[T]:
    distinct, inverse = np.unique(keys, return_inverse=True)
    found = snapshot.cache(name, _CACHED_TEXTS).through(distinct.tolist(), lambda new: make(np.array(new)))
    return np.fromiter(found, object, len(found))[inverse].tolist()


def _evidence(snapshot: Snapshot, sources: Array) -> Array:
    """Describe each row, or -1 - context. A row that comes from a label is described by the label's context."""
    contexts, named = -1 - sources, np.flatnonzero(sources >= 0)
    found = snapshot.take("rows", sources[named])
    labelled = found["document"] != NIL
    contexts[named[labelled]] = snapshot.contexts_of(found["source"][labelled])
    quoted, evidence = contexts >= 0, np.empty(len(sources), object)
    evidence[quoted] = _context_evidence(snapshot, contexts[quoted])
    evidence[~quoted] = [Evidence("name", text) for text in snapshot.strings("row_texts", sources[~quoted])]
    return evidence


def _context_evidence(snapshot: Snapshot, ids: Array) -> list[Evidence]:
    texts, documents, sentences = (
        snapshot.strings(f"context_{name}", ids) for name in ("texts", "documents", "sentences")
    )
    contexts = snapshot.take("contexts", ids)
    starts, ends = contexts["start"].tolist(), contexts["end"].tolist()
    return [
        Evidence("mention", text, document, start, end, sentence) if document else Evidence("description", text)
        for text, document, start, end, sentence in zip(texts, documents, starts, ends, sentences, strict=True)
    ]
