"""Merge segments into one, without what is dead. Only the order of the rows is held in memory; the rest streams."""

from collections.abc import Iterator

import msgspec
import numpy as np

from knowlink.data.arrays import Array, Runs, offsets
from knowlink.link.columns import Columns
from knowlink.link.store.layout import key_trie
from knowlink.link.store.segment import Segment
from knowlink.link.store.table import Table, visible
from knowlink.link.text.names import read_name

_ITEMS_AT_ONCE = 2**16


def merged_columns(table: Table, removed: Array) -> Columns:
    """Yield the columns that `lay_out` would make of the living entries. Each must be used up before the next."""
    yield from _name_columns(table, removed)
    contexts = _living(table, "contexts", removed)
    yield from _items(table, contexts, "contexts", "cheap_vectors", "full_vectors")
    yield from _strings(table, contexts, "context_texts", "context_sentences", "context_documents")
    yield from _entity_columns(table, removed)
    pins = _by(table, "pin_fingerprints", _living(table, "pins", removed))
    yield from _items(table, pins, "pin_fingerprints", "pins")
    yield from _strings(table, pins, "pin_documents")
    sightings = _by(table, "sighting_forms", _living(table, "sightings", removed))
    yield from _items(table, sightings, "sighting_forms", "sightings")


def _name_columns(table: Table, removed: Array) -> Columns:
    rows = _living(table, "rows", removed)
    sizes = np.concatenate([np.diff(segment["name_rows"]) for segment in table.segments])
    names = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[rows]
    hashes, owners = table.column("name_hashes")[names], table.column("rows")[["entity", "document"]][rows]
    order = np.lexsort((owners["document"], owners["entity"], hashes))
    firsts = Runs(hashes[order]).first
    # The oldest segment's vector speaks for a name.
    rows, names = rows[order], np.minimum.reduceat(names[order], firsts).astype(np.int64)
    del sizes, hashes, owners, order
    yield "name_rows", np.append(firsts, len(rows))
    yield from _items(table, names, "name_hashes", "names", "name_vectors")
    yield from _strings(table, names, "bags")
    yield from _items(table, rows, "rows", "spellings")
    yield from _strings(table, rows, "row_texts")
    keys = key_trie(key for segment in table.segments for key in _living_keys(segment, removed))
    yield "keys", np.frombuffer(keys.tobytes(), np.uint8)


def _living_keys(segment: Segment, removed: Array) -> Iterator[str]:
    if (living := visible(segment["rows"], removed)).all():
        return (key[:-1] for key in segment.keys.iterkeys())
    pieces = _pieces(np.flatnonzero(living))
    return (read_name(text).key for places in pieces for text in set(segment.strings("row_texts", places)))


def _entity_columns(table: Table, removed: Array) -> Columns:
    numbers = table.column("entities")
    distinct, from_last = np.unique(numbers[::-1], return_index=True)
    newest = (len(numbers) - 1 - from_last)[~removed[distinct]]
    yield from _items(table, newest, "entities", "entity_name_counts")
    yield from _strings(table, newest, "entity_ids", "entity_names")
    places: dict[frozenset[str], int] = {}
    kinds = [
        np.array([places.setdefault(types, len(places)) for types in segment.type_sets], int)[segment["entity_types"]]
        for segment in table.segments
    ]
    used, kind = np.unique(np.concatenate(kinds)[newest], return_inverse=True)
    type_sets = list(places)
    yield "entity_types", kind.astype(np.int32)
    yield "type_sets", np.frombuffer(msgspec.json.encode([sorted(type_sets[n]) for n in used]), np.uint8)


def _living(table: Table, name: str, removed: Array) -> Array:
    return np.flatnonzero(np.concatenate([visible(segment[name], removed) for segment in table.segments]))


def _by(table: Table, name: str, ids: Array) -> Array:
    return ids[np.argsort(table.column(name)[ids], kind="stable")]


def _pieces(ids: Array) -> list[Array]:
    return np.split(ids, range(_ITEMS_AT_ONCE, len(ids), _ITEMS_AT_ONCE))


def _items(table: Table, ids: Array, *names: str) -> Columns:
    for name in names:
        yield name, (table.take(name, piece) for piece in _pieces(ids))


def _strings(table: Table, ids: Array, *names: str) -> Columns:
    def pieces(name: str, lengths: list[Array]) -> Iterator[Array]:
        for piece in _pieces(ids):
            encoded = [text.encode() for text in table.strings(name, piece)]
            lengths.append(np.fromiter(map(len, encoded), np.int64))
            yield np.frombuffer(b"".join(encoded), np.uint8)

    for name in names:
        lengths: list[Array] = []
        yield name, pieces(name, lengths)
        yield f"{name}_bounds", offsets(np.concatenate(lengths))
