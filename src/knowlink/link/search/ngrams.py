"""Find names that are spelled alike, through an inverted index of character trigrams."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from knowlink.data.arrays import Array, Runs, best_of_groups, expand, offsets
from knowlink.link.columns import Column
from knowlink.link.search.exact import Hits, best_hits

# A query reads its rarest trigrams first, up to a number of postings that grows with the root of the index's size.
_POSTINGS_A_ROOT = 4
_LEAST_POSTINGS = 500
_TEXTS_AT_ONCE = 128
_SPACE, _FIRST_IDEOGRAPH = ord(" "), 0x2E80


def _trigrams(texts: Sequence[str]) -> tuple[Array, Array]:
    """Return the distinct (hashed trigram, text number) pairs, sorted. No trigram spans two words."""
    points = np.frombuffer(f" {' '.join(texts)}  ".encode("utf-32-le"), np.uint32)
    owners = np.repeat(np.arange(len(texts), dtype=np.uint32), np.array([len(text) + 1 for text in texts], np.int64))
    middle = points[1 : 1 + len(owners)]
    # Two ideographs say as much as three letters.
    left = np.where(middle >= _FIRST_IDEOGRAPH, 0, points[: len(owners)])
    hashes = ((left * np.uint32(0x9E3779B1) ^ middle) * np.uint32(0x85EBCA6B)) ^ points[2 : 2 + len(owners)]
    inside = middle != _SPACE
    pairs = np.sort(hashes[inside].astype(np.uint64) << np.uint64(32) | owners[inside])
    pairs = pairs[Runs(pairs).first]
    return (pairs >> np.uint64(32)).astype(np.uint32), pairs.astype(np.int32)


def build_ngrams(pieces: Iterable[Sequence[str]]) -> dict[str, Array]:
    """Return the arrays that `search_ngrams` needs, for texts that come in pieces."""
    parts, sizes, done = [], [np.empty(0, np.int16)], 0
    for texts in pieces:
        grams, postings = _trigrams(texts)
        firsts = Runs(grams).first
        parts.append((grams[firsts], np.diff(firsts, append=len(grams)), postings + np.int32(done)))
        sizes.append(np.bincount(postings, minlength=len(texts)).astype(np.int16))
        done += len(texts)
    known = np.unique(np.concatenate([np.empty(0, np.uint32), *(grams for grams, _, _ in parts)]))
    counts = np.zeros(len(known), np.int64)
    for grams, lengths, _ in parts:
        counts[np.searchsorted(known, grams)] += lengths
    bounds = offsets(counts)
    every, free = np.empty(bounds[-1], np.int32), bounds[:-1].copy()
    for grams, lengths, postings in parts:
        slots = np.searchsorted(known, grams)
        every[expand(free[slots], lengths)[1]] = postings
        free[slots] += lengths
    return {"grams": known, "gram_bounds": bounds, "gram_postings": every, "gram_counts": np.concatenate(sizes)}


def search_ngrams(
    columns: Mapping[str, Column], texts: Sequence[str], count: int, allowed: Array | None = None
) -> Hits:
    """Return each text's `count` nearest names, as (text number, name, Dice score over the trigrams read)."""
    # A few at a time fit the processor's cache.
    firsts = range(0, len(texts) if len(columns["grams"]) else 0, _TEXTS_AT_ONCE)
    parts = ((first, _search(columns, texts[first : first + _TEXTS_AT_ONCE], count, allowed)) for first in firsts)
    return best_hits(((asked + first, names, scores) for first, (asked, names, scores) in parts), count)


def _search(columns: Mapping[str, Column], texts: Sequence[str], count: int, allowed: Array | None) -> Hits:
    known, bounds, name_sizes = (columns[name].whole for name in ("grams", "gram_bounds", "gram_counts"))
    grams, queries = _trigrams(texts)
    sizes = np.bincount(queries, minlength=len(texts))
    slots = np.minimum(np.searchsorted(known, grams), len(known) - 1)
    present = known[slots] == grams
    queries, firsts = queries[present].astype(np.int64), bounds[slots[present]]
    lengths = bounds[slots[present] + 1] - firsts

    order = np.lexsort((lengths, queries))
    queries, firsts, lengths = queries[order], firsts[order], lengths[order]
    runs, before = Runs(queries), offsets(lengths)[:-1]
    budget = max(_LEAST_POSTINGS, int(_POSTINGS_A_ROOT * len(name_sizes) ** 0.5))
    read = before - before[runs.first][runs.of] < budget
    lengths = np.minimum(lengths[read], 2 * budget)
    pairs = np.sort(np.repeat(queries[read], lengths) << 32 | columns["gram_postings"].runs(firsts[read], lengths))
    if allowed is not None:
        pairs = pairs[allowed[pairs & 0xFFFFFFFF]]

    starts = Runs(pairs).first
    shared = np.diff(starts, append=len(pairs))
    queries, names = pairs[starts] >> 32, pairs[starts] & 0xFFFFFFFF
    # Most names share one stray trigram; dropping those well behind the best saves sorting them.
    runs = Runs(queries)
    close = np.flatnonzero(2 * shared > runs.max(shared)[runs.of])
    scores = 2 * shared[close] / (sizes[queries[close]] + name_sizes[names[close]])
    best = best_of_groups(queries[close], scores, count)
    return queries[close[best]], names[close[best]], scores[best]
