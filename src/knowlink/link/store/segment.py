"""An immutable, searchable part of an index: a set of arrays, in memory or mapped from a folder."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Self
from zlib import crc32

import marisa_trie
import msgspec
import numpy as np

from knowlink.data.arrays import Array, offsets
from knowlink.data.documents import fingerprint
from knowlink.data.errors import KnowlinkError
from knowlink.encode.manifest import Manifest
from knowlink.link.search.ngrams import build_ngrams
from knowlink.link.search.vectors import VectorSearch, compress
from knowlink.link.store.entries import Entries
from knowlink.link.text.names import Name, is_acronym

_OWNERS = [("source", "i4"), ("entity", "i4"), ("document", "i4")]
_SPAN = [("start", "i4"), ("end", "i4")]
_SPELLING = [("text", "u4"), ("plain", "u4"), ("key", "u4"), ("acronym", "?"), ("lower", "?")]
_CONTENTS = "contents.json"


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
        "name_search": compress(vectors),
        "rows": _table(rows, [*_OWNERS, ("kind", "u1"), ("weight", "f4")]),
        "spellings": spellings(row.name for row in rows),
        "keys": np.frombuffer(key_trie(row.name.key for row in rows).tobytes(), np.uint8),
        **_strings("bags", bags),
        **_strings("row_texts", (row.name.text for row in rows)),
        **build_ngrams(bags),
    }


def _context_arrays(entries: Entries, manifest: Manifest) -> dict[str, Array]:
    contexts = entries.contexts
    cheap = np.frombuffer(entries.cheap_vectors, np.int8).reshape(len(contexts), 2, manifest.static_size)
    full = np.frombuffer(entries.full_vectors, np.int8).reshape(len(contexts), 2, manifest.context_size)
    return {
        "contexts": _table(contexts, [*_OWNERS, *_SPAN, ("bag", "i8"), ("gold", "?"), ("correction", "?")]),
        "cheap_vectors": cheap,
        "full_vectors": full,
        "context_search": compress(full[:, 0]),
        **_strings("context_texts", (context.text for context in contexts)),
        **_strings("context_sentences", (context.sentence for context in contexts)),
        **_strings("context_documents", (context.document_id for context in contexts)),
    }


def _record_arrays(entries: Entries) -> dict[str, Array]:
    entities = list({entry.entity: entry for entry in entries.entities}.values())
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


class Segment:
    """Names, rows, contexts, entities, pins and sightings, with the structures that search them."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.name_search = VectorSearch(arrays["name_vectors"], arrays["name_search"])
        self.context_search = VectorSearch(arrays["full_vectors"][:, 0], arrays["context_search"])

    @classmethod
    def build(cls, entries: Entries, manifest: Manifest) -> Self:
        """Lay entries out for search. Nothing is encoded."""
        names = _name_arrays(entries, manifest.size("name"))
        return cls(names | _context_arrays(entries, manifest) | _record_arrays(entries))

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Map a saved segment."""
        try:
            names = msgspec.json.decode((folder / _CONTENTS).read_bytes(), type=list[str])
            return cls({name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in names})
        except (OSError, ValueError, EOFError) as error:
            raise KnowlinkError(f"{folder}: this part of the index is damaged or missing: {error}") from None

    def save(self, folder: Path) -> None:
        """Write the segment to a new folder."""
        folder.mkdir(mode=0o700)
        for name, array in self.arrays.items():
            np.save(folder / f"{name}.npy", array, allow_pickle=False)
        (folder / _CONTENTS).write_bytes(msgspec.json.encode(list(self.arrays)))

    @cached_property
    def keys(self) -> marisa_trie.Trie:
        """The trie of the names' keys."""
        return marisa_trie.Trie().map(self.arrays["keys"])

    @cached_property
    def type_sets(self) -> list[frozenset[str]]:
        """The distinct sets of types, which `entity_types` points into."""
        return msgspec.json.decode(self.arrays["type_sets"].tobytes(), type=list[frozenset[str]])

    def strings(self, name: str, places: Array) -> list[str]:
        """Read some strings of a column."""
        data, bounds = self.arrays[name].data, self.arrays[f"{name}_bounds"]
        starts, ends = bounds[places].tolist(), bounds[places + 1].tolist()
        return [str(data[start:end], "utf-8") for start, end in zip(starts, ends, strict=True)]
