"""Arrays in a mapped file, of which each block is checked before its first use.

A file holds the arrays, a checksum for each block of those, a table of contents, and the table's length.
"""

import mmap
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, ClassVar
from weakref import WeakSet

import msgspec
import numpy as np
from numpy.lib.format import dtype_to_descr
from xxhash import xxh3_64_intdigest

from knowlink.data.arrays import Array, Runs, expand, offsets
from knowlink.data.errors import DamageError

Columns = Iterable[tuple[str, Array | Iterable[Array]]]

BLOCK = 2**16
# Linux may map this much around a byte that is read.
PAGE = 2**21
# Past so many, the process lets go of its mapped pages. The system keeps them cached while it has room.
RESIDENT_PAGES = 128

_ALIGNMENT = 64
_SMALL = 2**22
_LONGEST_CONTENTS = 2**16
_PAGES_AT_ONCE = 32


def checksum(data: Any) -> int:
    """Hash some bytes to a number that SQLite and JSON can hold."""
    return xxh3_64_intdigest(data) >> 1


class _Place(msgspec.Struct, array_like=True):
    offset: int
    shape: tuple[int, ...]
    kind: str | list[tuple[str, str]]


class _Contents(msgspec.Struct):
    size: int
    places: dict[str, _Place]


def write_columns(path: Path, columns: Columns) -> int:
    """Write arrays, each whole or as one or more pieces, and return the checksum that opens the file."""
    places: dict[str, _Place] = {}
    with path.open("w+b") as file:
        for name, pieces in columns:
            offset, count = file.tell(), 0
            for piece in [pieces] if isinstance(pieces, np.ndarray) else pieces:
                file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
                count += len(piece)
                places[name] = _Place(offset, (count, *piece.shape[1:]), dtype_to_descr(piece.dtype))
            file.write(bytes(-file.tell() % _ALIGNMENT))
        contents = msgspec.json.encode(_Contents(file.tell(), places))
        file.seek(0)
        sums = np.fromiter(map(checksum, iter(lambda: file.read(BLOCK), b"")), "<i8")
        file.write(end := sums.tobytes() + contents + len(contents).to_bytes(8, "little"))
    return checksum(end)


