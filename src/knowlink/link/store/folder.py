"""An index's folder: read one generation of it, or publish the next in one transaction."""

import os
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import NamedTuple

import msgspec
import numpy as np

from knowlink.data.errors import KnowlinkError
from knowlink.encode.manifest import Manifest
from knowlink.link.store import database
from knowlink.link.store.database import DATABASE, State, explained, transaction
from knowlink.link.store.entries import Entries
from knowlink.link.store.records import Records
from knowlink.link.store.segment import Segment
from knowlink.link.store.snapshot import Snapshot

# The tail is laid out anew for each generation, so it becomes a segment before that takes long.
TAIL_LIMIT = 1000

_PARTS = ("encoder-*", "segment-*")


class Generation(NamedTuple):
    """What one call reads. `model` is the fitted model's JSON, if there is one."""

    state: State
    snapshot: Snapshot
    model: bytes | None


def _tail(db: sqlite3.Connection) -> Entries:
    stored = db.execute("SELECT entries FROM tail ORDER BY rowid")
    return Entries.joined(msgspec.msgpack.decode(entries, type=Entries) for (entries,) in stored)


def _generation(db: sqlite3.Connection, folder: Path, state: State, mapped: dict[str, Segment]) -> Generation:
    """Assemble a generation, mapping only the segments that are not in `mapped` yet."""
    for name in mapped.keys() - state.segments:
        del mapped[name]
    mapped.update({name: Segment.open(folder / name) for name in state.segments if name not in mapped})
    segments = [mapped[name] for name in state.segments]
    if (tail := _tail(db)) or not segments:
        segments.append(Segment.build(tail, Manifest.read(folder / state.encoder)))
    hidden = np.zeros(state.next_number, bool)
    hidden[[number for (number,) in db.execute("SELECT number FROM tombstones")]] = True
    snapshot = Snapshot(segments, hidden, state).without_overruled_guesses()
    return Generation(state, snapshot, db.execute("SELECT model FROM state").fetchone()[0])


def _sync(path: Path) -> None:
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Edit:
    """An open transaction on an index. Nothing shows to readers until it commits."""

    def __init__(self, db: sqlite3.Connection, folder: Path) -> None:
        self.db, self.folder = db, folder
        self.state = database.read_state(db, folder)
        database.create_tables(db)
        self.records = Records(db, self.state)
        self.created: list[Path] = []

    def new_part(self, kind: str) -> Path:
        """Name a new folder within the index. No name is used twice, so no mapped file is ever replaced."""
        self.created.append(self.folder / f"{kind}-{secrets.token_hex(6)}")
        return self.created[-1]

    def append(self, entries: Entries) -> None:
        """Add entries to the tail, or, with the tail, as a new segment if they are many."""
        if len(entries) + self.db.execute("SELECT total(size) FROM tail").fetchone()[0] <= TAIL_LIMIT:
            if entries:
                self.db.execute("INSERT INTO tail VALUES (?, ?)", [len(entries), msgspec.msgpack.encode(entries)])
            return
        path = self.new_part("segment")
        Segment.build(Entries.joined([_tail(self.db), entries]), Manifest.read(self.folder / self.state.encoder)).save(
            path
        )
        self.db.execute("DELETE FROM tail")
        self.state.segments.append(path.name)

    def forget_entries(self) -> None:
        """Drop all that was derived from the records, which then all count as new."""
        self.state.segments = []
        self.db.execute("DELETE FROM tail")
        self.db.execute("DELETE FROM tombstones")
        self.records.touch_all()

    def set_model(self, model: bytes | None) -> None:
        """Store the fitted model, or none for the shipped one."""
        self.db.execute("UPDATE state SET model = ?", [model])

    def preview(self) -> Generation:
        """Read the index as it would be if it were committed now."""
        return _generation(self.db, self.folder, self.state, {})

    def seal(self) -> None:
        """Make the new files private and durable, and then point the state at them."""
        for part in self.created:
            for file in part.iterdir():
                file.chmod(0o600)
                _sync(file)
            _sync(part)
        if self.created:
            _sync(self.folder)
        self.state.generation += 1
        self.db.execute("UPDATE state SET state = ?", [msgspec.json.encode(self.state)])


