"""Look into an index: its entities, by id or by a part of a name, and their labels."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from knowlink.data.documents import Document, Evidence, Mention, fingerprint
from knowlink.data.entities import Entity
from knowlink.link.rank.answers import identities
from knowlink.link.store.entries import NIL, Kind
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.store.stored import entity_of, stored_documents
from knowlink.link.text.names import read_name
from knowlink.link.text.sites import Reading

_COMPLETIONS_READ = 2000
_COMPLETIONS_AN_ENTITY = 10


def entities(db: sqlite3.Connection, snapshot: Snapshot, ids: Iterable[str]) -> Iterator[Entity]:
    """Yield those of some entities that the index has. One that only labels mention is as answers show it."""
    for id in ids:
        query = "SELECT number, record, checksum FROM entities WHERE id = ? AND NOT retired"
        for number, record, expected in db.execute(query, [id]):
            if record:
                yield entity_of(record, expected)
            else:
                one = np.array([number])
                types = snapshot.type_sets[snapshot.type_set_of(one)[0]]
                yield Entity(id, identities(snapshot, one)[1][0], types=sorted(types))


def completions(snapshot: Snapshot, text: str, count: int) -> list[str]:
    """Return the ids of entities with a name that starts with a text: the shortest names first, then the most used."""
    name = read_name(text)
    # The key of an unfinished word may be another word's, as that of "vi" is "6".
    starts = {f"{name.key} ", name.key, name.plain}
    tries = [segment.keys for segment in snapshot.segments]
    keys = {key for trie in tries for start in starts for key in islice(trie.iterkeys(start), _COMPLETIONS_READ)}
    shortest = sorted(keys, key=lambda key: (len(key), key))[: _COMPLETIONS_AN_ENTITY * count]
    asked, names = snapshot.find("name_hashes", np.array([name.hash, *(read_name(key).hash for key in shortest)]))
    owners, _, rows = snapshot.rows_of(names)
    order = np.lexsort((rows["kind"] != Kind.PREFERRED, -snapshot.label_counts(rows["entity"]), asked[owners]))
    numbers = [number for number in dict.fromkeys(rows["entity"][order].tolist()) if number != NIL]
    return identities(snapshot, np.array(numbers[:count], np.int64))[0]


def mentions(db: sqlite3.Connection, id: str, count: int, skip: int) -> list[Evidence]:
    """Return a person's labels of an entity, the newest first."""
    query = """SELECT document, start, end FROM labels JOIN entities ON entity = number
        WHERE id = ? AND gold ORDER BY labels.source DESC LIMIT ? OFFSET ?"""
    spans = db.execute(query, [id, count, skip]).fetchall()
    stored = stored_documents(db, {number for number, _, _ in spans})
    readings = {each.number: (each.document.id, Reading(each.document.text)) for each in stored}
    found = []
    for number, start, end in spans:
        document, reading = readings[number]
        (site,) = reading.sites([(start, end, None)])
        found.append(Evidence("mention", site.surface, document, start, end, site.window.text.strip()))
    return found


def labels(db: sqlite3.Connection, text: str) -> list[Mention]:
    """Return a person's labels of a text, under whichever ids the index holds it."""
    query = "SELECT number FROM documents WHERE fingerprint = ? ORDER BY source"
    stored = stored_documents(db, [number for (number,) in db.execute(query, [fingerprint(text)])])
    living = (each._replace(labels=[x for x in each.labels if x.gold and not x.retired]) for each in stored)
    by_span = {(m.start, m.end): m for each in living for m in each.as_given().mentions or ()}
    return [by_span[span] for span in sorted(by_span)]


def document_ids(db: sqlite3.Connection) -> list[str]:
    """Return the indexed documents' ids, the oldest first."""
    return [id for (id,) in db.execute("SELECT id FROM documents ORDER BY source")]


def documents(db: sqlite3.Connection, id: str) -> list[Document]:
    """Return the document that has an id, with its labels, or none."""
    numbers = [number for (number,) in db.execute("SELECT number FROM documents WHERE id = ?", [id])]
    return [each.as_given() for each in stored_documents(db, numbers)]
