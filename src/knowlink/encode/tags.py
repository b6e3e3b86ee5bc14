"""The span detector's tags: each token is outside a mention, or begins, continues, ends or is one."""

from collections.abc import Iterable

import numpy as np

from knowlink.data.arrays import Array
from knowlink.encode.layout import covering

OUTSIDE, BEGINS, CONTINUES, ENDS, ALONE = TAGS = range(5)
UNTAGGED = -100

_LEAST_CHANCE = 0.02
_MOST_TOKENS = 48


def tag(offsets: Array, spans: Iterable[tuple[int, int]], length: int) -> Array:
    """Tag a text's tokens from its mentions. Of overlapping ones the longest counts; one cut off is left untagged."""
    tags = np.where(offsets[:, 0] < offsets[:, 1], OUTSIDE, UNTAGGED)
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        places = np.flatnonzero(covering(offsets, start, end))
        if start < 0 or end > length:
            tags[places] = UNTAGGED
        elif len(places) and (tags[places] == OUTSIDE).all():
            tags[places] = CONTINUES
            tags[places[0]], tags[places[-1]] = (BEGINS, ENDS) if len(places) > 1 else (ALONE, ALONE)
    return tags


def likely_spans(offsets: Array, logits: Array) -> dict[tuple[int, int], float]:
    """Return the character spans that may be mentions. A span is as likely as the least likely of its tags."""
    real = offsets[:, 0] < offsets[:, 1]
    odds = np.exp(logits[real] - logits[real].max(axis=1, keepdims=True))
    chances, (starts, ends) = odds / odds.sum(axis=1, keepdims=True), offsets[real].T.tolist()
    found = {(starts[n], ends[n]): float(chances[n, ALONE]) for n in np.flatnonzero(chances[:, ALONE] >= _LEAST_CHANCE)}
    for first in np.flatnonzero(chances[:, BEGINS] >= _LEAST_CHANCE).tolist():
        least = chances[first, BEGINS]
        for last in range(first + 1, min(len(chances), first + _MOST_TOKENS)):
            if (chance := min(least, chances[last, ENDS])) >= _LEAST_CHANCE:
                found[starts[first], ends[last]] = float(chance)
            if (least := min(least, chances[last, CONTINUES])) < _LEAST_CHANCE:
                break
    return found
