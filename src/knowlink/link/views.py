"""The vectors of names and sites, for indexing and for linking alike."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from knowlink.data.arrays import Array, expand, offsets
from knowlink.encode.encoder import Encoder
from knowlink.encode.layout import Excerpt
from knowlink.encode.vectors import to_codes
from knowlink.link.cache import Cache, stacked
from knowlink.link.text.sites import Reading, Site

_CACHED_NAMES = 50_000
_CACHED_SPANS = 16_000
# The sentences to either side that make a topic: about an abstract's worth.
_TOPIC_REACH = 8
_SITES_AT_ONCE = 128


class Views:
    """An encoder with bounded caches. Vectors depend on text alone, so no edit makes one stale."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._names: Cache[str, Array] = Cache(_CACHED_NAMES)
        self._spans: Cache[Excerpt, Array] = Cache(_CACHED_SPANS)

    def names(self, texts: Sequence[str], task: str | None = None) -> Array:
        """Encode each new name once: (names, width)."""
        return stacked(self._names, texts, lambda missing: self.encoder.names(missing, task))

    def full(self, sites: Sequence[Site], task: str | None = None) -> Array:
        """Run the encoder over the sites' windows: (sites, 2, width), for the span and for the window."""
        marked = "marked" in self.encoder.manifest.views
        windows = [site.surroundings if marked else site.window for site in sites]
        return stacked(self._spans, windows, lambda missing: self.encoder.spans(missing, task=task))

    def cheap(self, sites: Sequence[Site]) -> Array:
        """Pool static vectors, less the span's own: (sites, 2, width), for the window and for the topic."""
        codes = np.empty((len(sites), 2, self.encoder.manifest.static_size), np.int8)
        texts, pooling = _pooling(sites)
        static = self.encoder.static(texts)
        # Pieces that fit the processor's cache are several times as fast as one pass.
        for first in range(0, len(sites), _SITES_AT_ONCE):
            into = codes[first : first + _SITES_AT_ONCE]
            rows = pooling if len(into) == len(sites) else pooling[2 * first : 2 * (first + len(into))]
            into[:] = to_codes(rows @ static).reshape(into.shape)
        return codes

    def descriptions(self, named: Sequence[tuple[str, str]], task: str | None = None) -> tuple[Array, Array]:
        """Encode each (name, description) as a pseudo-mention, and return its `cheap` and its `full` vectors."""
        static = to_codes(self.encoder.static([description for _, description in named]))
        return np.stack([static, static], axis=1), self.encoder.descriptions(named, task)


def _pooling(sites: Sequence[Site]) -> tuple[list[str], csr_array]:
    """Return some texts, and the matrix whose rows add them up to each site's window and topic, less its span."""
    numbers: dict[Reading, int] = {}
    surfaces: dict[str, int] = {}
    reading = np.array([numbers.setdefault(site.reading, len(numbers)) for site in sites], np.int64)
    surface = np.array([surfaces.setdefault(site.surface, len(surfaces)) for site in sites], np.int64)
    # Sentences are numbered through all the readings.
    readings, bases = list(numbers), offsets(np.array([len(each.bounds) - 1 for each in numbers], np.int64))
    starts = bases[reading] + np.array([site.sentences.start for site in sites], np.int64)
    stops = bases[reading] + np.array([site.sentences.stop for site in sites], np.int64)
    firsts = np.column_stack([starts, np.maximum(starts - _TOPIC_REACH, bases[reading])]).ravel()
    lasts = np.column_stack([stops, np.minimum(stops + _TOPIC_REACH, bases[reading + 1])]).ravel()
    used, columns = np.unique(expand(firsts, lasts - firsts)[1], return_inverse=True)
    owners = np.searchsorted(bases, used, "right") - 1
    places = zip(map(readings.__getitem__, owners.tolist()), (used - bases[owners]).tolist(), strict=True)
    texts = [each.text[each.bounds[n] : each.bounds[n + 1]] for each, n in places] + list(surfaces)
    bounds = offsets(lasts - firsts)
    signs = np.insert(np.ones(len(columns), np.float32), bounds[1:], -1)
    columns = np.insert(columns, bounds[1:], len(used) + np.repeat(surface, 2))
    return texts, csr_array((signs, columns, offsets(lasts - firsts + 1)), (2 * len(sites), len(texts)))
