"""MOLEMAN's distributed exact search: each actor holds a share of the rows, and their best are merged."""

from pathlib import Path
from typing import Any

import numpy as np
import ray

from knowlink.data.arrays import Array
from knowlink.encode.devices import Device
from knowlink.link.cluster.connection import failing
from knowlink.link.columns import Column, MappedFile
from knowlink.link.search.exact import Hits, best_hits, exact_nearest
from knowlink.link.store.database import State
from knowlink.link.store.segment import Segment

_RESTARTS = 3
# Fewer rows than this are searched where they are, sooner than a message could cross the network.
FEWEST_ROWS = 1024


class _Shard:
    """Holds ranges of vectors in memory. It loads each on first use, so a restart loses nothing."""

    def __init__(self, folder: Path, device: Device) -> None:
        self._folder, self._device = folder, device
        self._held: dict[tuple[str, str], Column] = {}

    def search(
        self, files: dict[str, int], what: tuple[str, str], rows: range, queries: Array, count: int, bits: Array | None
    ) -> Hits:
        self._held = {key: codes for key, codes in self._held.items() if key[0] in files}
        if what not in self._held:
            segment = Segment(MappedFile(self._folder / what[0], files[what[0]]).columns())
            self._held[what] = Column(segment.vectors(what[1])[np.arange(rows.start, rows.stop)])
        allowed = None if bits is None else np.unpackbits(bits, count=len(rows)).view(bool)
        asked, found, cosines = exact_nearest(self._held[what], queries, count, allowed, self._device)
        return asked, found + rows.start, cosines


def start_shards(folder: Path, count: int, device: Device) -> list[Any]:
    """Start actors, spread over the nodes. They reserve no processor, which would leave none for linking."""
    options = {"max_restarts": _RESTARTS, "max_task_retries": _RESTARTS, "scheduling_strategy": "SPREAD"}
    shard = ray.remote(num_cpus=0, num_gpus=0.5 * (device == "cuda"), **options)(_Shard)
    return [shard.remote(folder, device) for _ in range(count)]


class ShardedSearch:
    """Searches one generation's segments. It answers only once every shard has."""

    def __init__(self, shards: list[Any], state: State) -> None:
        self._shards, self._files = shards, {each.rows: state.checksums[each.rows] for each in state.segments}

    def __call__(self, segment: Segment, name: str, queries: Array, count: int, allowed: Array | None) -> Hits:
        """Return what `exact_nearest` would."""
        codes = segment.vectors(name)
        if not segment.name or len(codes) < FEWEST_ROWS or not queries.size:
            return exact_nearest(codes, queries, count, allowed)
        bounds, asked = np.linspace(0, len(codes), len(self._shards) + 1).astype(int).tolist(), []
        for shard, first, last in zip(self._shards, bounds, bounds[1:], strict=False):
            bits = None if allowed is None else np.packbits(allowed[first:last])
            asked.append(
                shard.search.remote(self._files, (segment.name, name), range(first, last), queries, count, bits)
            )
        with failing():
            return best_hits(ray.get(asked), count)
