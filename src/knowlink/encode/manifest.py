"""What an encoder folder holds."""

from pathlib import Path
from typing import Literal

import msgspec

from knowlink.data.errors import KnowlinkError

FORMAT = 3
MANIFEST, GRAPH, TOKENIZER, STATIC = "knowlink_encoder.json", "model.onnx", "tokenizer.json", "static.npy"
ENTITY_GRAPH, HEADS, SEEN = "entities.onnx", "heads.safetensors", "seen.npy"

Pooling = Literal["span", "first"]


class View(msgspec.Struct):
    """One way to encode text: the vector's width, the most tokens that are read, and whether the closing one is."""

    size: int
    max_tokens: int
    closing_token: bool = True
    pooling: Pooling = "span"


class Manifest(msgspec.Struct):
    """Describes an encoder folder.

    Attributes:
        views: Any of `name`, `window` or `marked`, and `description`. The linker skips a stage whose view is absent.
        static_size: The width of the static token table, or 0 without one.
        references: A few texts' token-averaged float vectors, against which the graph is checked when it is loaded.
        method: How it was trained, if it was. `model-f` has a second graph, and indexes entities but not mentions.
        detector: Whether it can tag mentions.
    """

    format: int
    name: str
    english_only: bool
    views: dict[str, View]
    static_size: int
    references: dict[str, list[float]]
    method: str | None = None
    detector: bool = False

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        """Read a folder's manifest, and refuse one from a later release."""
        try:
            record = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict)
            if record.get("format") not in range(1, FORMAT + 1):
                raise KnowlinkError(f"{folder}: encoder format {record.get('format')} needs a newer knowlink")
            return msgspec.convert(record, cls)
        except (OSError, msgspec.DecodeError) as error:
            raise KnowlinkError(f"{folder / MANIFEST}: cannot read the encoder's manifest: {error}") from None

    def write(self, folder: Path) -> None:
        """Write the manifest into a folder."""
        (folder / MANIFEST).write_bytes(msgspec.json.encode(self))

    def files(self) -> list[str]:
        """List the files that make up the encoder."""
        optional = {STATIC: self.static_size, HEADS: self.method, SEEN: self.method, ENTITY_GRAPH: self.two_towers}
        return [MANIFEST, GRAPH, TOKENIZER, *(file for file, present in optional.items() if present)]

    def size(self, view: str) -> int:
        """Return a view's width, or 0 if it is absent."""
        return self.views[view].size if view in self.views else 0

    @property
    def context_size(self) -> int:
        """The width of a mention's vector in its context, in whichever layout."""
        return self.size("window") or self.size("marked")

    @property
    def two_towers(self) -> bool:
        """Whether mentions are compared with one vector for each entity, which another network makes."""
        return self.method == "model-f"
