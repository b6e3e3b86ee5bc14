"""Read the entities, documents and labels of an index back."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from knowlink.data.documents import Document, Mention
from knowlink.data.entities import ALT_IDS, Entity
from knowlink.data.errors import DamageError
from knowlink.link.columns import checksum
from knowlink.link.store.database import DATABASE

AT_SPAN = "WHERE document = ? AND start = ? AND end = ?"

_LABELS = """SELECT labels.source, start, end, entity, id, type, gold, correction, retired, labels.record
    FROM labels LEFT JOIN entities ON entity = number"""


class Label(NamedTuple):
    """A row of the table of labels, with its entity's id."""

    source: int
    start: int
    end: int
    entity: int
    id: str | None
    type: str | None
    gold: bool
    correction: bool
    retired: bool | None
    record: bytes


class StoredDocument(NamedTuple):
    """A document without its mentions, and its labels by span."""

    number: int
    source: int
    complete: bool
    document: Document
    labels: list[Label]

    def labelled(self, since: int = 0) -> Document:
        """Return the document with a person's labels as its mentions, from source number `since` on."""
        mentions = []
        gold = (label for label in self.labels if label.gold and label.source >= since and not label.retired)
        for (start, end, kind), same in groupby(gold, lambda label: (label.start, label.end, label.type)):
            mentions.append(Mention(start, end, [label.id for label in same if label.id] or None, kind))
        return replace(self.document, mentions=mentions, complete=self.complete).checked()

    def as_given(self) -> Document:
        """Return the document with all its labels and their other keys, as `add` takes it."""
        mentions = [mention_of(list(same)) for _, same in groupby(self.labels, lambda label: (label.start, label.end))]
        return replace(self.document, mentions=mentions, complete=None if self.complete else False).checked()


def mention_of(labels: list[Label]) -> Mention:
    """Put the rows of one span together again."""
    first, ids = labels[0], [label.id for label in labels if label.id]
    extra = msgspec.json.decode(first.record)
    entity = ids if len(ids) > 1 else next(iter(ids), None)
    return Mention(first.start, first.end, entity, first.type, extra.pop("source", None), extra=extra)


def verified(record: bytes, expected: int) -> bytes:
    """Refuse a record that is not as it was stored."""
    if not isinstance(record, bytes) or checksum(record) != expected:
        raise DamageError(DATABASE, "a record is changed")
    return record


def entity_of(record: bytes, expected: int) -> Entity:
    """Read an entity's record, given its checksum."""
    return Entity.from_dict(msgspec.json.decode(verified(record, expected)))


def labels_at(db: sqlite3.Connection, span: list[int]) -> list[Label]:
    """Read the rows of one (document, start, end), the first id first."""
    return list(map(Label._make, db.execute(f"{_LABELS} {AT_SPAN} ORDER BY labels.source DESC", span)))


def stored_documents(db: sqlite3.Connection, numbers: Iterable[int]) -> Iterator[StoredDocument]:
    """Read some documents with their labels."""
    for number in numbers:
        query = "SELECT source, complete, record, checksum FROM documents WHERE number = ?"
        source, complete, *record = db.execute(query, [number]).fetchone()
        labels = db.execute(f"{_LABELS} WHERE document = ? ORDER BY start, end, labels.source DESC", [number])
        document = Document.from_dict(msgspec.json.decode(verified(*record)))
        yield StoredDocument(number, source, bool(complete), document, list(map(Label._make, labels)))


def stored_entities(db: sqlite3.Connection) -> Iterator[Entity]:
    """Stream the entities that have a record, and are not retired."""
    query = "SELECT record, checksum FROM entities WHERE record IS NOT NULL AND NOT retired ORDER BY id"
    return (entity_of(*row) for row in db.execute(query))


def has_entity(db: sqlite3.Connection, id: str, before: int | None = None) -> bool:
    """Say whether an id is a living entity's. One that only labels name counts if it is from `before` this number."""
    query = """SELECT 1 FROM entities
        WHERE id = ? AND NOT retired AND (record IS NOT NULL OR number < coalesce(?, number + 1))"""
    return bool(db.execute(query, [id, before]).fetchone())


def entity_ids(db: sqlite3.Connection, clue: str) -> Iterator[tuple[str, Any]]:
    """Stream the id of each living entity whose record holds some letters and digits, with its alternative ids."""
    others = f"json_quote(json_extract(CAST(record AS TEXT), '$.{ALT_IDS}'))"
    query = f"SELECT id, {others} FROM entities WHERE CAST(record AS TEXT) LIKE ? AND NOT retired"
    rows = db.execute(query, [f"%{clue[:100]}%"])
    return ((id, msgspec.json.decode(listed)) for id, listed in rows)


def dev_documents(db: sqlite3.Connection) -> Iterator[Document]:
    """Read the dev documents, but for those whose text has since been indexed."""
    query = "SELECT record FROM dev WHERE fingerprint NOT IN (SELECT fingerprint FROM documents) ORDER BY fingerprint"
    return (Document.from_dict(msgspec.json.decode(record)) for (record,) in db.execute(query))
