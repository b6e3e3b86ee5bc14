"""What an encoder folder holds."""

from pathlib import Path

import msgspec

from knowlink.data.errors import KnowlinkError

FORMAT = 1
MANIFEST, GRAPH, TOKENIZER, STATIC = "knowlink_encoder.json", "model.onnx", "tokenizer.json", "static.npy"


class View(msgspec.Struct):
    """One way to encode text: the vector's width, the most tokens that are read, and whether the closing one is."""

    size: int
    max_tokens: int
    closing_token: bool = True


class Manifest(msgspec.Struct):
    """Describes an encoder folder.

    `views` may hold `name`, `window` and `description`; the linker skips a stage whose view is absent.
    `static_size` is the width of the static token table, or 0 without one. `references` maps a few texts
    to their token-averaged float vectors, against which the graph is checked when it is loaded.
    """

    format: int
    name: str
    english_only: bool
    views: dict[str, View]
    static_size: int
    references: dict[str, list[float]]

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Read a folder's manifest, and refuse one from a later release."""
        try:
            record = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict)
            if record.get("format") != FORMAT:
                raise KnowlinkError(f"{folder}: encoder format {record.get('format')} needs a newer knowlink")
            return msgspec.convert(record, cls)
        except (OSError, msgspec.DecodeError) as error:
            raise KnowlinkError(f"{folder / MANIFEST}: cannot read the encoder's manifest: {error}") from None

    def write(self, folder: Path) -> None:
        """Write the manifest into a folder."""
        (folder / MANIFEST).write_bytes(msgspec.json.encode(self))

    def files(self) -> list[str]:
        """List the files that make up the encoder."""
        return [MANIFEST, GRAPH, TOKENIZER, *[STATIC] * bool(self.static_size)]

    def size(self, view: str) -> int:
        """Return a view's width, or 0 if it is absent."""
        return self.views[view].size if view in self.views else 0
