"""Keep training data on disk, shuffled and split, so that memory does not grow with it."""

import math
import sqlite3
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import numpy as np

from knowlink.data.documents import fingerprint
from knowlink.data.errors import KnowlinkError

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 2000
_LARGEST_HELD_OUT_SHARE = 0.25


class _Scratch:
    """A table in a private temporary file, which SQLite removes even after a crash."""

    def __init__(self, columns: str, rows: Iterable[tuple[Any, ...]], width: int) -> None:
        self.db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self.db.close)
        try:
            self.db.executescript(f"PRAGMA journal_mode = OFF; CREATE TABLE items ({columns})")
            self.db.executemany(f"INSERT OR IGNORE INTO items VALUES ({', '.join('?' * width)})", rows)
            self.db.commit()
        except sqlite3.OperationalError as error:
            raise KnowlinkError(
                f"cannot keep the data in a temporary file ({error}); set TMPDIR to a larger disk"
            ) from None
        (self.count,) = self.db.execute("SELECT count(*) FROM items").fetchone()


def shuffled[T](
    items: Iterable[T], kind: type[T], group: Callable[[T], str], content: Callable[[T], str]
) -> tuple[int, Iterator[T]]:
    """Read all the items, and return their number and a stream of them in an order that follows from their groups.

    A group stays together. Of its items with the same content, only the first is kept.
    """
    rows = ((fingerprint(group(item)), fingerprint(content(item)), msgspec.msgpack.encode(item)) for item in items)
    scratch, decoder = (
        _Scratch("place, content, record, UNIQUE (place, content)", rows, 3),
        msgspec.msgpack.Decoder(kind),
    )

    def stream() -> Iterator[T]:
        for (record,) in scratch.db.execute("SELECT record FROM items ORDER BY place, content"):
            yield decoder.decode(record)

    return scratch.count, stream()


class Spool[T]:
    """A list of records on disk. `digest` is a hash of them all."""

    def __init__(self, items: Iterable[T], kind: type[T]) -> None:
        digest, self._decoder = blake2b(digest_size=16), msgspec.msgpack.Decoder(kind)

        def rows() -> Iterator[tuple[bytes]]:
            for item in items:
                digest.update(record := msgspec.msgpack.encode(item))
                yield (record,)

        self._scratch = _Scratch("record", rows(), 1)
        self.digest = digest.hexdigest()

    def __len__(self) -> int:
        return self._scratch.count

    def __getitem__(self, number: int) -> T:
        (record,) = self._scratch.db.execute("SELECT record FROM items WHERE rowid = ?", [int(number) + 1]).fetchone()
        return self._decoder.decode(record)

    def read(self, numbers: range) -> Iterator[T]:
        """Stream some consecutive records."""
        query = "SELECT record FROM items WHERE rowid > ? AND rowid <= ?"
        return (
            self._decoder.decode(record) for (record,) in self._scratch.db.execute(query, [numbers.start, numbers.stop])
        )


class Split[T]:
    """Shuffled records, of which the first `held_out` are never trained on."""

    def __init__(self, items: Spool[T], held_out: int) -> None:
        self.items, self.dev, self.train = items, range(held_out), range(held_out, len(items))

    @classmethod
    def of(cls, items: Spool[T], group: Callable[[T], Hashable]) -> Split[T]:
        """Hold out a twentieth, to the end of a group unless that takes too much."""
        if len(items) < 2:
            return cls(items, 0)
        cut = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT_SHARE * len(items)))
        last, later = group(items[cut - 1]), range(cut, int(_LARGEST_HELD_OUT_SHARE * len(items)) + 1)
        return cls(
            items, next((n for n, item in zip(later, items.read(later), strict=True) if group(item) != last), cut)
        )

    def __bool__(self) -> bool:
        return bool(self.dev and self.train)

    def derive[U](self, make: Callable[[T], Iterable[U]], kind: type[U]) -> Split[U]:
        """Make any number of new records from each one, on the same side of the split."""
        held_out = 0

        def made() -> Iterator[U]:
            nonlocal held_out
            for number, item in enumerate(self.items.read(range(len(self.items)))):
                for each in make(item):
                    held_out += number in self.dev
                    yield each

        items = Spool(made(), kind)
        return Split(items, held_out) if 0 < held_out < len(items) else Split.of(items, lambda _: None)

    def side(self, number: int) -> range:
        """Return the side that a record is on."""
        return self.dev if number in self.dev else self.train

    def take(self, side: range, first: int, count: int, seed: int) -> list[T]:
        """Take records from an endless series of passes over a side, each in an order of its own."""
        taken, orders = [], {}
        for position in range(first, first + count):
            epoch, place = divmod(position, len(side))
            if epoch not in orders:
                orders[epoch] = _Order.drawn(len(side), np.random.default_rng([seed, epoch, 1]))
            taken.append(self.items[side[(orders[epoch].start + place * orders[epoch].stride) % len(side)]])
        return taken


class _Order(NamedTuple):
    """A permutation that takes no memory: strides that share no factor with a length visit every place."""

    start: int
    stride: int

    @classmethod
    def drawn(cls, length: int, rng: np.random.Generator) -> _Order:
        # Near the golden section, a few strides in a row land far apart, and so in different documents.
        stride = int(length * rng.uniform(0.6, 0.64)) + 1
        while math.gcd(stride, length) != 1:
            stride += 1
        return cls(int(rng.integers(length)), stride)
