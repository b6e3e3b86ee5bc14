"""An index's folder: publish its next generation in one transaction, or a whole new index in one step."""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from knowlink.data.errors import KnowlinkError
from knowlink.link.store import database
from knowlink.link.store.database import DATABASE, State, explained, transaction
from knowlink.link.store.edit import Edit, delete, sync

# The folder of an unfinished build that holds what has been encoded.
JOURNAL = "journal"

_UNFINISHED = ".unfinished"
_PART = re.compile(r"(encoder|rows|search|run|segment)-[0-9a-f]{12}")

logger = logging.getLogger(__name__)


class Abandon(Exception):
    """Raised within `editing`, this undoes the edit and ends the block."""


def _sweep(db: sqlite3.Connection, folder: Path) -> None:
    """Delete what a replaced generation or a killed edit left. Only a writer may, since only writers add parts."""
    used = database.read_state(db, folder).parts()
    for part in folder.iterdir():
        if part.name == JOURNAL or (_PART.fullmatch(part.name) and part.name not in used):
            delete(part)
    if (workshop := folder / _UNFINISHED).exists():
        with suppress(KnowlinkError), only_job(workshop, ""):
            _leave(workshop)


@contextmanager
def editing(folder: Path, repairing: bool = False) -> Iterator[Edit]:
    """Change an index: all of the block counts, or none of it. Only a repair may start from damaged tables."""
    with explained(folder), closing(database.connect(folder)) as db, suppress(Abandon):
        with transaction(db, write=True):
            state = database.read_state(db, folder)
            if not repairing:
                database.check_tables(db, folder, state)
            _sweep(db, folder)
            with sealed(db, folder, state) as edit:
                yield edit
        if edit.created:
            # The edit stands, whatever becomes of the tidying.
            with suppress(sqlite3.Error), transaction(db, write=True):
                _sweep(db, folder)


@contextmanager
def sealed(db: sqlite3.Connection, folder: Path, state: State) -> Iterator[Edit]:
    """Make an edit ready to commit, or delete its files."""
    edit = Edit(db, folder, state)
    try:
        yield edit
        edit.seal()
    except BaseException:
        for part in edit.created:
            delete(part)
        raise


@contextmanager
def creating(target: Path, overwrite: bool) -> Iterator[Edit]:
    """Start an empty index, which takes the place of nothing, or of the old one, when the block ends.

    It is built in a hidden folder, so that its name never stands for half an index. If the block fails, only
    that folder's journal stays.
    """
    _check_place(target, overwrite)
    # A folder that is there may be a mount point, from beside which nothing could be moved in.
    workshop = target / _UNFINISHED if target.exists() else target.with_name(f".{target.name}{_UNFINISHED}")
    workshop.parent.mkdir(parents=True, exist_ok=True)
    with only_job(workshop, f"{target}: this index is being built already"):
        workshop.mkdir(mode=0o700, exist_ok=True)
        try:
            _clear(workshop)
            (workshop / DATABASE).touch(0o600)
            with explained(target), closing(database.connect(workshop)) as db:
                # Nobody reads this file yet, and after a crash it is made anew.
                db.executescript("PRAGMA cache_spill = ON; PRAGMA cache_size = -262144; PRAGMA journal_mode = MEMORY")
                with transaction(db, write=True):
                    database.reset(db)
                    with sealed(db, workshop, State()) as edit:
                        yield edit
            _check_place(target, overwrite)
            _publish(workshop, target, edit.state)
        finally:
            _leave(workshop)
            if workshop.exists():
                logger.warning("what has been encoded is kept in %s, for when the same build is run again", workshop)


@contextmanager
def only_job(work: Path, refusal: str) -> Iterator[None]:
    """Keep other processes from the same unfinished work."""
    lock = FileLock(work.with_name(f"{work.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise KnowlinkError(refusal) from None
    try:
        yield
    finally:
        delete(Path(lock.lock_file))
        lock.release()


def _check_place(target: Path, overwrite: bool) -> None:
    if (target / DATABASE).exists():
        if not overwrite:
            raise KnowlinkError(f"{target}: an index is already here; use `add`, or --overwrite to replace it")
    elif target.is_file() or any(
        not _PART.fullmatch(p.name) and not p.name.startswith(_UNFINISHED) for p in target.glob("*")
    ):
        raise KnowlinkError(f"{target}: this exists and is no index; choose a new or an empty folder")


def _clear(workshop: Path) -> None:
    for part in workshop.glob("*"):
        if part.name != JOURNAL:
            delete(part)


def _leave(workshop: Path) -> None:
    """Delete an unfinished build, with all its text, but keep a journal that holds more than the job's name."""
    _clear(workshop)
    if len(list(workshop.glob(f"{JOURNAL}/*"))) < 2:
        delete(workshop)


def _publish(workshop: Path, target: Path, state: State) -> None:
    def move(*names: str) -> None:
        for name in names:
            (workshop / name).rename(target / name)
        sync(target)

    with explained(target):
        if not target.exists():
            workshop.rename(target)
            sync(target.parent)
        elif not (target / DATABASE).exists():
            target.chmod(0o700)
            move(*state.parts())
            move(DATABASE)
        else:
            # Readers hold the old file open, so it is filled anew and not replaced.
            with closing(database.connect(target)) as db:
                db.execute("ATTACH ? AS built", [str(workshop / DATABASE)])
                with transaction(db, write=True):
                    move(*state.parts())
                    with suppress(KnowlinkError):
                        state.generation += database.read_state(db, target).generation
                    database.copy_from(db, "built")
                    database.write_state(db, state)
        delete(workshop)
        with closing(database.connect(target)) as db, transaction(db, write=True):
            _sweep(db, target)
