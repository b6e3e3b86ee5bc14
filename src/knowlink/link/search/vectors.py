"""Nearest vectors: exact for few, FAISS's compressed search with exact re-ranking for many."""

from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

import numpy as np

from knowlink.data.arrays import Array, Runs
from knowlink.encode.vectors import paired_cosines, widen
from knowlink.link.cache import Cache, stacked
from knowlink.link.columns import Column
from knowlink.link.search.exact import Hits, Rows, best_hits, exact_nearest, nearest_among

EXACT_LIMIT = 16_384

_ROWS_AT_ONCE = 2**13
_DIMENSIONS_A_CODE = 4
# Each vector takes 56 bytes of memory for each list that it is in.
_MOST_IN_TWO_LISTS = 2**21
_SHORTLIST = 2.5
_LEAST_PROBES = 24
_CACHED_QUERIES, _MOST_CACHED_HITS = 20_000, 100
_QUERIES_A_THREAD = 256


def _for_faiss(codes: Array, unit: bool) -> Array:
    wide, scale = widen(codes)
    return np.pad(wide * scale[:, None] if unit else wide, ((0, 0), (0, -codes.shape[1] % _DIMENSIONS_A_CODE)))


def _second_lists(scores: Array, firsts: Array, overlaps: Array) -> Array:
    """Choose a near centroid that errs in another direction than the first (SOAR; Sun et al., NeurIPS 2023).

    `scores` are the products of unit vectors and centroids, and `overlaps` those among the centroids.
    """
    each = np.arange(len(scores))
    fit = scores[each, firsts][:, None]
    losses = np.square(1 - fit**2 - scores + fit * overlaps[firsts]) / (1 + 1e-6 - fit**2) - 2 * scores
    losses[each, firsts] = np.inf
    return losses.argmin(axis=1)


