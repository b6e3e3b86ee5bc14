"""The SQLite file at the root of an index, which says what the index is."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from knowlink.data.errors import KnowlinkError

FORMAT = 1
DATABASE = "knowlink.sqlite"

_WAIT_SECONDS = 600
_TABLES = {
    "state": "(state BLOB NOT NULL, model BLOB)",
    # `record` is null for an entity that only labels mention.
    "entities": "(number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source INTEGER NOT NULL, record BLOB)",
    # `source` numbers the document's current sightings.
    "documents": """(number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, source INTEGER NOT NULL,
        fingerprint INTEGER NOT NULL, complete INTEGER NOT NULL, record BLOB NOT NULL)""",
    # A label with several ids has a row for each. `record` holds the mention's other keys.
    "labels": """(source INTEGER PRIMARY KEY, document INTEGER NOT NULL, start INTEGER NOT NULL, end INTEGER NOT NULL,
        entity INTEGER NOT NULL, text TEXT NOT NULL, type TEXT, gold INTEGER NOT NULL, correction INTEGER NOT NULL,
        record BLOB NOT NULL)""",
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


class State(msgspec.Struct):
    """The index's settings, and the folders that make up its current generation.

    `two_towers` is the encoder's. Whatever has a number of `first_edit` or more was added after the build.
    """

    encoder: str = ""
    lang: str | None = None
    english: bool = False
    max_mentions: int = 0
    generation: int = 0
    next_number: int = 1
    segments: list[str] = []
    two_towers: bool = False
    first_edit: int = 2**31 - 1


def connect(folder: Path) -> sqlite3.Connection:
    """Open the database of an index, which must exist."""
    uri = (folder / DATABASE).resolve().as_uri() + "?mode=rw"
    connection = sqlite3.connect(uri, _WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    # Without spilling, a long edit keeps readers out only while it commits.
    connection.executescript("PRAGMA cache_spill = OFF; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF")
    # Deleting the journal is what commits, so that must reach the disk too.
    connection.execute("PRAGMA synchronous = EXTRA")
    return connection


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the index."""
    try:
        yield
    except sqlite3.Error as error:
        raise KnowlinkError(f"{folder}: cannot use the index: {error}") from error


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
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} {columns}")
    for index, columns in _INDEXES.items():
        connection.execute(f"CREATE INDEX IF NOT EXISTS {index} ON {columns}")


def reset(connection: sqlite3.Connection) -> None:
    """Replace whatever the database holds with empty tables."""
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        connection.execute('DROP TABLE "{}"'.format(table.replace('"', '""')))
    create_tables(connection)
    connection.execute("INSERT INTO state VALUES (?, NULL)", [msgspec.json.encode(State())])
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def read_state(connection: sqlite3.Connection, folder: Path) -> State:
    """Read the state, and refuse a format that this release does not know."""
    if (found := stored_format(connection)) != FORMAT:
        cause = f"has format {found}, which needs a newer knowlink" if found else "was never finished; build it again"
        raise KnowlinkError(f"{folder}: the index {cause}")
    return msgspec.json.decode(connection.execute("SELECT state FROM state").fetchone()[0], type=State)
