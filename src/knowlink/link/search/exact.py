"""Compare queries with every row, in bounded memory, on the processor or a GPU."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from knowlink.data.arrays import Array, best_of_groups
from knowlink.encode.devices import Device, open_session
from knowlink.encode.vectors import widen
from knowlink.link.columns import Column

# The query, the row and the score of each hit, by query and then best first.
Hits = tuple[Array, Array, Array]

_SCORES_AT_ONCE = 2**21
_ROWS_AT_ONCE = 2**14


class Rows(NamedTuple):
    """Some rows' numbers, their codes as floats (rows, width), and the inverses of their lengths."""

    ids: Array
    wide: Array
    scale: Array


def best_hits(parts: Iterable[Hits], count: int) -> Hits:
    """Keep each query's best. Ties go to the hit that comes first."""
    nothing = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
    queries, rows, scores = map(np.concatenate, zip(nothing, *parts, strict=True))
    best = best_of_groups(queries, scores, count)
    return queries[best], rows[best], scores[best]


def exact_nearest(codes: Column, queries: Array, count: int, allowed: Array | None, device: Device = "cpu") -> Hits:
    """Return each query's `count` nearest allowed rows by cosine; ties go to the lower row."""
    ids, hits = np.arange(len(codes)) if allowed is None else np.flatnonzero(allowed), best_hits([], count)
    for first in range(0, len(ids) if queries.size else 0, _ROWS_AT_ONCE):
        part = ids[first : first + _ROWS_AT_ONCE]
        given = Rows(part, *widen(codes[part])), queries, count
        hits = best_hits(
            [hits, *(nearest_among(*given) if device == "cpu" else nearest_by_graph(*given, device))], count
        )
    return hits


def nearest_among(rows: Rows, queries: Array, count: int) -> Iterator[Hits]:
    """Yield, in pieces and by row, hits among which are each query's best."""
    count, step = min(count, len(rows.ids)), max(1, _SCORES_AT_ONCE // len(rows.ids))
    for first in range(0, len(queries), step):
        wide, scale = widen(queries[first : first + step])
        cosines = wide @ rows.wide.T
        cosines *= scale[:, None] * rows.scale
        least = np.partition(cosines, -count, axis=1)[:, -count, None]
        owners, found = np.divmod(np.flatnonzero(cosines >= least), len(rows.ids))
        yield owners + first, rows.ids[found], cosines[owners, found]


def nearest_by_graph(rows: Rows, queries: Array, count: int, device: Device) -> Iterator[Hits]:
    """Do the same on ONNX Runtime, so that only the best scores come back from the device."""
    count, (wide, scale) = min(count, len(rows.ids)), widen(queries)
    feed = {"queries": wide, "query_scale": scale[:, None], "rows": rows.wide, "row_scale": rows.scale}
    cosines, found = _session(device).run(None, feed | {"count": np.array([count])})
    yield np.repeat(np.arange(len(queries)), count), rows.ids[found.ravel()], cosines.ravel()


@cache
def _session(device: Device) -> Any:
    from onnx.parser import parse_model

    graph = """<ir_version: 9, opset_import: ["": 18]>
        nearest (float[q, w] queries, float[q, 1] query_scale, float[r, w] rows, float[r] row_scale, int64[1] count)
            => (float[q, k] best, int64[q, k] found) {
            products = Gemm <transB = 1> (queries, rows)
            scales = Mul (query_scale, row_scale)
            cosines = Mul (products, scales)
            best, found = TopK (cosines, count)
        }"""
    return open_session(parse_model(graph).SerializeToString(), device)
