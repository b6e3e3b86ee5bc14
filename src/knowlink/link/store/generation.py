"""Assemble one generation of an index from what its database says, and follow the index as it is edited."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import NamedTuple, Self

import msgspec
import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.errors import DamageError
from knowlink.encode.manifest import Manifest
from knowlink.link.columns import MappedFile, checksum
from knowlink.link.store import database
from knowlink.link.store.database import State, Stored, explained, transaction
from knowlink.link.store.entries import Entries
from knowlink.link.store.segment import Segment
from knowlink.link.store.snapshot import Snapshot, overruled_guesses
from knowlink.link.store.table import Table


class Description(msgspec.Struct):
    """All that the database adds to the files of a generation, so that another machine needs only those."""

    state: State
    tail: Entries
    tombstones: list[int]
    model: bytes | None

    @classmethod
    def read(cls, db: sqlite3.Connection, state: State) -> Self:
        """Read it within a transaction."""
        return cls(state, read_tail(db), read_tombstones(db), db.execute("SELECT model FROM state").fetchone()[0])


class Generation(NamedTuple):
    """What one call reads. `model` is the fitted model's JSON, if there is one."""

    state: State
    snapshot: Snapshot
    model: bytes | None


def read_tail(db: sqlite3.Connection) -> Entries:
    """Read the entries that are in no segment yet."""
    stored = db.execute("SELECT entries FROM tail ORDER BY rowid")
    return Entries.joined(msgspec.msgpack.decode(entries, type=Entries) for (entries,) in stored)


def read_tombstones(db: sqlite3.Connection) -> list[int]:
    """Read the numbers that are dead, but may still be in a segment or the tail."""
    return [number for (number,) in db.execute("SELECT number FROM tombstones")]


def flags(numbers: list[int], state: State) -> Array:
    """Say of each number whether it is one of these."""
    flagged = np.zeros(state.next_number, bool)
    flagged[numbers] = True
    return flagged


def open_segment(folder: Path, state: State, stored: Stored) -> Segment:
    """Map a segment's two files."""
    rows, search = (MappedFile(folder / name, state.checksums[name]) for name in (stored.rows, stored.search))
    return Segment(rows.columns() | search.columns(), stored.until, stored.rows)


def check_encoder(folder: Path, state: State) -> None:
    """Refuse an encoder whose files are not those that made the index's vectors."""
    for name, expected in state.encoder_checksums().items():
        if not (file := folder / state.encoder / name).is_file() or checksum(file.read_bytes()) != expected:
            raise DamageError(file, "it is not the file that the index was built with")


def assemble(folder: Path, description: Description, earlier: Generation | None = None) -> Generation:
    """Open a generation, keeping of an `earlier` one whatever still holds."""
    state = description.state
    if not earlier or earlier.state.encoder != state.encoder:
        check_encoder(folder, state)
    mapped = dict(zip(earlier.state.segments, earlier.snapshot.segments, strict=False)) if earlier else {}
    segments = [mapped[each] if each in mapped else open_segment(folder, state, each) for each in state.segments]
    if description.tail or not segments:
        segments.append(Segment.of(description.tail, Manifest.read(folder / state.encoder)).searchable())
    hidden = flags(description.tombstones, state)
    hidden[overruled_guesses(Table(segments), hidden)] = True
    snapshot = Snapshot(segments, hidden, state, earlier.snapshot.layers if earlier else ())
    return Generation(state, snapshot, description.model)


class Reader:
    """Follows an index as this and other processes edit it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, RLock()
        self._latest: Generation | None = None
        with explained(folder):
            self._file, self._db = self._identity(), database.connect(folder)

    @contextmanager
    def reading(self) -> Iterator[tuple[sqlite3.Connection, Generation]]:
        """Hold the newest generation and its records still. Writers wait to commit, so be brief."""
        with self._lock, explained(self.folder), transaction(self._connected(), write=False):
            state = database.read_state(self._db, self.folder)
            if not self._latest or self._latest.state != state:
                database.check_tables(self._db, self.folder, state)
                self._latest = assemble(self.folder, Description.read(self._db, state), self._latest)
            yield self._db, self._latest

    def _identity(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = (self.folder / database.DATABASE).stat()
            return status.st_dev, status.st_ino
        return None

    def _connected(self) -> sqlite3.Connection:
        """Follow the folder's name to another database, as when a copy has been restored."""
        if (file := self._identity()) != self._file:
            self._db, earlier = database.connect(self.folder), self._db
            self._file, self._latest = file, None
            earlier.close()
        return self._db

    def close(self) -> None:
        """Let go of the index's files."""
        with self._lock:
            self._db.close()
            self._latest = None
