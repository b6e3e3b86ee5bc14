"""Turn a batch into answers: probabilities, candidates and their evidence."""

from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array, best_of_groups, offsets
from knowlink.data.documents import Candidate, Evidence
from knowlink.link.rank.corrections import corrected_sites, follow_corrections
from knowlink.link.rank.model import Model
from knowlink.link.rank.stages import Batch, Outcomes, doubt_signals, full_chances, leaders, quick_chances
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot

DECIMALS = 5


class Answer(NamedTuple):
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
    answers = _answers(batch.snapshot, outcomes, chances, count, ~onward)
    if onward.any():
        quick, outcomes = outcomes, batch.full(np.flatnonzero(onward))
        chances = full_chances(model, quick, chances, outcomes)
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
    contexts, named = contexts.copy(), np.flatnonzero(contexts < 0)
    found = snapshot.take("rows", rows[named])
    labelled = found["document"] != NIL
    contexts[named[labelled]] = snapshot.contexts_of(found["source"][labelled])
    quoted = contexts >= 0
    distinct, inverse = np.unique(np.where(quoted, -1 - contexts, rows), return_inverse=True)
    evidence = _context_evidence(snapshot, -1 - distinct[distinct < 0])
    evidence += [Evidence("name", text) for text in snapshot.strings("row_texts", distinct[distinct >= 0])]
    rounded = scores.astype(np.float64).round(DECIMALS).tolist()
    return list(map(Candidate, *identities(snapshot, entities), rounded, map(evidence.__getitem__, inverse.tolist())))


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
