"""Verify an index, and rebuild what derives from its records."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from knowlink.data import progress
from knowlink.data.errors import DamageError, KnowlinkError
from knowlink.encode.encoder import Encoder
from knowlink.encode.manifest import MANIFEST
from knowlink.formats.files import PathLike
from knowlink.link import building, editing
from knowlink.link.columns import MappedFile
from knowlink.link.indexing import Indexer
from knowlink.link.store import database, folder
from knowlink.link.store.database import DATABASE, State, explained, transaction
from knowlink.link.store.edit import Edit
from knowlink.link.store.generation import check_encoder
from knowlink.link.store.migration import migrate
from knowlink.link.store.records import add_checksums
from knowlink.link.store.segment import Segment
from knowlink.link.views import Views

_SHOWN = 5
CHANGED = {
    "entity": "SELECT id FROM entities WHERE checksum IS NOT checksum(record)",
    "document": "SELECT id FROM documents WHERE checksum IS NOT checksum(record)",
    "a label in document": """SELECT id FROM labels JOIN documents ON document = number
        WHERE labels.checksum IS NOT label_checksum(text, type, gold, labels.record)""",
}


class Checked(msgspec.Struct):
    """What was found `damaged`, and whether that has been `rebuilt`. Records that are `lost` cannot be."""

    damaged: list[str] = []
    rebuilt: bool = False
    lost: list[str] = []

    @property
    def is_sound(self) -> bool:
        """Whether the index is now whole."""
        return not self.lost and (self.rebuilt or not self.damaged)


def check(index: PathLike, *, repair: bool = True, encoder: PathLike | None = None) -> Checked:
    """Read every byte of an index against its checksums, and rebuild whatever is damaged but follows from the records.

    Args:
        index: The index's folder.
        repair: Without this, nothing is changed.
        encoder: Where to get the encoder if its copy is damaged; by default, where it came from.
    """
    path = Path(index).expanduser()
    try:
        migrate(path)
        with explained(path), closing(database.connect(path)) as db, transaction(db, write=False):
            state = database.read_state(db, path)
            lost, tables = lost_records(db), database.changed_tables(db, state)
            files = _mapped(path, state)
    except DamageError as error:
        return Checked(lost=[error.finding])
    # The files never change, so writers need not wait while they are read.
    damaged = {name: f"{path / DATABASE}: what it holds of the {name} is changed" for name in tables}
    for name, file in progress.tracked(files.items(), "Checking", len(files)):
        try:
            if isinstance(file, DamageError):
                raise file
            file.check()
        except DamageError as error:
            damaged[name] = error.finding
    try:
        check_encoder(path, state)
    except DamageError as error:
        damaged[state.encoder] = error.finding
    if rebuilt := bool(damaged and repair and not lost):
        with folder.editing(path, repairing=True) as edit:
            _repair(edit, set(damaged), encoder)
    return Checked(list(damaged.values()), rebuilt, lost)


def lost_records(db: sqlite3.Connection) -> list[str]:
    """Describe the first few faults of the database, or of the records in it."""
    if (faults := [fault for (fault,) in db.execute(f"PRAGMA integrity_check({_SHOWN})")]) != ["ok"]:
        return [f"{DATABASE}: {fault}" for fault in faults]
    add_checksums(db)
    found = ((kind, id) for kind, query in CHANGED.items() for (id,) in db.execute(f"{query} LIMIT {_SHOWN}"))
    return [f"{DATABASE}: {kind} {id!r} is changed" for kind, id in found]


def _mapped(path: Path, state: State) -> dict[str, MappedFile | DamageError]:
    files: dict[str, MappedFile | DamageError] = {}
    for name in sorted(state.parts() - {state.encoder}):
        try:
            files[name] = MappedFile(path / name, state.checksums[name])
        except DamageError as error:
            files[name] = error
    return files


def _repair(edit: Edit, damaged: set[str], encoder: PathLike | None) -> None:
    state, changed = edit.state, database.changed_tables(edit.db, edit.state)
    if state.encoder in damaged and not _restore_encoder(edit, encoder):
        if not encoder:
            raise KnowlinkError(f"{state.encoder_name} no longer is the index's encoder; give one with --encoder")
        # The layers of an exported encoder are settled already.
        layers = None if Path(encoder, MANIFEST).is_file() else state.layers
        return building.reencode(edit, encoder, building.Means(), layers)

    # What is younger than a lost part is derived again with it, since it may amend that part.
    lost = [each.since for each in state.segments if each.rows in damaged] + [0] * ("tombstones" in changed)
    lost += [state.segments[-1].until if state.segments else 0] * ("tail" in changed)
    if lost:
        edit.forget_entries(min(lost))
    for place, stored in enumerate(state.segments):
        if stored.search in damaged:
            rows = Segment(MappedFile(edit.folder / stored.rows, state.checksums[stored.rows]).columns())
            state.segments[place] = msgspec.structs.replace(stored, search=edit.new_search(rows))
    with closing(Encoder(edit.folder / state.encoder)) as loaded:
        if lost:
            Indexer(edit, Views(loaded), edit.preview().snapshot).run()
        if "model" in changed:
            edit.set_model(None)
            editing.refit(edit, Views(loaded))
    return None


def _restore_encoder(edit: Edit, encoder: PathLike | None) -> bool:
    """Copy the encoder in again, and say whether it is the very same."""
    expected = edit.state.encoder_checksums()
    with suppress(KnowlinkError):
        building.install(edit, encoder or edit.state.encoder_name)
        return edit.state.encoder_checksums() == expected
    return False
