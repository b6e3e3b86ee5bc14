"""Nearest vectors: exact for few, FAISS's compressed search with exact re-ranking for many."""

from functools import cached_property
from typing import Any

import numpy as np

from knowlink.data.arrays import Array, best_of_groups
from knowlink.encode.vectors import paired_cosines, widen

EXACT_LIMIT = 16_384

_SCORES_AT_ONCE = 2**21
_ROWS_AT_ONCE = 2**15
_DIMENSIONS_A_CODE = 4
_SHORTLIST = 1.35
_LEAST_PROBES = 32


def _for_faiss(codes: Array, unit: bool) -> Array:
    wide, scale = widen(codes)
    return np.pad(wide * scale[:, None] if unit else wide, ((0, 0), (0, -codes.shape[1] % _DIMENSIONS_A_CODE)))


def compress(codes: Array) -> Array:
    """Return a serialised FAISS index of the codes, or nothing if exact search is quick enough."""
    if len(codes) <= EXACT_LIMIT or not codes.size:
        return np.empty(0, np.uint8)
    import faiss  # Slow to import, and small indexes never need it.

    lists = int(len(codes) ** 0.5)
    sample = _for_faiss(codes[np.sort(np.random.default_rng(0).choice(len(codes), 64 * lists, replace=False))], True)
    width = sample.shape[1]
    clusters = faiss.Kmeans(width, lists, niter=10, spherical=True)
    clusters.train(sample)
    # Whole-number centroids score whole-number queries exactly, so a query probes the same lists in any batch.
    centroids = faiss.IndexFlatIP(width)
    centroids.add(np.rint(clusters.centroids * 1024))
    index = faiss.IndexIVFPQFastScan(
        centroids, width, lists, width // _DIMENSIONS_A_CODE, 4, faiss.METRIC_INNER_PRODUCT
    )
    index.by_residual = False
    index.train(sample)
    for first in range(0, len(codes), _ROWS_AT_ONCE):
        index.add(_for_faiss(codes[first : first + _ROWS_AT_ONCE], True))
    return faiss.serialize_index(index)


class VectorSearch:
    """Searches `codes` (rows, width), through what `compress` made of them."""

    def __init__(self, codes: Array, compressed: Array) -> None:
        self._codes, self._compressed = codes, compressed
        if len(compressed):
            import faiss  # noqa: F401  (so that the first search does not wait for it)

    def nearest(self, queries: Array, count: int, allowed: Array | None = None) -> tuple[Array, Array, Array]:
        """Return each query's `count` nearest allowed rows, as (query, row, cosine); ties go to the lower row."""
        rows = len(self._codes) if allowed is None else int(np.count_nonzero(allowed))
        if not rows or not queries.size:
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
        if len(self._compressed) and rows > EXACT_LIMIT:
            owners, found = self._shortlist(queries, min(rows, int(count * _SHORTLIST)), allowed, rows)
            cosines = paired_cosines(queries, owners, self._codes, found)
        else:
            owners, found, cosines = self._exact(queries, min(rows, count), allowed)
        best = best_of_groups(owners, cosines, count)
        return owners[best], found[best], cosines[best]

    @cached_property
    def _wide(self) -> tuple[Array, Array]:
        return widen(self._codes)

    @cached_property
    def _index(self) -> Any:
        import faiss

        return faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(self._compressed), len(self._compressed)))

    def _exact(self, queries: Array, count: int, allowed: Array | None) -> tuple[Array, Array, Array]:
        rows = np.arange(len(self._codes)) if allowed is None else np.flatnonzero(allowed)
        wide, scale = self._wide if allowed is None else widen(self._codes[rows])
        parts, step = [], max(1, _SCORES_AT_ONCE // len(rows))
        for first in range(0, len(queries), step):
            wide_queries, query_scale = widen(queries[first : first + step])
            cosines = wide_queries @ wide.T
            cosines *= query_scale[:, None] * scale
            least = np.partition(cosines, -count, axis=1)[:, -count, None]
            owners, found = np.divmod(np.flatnonzero(cosines >= least), len(rows))
            parts.append((owners + first, rows[found], cosines[owners, found]))
        owners, found, cosines = map(np.concatenate, zip(*parts, strict=True))
        return owners, found, cosines

    def _shortlist(self, queries: Array, count: int, allowed: Array | None, rows: int) -> tuple[Array, Array]:
        import faiss

        # The fewer rows are allowed, the more lists hold the nearest of them.
        probes = max(_LEAST_PROBES, self._index.nlist // 12) * len(self._codes) // rows
        parameters = faiss.SearchParametersIVF(nprobe=int(min(probes, self._index.nlist)))
        if allowed is not None:
            bitmap = np.packbits(allowed, bitorder="little")
            parameters.sel = selector = faiss.IDSelectorBitmap(bitmap)  # noqa: F841  (FAISS keeps no reference)
        found = np.sort(self._index.search(_for_faiss(queries, False), count, params=parameters)[1], axis=1)
        owners, places = np.nonzero(found >= 0)
        return owners, found[owners, places]
