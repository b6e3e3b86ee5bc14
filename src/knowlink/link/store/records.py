"""The entities, documents and labels of an index, as edits change them. All else derives from these."""

import sqlite3
from collections.abc import Container, Iterable

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from knowlink.data.documents import Document, Mention, fingerprint
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.data.ids import Ids
from knowlink.link.columns import checksum
from knowlink.link.store.database import State
from knowlink.link.store.entries import NIL
from knowlink.link.store.stored import AT_SPAN, entity_ids, entity_of, has_entity, labels_at, mention_of, verified

# Under this key, an export notes what the index knows of an entity or a label beyond its record.
NOTE = "knowlink"
ADDED, EDITED, RETIRED, CORRECTION = "added", "edited", "retired", "correction"

_encode = msgspec.json.encode
_INSERT_LABEL = "INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Changes(msgspec.Struct):
    """What an edit added or removed. `machine_labels` are those of `labels` that knowlink itself had made."""

    entities: int = 0
    documents: int = 0
    labels: int = 0
    machine_labels: int = 0


def label_checksum(text: str, kind: str | None, gold: int, record: bytes) -> int:
    """Hash those of a label's values that no index of SQLite's repeats."""
    return checksum(msgspec.msgpack.encode([text, kind, int(gold), record]))


def add_checksums(db: sqlite3.Connection) -> None:
    """Let a connection's queries work out the records' checksums."""
    db.create_function("checksum", 1, lambda record: checksum(record) if isinstance(record, bytes) else None)
    db.create_function("label_checksum", 4, label_checksum)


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
        return Ids(lambda id: has_entity(self.db, id, self.first_number), lambda clue: entity_ids(self.db, clue))

    def put_entity(self, entity: Entity, released: bool = False) -> None:
        """Add an entity, or replace its record. Two records of one id in the same edit are merged.

        If it is `released`, it is a part of the knowledge base, which a later release may change or retire.
        """
        note = entity.extra.get(NOTE)
        if note in (ADDED, EDITED, RETIRED):
            entity = replace(entity, extra={key: value for key, value in entity.extra.items() if key != NOTE})
        query = "SELECT number, source, record, checksum, release, retired FROM entities WHERE id = ?"
        number, source, older, expected, release, retired = self.db.execute(query, [entity.id]).fetchone() or [None] * 6
        if older and source >= self.first_number:
            entity = entity_of(older, expected).merged(entity)
        else:
            self.changes.entities += 1
        mark = checksum(record := _encode(entity.to_dict()))
        if released:
            release = None if note == ADDED else 0 if note == EDITED else mark
        elif retired:
            release = None
        # A retired entity's number is dead for good.
        living = number if number and not retired else self._number()
        values = [living, entity.id, self._number(), record, mark, release]
        self.db.execute("INSERT OR REPLACE INTO entities VALUES (?, ?, ?, ?, ?, ?, 0)", values)
        if number:
            self._bury(source)
        if retired:
            self.move_labels(number, living)
        if note == RETIRED:
            self.retire(living)

    def retire(self, number: int) -> None:
        """Stop answering with an entity, but keep its record and its labels."""
        self.db.execute("UPDATE entities SET retired = 1 WHERE number = ?", [number])
        self._bury(number)

    def move_labels(self, old: int, new: int) -> int:
        """Give one entity's labels to another, and return how many."""
        spans = self.db.execute("SELECT document, start, end FROM labels WHERE entity = ? ORDER BY source", [old])
        for span in (moved := spans.fetchall()):
            # All of a span's rows get new numbers, since they share its weight and their order counts.
            rows = {new if each.entity == old else each.entity: each for each in labels_at(self.db, span)}
            stored = self.db.execute(f"SELECT text, checksum FROM labels {AT_SPAN}", span).fetchone()
            self._drop_labels(span)
            for entity, each in reversed(rows.items()):
                values = [self._number(), *span, entity, stored[0], each.type, each.gold, each.correction, each.record]
                self.db.execute(_INSERT_LABEL, [*values, stored[1]])
        for document in dict.fromkeys(document for document, _, _ in moved):
            self._renew_document(document)
        self.relabelled |= {old, new}
        return len(moved)

    def put_document(self, document: Document, replace_text: bool = False) -> None:
        """Add a document, or merge its labels by span with those that it has."""
        text, mentions = fingerprint(document.text), document.mentions or []
        complete = document.complete is not False and document.mentions is not None
        complete = complete and all(mention.is_gold for mention in mentions)
        query = "SELECT number, source, fingerprint, record, checksum FROM documents WHERE id = ?"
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
            number, merged = known[0], _encode(msgspec.json.decode(verified(*known[3:])) | record)
            self._bury(known[1])
            query = (
                "UPDATE documents SET source = ?, complete = complete OR ?, record = ?, checksum = ? WHERE number = ?"
            )
            self.db.execute(query, [self._number(), complete, merged, checksum(merged), number])
        else:
            number = self._number()
            values = [number, document.id, self._number(), text, complete, stored := _encode(record), checksum(stored)]
            self.db.execute("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        self.changes.documents += 1
        for mention in mentions:
            if mention.entity is not UNSET:
                self._put_label(number, mention)

    def take_back(self, document: Document, start: int, end: int) -> None:
        """Remove a span's label, and bring back the one that it replaced. A document left with nothing goes too."""
        query = "SELECT number, complete FROM documents WHERE id = ? AND fingerprint = ?"
        known = self.db.execute(query, [document.id, fingerprint(document.text)]).fetchone()
        if not known or not self._drop_labels(span := [known[0], start, end]):
            raise document.error(f"the index has no label from {start} to {end}")
        (number, complete), self.changes.labels = known, 1
        query = f"SELECT rowid, correction, mention FROM replaced {AT_SPAN} ORDER BY rowid DESC LIMIT 1"
        for rowid, correction, record in self.db.execute(query, span).fetchall():
            older = Document.from_dict(document.to_dict() | {"mentions": [msgspec.json.decode(record)]})
            for mention in older.mentions or ():
                self._insert_label(number, mention, (mention.ids or [None]) if correction else [])
            self.db.execute("DELETE FROM replaced WHERE rowid = ?", [rowid])
        if complete or self.db.execute("SELECT 1 FROM labels WHERE document = ?", [number]).fetchone():
            self._renew_document(number)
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

    def summary(self) -> list[float]:
        """Return a few numbers that any change of the records would change."""
        sums = "total(checksum % 1000003)"
        tables = {
            "entities": sums,
            "documents": sums,
            "labels": f"{sums}, total((start + 7 * end + 31 * entity) * (source % 997))",
        }
        return [
            n
            for table, more in tables.items()
            for n in self.db.execute(f"SELECT count(*), {more} FROM {table}").fetchone()
        ]

    def drop_entity(self, number: int) -> None:
        """Forget an entity that has no labels left."""
        self.db.execute("DELETE FROM entities WHERE number = ?", [number])
        self._bury(number)

    def mark_correction(self, document: int, start: int, end: int) -> None:
        """Note that a new label goes against what the index answered."""
        self.db.execute(f"UPDATE labels SET correction = 1 {AT_SPAN}", [document, start, end])

    def renew_entity(self, number: int) -> int:
        """Outdate what was derived from an entity's record, and return the source number for what replaces it."""
        self._bury(self.db.execute("SELECT source FROM entities WHERE number = ?", [number]).fetchone()[0])
        self.db.execute("UPDATE entities SET source = ? WHERE number = ?", [source := self._number(), number])
        return source

    def touch_all(self, since: int) -> None:
        """Count every record from a number on as new."""
        self.first_number = since
        self.relabelled.update(n for (n,) in self.db.execute("SELECT number FROM entities WHERE record IS NULL"))

    def touched_documents(self) -> list[int]:
        """List the numbers of the documents that this edit added or labelled."""
        query = "SELECT number FROM documents WHERE source >= ? ORDER BY source"
        return [number for (number,) in self.db.execute(query, [self.first_number])]

    def _put_label(self, document: int, mention: Mention) -> None:
        span = [document, mention.start, mention.end]
        older = labels_at(self.db, span)
        # The linker's own NIL only says that it knew no better, and would hold back an entity added later.
        if not mention.is_gold and (not mention.ids or any(label.gold for label in older)):
            return
        corrected = [label.id for label in older if label.correction]
        if older:
            mention = replace(mention, type=mention.type or older[0].type)
            self._drop_labels(span)
            if self.undoable:
                values = [*span, bool(corrected), _encode(mention_of(older).to_dict())]
                self.db.execute("INSERT INTO replaced VALUES (?, ?, ?, ?, ?)", values)
            else:
                self.db.execute(f"DELETE FROM replaced {AT_SPAN}", span)
        if mention.extra.get(NOTE) == CORRECTION:
            corrected += mention.ids or [None]
            mention = replace(mention, extra={key: value for key, value in mention.extra.items() if key != NOTE})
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
            self.db.execute(
                _INSERT_LABEL, [*values, label_checksum(mention.text, mention.type, mention.is_gold, record)]
            )
            self.relabelled.add(entity)

    def _drop_labels(self, span: list[int]) -> bool:
        dropped = self.db.execute(f"SELECT source, entity FROM labels {AT_SPAN}", span).fetchall()
        for source, entity in dropped:
            self._bury(source)
            self.relabelled.add(entity)
        self.db.execute(f"DELETE FROM labels {AT_SPAN}", span)
        return bool(dropped)

    def _entity_number(self, id: str) -> int:
        if known := self.db.execute("SELECT number FROM entities WHERE id = ?", [id]).fetchone():
            return known[0]
        number = self._number()
        self.db.execute("INSERT INTO entities (number, id, source) VALUES (?, ?, ?)", [number, id, self._number()])
        self.changes.entities += 1
        return number

    def _renew_document(self, number: int) -> None:
        self._bury(self.db.execute("SELECT source FROM documents WHERE number = ?", [number]).fetchone()[0])
        self.db.execute("UPDATE documents SET source = ? WHERE number = ?", [self._number(), number])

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
