"""The SQLite file at the root of an index, which says what the index is."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from knowlink.data.errors import DamageError, KnowlinkError
from knowlink.link.columns import checksum

FORMAT = 2
DATABASE = "knowlink.sqlite"

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_WAIT_SECONDS = 600
_PAGES_IN_MEMORY = 2**17
_TABLES = {
    "state": "(state BLOB NOT NULL, model BLOB, checksum INTEGER)",
    # `record` is null for an entity that only labels mention. `release` is the checksum that its record had in the
    # knowledge base's last release, and null for one that an edit added. A retired entity is stored but not indexed.
    "entities": """(number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source INTEGER NOT NULL, record BLOB,
        checksum INTEGER, release INTEGER, retired INTEGER NOT NULL DEFAULT 0)""",
    # `source` numbers the document's current sightings.
    "documents": """(number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source INTEGER NOT NULL,
        fingerprint INTEGER NOT NULL, complete INTEGER NOT NULL, record BLOB NOT NULL, checksum INTEGER)""",
    # A label with several ids has a row for each. `record` holds the mention's other keys.
    "labels": """(source INTEGER PRIMARY KEY, document INTEGER NOT NULL, start INTEGER NOT NULL, end INTEGER NOT NULL,
        entity INTEGER NOT NULL, text TEXT NOT NULL, type TEXT, gold INTEGER NOT NULL, correction INTEGER NOT NULL,
        record BLOB NOT NULL, checksum INTEGER)""",
    # What `label` replaced on a span, as a mention's JSON, for `unlabel` to bring back.
    "replaced": """(document INTEGER NOT NULL, start INTEGER NOT NULL, end INTEGER NOT NULL,
        correction INTEGER NOT NULL, mention BLOB NOT NULL)""",
    "dev": "(id TEXT NOT NULL, fingerprint INTEGER NOT NULL, record BLOB NOT NULL)",
    "tail": "(size INTEGER NOT NULL, entries BLOB NOT NULL)",
    "tombstones": "(number INTEGER PRIMARY KEY)",
}
_INDEXES = {
    "labels_by_span": "labels (document, start, end)",
    "labels_by_entity": "labels (entity)",
    "replaced_by_span": "replaced (document, start, end)",
    "documents_by_source": "documents (source)",
    "documents_by_text": "documents (fingerprint)",
    "entities_by_source": "entities (source)",
}


class Stored(msgspec.Struct, frozen=True):
    """A segment's two files and its count of entries. It derives from records numbered from `since` to `until`."""

    rows: str
    search: str
    since: int
    until: int
    size: int


class State(msgspec.Struct):
    """The index's settings, and the files that make up its current generation.

    `two_towers` is the encoder's, and `layers` says how many of its layers were kept, if not all.
    Whatever has a number of `first_edit` or more was added after the build.
    `checksums` are those of the files, and `tables` those of what derives from the records within the database.
    """

    encoder: str = ""
    encoder_name: str = ""
    lang: str | None = None
    english: bool = False
    max_mentions: int = 0
    generation: int = 0
    next_number: int = 1
    segments: list[Stored] = []
    two_towers: bool = False
    first_edit: int = 2**31 - 1
    checksums: dict[str, int] = {}
    tables: dict[str, int] = {}
    layers: int | None = None

    def encoder_checksums(self) -> dict[str, int]:
        """Return those of the encoder's files, by their names within its folder."""
        start = f"{self.encoder}/"
        return {name.removeprefix(start): n for name, n in sorted(self.checksums.items()) if name.startswith(start)}

    def parts(self) -> set[str]:
        """Name the files and the folder that it needs."""
        return {self.encoder, *(name for each in self.segments for name in (each.rows, each.search))}


