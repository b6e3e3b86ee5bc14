"""Spans as a tag for each word: 0 outside any, 2k + 1 at the beginning of one of kind k, and 2k + 2 inside it."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from knowlink.data.arrays import Array

IGNORED = -100

Tagged = tuple[range, int]


def count(kinds: int) -> int:
    """Say how many tags there are."""
    return 2 * kinds + 1


def name(tag: int, kinds: Sequence[str]) -> str:
    """Write a tag as O, B-kind or I-kind."""
    return f"{'IB'[tag % 2]}-{kinds[(tag - 1) // 2]}" if tag else "O"


def mark(tags: Array, spans: Iterable[Tagged]) -> Array:
    """Write spans into some tags, and return those."""
    for words, kind in spans:
        if words:
            tags[words.start : words.stop], tags[words.start] = 2 * kind + 2, 2 * kind + 1
    return tags


def best_spans(scores: Array) -> list[Tagged]:
    """Find the spans of the best well-formed tagging, given the log-probabilities (words, tags)."""
    tags = scores.argmax(axis=1)
    inside = (tags > 0) & (tags % 2 == 0)
    if (inside & (np.append(0, tags[:-1]) != tags) & (np.append(0, tags[:-1]) != tags - 1)).any():
        tags = _viterbi(scores)
    breaks = np.append(np.flatnonzero((tags == 0) | (tags % 2 == 1)), len(tags))
    opening = np.flatnonzero(tags[breaks[:-1]])
    firsts, stops = breaks[opening], breaks[opening + 1]
    ranges = map(range, firsts.tolist(), stops.tolist(), strict=True)
    return list(zip(ranges, (tags[firsts] // 2).tolist(), strict=True))


def _viterbi(scores: Array) -> Array:
    totals = scores.astype(np.float64)
    totals[0, 2::2] = -np.inf
    for before, row in pairwise(totals):
        best = before.max()
        row[2::2] += np.maximum(before[1::2], before[2::2]) - best
    tags, tag = np.zeros(len(scores), np.int64), 0
    for place in range(len(scores) - 1, -1, -1):
        row = totals[place]
        tags[place] = tag = tag - int(row[tag - 1] >= row[tag]) if tag and tag % 2 == 0 else int(row.argmax())
    return tags
