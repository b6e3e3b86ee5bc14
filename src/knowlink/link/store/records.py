"""The entities, documents and labels of an index, as the user gave them. All else derives from these."""

import sqlite3
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from knowlink.data.documents import Document, Mention, fingerprint
from knowlink.data.entities import ALT_IDS, Entity
from knowlink.data.errors import InputError
from knowlink.data.ids import Ids
from knowlink.link.store.database import State
from knowlink.link.store.entries import NIL

_encode = msgspec.json.encode
_LABELS = """SELECT labels.source, start, end, entity, id, type, gold, correction, labels.record
    FROM labels LEFT JOIN entities ON entity = number"""
_AT_SPAN = "WHERE document = ? AND start = ? AND end = ?"


class Changes(msgspec.Struct):
    """What an edit added or removed. `machine_labels` are those of `labels` that knowlink itself had made."""

    entities: int = 0
    documents: int = 0
    labels: int = 0
    machine_labels: int = 0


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
        gold = (label for label in self.labels if label.gold and label.source >= since)
        for (start, end, kind), same in groupby(gold, lambda label: (label.start, label.end, label.type)):
            mentions.append(Mention(start, end, [label.id for label in same if label.id] or None, kind))
        return replace(self.document, mentions=mentions, complete=self.complete).checked()

    def as_given(self) -> Document:
        """Return the document with all its labels and their other keys, as `add` takes it."""
        mentions = [_mention(list(same)) for _, same in groupby(self.labels, lambda label: (label.start, label.end))]
        return replace(self.document, mentions=mentions, complete=None if self.complete else False).checked()


def _mention(labels: list[Label]) -> Mention:
    """Put the rows of one span together again."""
    first, ids = labels[0], [label.id for label in labels if label.id]
    extra = msgspec.json.decode(first.record)
    entity = ids if len(ids) > 1 else next(iter(ids), None)
    return Mention(first.start, first.end, entity, first.type, extra.pop("source", None), extra=extra)


def stored_documents(db: sqlite3.Connection, numbers: Iterable[int]) -> Iterator[StoredDocument]:
    """Read some documents with their labels."""
    for number in numbers:
        query = "SELECT source, complete, record FROM documents WHERE number = ?"
        source, complete, record = db.execute(query, [number]).fetchone()
        labels = db.execute(f"{_LABELS} WHERE document = ? ORDER BY start, end, labels.source DESC", [number])
        document = Document.from_dict(msgspec.json.decode(record))
        yield StoredDocument(number, source, bool(complete), document, list(map(Label._make, labels)))


def stored_entities(db: sqlite3.Connection) -> Iterator[Entity]:
    """Stream the entities that have a record."""
    for (record,) in db.execute("SELECT record FROM entities WHERE record IS NOT NULL ORDER BY id"):
        yield Entity.from_dict(msgspec.json.decode(record))


def has_entity(db: sqlite3.Connection, id: str, before: int | None = None) -> bool:
    """Say whether an id is an entity's. One that only labels name counts if it is from `before` this number."""
    query = "SELECT 1 FROM entities WHERE id = ? AND (record IS NOT NULL OR number < coalesce(?, number + 1))"
    return bool(db.execute(query, [id, before]).fetchone())


def entity_ids(db: sqlite3.Connection) -> Iterator[tuple[str, Any]]:
    """Stream the id of each entity that has a record, with its alternative ids."""
    others = f"json_quote(json_extract(CAST(record AS TEXT), '$.{ALT_IDS}'))"
    rows = db.execute(f"SELECT id, {others} FROM entities WHERE record IS NOT NULL")
    return ((id, msgspec.json.decode(listed)) for id, listed in rows)


def dev_documents(db: sqlite3.Connection) -> Iterator[Document]:
    """Read the dev documents, but for those whose text has since been indexed."""
    query = "SELECT record FROM dev WHERE fingerprint NOT IN (SELECT fingerprint FROM documents) ORDER BY fingerprint"
    return (Document.from_dict(msgspec.json.decode(record)) for (record,) in db.execute(query))