def connect(folder: Path) -> sqlite3.Connection:
    """Open the database of an index."""
    if not (folder / DATABASE).is_file():
        cause = f"this is no index: it has no {DATABASE}" if folder.exists() else "no such index"
        raise KnowlinkError(f"{folder}: {cause}")
    uri = (folder / DATABASE).resolve().as_uri() + "?mode=rw"
    connection = sqlite3.connect(uri, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    # Until it spills its pages, a long edit keeps readers out only while it commits.
    connection.execute(f"PRAGMA cache_spill = {_PAGES_IN_MEMORY}")
    # Deleting the journal is what commits, so that must reach the disk too.
    connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF")
    return connection


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn SQLite's errors, and those of a full disk, into ones that name the index."""
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise DamageError(folder / DATABASE, str(error)) from error
        raise KnowlinkError(f"{folder}: cannot use the index: {error}") from error
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise KnowlinkError(f"{folder}: cannot write to the index: {error.strerror}") from error


@contextmanager
def transaction(connection: sqlite3.Connection, write: bool) -> Iterator[None]:
    """Run a block as one transaction. Writers take turns."""
    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with connection:
        yield


def stored_format(connection: sqlite3.Connection) -> int:
    """Return the index's format version, which is 0 until its first build has finished."""
    return connection.execute("PRAGMA user_version").fetchone()[0]


def create_tables(connection: sqlite3.Connection) -> None:
    """Create the tables that the database lacks."""
    for table, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS main.{table} {columns}")
    for index, columns in _INDEXES.items():
        connection.execute(f"CREATE INDEX IF NOT EXISTS main.{index} ON {columns}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def reset(connection: sqlite3.Connection) -> None:
    """Replace whatever the database holds with empty tables."""
    for (table,) in connection.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'").fetchall():
        connection.execute('DROP TABLE main."{}"'.format(table.replace('"', '""')))
    create_tables(connection)
    connection.execute("INSERT INTO main.state VALUES ('', NULL, NULL)")


def copy_from(connection: sqlite3.Connection, attached: str) -> None:
    """Replace whatever the database holds with what another does."""
    reset(connection)
    connection.execute("DELETE FROM main.state")
    for table in _TABLES:
        connection.execute(f"INSERT INTO main.{table} SELECT * FROM {attached}.{table}")


def read_state(connection: sqlite3.Connection, folder: Path) -> State:
    """Read the state, and refuse a format that this release does not know."""
    if not (found := stored_format(connection)):
        raise DamageError(folder / DATABASE, "it is empty")
    if found != FORMAT:
        raise KnowlinkError(f"{folder}: the index has format {found}, which needs a newer knowlink")
    state, expected = connection.execute("SELECT state, checksum FROM state").fetchone() or (b"", None)
    if not isinstance(state, bytes) or checksum(state) != expected:
        raise DamageError(folder / DATABASE, "its list of the index's files is changed")
    return msgspec.json.decode(state, type=State)


def write_state(connection: sqlite3.Connection, state: State) -> None:
    """Store the state, with the checksums of the tables as they now are."""
    state.tables = _table_checksums(connection)
    connection.execute("UPDATE state SET state = ?, checksum = ?", [text := msgspec.json.encode(state), checksum(text)])


def changed_tables(connection: sqlite3.Connection, state: State) -> list[str]:
    """Name those of the tail, the tombstones and the model that are not as the state was written with."""
    return [name for name, found in _table_checksums(connection).items() if found != state.tables[name]]


def check_tables(connection: sqlite3.Connection, folder: Path, state: State) -> None:
    """Refuse damage to what answers come from. SQLite has no checksums of its own."""
    if changed := changed_tables(connection, state):
        raise DamageError(folder / DATABASE, f"what it holds of the {changed[0]} is changed")


def _table_checksums(connection: sqlite3.Connection) -> dict[str, int]:
    values = {
        "tail": "entries FROM tail ORDER BY rowid",
        "tombstones": "number FROM tombstones",
        "model": "model FROM state",
    }
    return {
        name: checksum(msgspec.msgpack.encode(connection.execute(f"SELECT {source}").fetchall()))
        for name, source in values.items()
    }
