"""Find names that are spelled alike, through an inverted index of character trigrams."""

from collections.abc import Sequence

import numpy as np

from knowlink.data.arrays import Array, Runs, best_of_groups, expand, offsets

# A query reads its rarest trigrams first, up to a number of postings that grows with the root of the index's size.
_POSTINGS_A_ROOT = 4
_LEAST_POSTINGS = 500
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


def build_ngrams(texts: Sequence[str]) -> dict[str, Array]:
    """Return the arrays that `search_ngrams` needs."""
    grams, postings = _trigrams(texts)
    firsts = Runs(grams).first
    return {
        "grams": grams[firsts],
        "gram_bounds": np.append(firsts, len(grams)),
        "gram_postings": postings,
        "gram_counts": np.bincount(postings, minlength=len(texts)).astype(np.int16),
    }


def search_ngrams(
    arrays: dict[str, Array], texts: Sequence[str], count: int, allowed: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return each text's `count` nearest names, as (text number, name, Dice score over the trigrams read)."""
    known, bounds = arrays["grams"], arrays["gram_bounds"]
    if not len(known) or not texts:
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    grams, queries = _trigrams(texts)
    sizes = np.bincount(queries, minlength=len(texts))
    slots = np.minimum(np.searchsorted(known, grams), len(known) - 1)
    present = known[slots] == grams
    queries, firsts = queries[present].astype(np.int64), bounds[slots[present]]
    lengths = bounds[slots[present] + 1] - firsts

    order = np.lexsort((lengths, queries))
    queries, firsts, lengths = queries[order], firsts[order], lengths[order]
    runs, before = Runs(queries), offsets(lengths)[:-1]
    budget = max(_LEAST_POSTINGS, int(_POSTINGS_A_ROOT * len(arrays["gram_counts"]) ** 0.5))
    read = before - before[runs.first][runs.of] < budget
    owners, members = expand(firsts[read], np.minimum(lengths[read], 2 * budget))
    pairs = np.sort(queries[read][owners] << 32 | arrays["gram_postings"][members])
    if allowed is not None:
        pairs = pairs[allowed[pairs & 0xFFFFFFFF]]

    starts = Runs(pairs).first
    shared = np.diff(starts, append=len(pairs))
    queries, names = pairs[starts] >> 32, pairs[starts] & 0xFFFFFFFF
    # Most names share one stray trigram; dropping those well behind the best saves sorting them.
    runs = Runs(queries)
    close = np.flatnonzero(2 * shared > runs.max(shared)[runs.of])
    scores = 2 * shared[close] / (sizes[queries[close]] + arrays["gram_counts"][names[close]])
    best = best_of_groups(queries[close], scores, count)
    return queries[close[best]], names[close[best]], scores[best]
