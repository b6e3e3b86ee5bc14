"""Learn from a corpus when a known name, or a tagged span, is a mention."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from knowlink.data.arrays import Array
from knowlink.data.documents import Document
from knowlink.encode.encoder import Encoder
from knowlink.link.detection import Matches, match
from knowlink.link.fit.examples import Trial
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import binary_loss
from knowlink.link.tagging import prior_blend, propose
from knowlink.link.text.matching import unmarked_spans
from knowlink.link.text.sites import Reading

_TYPE_PRIOR_COUNT = 5
_DETECTOR_STIFFNESS = 3


def fit_detector(start: Model, every: Sequence[Trial], encoder: Encoder) -> Model:
    """Fit detection on the documents that have every mention marked."""
    every = [trial._replace(documents=[each for each in trial.documents if each.complete]) for trial in every]
    model = _fit_names(start, every)
    # On the text that it was trained on, the encoder's detector seems better than it is.
    unseen = [trial for trial in every if not trial.seen and trial.documents]
    return _fit_blend(model, unseen, encoder) if encoder.manifest.detector and unseen else model


def _fit_blend(model: Model, trials: Sequence[Trial], encoder: Encoder) -> Model:
    parts, truth = [], []
    for trial in trials:
        readings = [Reading(document.text) for document in trial.documents]
        proposals = propose(encoder, readings, match(trial.snapshot, readings).odds(model, len(readings)))
        marked = [{(m.start, m.end) for m in document.mentions or ()} for document in trial.documents]
        truth += [span in marked[place] for place, span in zip(proposals.reading, proposals.spans, strict=True)]
        parts.append(proposals.signals)
    signals = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    loss = binary_loss(np.array(truth, float), np.ones(len(truth)))
    return replace(model, blend=prior_blend().fitted(signals, loss, _DETECTOR_STIFFNESS, 100))


def _fit_names(start: Model, every: Sequence[Trial]) -> Model:
    parts: list[tuple[Matches, Array, Array]] = []
    for trial in every:
        matches = match(trial.snapshot, [Reading(document.text) for document in trial.documents])
        parts.append((matches, *_mark(matches, trial.documents)))
    truth, weight = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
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
