"""Which kind of batch each step of a run trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.errors import InputError

# A kind of batch, by its number, and its share of the steps.
Stage = Sequence[tuple[int, float]]


class Plan(NamedTuple):
    """The kind of batch of each step, and after how many steps each stage ends."""

    kinds: Array
    ends: list[int]


def continual(tasks: Stage, later: float) -> list[Stage]:
    """ERNIE 2.0's schedule: one new task a stage, which gets the part `later` of its steps in each stage after."""
    if later * (len(tasks) - 1) >= 1:
        raise InputError(
            f"with {len(tasks)} tasks, continual must be below 1/{len(tasks) - 1}, or the first gets no stage"
        )
    return [
        [*((kind, share * later) for kind, share in tasks[:n]), (new, total * (1 - later * (len(tasks) - 1 - n)))]
        for n, (new, total) in enumerate(tasks)
    ]


def plan(stages: Sequence[Stage], steps: int) -> Plan:
    """Share the steps out, and interleave each stage's kinds evenly. No kind goes without if there are enough."""
    kinds, shares = (np.array(column) for column in zip(*(entry for stage in stages for entry in stage), strict=True))
    counts, firsts = _shared(shares, steps), np.unique(kinds, return_index=True)[1]
    if not np.bincount(kinds, counts).all():
        counts = _shared(shares, max(0, steps - len(firsts)))
        counts[firsts[:steps]] += 1
    order, ends = [], [0]
    for entries in np.split(np.arange(len(kinds)), np.cumsum([len(stage) for stage in stages[:-1]], dtype=int)):
        times = np.concatenate([(np.arange(count) + 0.5) / max(1, count) for count in counts[entries]])
        order.append(np.repeat(kinds[entries], counts[entries])[np.argsort(times, kind="stable")])
        ends.append(ends[-1] + len(times))
    return Plan(np.concatenate(order), ends[1:])


def _shared(shares: Array, steps: int) -> Array:
    return np.diff(np.rint(np.cumsum(shares) / shares.sum() * steps).astype(np.int64), prepend=0)
