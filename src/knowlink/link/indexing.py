"""Derive searchable entries from the records that an edit has changed."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import marisa_trie
import msgspec
import numpy as np
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.documents import fingerprint
from knowlink.data.entities import by_language, chosen_description
from knowlink.link.pipeline import batched
from knowlink.link.rank.retrieval import name_vectors
from knowlink.link.store.edit import Edit
from knowlink.link.store.entries import NIL, Context, EntityEntry, Entries, Kind, Pin, Row, Sighting
from knowlink.link.store.layout import key_trie
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.store.stored import Label, StoredDocument, stored_documents, verified
from knowlink.link.store.table import Table
from knowlink.link.text.matching import find_names, form, unmarked_spans
from knowlink.link.text.names import Name, read_name
from knowlink.link.text.sites import Reading, Site
from knowlink.link.views import Views

# So many rows, or sightings, are held in memory before they go to disk.
RUN_ROWS = 250_000

_CONTEXTS_AT_ONCE = 2**15
_KEYS_A_TRIE = 16_000_000
_LABELS_BY_LANGUAGE = """SELECT json_extract(CAST(documents.record AS TEXT), '$.lang'), count(*)
    FROM labels JOIN documents ON document = number WHERE gold AND {} GROUP BY 1"""


class Indexer:
    """Turns one edit's new records into entries. `before` is the index as it was, or None for a new one."""

    def __init__(self, edit: Edit, views: Views, before: Snapshot | None) -> None:
        self._edit, self._views, self._before = edit, views, before
        self._db, self._since = edit.db, edit.records.first_number
        self._entries, self._manifest = Entries(), views.encoder.manifest

    def run(self) -> None:
        """Add the entries to the edit."""
        self._add_knowledge_base()
        self._add_corpus_entities()
        documents = self._edit.records.touched_documents()
        self._add_labels(documents)
        self._encode_names()
        tries = self._tries() if documents else []
        for stored in progress.tracked(stored_documents(self._db, documents), "Learning to detect", len(documents)):
            self._entries.sightings += _sightings(stored, tries)
            if len(self._entries.sightings) >= RUN_ROWS:
                self._write_run()
        self._edit.append(self._entries)

    def _tries(self) -> list[marisa_trie.Trie]:
        """Return tries of all the names. The runs' are joined, since each trie takes a pass over the text."""
        runs = batched((each.keys for each in self._edit.written()), len, _KEYS_A_TRIE)
        joined = [key_trie(key[:-1] for trie in tries for key in trie.iterkeys()) for tries in runs]
        older = [segment.keys for segment in self._before.segments] if self._before else []
        return [*older, *joined, key_trie(row.name.key for row in self._entries.rows)]

    def _add_knowledge_base(self) -> None:
        query = """SELECT number, source, record, checksum FROM entities
            WHERE source >= ? AND record IS NOT NULL AND NOT retired ORDER BY source"""
        described: list[tuple[Context, str]] = []
        for number, source, *record in progress.tracked(self._db.execute(query, [self._since]), "Reading names"):
            entity = msgspec.json.decode(verified(*record), type=_Names)
            names = [read_name(text) for text in dict.fromkeys([entity.name, *entity.aliases]) if text.strip()]
            self._entries.entities.append(EntityEntry(number, entity.id, entity.name, entity.types, len(names)))
            for place, name in enumerate(names):
                self._entries.rows.append(Row(source, number, NIL, Kind.ALIAS if place else Kind.PREFERRED, 0, name))
            text = entity.description if entity.description.strip() else self._translation(number, entity)
            # Without a name view, an entity's only vector is that of its description, however empty.
            if text or not self._manifest.size("name"):
                described.append((Context(source, number, NIL, names[0].hash, text), entity.name))
            if len(self._entries.rows) >= RUN_ROWS:
                self._add_descriptions(described)
                self._encode_names()
                self._write_run()
                described = []
        self._add_descriptions(described)

    def _translation(self, number: int, entity: _Names) -> str:
        """Choose among an entity's descriptions by language, if it has any."""
        if not (descriptions := by_language(entity.descriptions)):
            return ""
        own = Counter(dict(self._db.execute(_LABELS_BY_LANGUAGE.format("entity = ?"), [number]).fetchall()))
        return chosen_description(descriptions, own, self._labels_by_language)

    @cached_property
    def _labels_by_language(self) -> Counter[str]:
        return Counter(dict(self._db.execute(_LABELS_BY_LANGUAGE.format("entity != ?"), [NIL]).fetchall()))

    def _add_descriptions(self, described: list[tuple[Context, str]]) -> None:
        vectors = self._views.descriptions([(name, each.text) for each, name in described], "Encoding descriptions")
        self._add_contexts([replace(each, text=each.text or name) for each, name in described], *vectors)

    def _add_corpus_entities(self) -> None:
        """Name an entity that has no record after its commonest mention, and drop it with its last label."""
        described: list[tuple[Context, str]] = []
        for number in sorted(self._edit.records.relabelled):
            query = "SELECT id FROM entities WHERE number = ? AND record IS NULL"
            if not (known := self._db.execute(query, [number]).fetchone()):
                continue
            query = "SELECT text, type FROM labels WHERE entity = ? ORDER BY source"
            if labels := self._db.execute(query, [number]).fetchall():
                name = Counter(text for text, _ in labels).most_common(1)[0][0]
                types = tuple(sorted({kind for _, kind in labels if kind}))
                self._entries.entities.append(EntityEntry(number, known[0], name, types, 0))
                if self._manifest.two_towers:
                    source = self._edit.records.renew_entity(number)
                    described.append((Context(source, number, NIL, read_name(name).hash, ""), name))
            else:
                self._edit.records.drop_entity(number)
        self._add_descriptions(described)

    def _add_labels(self, documents: list[int]) -> None:
        beyond_cap = self._beyond_cap()
        total = self._db.execute("SELECT count(*) FROM labels WHERE source >= ?", [self._since]).fetchone()[0]
        labelled = self._new_labels(documents)
        with progress.task("Encoding labelled mentions", total) as advance:
            while batch := list(islice(labelled, _CONTEXTS_AT_ONCE)):
                contexts, sites = [], []
                for stored, label, site, weight in batch:
                    owners = label.source, label.entity, stored.number
                    id, span = stored.document.id, (label.start, label.end)
                    if beyond_cap[label.source]:
                        continue
                    name, kind = read_name(site.wording.name), Kind.LABEL if label.gold else Kind.GUESS
                    self._entries.rows.append(Row(*owners, kind, weight * label.gold, name))
                    if site.wording.expanded and label.gold:
                        self._entries.rows.append(Row(*owners, Kind.SHORT_FORM, weight, read_name(site.surface)))
                    sentence, flags = site.window[0].strip(), (bool(label.gold), bool(label.correction))
                    contexts.append(Context(*owners, name.hash, site.surface, sentence, id, *span, *flags))
                    sites.append(site)
                # Model F compares no mention with another, but corrections still go by the window's vector.
                full = self._views.full(sites) * np.array([[not self._manifest.two_towers], [True]])
                self._add_contexts(contexts, self._views.cheap(sites), full)
                advance(len(batch))
                if len(self._entries.rows) >= RUN_ROWS:
                    self._encode_names()
                    self._write_run()

    def _new_labels(self, documents: list[int]) -> Iterator[tuple[StoredDocument, Label, Site, float]]:
        """Pin each new label of a person's, and yield every new label with its site and its share of its span."""
        for stored in stored_documents(self._db, documents):
            labels = [label for label in stored.labels if label.source >= self._since and not label.retired]
            id, text = stored.document.id, fingerprint(stored.document.text)
            self._entries.pins += [
                Pin(label.source, label.entity, stored.number, text, label.start, label.end, id)
                for label in labels
                if label.gold
            ]
            sharing = Counter((label.start, label.end) for label in labels)
            reading = Reading(stored.document.text, stored.document.title)
            sites = reading.sites((label.start, label.end, label.type) for label in labels)
            for label, site in zip(labels, sites, strict=True):
                yield stored, label, site, 1 / sharing[label.start, label.end]

    def _beyond_cap(self) -> Array:
        """Flag the labels that a reproducible, uniform sample of each entity's leaves out.

        A person's go last, and those that edits have added never do.
        """
        cap, first_edit, left_out = (
            self._edit.state.max_mentions,
            self._edit.state.first_edit,
            np.zeros(self._edit.state.next_number, bool),
        )
        if self._since > 1:  # Only the first build's labels are ever left out.
            return left_out
        crowded = "SELECT entity FROM labels WHERE entity != ? GROUP BY entity HAVING count(*) > ?"
        query = """SELECT labels.source, gold, id, start FROM labels JOIN documents ON document = number
            WHERE entity = ? AND labels.source < ? AND NOT correction"""
        for (entity,) in self._db.execute(crowded, [NIL, cap]).fetchall():
            labels = self._db.execute(query, [entity, first_edit])
            drawn = sorted((not gold, fingerprint(f"{start} {id}"), source) for source, gold, id, start in labels)
            left_out[[source for *_, source in drawn[cap:]]] = True
        return left_out

    def _add_contexts(self, contexts: list[Context], cheap: Array, full: Array) -> None:
        self._entries.contexts += contexts
        self._entries.cheap_vectors += cheap.tobytes()
        self._entries.full_vectors += full.tobytes()

    def _encode_names(self) -> None:
        spoken: dict[str, Name] = {}
        for row in self._entries.rows:
            # "Staghorn calculi" speaks for its bag rather than "Calculi, staghorn".
            if (held := spoken.get(row.name.bag)) is None or ("," in held.text and "," not in row.name.text):
                spoken[row.name.bag] = row.name
        self._entries.bags = list(spoken)
        known = Table([*(self._before.segments if self._before else ()), *self._edit.written()])
        vectors = name_vectors(known, self._views, list(spoken.values()), "Encoding names")
        self._entries.name_vectors = bytearray(vectors.tobytes())

    def _write_run(self) -> None:
        self._edit.add_run(self._entries)
        self._entries = Entries()


class _Names(msgspec.Struct):
    """The part of an entity's record that is indexed."""

    id: str
    name: str
    aliases: tuple[str, ...] = ()
    description: str = ""
    descriptions: object = None
    types: tuple[str, ...] = ()


def _sightings(stored: StoredDocument, tries: list[marisa_trie.Trie]) -> list[Sighting]:
    text = stored.document.text
    marked = {(label.start, label.end) for label in stored.labels if label.gold}
    unmarked = unmarked_spans(text, marked, find_names(text, tries)) if stored.complete else []
    tallies: list[Counter[int]] = [Counter(), Counter()]
    for tally, spans in zip(tallies, (marked, unmarked), strict=True):
        for surface, times in Counter(text[start:end] for start, end in spans).items():
            tally[form(read_name(surface))] += times
    forms = sorted(tallies[0].keys() | tallies[1].keys())
    return [Sighting(stored.source, stored.number, each, tallies[0][each], tallies[1][each]) for each in forms]
