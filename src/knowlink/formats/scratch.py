"""Tables that may be too large for memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import msgspec

from knowlink.data.errors import KnowlinkError

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Groups:
    """Values by key, in a temporary file that is gone once this is closed."""

    def __init__(self) -> None:
        self._db, self._indexed = sqlite3.connect("", check_same_thread=False), False
        self._db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE rows (key TEXT, value BLOB)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise KnowlinkError("the disk is full; TMPDIR names the folder for temporary files") from error

    def add(self, pairs: Iterable[tuple[str, Any]]) -> None:
        """Add each (key, value)."""
        self._db.executemany("INSERT INTO rows VALUES (?, ?)", ((key, _encode(v)) for key, v in pairs))

    def __getitem__(self, key: str) -> list[Any]:
        rows = self._query("SELECT value FROM rows WHERE key = ? ORDER BY rowid", key)
        return [_decode(value) for (value,) in rows]

    def among(self, keys: Iterable[str]) -> dict[str, list[Any]]:
        """Return the values of those keys that have any, which is much quicker than asking for each."""
        query = "SELECT key, value FROM rows WHERE key IN (SELECT value FROM json_each(?)) ORDER BY key, rowid"
        return dict(_grouped(self._query(query, msgspec.json.encode(list(keys)).decode())))

    def items(self) -> Iterator[tuple[str, list[Any]]]:
        """Stream each key with its values, in the order of the keys."""
        return _grouped(self._query("SELECT key, value FROM rows ORDER BY key, rowid"))

    def last_values(self) -> Iterator[tuple[str, Any]]:
        """Stream each key with its last value, in the order that those were added."""
        later = "SELECT 1 FROM rows AS later WHERE later.key = rows.key AND later.rowid > rows.rowid"
        rows = self._query(f"SELECT key, value FROM rows WHERE NOT EXISTS ({later}) ORDER BY rowid")
        return ((key, _decode(value)) for key, value in rows)

    def _query(self, query: str, *values: str) -> sqlite3.Cursor:
        if not self._indexed:
            self._db.execute("CREATE INDEX keys ON rows (key)")
            self._indexed = True
        return self._db.execute(query, values)


def _grouped(rows: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, list[Any]]]:
    return ((key, [_decode(value) for _, value in own]) for key, own in groupby(rows, itemgetter(0)))
