"""Join what a trained encoder's detector finds with the known names in a text."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array
from knowlink.encode.encoder import Encoder
from knowlink.link.rank.network import Network
from knowlink.link.rank.shortlist import Signals
from knowlink.link.text.names import find_words
from knowlink.link.text.sites import Reading

Span = tuple[int, int]

# Until unseen text shows how far the detector can be trusted, it only adds to the known names.
_PRIOR_ODDS = {
    "name_odds": 1.0,
    "nested": -6.0,
    "known_and_tagged": 0.0,
    "new": -0.5,
    "new_and_tagged": 1.0,
    "tagged_elsewhere": 0.0,
    "rival": 0.0,
}
_SUREST = 4.6


def prior_blend() -> Network:
    """Return the blend that fitting starts from, which is logistic regression."""
    return Network.logistic(_PRIOR_ODDS, 0.0)


class Proposals(NamedTuple):
    """Spans that are a known name or that the detector has tagged, sorted by reading."""

    reading: Array
    spans: list[Span]
    signals: Signals


def propose(encoder: Encoder, readings: Sequence[Reading], names: Sequence[dict[Span, float]]) -> Proposals:
    """Describe each span. `names` holds, for each reading, the log-odds that its known names are mentions."""
    sentences = [reading.text[start:end] for reading in readings for start, end in pairwise(reading.bounds)]
    found = iter(encoder.detect(sentences))
    spans: list[Span] = []
    parts, sizes = [np.empty((0, 6))], []
    for reading, odds in zip(readings, names, strict=True):
        tagged = _whole_words(reading, list(islice(found, len(reading.bounds) - 1)))
        spans += (each := sorted(tagged.keys() | odds.keys()))
        parts.append(_describe(reading.text, each, tagged, odds))
        sizes.append(len(each))
    known, name_odds, nested, chance, elsewhere, rival = np.concatenate(parts).T
    tag_odds = np.clip(np.log((chance + 1e-6) / (1 - chance + 1e-6)), -_SUREST, _SUREST)
    signals = {
        "name_odds": name_odds,
        "nested": nested,
        "known_and_tagged": known * tag_odds,
        "new": 1 - known,
        "new_and_tagged": (1 - known) * tag_odds,
        "tagged_elsewhere": 2 * elsewhere,
        "rival": 2 * rival,
    }
    return Proposals(np.repeat(np.arange(len(readings)), sizes), spans, signals)


def _whole_words(reading: Reading, by_sentence: list[dict[Span, float]]) -> dict[Span, float]:
    """Move the sentences' spans into the text, trim their spaces, and drop those that cut a word."""
    text, tagged = reading.text, dict[Span, float]()
    within = bytearray(len(text) + 1)
    for start, end in find_words(text):
        within[start + 1 : end] = b"\1" * (end - start - 1)
    for offset, spans in zip(reading.bounds, by_sentence, strict=False):
        for (start, end), chance in spans.items():
            surface = text[offset + start : offset + end]
            first = offset + end - len(surface.lstrip())
            last = first + len(surface.strip())
            if any(map(str.isalnum, surface)) and not within[first] and not within[last]:
                tagged[first, last] = max(chance, tagged.get((first, last), 0))
    return tagged


def _describe(text: str, spans: list[Span], tagged: dict[Span, float], odds: dict[Span, float]) -> Array:
    """Return, for each of the sorted spans, the six columns that `propose` reads."""
    nested, rival = np.zeros((2, len(spans)))
    repeats: dict[str, list[float]] = defaultdict(list)
    for place, span in enumerate(spans):
        repeats[text[slice(*span)].lower()].append(tagged.get(span, 0))
        for later in range(place + 1, len(spans)):
            if (other := spans[later])[0] >= span[1]:
                break
            rival[place], rival[later] = max(rival[place], tagged.get(other, 0)), max(rival[later], tagged.get(span, 0))
            nested[later] += other[1] <= span[1] and odds.get(span, 0) > 0
            nested[place] += other[0] == span[0] and odds.get(other, 0) > 0
    means = {surface: (sum(each) - len(each) / 2) / (len(each) + 1) for surface, each in repeats.items()}
    known = np.array([span in odds for span in spans], bool)
    columns = [[odds.get(span, 0) for span in spans], known & (nested > 0), [tagged.get(span, 0) for span in spans]]
    return np.column_stack([known, *columns, [means[text[slice(*span)].lower()] for span in spans], rival])
