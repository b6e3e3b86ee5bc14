"""Lay entries out as the columns of a segment."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any
from zlib import crc32

import marisa_trie
import msgspec
import numpy as np

from knowlink.data.arrays import Array, offsets
from knowlink.data.documents import fingerprint
from knowlink.encode.manifest import Manifest
from knowlink.link.store.entries import Entries
from knowlink.link.text.names import Name, is_acronym

_OWNERS = [("source", "i4"), ("entity", "i4"), ("document", "i4")]
_SPAN = [("start", "i4"), ("end", "i4")]
_SPELLING = [("text", "u4"), ("plain", "u4"), ("key", "u4"), ("acronym", "?"), ("lower", "?")]


def spellings(names: Iterable[Name]) -> Array:
    """Tabulate what tells apart the names of one bag: checksums of their forms, and their letter case."""
    return np.fromiter(
        (
            (
                crc32(n.text.encode()),
                crc32(n.plain.encode()),
                crc32(n.key.encode()),
                is_acronym(n.text),
                n.text.islower(),
            )
            for n in names
        ),
        _SPELLING,
    )


def key_trie(keys: Iterable[str]) -> marisa_trie.Trie:
    """Build the trie that detection walks. The closing space makes a match end where a word does."""
    return marisa_trie.Trie(f"{key} " for key in keys)


def _table(items: Sequence[Any], columns: list[tuple[str, str]]) -> Array:
    return np.fromiter(map(attrgetter(*(name for name, _ in columns)), items), columns, len(items))


def _strings(name: str, texts: Iterable[str]) -> dict[str, Array]:
    encoded = [text.encode() for text in texts]
    bounds = offsets(np.fromiter(map(len, encoded), np.int64))
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}_bounds": bounds}


def _name_arrays(entries: Entries, width: int) -> dict[str, Array]:
    """Lay out the distinct bags by hash, each with its rows by entity and then by document."""
    places = {bag: place for place, bag in enumerate(entries.bags)}
    shapes = {row.name.bag: row.name for row in entries.rows}
    hashed = sorted((fingerprint(bag), bag) for bag in shapes)
    slots = {bag: slot for slot, (_, bag) in enumerate(hashed)}
    bags = list(slots)
    rows = sorted(entries.rows, key=lambda row: (slots[row.name.bag], row.entity, row.document))
    counts = np.bincount(np.fromiter((slots[row.name.bag] for row in rows), np.int64), minlength=len(bags))
    codes = np.frombuffer(entries.name_vectors, np.int8).reshape(len(entries.bags), width)
    vectors = codes[[places[bag] for bag in bags]]
    return {
        "name_hashes": np.array([value for value, _ in hashed], np.int64),
        "names": _table([shapes[bag] for bag in bags], [("words", "u8"), ("numbers", "u8")]),
        "name_rows": offsets(counts),
        "name_vectors": vectors,
        "rows": _table(rows, [*_OWNERS, ("kind", "u1"), ("weight", "f4")]),
        "spellings": spellings(row.name for row in rows),
        "keys": np.frombuffer(key_trie(row.name.key for row in rows).tobytes(), np.uint8),
        **_strings("bags", bags),
        **_strings("row_texts", (row.name.text for row in rows)),
    }


def _context_arrays(entries: Entries, manifest: Manifest) -> dict[str, Array]:
    contexts = entries.contexts
    cheap = np.frombuffer(entries.cheap_vectors, np.int8).reshape(len(contexts), 2, manifest.static_size)
    full = np.frombuffer(entries.full_vectors, np.int8).reshape(len(contexts), 2, manifest.context_size)
    return {
        "contexts": _table(contexts, [*_OWNERS, *_SPAN, ("bag", "i8"), ("gold", "?"), ("correction", "?")]),
        "cheap_vectors": cheap,
        "full_vectors": full,
        **_strings("context_texts", (context.text for context in contexts)),
        **_strings("context_sentences", (context.sentence for context in contexts)),
        **_strings("context_documents", (context.document_id for context in contexts)),
    }


def _record_arrays(entries: Entries) -> dict[str, Array]:
    entities = sorted({entry.entity: entry for entry in entries.entities}.values(), key=attrgetter("entity"))
    type_sets = {types: place for place, types in enumerate(dict.fromkeys(entry.types for entry in entities))}
    pins = sorted(entries.pins, key=attrgetter("fingerprint"))
    sightings = sorted(entries.sightings, key=attrgetter("form"))
    return {
        "entities": np.array([entry.entity for entry in entities], np.int32),
        "entity_name_counts": np.array([entry.names for entry in entities], np.int32),
        "entity_types": np.array([type_sets[entry.types] for entry in entities], np.int32),
        "type_sets": np.frombuffer(msgspec.json.encode(list(type_sets)), np.uint8),
        **_strings("entity_ids", (entry.id for entry in entities)),
        **_strings("entity_names", (entry.name for entry in entities)),
        "pin_fingerprints": np.array([pin.fingerprint for pin in pins], np.int64),
        "pins": _table(pins, [*_OWNERS, *_SPAN]),
        **_strings("pin_documents", (pin.document_id for pin in pins)),
        "sighting_forms": np.array([sighting.form for sighting in sightings], np.int64),
        "sightings": _table(sightings, [("source", "i4"), ("document", "i4"), ("marked", "i4"), ("unmarked", "i4")]),
    }


def lay_out(entries: Entries, manifest: Manifest) -> dict[str, Array]:
    """Return the columns of a segment, but for those of search."""
    return _name_arrays(entries, manifest.size("name")) | _context_arrays(entries, manifest) | _record_arrays(entries)
