"""The span detector's tags: each token is outside a mention, or begins, continues, ends or is one."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from knowlink.data.arrays import Array
from knowlink.encode.layout import covering

OUTSIDE, BEGINS, CONTINUES, ENDS, ALONE = TAGS = range(5)
UNTAGGED = -100

_LEAST_CHANCE = 0.01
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
    """Return the character spans that may be mentions, each with its chance among the taggings that make sense."""
    real = offsets[:, 0] < offsets[:, 1]
    spans, (starts, ends) = _span_odds(logits[real].astype(np.float64)), offsets[real].T.tolist()
    # The log-odds of all the ways to tag the tokens before each place, and those from it on.
    before, after = _totals(spans, len(starts)), _totals({(-b, -a): odds for (a, b), odds in spans.items()}, 0)
    chances = {
        span: math.exp(before[span[0]] + odds + after[-span[1]] - before[len(starts)]) for span, odds in spans.items()
    }
    return {(starts[a], ends[b - 1]): chance for (a, b), chance in chances.items() if chance >= _LEAST_CHANCE}


def _span_odds(logits: Array) -> dict[tuple[int, int], float]:
    """Return the log-odds, against being outside, of each range of tokens that has no hopeless tag."""
    possible = (logits - logits.max(axis=1, keepdims=True) > math.log(_LEAST_CHANCE)).tolist()
    odds = (logits - logits[:, OUTSIDE, None]).tolist()
    spans = {}
    for first, tags in enumerate(possible):
        if tags[ALONE]:
            spans[first, first + 1] = odds[first][ALONE]
        total = odds[first][BEGINS]
        for last in range(first + 1, min(len(odds), first + _MOST_TOKENS)) if tags[BEGINS] else ():
            if possible[last][ENDS]:
                spans[first, last + 1] = total + odds[last][ENDS]
            if not possible[last][CONTINUES]:
                break
            total += odds[last][CONTINUES]
    return spans


def _totals(spans: dict[tuple[int, int], float], end: int) -> dict[int, float]:
    """For each place up to `end`, sum the odds of all sets of spans that end by it and do not overlap, as a log."""
    ending = defaultdict(list)
    for (first, last), odds in spans.items():
        ending[last].append((first, odds))
    totals, total = dict[int, float](), 0.0
    for place in range(min((first for first, _ in spans), default=end), end + 1):
        for first, odds in ending.get(place, ()):
            total = float(np.logaddexp(total, totals[first] + odds))
        totals[place] = total
    return totals