class Records:
    """Changes the records within a transaction. Whatever is new has a source number of `first_number` or more."""

    def __init__(self, db: sqlite3.Connection, state: State) -> None:
        self.db, self.state = db, state
        self.first_number = state.next_number
        self.changes = Changes()
        self.relabelled: set[int] = set()
        self.undoable = False

    def ids(self) -> Ids:
        """Match ids to those of the knowledge base, and of earlier edits' labels."""
        return Ids(lambda id: has_entity(self.db, id, self.first_number), lambda: entity_ids(self.db))

    def put_entity(self, entity: Entity) -> None:
        """Add an entity, or replace its record. Two records of one id in the same edit are merged."""
        known = self.db.execute("SELECT source, record FROM entities WHERE id = ?", [entity.id]).fetchone()
        if known and known[0] >= self.first_number and known[1]:
            entity = Entity.from_dict(msgspec.json.decode(known[1])).merged(entity)
        else:
            self.changes.entities += 1
        record, number = _encode(entity.to_dict()), self._number()
        if known:
            self._bury(known[0])
            self.db.execute("UPDATE entities SET source = ?, record = ? WHERE id = ?", [number, record, entity.id])
        else:
            self.db.execute("INSERT INTO entities VALUES (?, ?, ?, ?)", [number, entity.id, self._number(), record])

    def put_document(self, document: Document, replace_text: bool = False) -> None:
        """Add a document, or merge its labels by span with those that it has."""
        text, mentions = fingerprint(document.text), document.mentions or []
        complete = document.complete is not False and document.mentions is not None
        complete = complete and all(mention.is_gold for mention in mentions)
        query = "SELECT number, source, fingerprint, record FROM documents WHERE id = ?"
        known = self.db.execute(query, [document.id]).fetchone()
        if known and known[2] != text:
            if not replace_text:
                raise document.error(
                    "this id is already indexed with a different text; change it, or add with --replace"
                )
            self._drop_document(known[0])
            known = None
        record = replace(document, mentions=None, complete=None).to_dict()
        if known:
            number, merged = known[0], _encode(msgspec.json.decode(known[3]) | record)
            self._bury(known[1])
            query = "UPDATE documents SET source = ?, complete = complete OR ?, record = ? WHERE number = ?"
            self.db.execute(query, [self._number(), complete, merged, number])
        else:
            number = self._number()
            values = [number, document.id, self._number(), text, complete, _encode(record)]
            self.db.execute("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?)", values)
        self.changes.documents += 1
        for mention in mentions:
            if mention.entity is not UNSET:
                self._put_label(number, mention)

    def take_back(self, document: Document, start: int, end: int) -> None:
        """Remove a span's label, and bring back the one that it replaced. A document left with nothing goes too."""
        query = "SELECT number, source, complete FROM documents WHERE id = ? AND fingerprint = ?"
        known = self.db.execute(query, [document.id, fingerprint(document.text)]).fetchone()
        if not known or not self._drop_labels(span := [known[0], start, end]):
            raise document.error(f"the index has no label from {start} to {end}")
        (number, source, complete), self.changes.labels = known, 1
        query = f"SELECT rowid, correction, mention FROM replaced {_AT_SPAN} ORDER BY rowid DESC LIMIT 1"
        for rowid, correction, record in self.db.execute(query, span).fetchall():
            older = Document.from_dict(document.to_dict() | {"mentions": [msgspec.json.decode(record)]})
            for mention in older.mentions or ():
                self._insert_label(number, mention, (mention.ids or [None]) if correction else [])
            self.db.execute("DELETE FROM replaced WHERE rowid = ?", [rowid])
        if complete or self.db.execute("SELECT 1 FROM labels WHERE document = ?", [number]).fetchone():
            self._bury(source)
            self.db.execute("UPDATE documents SET source = ? WHERE number = ?", [self._number(), number])
        else:
            self.changes.documents = 1
            self._drop_document(number)

    def set_dev(self, documents: Iterable[Document]) -> None:
        """Replace the dev documents."""
        self.db.execute("DELETE FROM dev")
        for document in documents:
            gold = [replace(mention, candidates=[]) for mention in document.mentions or () if mention.is_gold]
            complete = document.complete is not False and len(gold) == len(document.mentions or ())
            if document.mentions is not None:
                record = replace(document, mentions=gold, complete=complete).to_json()
                self.db.execute("INSERT INTO dev VALUES (?, ?, ?)", [document.id, fingerprint(document.text), record])

    def remove_entity(self, id: str) -> None:
        """Remove an entity, and the labels that point to it."""
        known = self.db.execute("SELECT number FROM entities WHERE id = ?", [id]).fetchone()
        if not known:
            raise InputError(f"the index has no entity {id!r}")
        self.changes.entities += 1
        self.changes.labels += self.db.execute("DELETE FROM labels WHERE entity = ?", known).rowcount
        named = "SELECT value FROM json_each(CAST(mention AS TEXT), '$.entity')"
        self.db.execute(f"DELETE FROM replaced WHERE ? IN ({named})", [id])
        self.drop_entity(known[0])

    def remove_document(self, id: str) -> None:
        """Remove a document and its labels, be it indexed or dev."""
        in_dev = self.db.execute("DELETE FROM dev WHERE id = ?", [id]).rowcount
        known = self.db.execute("SELECT number FROM documents WHERE id = ?", [id]).fetchone()
        if not known and not in_dev:
            raise InputError(f"the index has no document {id!r}")
        self.changes.documents += 1
        self.changes.labels += self._drop_document(known[0]) if known else 0

    def keep_most_linked(self, count: int) -> None:
        """In a new index, forget all but the entities with the most labels, and the documents left with no label."""
        labelled = "SELECT entity, count(*) AS labels FROM labels GROUP BY entity"
        ranked = f"SELECT number FROM entities LEFT JOIN ({labelled}) ON entity = number ORDER BY labels DESC, number"
        self.changes.entities -= self.db.execute(
            f"DELETE FROM entities WHERE number NOT IN ({ranked} LIMIT ?)", [count]
        ).rowcount
        lost = f"FROM labels WHERE entity != {NIL} AND entity NOT IN (SELECT number FROM entities)"
        # Its text now has mentions that are not marked.
        self.db.execute(f"UPDATE documents SET complete = 0 WHERE number IN (SELECT document {lost})")
        self.db.execute(f"DELETE {lost}")
        self.db.execute("DELETE FROM documents WHERE NOT complete AND number NOT IN (SELECT document FROM labels)")
        self.relabelled &= {NIL, *(number for (number,) in self.db.execute("SELECT number FROM entities"))}

    def sizes(self) -> tuple[int, int, int]:
        """Count the names, the labels that are to be encoded, and the documents' bytes."""
        names = "SELECT total(1 + coalesce(json_array_length(CAST(record AS TEXT), '$.aliases'), 0)) FROM entities"
        labels = (
            f"SELECT total(n) FROM (SELECT min(count(*), {self.state.max_mentions}) AS n FROM labels GROUP BY entity)"
        )
        a, b, c = (
            int(self.db.execute(q).fetchone()[0])
            for q in (names, labels, "SELECT total(length(record)) FROM documents")
        )
        return a, b, c

    def drop_entity(self, number: int) -> None:
        """Forget an entity that has no labels left."""
        self.db.execute("DELETE FROM entities WHERE number = ?", [number])
        self._bury(number)

    def mark_correction(self, document: int, start: int, end: int) -> None:
        """Note that a new label goes against what the index answered."""
        self.db.execute(f"UPDATE labels SET correction = 1 {_AT_SPAN}", [document, start, end])

    def renew_entity(self, number: int) -> int:
        """Outdate what was derived from an entity's record, and return the source number for what replaces it."""
        self._bury(self.db.execute("SELECT source FROM entities WHERE number = ?", [number]).fetchone()[0])
        self.db.execute("UPDATE entities SET source = ? WHERE number = ?", [source := self._number(), number])
        return source

    def touch_all(self) -> None:
        """Count every record as new."""
        self.first_number = 0
        self.relabelled.update(n for (n,) in self.db.execute("SELECT number FROM entities WHERE record IS NULL"))

    def touched_documents(self) -> list[int]:
        """List the numbers of the documents that this edit added or labelled."""
        query = "SELECT number FROM documents WHERE source >= ? ORDER BY source"
        return [number for (number,) in self.db.execute(query, [self.first_number])]

    def _put_label(self, document: int, mention: Mention) -> None:
        span = [document, mention.start, mention.end]
        older = list(map(Label._make, self.db.execute(f"{_LABELS} {_AT_SPAN} ORDER BY labels.source DESC", span)))
        # The linker's own NIL only says that it knew no better, and would hold back an entity added later.
        if not mention.is_gold and (not mention.ids or any(label.gold for label in older)):
            return
        corrected = [label.id for label in older if label.correction]
        if older:
            mention = replace(mention, type=mention.type or older[0].type)
            self._drop_labels(span)
            if self.undoable:
                values = [*span, bool(corrected), _encode(_mention(older).to_dict())]
                self.db.execute("INSERT INTO replaced VALUES (?, ?, ?, ?, ?)", values)
            else:
                self.db.execute(f"DELETE FROM replaced {_AT_SPAN}", span)
        self._insert_label(document, mention, corrected)
        self.changes.labels += 1
        self.changes.machine_labels += not mention.is_gold

    def _insert_label(self, document: int, mention: Mention, corrected: Container[str | None]) -> None:
        record = _encode(mention.extra | ({"source": mention.source} if mention.source else {}))
        # The first id gets the highest number, since the newest label is the one that is pinned.
        entities: dict[str | None, int] = {id: self._entity_number(id) for id in reversed(mention.ids)}
        for id, entity in (entities or {None: NIL}).items():
            place = [self._number(), document, mention.start, mention.end]
            values = [*place, entity, mention.text, mention.type, mention.is_gold, id in corrected, record]
            self.db.execute("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
            self.relabelled.add(entity)

    def _drop_labels(self, span: list[int]) -> bool:
        dropped = self.db.execute(f"SELECT source, entity FROM labels {_AT_SPAN}", span).fetchall()
        for source, entity in dropped:
            self._bury(source)
            self.relabelled.add(entity)
        self.db.execute(f"DELETE FROM labels {_AT_SPAN}", span)
        return bool(dropped)

    def _entity_number(self, id: str) -> int:
        if known := self.db.execute("SELECT number FROM entities WHERE id = ?", [id]).fetchone():
            return known[0]
        number = self._number()
        self.db.execute("INSERT INTO entities VALUES (?, ?, ?, NULL)", [number, id, self._number()])
        self.changes.entities += 1
        return number

    def _drop_document(self, number: int) -> int:
        labels = self.db.execute("SELECT entity FROM labels WHERE document = ?", [number]).fetchall()
        self.relabelled.update(entity for (entity,) in labels)
        self.db.execute("DELETE FROM labels WHERE document = ?", [number])
        self.db.execute("DELETE FROM replaced WHERE document = ?", [number])
        self.db.execute("DELETE FROM documents WHERE number = ?", [number])
        self._bury(number)
        return len(labels)

    def _number(self) -> int:
        self.state.next_number += 1
        return self.state.next_number - 1

    def _bury(self, number: int) -> None:
        self.db.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", [number])