def _sweep(db: sqlite3.Connection, folder: Path) -> None:
    """Delete what a replaced generation or a killed edit left. Only a writer may, since only writers add parts."""
    state = database.read_state(db, folder)
    for part in (path for pattern in _PARTS for path in folder.glob(pattern)):
        if part.name not in (state.encoder, *state.segments):
            # Windows keeps a file that a reader has mapped; a later edit takes it.
            shutil.rmtree(part, ignore_errors=True)


@contextmanager
def editing(folder: Path) -> Iterator[Edit]:
    """Change an index: all of the block counts, or none of it."""
    with explained(folder), closing(database.connect(folder)) as db:
        with transaction(db, write=True):
            _sweep(db, folder)
            with _sealed(db, folder) as edit:
                yield edit
        if edit.created:
            with transaction(db, write=True):
                _sweep(db, folder)


@contextmanager
def _sealed(db: sqlite3.Connection, folder: Path) -> Iterator[Edit]:
    edit = Edit(db, folder)
    try:
        yield edit
        edit.seal()
    except BaseException:
        for part in edit.created:
            shutil.rmtree(part, ignore_errors=True)
        raise


@contextmanager
def creating(target: Path, overwrite: bool) -> Iterator[Edit]:
    """Start an empty index, which takes the place of nothing, or of the old one, when the block ends."""
    if target.exists() and not (target / DATABASE).exists() and (target.is_file() or any(target.iterdir())):
        raise KnowlinkError(f"{target}: this exists and is no index; choose a new or an empty folder")
    # A new index is built beside its place, so that its name never stands for half an index.
    folder = target if target.exists() else target.with_name(f".{target.name}.unfinished")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / DATABASE).touch(0o600)
    with explained(target), closing(database.connect(folder)) as db:
        with transaction(db, write=True):
            # Another build may have finished while this one waited for its turn.
            taken = bool(database.stored_format(db)) if folder == target else target.exists()
            if taken and not (overwrite and folder == target):
                raise KnowlinkError(f"{target}: an index is already here; use `add`, or --overwrite to replace it")
            database.reset(db)
            try:
                with _sealed(db, folder) as edit:
                    yield edit
            except BaseException:
                if folder != target:
                    shutil.rmtree(folder, ignore_errors=True)
                elif not taken:
                    with suppress(OSError):
                        (folder / DATABASE).unlink()
                raise
        with transaction(db, write=True):
            _sweep(db, folder)
    if folder != target:
        folder.rename(target)
        _sync(target.parent)


class Reader:
    """Follows an index as this and other processes edit it."""

    def __init__(self, folder: Path) -> None:
        if not (folder / DATABASE).is_file():
            cause = f"this is no index: it has no {DATABASE}" if folder.exists() else "no such index"
            raise KnowlinkError(f"{folder}: {cause}")
        self.folder, self._lock = folder, RLock()
        self._mapped: dict[str, Segment] = {}
        self._latest: Generation | None = None
        with explained(folder):
            self._db = database.connect(folder)

    @contextmanager
    def reading(self) -> Iterator[tuple[sqlite3.Connection, Generation]]:
        """Hold the newest generation and its records still. Writers wait to commit, so be brief."""
        with self._lock, explained(self.folder), transaction(self._db, write=False):
            state = database.read_state(self._db, self.folder)
            if not self._latest or self._latest.state != state:
                self._latest = _generation(self._db, self.folder, state, self._mapped)
            yield self._db, self._latest

    def close(self) -> None:
        """Let go of the index's files."""
        with self._lock:
            self._db.close()
            self._mapped, self._latest = {}, None
