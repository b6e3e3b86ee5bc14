"""Bring an index of format 1, whose segments are folders of NumPy files with no checksums, up to date."""

from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from knowlink.data.errors import DamageError
from knowlink.encode.manifest import Manifest
from knowlink.link.columns import Column
from knowlink.link.store import database
from knowlink.link.store.database import State, explained, transaction
from knowlink.link.store.edit import delete
from knowlink.link.store.folder import sealed
from knowlink.link.store.generation import read_tail
from knowlink.link.store.records import add_checksums
from knowlink.link.store.segment import Segment
from knowlink.link.store.table import Table

_CHANGES = [
    "ALTER TABLE state ADD COLUMN checksum INTEGER",
    "ALTER TABLE entities ADD COLUMN checksum INTEGER",
    "ALTER TABLE entities ADD COLUMN release INTEGER",
    "ALTER TABLE entities ADD COLUMN retired INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE documents ADD COLUMN checksum INTEGER",
    "ALTER TABLE labels ADD COLUMN checksum INTEGER",
    "UPDATE labels SET checksum = label_checksum(text, type, gold, record)",
    "UPDATE entities SET checksum = checksum(record) WHERE record IS NOT NULL",
    "UPDATE documents SET checksum = checksum(record)",
]
# Of a record that an edit has replaced, the release's own is not known.
_RELEASED = "UPDATE entities SET release = checksum * (source < :edit) WHERE number < :edit"


def _old_segment(folder: Path) -> Segment:
    try:
        names = msgspec.json.decode((folder / "contents.json").read_bytes(), type=list[str])
        return Segment({name: Column(np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))) for name in names})
    except (OSError, ValueError, EOFError) as error:
        raise DamageError(folder, str(error)) from None


def migrate(folder: Path) -> None:
    """Convert an index of format 1 in one transaction. Nothing is encoded."""
    with explained(folder), closing(database.connect(folder)) as db:
        if database.stored_format(db) != 1:
            return
        add_checksums(db)
        with transaction(db, write=True):
            if database.stored_format(db) != 1:
                return
            old = msgspec.json.decode(db.execute("SELECT state FROM state").fetchone()[0])
            segments, state = [folder / name for name in old.pop("segments")], msgspec.convert(old, State)
            for change in _CHANGES:
                db.execute(change)
            db.execute(_RELEASED, {"edit": state.first_edit})
            database.create_tables(db)
            with sealed(db, folder, state) as edit:
                edit.set_encoder(folder / state.encoder)
                manifest = Manifest.read(own := folder / state.encoder)
                state.encoder_name = (
                    str(own.resolve()) if manifest.method or Path(manifest.name).is_dir() else manifest.name
                )
                table = Table([*map(_old_segment, segments), Segment.of(read_tail(db), manifest)])
                state.segments = [edit.new_segment(table, 0, state.next_number)]
                db.execute("DELETE FROM tail")
                db.execute("DELETE FROM tombstones")
        for each in segments:
            delete(each)
