"""An open transaction on an index, and how its segments grow and merge."""

import os
import secrets
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from knowlink.data import progress
from knowlink.encode.manifest import Manifest
from knowlink.link.columns import Columns, MappedFile, checksum, write_columns
from knowlink.link.store import database
from knowlink.link.store.database import State, Stored
from knowlink.link.store.entries import Entries
from knowlink.link.store.generation import (
    Description,
    Generation,
    assemble,
    flags,
    open_segment,
    read_tail,
    read_tombstones,
)
from knowlink.link.store.layout import lay_out
from knowlink.link.store.merging import merged_columns
from knowlink.link.store.records import Records
from knowlink.link.store.segment import Segment
from knowlink.link.store.table import Table, visible

# The tail is laid out anew for each generation, so it becomes a segment before that takes long.
TAIL_LIMIT = 1000
# The most entries in one segment, which bounds the memory that a merge needs.
SEGMENT_LIMIT = 24_000_000

# However small an edit is, it may merge this many entries.
_ALWAYS_AFFORDABLE = 50_000
_MOST_DEAD = 0.25


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def delete(path: Path) -> None:
    """Delete a file or a folder if that can be done. Windows keeps one that is mapped; a later edit takes it."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


class Edit:
    """Changes an index. Nothing shows to readers until its transaction commits.

    A large edit writes *runs*, which are segments that cannot be searched, and merges them at the end.
    """

    def __init__(self, db: sqlite3.Connection, folder: Path, state: State) -> None:
        self.db, self.folder, self.state = db, folder, state
        self.records = Records(db, state)
        self.created: list[Path] = []
        self._runs: list[Segment] = []
        self._since = state.segments[-1].until if state.segments else 0

    def new_part(self, kind: str) -> Path:
        """Name a new file or folder within the index. No name is used twice, so no mapped file is ever replaced."""
        self.created.append(self.folder / f"{kind}-{secrets.token_hex(6)}")
        return self.created[-1]

    def set_encoder(self, part: Path) -> None:
        """Make a new folder the index's encoder."""
        self.state.encoder = part.name
        self.state.checksums |= {f"{part.name}/{file.name}": checksum(file.read_bytes()) for file in part.iterdir()}

    def written(self) -> list[Segment]:
        """Return the segments and runs that this edit has written."""
        new = (each for each in self.state.segments if self.folder / each.rows in self.created)
        return [*(open_segment(self.folder, self.state, each) for each in new), *self._runs]

    def add_run(self, entries: Entries) -> None:
        """Put a part of a large edit on disk."""
        if sum(map(len, self._runs)) + len(entries) > SEGMENT_LIMIT:
            self.merge(len(self.state.segments))
        self._runs.append(Segment(self._write("run", lay_out(entries, self._manifest).items())[1].columns()))

    def append(self, entries: Entries) -> None:
        """Add the last of an edit's entries: to the tail or, if that is full, with it to the newest segments."""
        size = len(entries) + sum(map(len, self._runs)) + self.db.execute("SELECT total(size) FROM tail").fetchone()[0]
        if size <= TAIL_LIMIT and not self._runs:
            if entries:
                self.db.execute("INSERT INTO tail VALUES (?, ?)", [len(entries), msgspec.msgpack.encode(entries)])
            return
        # Merging only with segments of a like size rewrites each entry a logarithmic number of times.
        first, most = len(self.state.segments), min(max(_ALWAYS_AFFORDABLE, 4 * size), SEGMENT_LIMIT)
        while first and (older := self.state.segments[first - 1].size) <= min(2 * size, most - size):
            first, size = first - 1, size + older
        self._runs.append(Segment.of(entries, self._manifest))
        self.merge(first)

    def merge(self, first: int, last: int | None = None) -> None:
        """Rewrite the segments from `first` to before `last` as one, without what is dead.

        With no `last`, the tail and the runs go in too.
        """
        state, chosen = self.state, self.state.segments[first:last]
        segments = [open_segment(self.folder, state, each) for each in chosen]
        if last is None:
            segments += [Segment.of(read_tail(self.db), self._manifest), *self._runs]
        since, until = (
            chosen[0].since if chosen else self._since,
            state.next_number if last is None else chosen[-1].until,
        )
        state.segments[first:last] = [self.new_segment(Table(segments), since, until)]
        if last is None:
            self._runs = []
            self.db.execute("DELETE FROM tail")
            self.db.execute(
                "DELETE FROM tombstones WHERE number >= ?", [state.segments[first - 1].until if first else 0]
            )

    def compact(self, first: int = 0) -> None:
        """Rewrite the segments from `first` on, and the tail, as few as their limit allows."""
        kept = self.state.segments[first - 1].until if first else 0
        while True:
            sizes = np.cumsum([each.size for each in self.state.segments[first:]])
            if (fitting := max(1, int(np.searchsorted(sizes, SEGMENT_LIMIT, "right")))) >= len(sizes):
                break
            self.merge(first, first + fitting)
            first += 1
        self.merge(first)
        self.db.execute("DELETE FROM tombstones WHERE number >= ?", [kept])

    def compact_if_sparse(self) -> None:
        """Compact from the oldest segment of which a good part is dead."""
        removed = flags(read_tombstones(self.db), self.state)
        for place, stored in enumerate(self.state.segments):
            rows = open_segment(self.folder, self.state, stored)["rows"]
            if np.count_nonzero(~visible(rows, removed)) > _MOST_DEAD * len(rows):
                return self.compact(place)
        return None

    def new_segment(self, table: Table, since: int, until: int) -> Stored:
        """Write the living entries of some segments as one."""
        with progress.task("Merging"):
            name, file = self._write("rows", merged_columns(table, flags(read_tombstones(self.db), self.state)))
        segment = Segment(file.columns())
        return Stored(name, self.new_search(segment), since, until, len(segment))

    def new_search(self, segment: Segment) -> str:
        """Write a segment's structures of search, and return the file's name."""
        with progress.task("Building the search"):
            return self._write("search", segment.search_columns())[0]

    def forget_entries(self, since: int = 0) -> None:
        """Drop all that was derived from the records from a number on, which then count as new."""
        self.state.segments = [each for each in self.state.segments if each.until <= since]
        self.db.execute("DELETE FROM tail")
        self.db.execute("DELETE FROM tombstones WHERE number >= ?", [since])
        self.records.touch_all(since)
        self._since = since

    def set_model(self, model: bytes | None) -> None:
        """Store the fitted model, or none for the shipped one."""
        self.db.execute("UPDATE state SET model = ?", [model])

    def preview(self) -> Generation:
        """Read the index as it would be if it were committed now."""
        return assemble(self.folder, Description.read(self.db, self.state))

    def seal(self) -> None:
        """Make the new files private and durable, and then point the state at them."""
        used = self.state.parts()
        for part in (each for each in self.created if each.name in used):
            for file in part.iterdir() if part.is_dir() else [part]:
                file.chmod(0o600)
                sync(file)
            sync(part)
        if self.created:
            sync(self.folder)
        self.state.generation += 1
        self.state.checksums = {n: value for n, value in self.state.checksums.items() if n.partition("/")[0] in used}
        database.write_state(self.db, self.state)

    @property
    def _manifest(self) -> Manifest:
        return Manifest.read(self.folder / self.state.encoder)

    def _write(self, kind: str, columns: Columns) -> tuple[str, MappedFile]:
        path = self.new_part(kind)
        self.state.checksums[path.name] = write_columns(path, columns)
        return path.name, MappedFile(path, self.state.checksums[path.name])
