"""Take a new release of the knowledge base."""

import sqlite3
from collections.abc import Iterable

import msgspec

from knowlink.data import progress
from knowlink.data.documents import Document
from knowlink.data.entities import ALT_IDS, Entity
from knowlink.data.errors import InputError
from knowlink.link.columns import checksum
from knowlink.link.store.edit import Edit
from knowlink.link.store.stored import entity_of

# To lose so many entities, and over half, is more likely the wrong file than a release.
_SUSPECT_LOSS = 20


class Orphan(msgspec.Struct):
    """A label whose entity is retired."""

    document: str
    start: int
    end: int
    text: str
    entity: str


class Update(msgspec.Struct):
    """What a release changes, by id.

    Attributes:
        merged: The ids that have become alternative ids of another entity, each with that entity's.
        moved_labels: How many labels went along with them.
        orphans: Every label that now has no entity. They stay stored, and count again if their entity comes back.
    """

    added: list[str] = []
    changed: list[str] = []
    merged: dict[str, str] = {}
    retired: list[str] = []
    unchanged: int = 0
    moved_labels: int = 0
    orphans: list[Orphan] = []


def update(edit: Edit, release: Iterable[Entity], force: bool) -> Update:
    """Change the records to match a release. Entities and names that edits have added stay."""
    db, records, made = edit.db, edit.records, Update()
    size = _stage(db, release)
    differing = """SELECT release.id FROM release LEFT JOIN entities USING (id)
        WHERE entities.release IS NOT release.checksum OR retired ORDER BY release.rowid"""
    for (id,) in db.execute(differing).fetchall():
        _take(edit, id, made)
    made.unchanged = size - len(made.added) - len(made.changed)

    absent = """SELECT number, id, release IS NOT NULL AND NOT retired,
            (SELECT max(heir) FROM heirs WHERE old = id GROUP BY old HAVING count(*) = 1) AS heir
        FROM entities
        WHERE id NOT IN (SELECT id FROM release) AND (release IS NOT NULL OR id IN (SELECT old FROM heirs))"""
    for number, id, living, heir in db.execute(absent).fetchall():
        if heir:
            _merge(edit, number, id, heir, made)
        elif living:
            made.retired.append(id)
        if heir or living:
            records.retire(number)
    if len(made.retired) >= max(_SUSPECT_LOSS, made.unchanged + len(made.changed)) and not force:
        cause = f"this would retire {len(made.retired):,} entities, such as {made.retired[0]!r}, which is most of them"
        raise InputError(f"{cause}; give every file of the knowledge base, or --force")

    if made.merged:
        dev = [Document.from_dict(msgspec.json.decode(record)) for (record,) in db.execute("SELECT record FROM dev")]
        records.set_dev(records.ids().matched(dev))
    orphans = """SELECT documents.id, start, end, text, entities.id FROM entities
        JOIN labels ON entity = entities.number JOIN documents ON document = documents.number
        WHERE retired ORDER BY entities.id, documents.id, start"""
    made.orphans = [Orphan(*row) for row in db.execute(orphans)]
    return made


def _stage(db: sqlite3.Connection, release: Iterable[Entity]) -> int:
    """Read a release into temporary tables, and count its entities."""
    db.execute("CREATE TEMP TABLE release (id TEXT PRIMARY KEY, record BLOB, checksum INTEGER)")
    db.execute("CREATE TEMP TABLE heirs (old TEXT, heir TEXT, PRIMARY KEY (old, heir))")
    for entity in progress.tracked(release, "Reading the release"):
        for row in db.execute("SELECT record, checksum FROM release WHERE id = ?", [entity.id]).fetchall():
            entity = entity_of(*row).merged(entity)
        record = msgspec.json.encode(entity.to_dict())
        db.execute("INSERT OR REPLACE INTO release VALUES (?, ?, ?)", [entity.id, record, checksum(record)])
        if isinstance(others := entity.extra.get(ALT_IDS), list):
            pairs = [(old, entity.id) for old in others if isinstance(old, str)]
            db.executemany("INSERT OR IGNORE INTO heirs VALUES (?, ?)", pairs)
    if not (size := db.execute("SELECT count(*) FROM release").fetchone()[0]):
        raise InputError("the release has no entities")
    return size


def _take(edit: Edit, id: str, made: Update) -> None:
    """Store an entity that is new, or not as in the last release."""
    record, released = edit.db.execute("SELECT record, checksum FROM release WHERE id = ?", [id]).fetchone()
    entity = entity_of(record, released)
    query = "SELECT record, checksum, release, retired FROM entities WHERE id = ? AND record IS NOT NULL"
    older = None
    for stored, expected, release, retired in edit.db.execute(query, [id]).fetchall():
        entity = entity if expected == release else entity.merged(entity_of(stored, expected))
        older = None if retired else entity_of(stored, expected)
    if entity != older:
        (made.changed if older else made.added).append(id)
        edit.records.put_entity(entity)
    edit.db.execute("UPDATE entities SET release = ? WHERE id = ?", [released, id])


def _merge(edit: Edit, number: int, id: str, heir: str, made: Update) -> None:
    """Give an entity's labels to its heir, and its names too if an edit has had a hand in them."""
    query = "SELECT number, record, checksum, release, retired FROM entities WHERE id = ?"
    (_, *record, release, retired), (new, *theirs, _, _) = (edit.db.execute(query, [n]).fetchone() for n in (id, heir))
    made.moved_labels += (moved := edit.records.move_labels(number, new))
    if moved or not retired:
        made.merged[id] = heir
    if id in made.merged and record[0] and record[1] != release:
        older, entity = entity_of(*record), entity_of(*theirs)
        edit.records.put_entity(entity.merged(Entity(heir, older.name, older.aliases)))