class MappedFile:
    """A file that `write_columns` wrote."""

    _open: ClassVar[WeakSet[MappedFile]] = WeakSet()
    _lock: ClassVar[Lock] = Lock()

    def __init__(self, path: Path, expected: int) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            first = len(self._map) - 8 - int.from_bytes(self._map[-8:], "little")
            self._contents = msgspec.json.decode(
                self._map[max(first, len(self._map) - _LONGEST_CONTENTS) : -8], type=_Contents
            )
        except OSError as error:
            raise DamageError(path, error.strerror or "") from None
        except ValueError:
            raise DamageError(path, "it is cut off, or its end is changed") from None
        size, blocks = self._contents.size, -(-self._contents.size // BLOCK)
        if first != size + 8 * blocks or checksum(self._map[size:]) != expected:
            raise DamageError(path, "its table of contents is changed")
        self._sums = np.frombuffer(self._map[size:first], "<i8")
        self._checked, self._resident = np.zeros((2, blocks), bool)
        self._pages = np.zeros(size // PAGE + 1, bool)
        with self._lock:
            self._open.add(self)

    def columns(self) -> dict[str, Column]:
        """Return the arrays."""
        return {
            name: Column(np.ndarray(place.shape, np.dtype(place.kind), self._map, place.offset), self, place.offset)
            for name, place in self._contents.places.items()
        }

    def is_resident(self, starts: Array, ends: Array) -> bool:
        """Say whether some ranges of bytes can be read with no further ado."""
        return bool(self._resident[self._blocks(starts, ends)].all())

    def touch(self, starts: Array, ends: Array) -> None:
        """Check the blocks of some ranges of bytes, which are about to be read."""
        blocks = self._blocks(starts, ends)
        if not len(new := np.unique(blocks[~self._resident[blocks]])):
            return
        with self._lock:
            self._pages[new // (PAGE // BLOCK)] = True
            if sum(np.count_nonzero(each._pages) for each in self._open) > RESIDENT_PAGES:
                for each in self._open:
                    each._release()
                self._pages[blocks // (PAGE // BLOCK)] = True
        data = memoryview(self._map)[: self._contents.size]
        for block in new[~self._checked[new]].tolist():
            if checksum(data[block * BLOCK : (block + 1) * BLOCK]) != self._sums[block]:
                raise DamageError(self.path, f"its bytes from {block * BLOCK:,} on are changed")
        self._checked[new] = self._resident[blocks] = True

    def check(self, start: int = 0, end: int | None = None) -> None:
        """Check a range of bytes, or all."""
        end = self._contents.size if end is None else end
        for first in range(start, end, step := _PAGES_AT_ONCE * PAGE):
            self.touch(np.array([first]), np.array([min(first + step, end)]))

    def _blocks(self, starts: Array, ends: Array) -> Array:
        firsts = starts // BLOCK
        return expand(firsts, ((ends - 1) // BLOCK - firsts + 1) * (ends > starts))[1]

    def _release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        self._resident[:] = self._pages[:] = False


class Column:
    """An array in memory, or one at an `offset` of a file, of which only what is read is checked."""

    def __init__(self, array: Array, file: MappedFile | None = None, offset: int = 0) -> None:
        self._array, self._file, self._offset = array, file, offset
        self._stride, self.shape = array.strides[0] * bool(array.size), array.shape
        self._lazy = file if self._stride * len(array) > _SMALL else None

    def __len__(self) -> int:
        return len(self._array)

    @cached_property
    def whole(self) -> Array:
        """All the items."""
        if self._file:
            self._file.check(self._offset, self._offset + self._stride * len(self))
        return self._array

    def __getitem__(self, ids: Array) -> Array:
        """Copy some items."""
        if self._ready(ids):
            return self._take(ids)
        items, order = np.empty((len(ids), *self.shape[1:]), self._array.dtype), np.argsort(ids)
        for piece in self._pieces(ordered := ids[order], ordered + 1):
            items[order[piece]] = self._take(ordered[piece])
        return items

    def between(self, first: int, last: int) -> Array:
        """Return consecutive items."""
        if not self._lazy:
            return self.whole[first:last]
        self._lazy.check(self._offset + self._stride * first, self._offset + self._stride * min(last, len(self)))
        return self._array[first:last]

    def runs(self, firsts: Array, counts: Array) -> Array:
        """Copy some runs of items, one after the other."""
        if not self._ready(firsts, firsts + counts):
            order, items = np.argsort(firsts), np.empty(counts.sum(), self._array.dtype)
            firsts, places, counts = firsts[order], offsets(counts)[order], counts[order]
            for piece in self._pieces(firsts, firsts + counts):
                items[expand(places[piece], counts[piece])[1]] = self._take(expand(firsts[piece], counts[piece])[1])
            return items
        return self._take(expand(firsts, counts)[1])

    def texts(self, starts: Array, ends: Array) -> list[str]:
        """Read ranges of a column of bytes as UTF-8."""
        data, pieces = self._array.data, [slice(None)] if self._ready(starts, ends) else self._pieces(starts, ends)
        return [
            str(data[start:end], "utf-8")
            for piece in pieces
            for start, end in zip(starts[piece].tolist(), ends[piece].tolist(), strict=True)
        ]

    def first_of_each(self) -> Column:
        """Make a column of each item's first row."""
        return Column(self._array[:, 0], self._file, self._offset)

    def _bytes(self, places: Array) -> Array:
        return self._offset + self._stride * places.astype(np.int64)

    def _take(self, ids: Array) -> Array:
        # `take` is quicker, but would first copy all of an array that has gaps.
        return self._array.take(ids, axis=0) if self._array.flags.c_contiguous else self._array[ids]

    def _ready(self, firsts: Array, lasts: Array | None = None) -> bool:
        """Say whether some items or runs can be read at once. A small column is simply checked whole."""
        if self._lazy:
            return self._lazy.is_resident(self._bytes(firsts), self._bytes(firsts + 1 if lasts is None else lasts))
        return self.whole is not None

    def _pieces(self, firsts: Array, lasts: Array) -> Iterator[slice]:
        """Yield some runs a few pages at a time, so that reading them all never has much of the file in memory."""
        assert self._lazy
        starts, ends = self._bytes(firsts), self._bytes(lasts)
        cuts = Runs(starts // PAGE).first[::_PAGES_AT_ONCE].tolist()
        for piece in map(slice, cuts, [*cuts[1:], None], strict=False):
            self._lazy.touch(starts[piece], ends[piece])
            yield piece
