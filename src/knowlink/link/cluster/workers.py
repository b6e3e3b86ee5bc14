"""What runs in Ray's workers, each of which keeps its encoder and its index open from one piece to the next."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import ray

from knowlink.data.documents import Document
from knowlink.encode.bulk import encode_piece
from knowlink.encode.devices import Device
from knowlink.encode.encoder import Encoder
from knowlink.link.pipeline import Options, Pipeline
from knowlink.link.store.generation import Description, assemble
from knowlink.link.store.snapshot import Search
from knowlink.link.views import Views

_open: dict[Any, Any] = {}


def _kept(key: Any, make: Any) -> Any:
    if key not in _open:
        _open.clear()
        _open[key] = make()
    return _open[key]


@dataclass(frozen=True)
class Encoding:
    """Encodes pieces. `files` refers to the encoder's, so that the workers need no shared disk."""

    files: ray.ObjectRef
    device: Device

    def __call__(self, piece: bytes) -> bytes:
        """Return a piece's codes."""
        return encode_piece(_kept(self.files.hex(), self._open)[0], piece)

    def _open(self) -> tuple[Encoder, object]:
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        for name, data in ray.get(self.files).items():
            Path(scratch.name, name).write_bytes(data)
        return Encoder(Path(scratch.name), self.device, threads=1), scratch


@dataclass(frozen=True)
class Linking:
    """Links batches against the generation that `description` refers to, whose files are in `folder` on every node."""

    folder: Path
    description: ray.ObjectRef
    options: Options
    device: Device
    search: Search | None

    def __call__(self, batch: bytes) -> bytes:
        """Return the answers."""
        pipeline = _kept(self.description.hex(), self._open)
        return packed(list(pipeline.link_many(unpacked(batch))))

    def _open(self) -> Pipeline:
        generation = assemble(self.folder, msgspec.msgpack.decode(ray.get(self.description), type=Description))
        views = Views(Encoder(self.folder / generation.state.encoder, self.device, threads=1))
        return Pipeline.of(generation, views, self.options, self.search)


def packed(documents: list[Document]) -> bytes:
    """Write documents as JSON, with all their evidence."""
    return b"[%s]" % b",".join(document.to_json(snippets=True) for document in documents)


def unpacked(data: bytes) -> list[Document]:
    """Read them back."""
    return list(map(Document.from_dict, msgspec.json.decode(data)))
