"""Work on ragged groups held in flat arrays.

Linking one sentence calls these hundreds of times, so they use arrays' methods, the cheapest to call.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def offsets(counts: Array) -> Array:
    """Return where each of some consecutive groups starts, and where the last one ends."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=bounds[1:])
    return bounds


def expand(firsts: Array, counts: Array) -> tuple[Array, Array]:
    """List the members of the ranges `first` to `first + count`, as (the range's index, the member)."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (firsts - offsets(counts)[:-1])[owners]


def matching(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    """Join two arrays on equality, as (index in `wanted`, index in the sorted array `ordered`)."""
    # NumPy would otherwise copy all of `ordered` to the wider type.
    wanted = wanted.astype(ordered.dtype, copy=False) if ordered.dtype == np.int32 else wanted
    firsts = ordered.searchsorted(wanted)
    return expand(firsts, ordered.searchsorted(wanted, "right") - firsts)


class Runs:
    """The runs of consecutive items that are equal in every key."""

    def __init__(self, *keys: Array) -> None:
        opens = np.zeros(len(keys[0]), bool)
        opens[:1] = True
        for key in keys:
            opens[1:] |= key[1:] != key[:-1]
        self.first: Array = opens.nonzero()[0]
        opens[:1] = False
        self.of: Array = np.add.accumulate(opens, dtype=np.int64)

    def max(self, values: Array) -> Array:
        """Return each run's greatest value."""
        return np.maximum.reduceat(values, self.first)

    def any(self, flags: Array) -> Array:
        """Say which runs hold a true flag."""
        return np.bincount(self.of[flags], minlength=len(self.first)) > 0

    def sum(self, values: Array) -> Array:
        """Return each run's total."""
        return np.bincount(self.of, values, len(self.first))

    def argmax(self, values: Array) -> Array:
        """Return the index of the first item that holds each run's greatest value."""
        holders = (values == self.max(values)[self.of]).nonzero()[0]
        return holders[holders.searchsorted(self.first)]

    def places(self) -> Array:
        """Return each item's place in its run."""
        return np.arange(len(self.of)) - self.first[self.of]


def best_of_groups(groups: Array, scores: Array, count: int) -> Array:
    """Return the indices of each group's `count` best items, by group and then best first; ties keep their order."""
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    # One integer key sorts several times as fast as two keys do.
    order = np.argsort((groups.astype(np.int64) << 32) - np.where(bits < 0, bits ^ 0x7FFFFFFF, bits), kind="stable")
    return order[Runs(groups[order]).places() < count]
