"""Hand an index's work to a cluster."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from knowlink.data.documents import Document
from knowlink.encode.devices import Device
from knowlink.link.cluster.connection import Connection
from knowlink.link.pipeline import Options, Until, batched, in_batches
from knowlink.link.store.database import State
from knowlink.link.store.generation import Description
from knowlink.link.store.snapshot import Search

# A stream goes out in waves, so that memory stays flat. Workers idle only at the end of each.
_BATCHES_A_WORKER = 16


class Cluster(Connection):
    """Encodes, links and searches on Ray. The modules that need it are imported once it is set up."""

    def __init__(self, address: str, device: Device) -> None:
        super().__init__(address)
        self._device, self._resource = device, "GPU" if device == "cuda" else "CPU"
        self._encoders: dict[Path, Any] = {}
        self._shards: list[Any] = []

    def encode(self, encoder: Path, pieces: list[bytes]) -> Iterator[bytes]:
        """Yield each piece's codes."""
        import ray

        from knowlink.link.cluster.workers import Encoding

        if encoder not in self._encoders:
            self._encoders[encoder] = ray.put({file.name: file.read_bytes() for file in encoder.iterdir()})
        return self.map(Encoding(self._encoders[encoder], self._device), pieces, self._resource)

    def search(self, folder: Path, state: State) -> Search:
        """Return an exact search over shards: one for each processor or GPU."""
        from knowlink.link.cluster.shards import ShardedSearch, start_shards

        self._shards = self._shards or start_shards(folder, self.count(self._resource), self._device)
        return ShardedSearch(self._shards, state)

    def link_many(
        self, folder: Path, description: Description, options: Options, documents: Iterable[Document]
    ) -> Iterator[Document]:
        """Link a stream against one generation, lazily and in order."""
        import ray

        from knowlink.link.cluster.workers import Linking, packed, unpacked

        search = self.search(folder, description.state) if options.exact else None
        work = Linking(folder, ray.put(msgspec.msgpack.encode(description)), options, self._device, search)
        documents = Until(documents)
        for wave in batched(in_batches(documents), lambda _: 1, _BATCHES_A_WORKER * self.count(self._resource)):
            for answers in self.map(work, list(map(packed, wave)), self._resource):
                yield from unpacked(answers)
        documents.finish()
