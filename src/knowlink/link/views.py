"""The vectors of names and sites, for indexing and for linking alike."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from knowlink.data.arrays import Array, expand, offsets
from knowlink.encode.encoder import Encoder
from knowlink.encode.layout import Excerpt
from knowlink.encode.vectors import to_codes
from knowlink.link.cache import Cache
from knowlink.link.text.sites import Site

_CACHED_NAMES = 50_000
_CACHED_SPANS = 16_000


class Views:
    """An encoder with bounded caches. Vectors depend on text alone, so no edit makes one stale."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._names: Cache[str] = Cache(_CACHED_NAMES)
        self._spans: Cache[Excerpt] = Cache(_CACHED_SPANS)

    def names(self, texts: Sequence[str], task: str | None = None) -> Array:
        """Encode each new name once: (names, width)."""
        return self._names.through(texts, lambda missing: self.encoder.names(missing, task))

    def full(self, sites: Sequence[Site], task: str | None = None) -> Array:
        """Run the encoder over the sites' windows: (sites, 2, width), for the span and for the window."""
        marked = "marked" in self.encoder.manifest.views
        windows = [site.surroundings if marked else site.window for site in sites]
        return self._spans.through(windows, lambda missing: self.encoder.spans(missing, task=task))

    def cheap(self, sites: Sequence[Site]) -> Array:
        """Pool static vectors, less the span's own: (sites, 2, width), for the window and for the topic."""
        texts: dict[str, int] = {}
        sentences: list[int] = []
        origins: dict[tuple[int, int, int], int] = {}
        ranges, surfaces = [], []
        for site in sites:
            reading, topic = site.reading, site.topic
            if (origin := origins.get((id(reading), site.sentences.start, site.sentences.stop))) is None:
                origin = origins[id(reading), site.sentences.start, site.sentences.stop] = len(sentences) - topic.start
                bounds = reading.bounds
                sentences += [texts.setdefault(reading.text[bounds[n] : bounds[n + 1]], len(texts)) for n in topic]
            ranges += [(origin + site.sentences.start, len(site.sentences)), (origin + topic.start, len(topic))]
            surfaces.append(texts.setdefault(site.surface, len(texts)))
        static = self.encoder.static(list(texts))
        firsts, counts = np.array(ranges, np.int64).reshape(-1, 2).T
        columns = np.array(sentences, np.int64)[expand(firsts, counts)[1]]
        pooling = csr_array((np.ones(len(columns), np.float32), columns, offsets(counts)), (len(counts), len(texts)))
        pooled = (pooling @ static).reshape(len(sites), 2, static.shape[1])
        return to_codes(pooled - static[surfaces, None])

    def descriptions(self, named: Sequence[tuple[str, str]], task: str | None = None) -> tuple[Array, Array]:
        """Encode each (name, description) as a pseudo-mention, and return its `cheap` and its `full` vectors."""
        static = to_codes(self.encoder.static([description for _, description in named]))
        return np.stack([static, static], axis=1), self.encoder.descriptions(named, task)
