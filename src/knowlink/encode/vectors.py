"""Vectors as int8 codes.

The dot product of two codes is a whole number that float32 holds exactly, so a cosine comes out the same
to the last bit, in whatever batch and order it is summed.
"""

from typing import Any

import numpy as np

from knowlink.data.arrays import Array

_PAIRS_AT_ONCE = 512


def to_codes(vectors: Array) -> Array:
    """Round float vectors (count, width) to int8, keeping their directions."""
    peak = np.abs(vectors).max(axis=-1, keepdims=True, initial=1e-12)
    return np.rint(vectors * (127 / peak)).astype(np.int8)


def widen(codes: Array) -> tuple[Array, Array]:
    """Return codes (..., width) as float32, and the inverses of their lengths (...)."""
    wide = codes.astype(np.float32)
    return wide, 1 / np.sqrt(np.maximum(np.vecdot(wide, wide), 1))


def paired_cosines(left: Array, left_rows: Array, right: Any, right_rows: Array) -> Array:
    """Return the cosine of `left[left_rows[i]]` and `right[right_rows[i]]`, for each i. `right` is read only so."""
    cosines = np.empty(len(left_rows), np.float32)
    left_wide, left_scale = widen(left)
    # Pieces that fit the processor's cache are several times as fast as one pass.
    for first in range(0, len(cosines), _PAIRS_AT_ONCE):
        piece = slice(first, first + _PAIRS_AT_ONCE)
        wide, scale = widen(right[right_rows[piece]])
        rows = left_rows[piece]
        cosines[piece] = np.vecdot(left_wide.take(rows, axis=0), wide) * (left_scale[rows] * scale)
    return cosines
