"""Several segments, read as if they were one."""

from collections.abc import Iterator, Sequence

import numpy as np

from knowlink.data.arrays import Array, matching, offsets
from knowlink.link.store.segment import Segment


def visible(items: Array, hidden: Array) -> Array:
    """Say which rows, contexts, pins or sightings carry no hidden number."""
    dead = hidden[items["source"]] | hidden[items["document"]]
    return ~(dead | hidden[items["entity"]] if "entity" in (items.dtype.names or ()) else dead)


class Table:
    """Segments, the oldest first. An item's id is its place in its column, counted through all of them."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self._bases: dict[str, Array] = {}

    def column(self, name: str) -> Array:
        """Read a whole column."""
        parts = [segment[name] for segment in self.segments]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, name: str, ids: Array) -> Array:
        """Read some items of a column."""
        first = self.segments[0].columns[name]
        if len(self.segments) == 1 or ids.max(initial=-1) < len(first):
            return first[ids]
        none = first[ids[:0]]
        items = np.empty((len(ids), *none.shape[1:]), none.dtype)
        for place, where, local in self.split(name, ids):
            items[where] = self.segments[place].columns[name][local]
        return items

    def strings(self, name: str, ids: Array) -> list[str]:
        """Read some strings of a column."""
        distinct, inverse = np.unique(ids, return_inverse=True)
        parts = self.split(f"{name}_bounds", distinct)
        texts = [text for place, _, local in parts for text in self.segments[place].strings(name, local)]
        return np.array(texts, object)[inverse].tolist()

    def find(self, name: str, wanted: Array) -> tuple[Array, Array]:
        """Look values up in a column that each segment keeps sorted, as (index in `wanted`, id)."""
        parts = [matching(segment[name], wanted) for segment in self.segments]
        ids = [local + base for (_, local), base in zip(parts, self.bases(name), strict=False)]
        return np.concatenate([owners for owners, _ in parts]), np.concatenate(ids)

    def bases(self, name: str) -> Array:
        """Return the id of each segment's first item in a column."""
        if name not in self._bases:
            counts = [len(segment.columns[name]) - name.endswith("_bounds") for segment in self.segments]
            self._bases[name] = offsets(np.array(counts))
        return self._bases[name]

    def split(self, name: str, ids: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield (a segment's place, where its ids are in `ids`, their places in the segment)."""
        bases = self.bases(name)
        for place in range(len(self.segments)):
            if len(where := np.flatnonzero((ids >= bases[place]) & (ids < bases[place + 1]))):
                yield place, where, ids[where] - bases[place]
