"""Encode much text in pieces, which can be shared out to other machines and kept for a job that is run again."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.encode.devices import Device
from knowlink.encode.encoder import Encoder
from knowlink.encode.layout import Excerpt

# Takes an encoder's folder and some pieces, and gives what `encode_piece` makes of each, in order.
Spread = Callable[[Path, list[bytes]], Iterable[bytes]]

PIECE = 4096

_FEW = 64
_KINDS: dict[str, Any] = {"names": list[str], "spans": list[Excerpt], "descriptions": list[tuple[str, str]]}


def encode_piece(encoder: Encoder, piece: bytes) -> bytes:
    """Return the codes of a piece, which names one of `Encoder`'s methods and holds its items."""
    method, items = msgspec.msgpack.decode(piece)
    return getattr(Encoder, method)(encoder, msgspec.convert(items, _KINDS[method])).tobytes()


class BulkEncoder(Encoder):
    """An encoder that keeps each piece's codes in a `journal` folder, under a hash of the piece."""

    def __init__(self, folder: Path, device: Device, journal: Path | None, spread: Spread | None) -> None:
        super().__init__(folder, device)
        self._folder, self._journal, self._spread = folder, journal, spread

    def names(self, texts: Sequence[str], task: str | None = None) -> Array:  # noqa: D102
        return self._in_pieces("names", texts, task)

    def spans(self, excerpts: Sequence[Excerpt], task: str | None = None) -> Array:  # noqa: D102
        return self._in_pieces("spans", excerpts, task)

    def descriptions(self, named: Sequence[tuple[str, str]], task: str | None = None) -> Array:  # noqa: D102
        return self._in_pieces("descriptions", named, task)

    def _in_pieces(self, method: str, items: Sequence[Any], task: str | None) -> Array:
        if len(items) < _FEW:
            return getattr(Encoder, method)(self, items)
        pieces = [msgspec.msgpack.encode([method, items[n : n + PIECE]]) for n in range(0, len(items), PIECE)]
        kept = list(map(self._kept, pieces))
        missing = [piece for piece, codes in zip(pieces, kept, strict=True) if codes is None]
        made = iter(self._spread(self._folder, missing) if self._spread else (encode_piece(self, p) for p in missing))
        whole = bytearray()
        with progress.task(task, len(items)) as advance:
            for place, (piece, codes) in enumerate(zip(pieces, kept, strict=True)):
                whole += self._keep(piece, next(made)) if codes is None else codes
                advance(min(PIECE, len(items) - place * PIECE))
        return np.frombuffer(whole, np.int8).reshape(len(items), *getattr(Encoder, method)(self, []).shape[1:])

    def _kept(self, piece: bytes) -> bytes | None:
        """Return a piece's codes if an earlier run finished writing them."""
        if not self._journal or not (file := self._journal / xxh3_128_hexdigest(piece)).exists():
            return None
        stored = file.read_bytes()
        return stored[16:] if stored[:16] == xxh3_128_digest(stored[16:]) else None

    def _keep(self, piece: bytes, codes: bytes) -> bytes:
        if self._journal:
            (self._journal / xxh3_128_hexdigest(piece)).write_bytes(xxh3_128_digest(codes) + codes)
        return codes
