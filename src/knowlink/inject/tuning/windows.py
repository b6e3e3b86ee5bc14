"""Cut an example of any length into windows that overlap, and remember where each piece is best read."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array
from knowlink.inject.examples import NO_ENTITY, Layout, trimmed
from knowlink.inject.items import COLUMNS, ENTITY, ID, POSITION, TYPE
from knowlink.inject.models.kbert import Growth, grow

_OVERLAP = 0.25


class Segment(NamedTuple):
    """A text's pieces, with the knowledge that is attached to them.

    Attributes:
        growths: K-BERT's branches, in order.
        entities: For ERNIE-THU, the row of the vector that is aligned to each piece.
    """

    ids: list[int]
    growths: Sequence[Growth] = ()
    entities: Array | None = None


class _Cut(NamedTuple):
    """A window's pieces, and those of them that are read from it."""

    first: int
    stop: int
    own_first: int
    own_stop: int


def windows(layout: Layout, segments: Sequence[Segment], most: int) -> tuple[list[Array], Array]:
    """Return the windows, of `most` tokens with their branches, and each piece's place among all their tokens.

    Of two texts, one that fits is in every window. If neither does, their parts are paired in order.
    """
    lengths = [len(each.ids) for each in segments]
    if len(segments) == 1 and (length := lengths[0]) <= layout.room(1):
        window, trunk, (shift,) = _window(layout, segments, [_Cut(0, length, 0, length)], most)
        return [window], trunk[shift : shift + length]
    cuts = list(map(_cuts, lengths, trimmed(lengths.copy(), layout.room(len(segments))), strict=True))
    made, places, before = [], [list[Array]() for _ in segments], 0
    for number in range(max(map(len, cuts))):
        chosen = [own[number % len(own)] for own in cuts]
        window, trunk, shifts = _window(layout, segments, chosen, most)
        for own, cut, shift, found in zip(cuts, chosen, shifts, places, strict=True):
            if number < len(own):
                found.append(trunk[cut.own_first + shift : cut.own_stop + shift] + before)
        made.append(window)
        before += len(window)
    return made, np.concatenate([each for found in places for each in found])


def _cuts(length: int, room: int) -> list[_Cut]:
    if length <= room:
        return [_Cut(0, length, 0, length)]
    overlap = int(_OVERLAP * room)
    count = math.ceil((length - overlap) / (room - overlap))
    starts = [(length - overlap) * number // count for number in range(count + 1)]
    owned = [0, *(start + overlap // 2 for start in starts[1:-1]), length]
    return [_Cut(a, b + overlap, *own) for (a, b), own in zip(pairwise(starts), pairwise(owned), strict=True)]


@lru_cache(512)
def _blank(length: int) -> Array:
    trunk = np.zeros((length, len(COLUMNS)), np.int32)
    trunk[:, POSITION], trunk[:, ENTITY] = range(length), NO_ENTITY
    return trunk


def _window(layout: Layout, segments: Sequence[Segment], cuts: list[_Cut], most: int) -> tuple[Array, Array, list[int]]:
    """Return a window, its trunk's places, and what turns each text's piece numbers into trunk tokens."""
    ids, shifts, growths = list(layout.opening), list[int](), []
    for segment, (first, stop, _, _) in zip(segments, cuts, strict=True):
        ids += layout.middle if shifts else ()
        shifts.append(shift := len(ids) - first)
        ids += segment.ids[first:stop]
        if grown := segment.growths:
            near = grown[bisect_left(grown, (first,)) : bisect_left(grown, (stop,))]
            growths += [Growth(a + shift, b + shift, branches) for a, b, branches in near if b <= stop]
    ids += layout.closing
    trunk, places = _blank(len(ids)).copy(), np.arange(len(ids))
    trunk[:, ID] = ids
    if len(segments) > 1:
        trunk[cuts[1].first + shifts[1] :, TYPE] = 1
    for segment, (first, stop, _, _), shift in zip(segments, cuts, shifts, strict=True):
        if segment.entities is not None:
            trunk[first + shift : stop + shift, ENTITY] = segment.entities[first:stop]
    tree, places = grow(trunk, growths, most - len(ids)) if growths else (trunk, places)
    return tree, places, shifts