def compress(codes: Column) -> Array:
    """Return a serialised FAISS index of the codes, or nothing if exact search is quick enough."""
    if len(codes) <= EXACT_LIMIT or not codes.shape[1]:
        return np.empty(0, np.uint8)
    import faiss  # Slow to import, and small indexes never need it.
    from faiss.contrib.ivf_tools import add_preassigned

    lists = int(len(codes) ** 0.5)
    sample = _for_faiss(codes[np.sort(np.random.default_rng(0).choice(len(codes), 64 * lists, replace=False))], True)
    width = sample.shape[1]
    clusters = faiss.Kmeans(width, lists, niter=10, spherical=True)
    clusters.train(sample)
    # Whole-number centroids score whole-number queries exactly, so a query probes the same lists in any batch.
    centroids = faiss.IndexFlatIP(width)
    centroids.add(np.rint(clusters.centroids * 1024))
    index = faiss.IndexIVFPQ(centroids, width, lists, width // _DIMENSIONS_A_CODE, 4, faiss.METRIC_INNER_PRODUCT)
    index.by_residual = False
    index.train(sample)

    # The vectors that lie farthest from their centroid are those that a search misses, so they go in a second list.
    share, overlaps = _MOST_IN_TWO_LISTS / len(codes), clusters.centroids @ clusters.centroids.T
    far = np.quantile(clusters.assign(sample)[0], share) if share < 1 else np.inf
    for first in range(0, len(codes), _ROWS_AT_ONCE):
        vectors = _for_faiss(codes.between(first, first + _ROWS_AT_ONCE), True)
        scores, ids = vectors @ clusters.centroids.T, np.arange(first, first + len(vectors))
        nearest, twice = scores.argmax(axis=1), np.flatnonzero(scores.max(axis=1) < far)
        seconds, places = _second_lists(scores[twice], nearest[twice], overlaps), np.append(ids - first, twice)
        ids = ids[places]
        add_preassigned(index, vectors[places], np.append(nearest, seconds), ids)
    index = faiss.IndexIVFPQFastScan(index)
    return faiss.serialize_index(index)


class VectorSearch:
    """Searches `codes` (rows, width), through what `compress` made of them. `effort` scales how much is read."""

    def __init__(self, codes: Column, compressed: Column, effort: float = 1) -> None:
        self.codes, self._compressed, self._effort, self._lock = codes, compressed, effort, Lock()
        self._loaded: Any = None
        # The rows never change, so no edit makes a query's hits stale.
        self._cache_for = lru_cache(3)(lambda _: Cache[bytes, Array](_CACHED_QUERIES))
        if len(compressed):
            import faiss  # noqa: F401  (so that the first search does not wait for it)

    def nearest(self, queries: Array, count: int, allowed: Array | None = None) -> Hits:
        """Return each query's `count` nearest allowed rows; ties go to the lower row."""
        rows = len(self.codes) if allowed is None else int(np.count_nonzero(allowed))
        if not rows or not queries.size:
            return best_hits([], count)
        if not len(self._compressed) or rows <= EXACT_LIMIT:
            if allowed is not None:
                return exact_nearest(self.codes, queries, count, allowed)
            return best_hits(nearest_among(self._all, queries, count), count)
        if allowed is not None or count > _MOST_CACHED_HITS:
            return self._approximate(queries, count, allowed, rows)
        table = stacked(self._cache_for(count), list(map(bytes, queries)), lambda new: self._table(new, count))
        owners, places = np.nonzero(table[:, 0] >= 0)
        return owners, table[owners, 0, places].astype(np.int64), table[owners, 1, places].view(np.float32)

    def _table(self, queries: list[bytes], count: int) -> Array:
        """Return hits as (queries, 2, count): their rows, or -1, and the bits of their cosines."""
        table = np.full((len(queries), 2, count), -1, np.int32)
        codes = np.frombuffer(b"".join(queries), np.int8).reshape(len(queries), -1)
        owners, found, cosines = self._approximate(codes, count, None, len(self.codes))
        places = Runs(owners).places()
        table[owners, 0, places], table[owners, 1, places] = found, cosines.view(np.int32)
        return table

    def _approximate(self, queries: Array, count: int, allowed: Array | None, rows: int) -> Hits:
        owners, found = self._shortlist(queries, min(rows, int(count * _SHORTLIST * self._effort)), allowed, rows)
        return best_hits([(owners, found, paired_cosines(queries, owners, self.codes, found))], count)

    @cached_property
    def _all(self) -> Rows:
        return Rows(np.arange(len(self.codes)), *widen(self.codes.whole))

    def _index(self) -> Any:
        import faiss

        place = 0

        def read(size: int) -> bytes:
            nonlocal place
            place += size
            return self._compressed.between(place - size, place).tobytes()

        with self._lock:
            if self._loaded is None:
                # FAISS would swallow the cause of an error in `read`.
                _, reader = self._compressed.whole, faiss.PyCallbackIOReader(read)
                self._loaded = faiss.read_index(faiss.BufferedIOReader(reader))
        return self._loaded

    def _shortlist(self, queries: Array, count: int, allowed: Array | None, rows: int) -> tuple[Array, Array]:
        """Return distinct (query, row) pairs by row, in which order a large file is quickest to read."""
        import faiss

        index = self._index()
        # The fewer rows are allowed, the more lists hold the nearest of them.
        probes = int(self._effort * max(_LEAST_PROBES, index.nlist**0.5) * len(self.codes) / rows)
        parameters = faiss.SearchParametersIVF(nprobe=min(probes, index.nlist))
        if allowed is not None:
            bitmap = np.packbits(allowed, bitorder="little")
            parameters.sel = selector = faiss.IDSelectorBitmap(bitmap)  # noqa: F841  (FAISS keeps no reference)
        # Between small searches, OpenMP's idle threads would spin on the cores that the encoder needs.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(max(1, min(threads, len(queries) // _QUERIES_A_THREAD)))
        try:
            found = index.search(_for_faiss(queries, False), count, params=parameters)[1]
        finally:
            faiss.omp_set_num_threads(threads)
        pairs = np.sort((found << 32 | np.arange(len(queries))[:, None])[found >= 0])
        pairs = pairs[Runs(pairs).first]
        return pairs & 0xFFFFFFFF, pairs >> 32
