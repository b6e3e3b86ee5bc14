"""An immutable, searchable part of an index: columns in memory, or mapped from two files."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import marisa_trie
import msgspec
import numpy as np

from knowlink.data.arrays import Array
from knowlink.encode.manifest import Manifest
from knowlink.link.columns import Column
from knowlink.link.search.ngrams import build_ngrams
from knowlink.link.search.vectors import VectorSearch, compress
from knowlink.link.store.entries import NIL, Entries
from knowlink.link.store.layout import lay_out

_STRINGS_AT_ONCE = 2**17
# Contexts cluster less well than names, and each query has cost a pass of the encoder already.
_EFFORTS = {"names": 1.0, "contexts": 2.5}


def context_group(entities: Array, bags: Array, wanted: Array | bool = True) -> Array:
    """Key contexts by entity. NIL labels have none in common, so those go by name. The key 0 holds nothing."""
    return np.where(entities == NIL, -1 - bags, entities) * wanted


class Segment:
    """Names, rows, contexts, entities, pins and sightings, and perhaps the columns that search them.

    Every number in it is below `until`. If it is on disk, `name` is that of its file of rows.
    """

    def __init__(self, columns: dict[str, Column], until: int = 2**31, name: str = "") -> None:
        self.columns, self.until, self.name = columns, until, name
        searched = (each for each in _EFFORTS if f"{each}_search" in columns)
        self.searches = {n: VectorSearch(self.vectors(n), columns[f"{n}_search"], _EFFORTS[n]) for n in searched}

    @classmethod
    def of(cls, entries: Entries, manifest: Manifest) -> Self:
        """Lay entries out, as yet with no way to search them."""
        return cls({name: Column(array) for name, array in lay_out(entries, manifest).items()})

    def __getitem__(self, name: str) -> Array:
        """Read a whole column."""
        return self.columns[name].whole

    def __len__(self) -> int:
        return sum(len(self.columns[name]) for name in ("rows", "entities", "pins", "sightings"))

    def searchable(self) -> Segment:
        """Add the columns of search, in memory."""
        return Segment(self.columns | {name: Column(array) for name, array in self.search_columns()}, self.until)

    def search_columns(self) -> Iterator[tuple[str, Array]]:
        """Derive all that search needs. Nothing is encoded."""
        for name in "names", "contexts":
            yield f"{name}_search", compress(self.vectors(name))
        yield from build_ngrams(self.all_strings("bags")).items()
        contexts = self["contexts"]
        # The linker's own labels are no evidence, or errors would feed on themselves.
        trusted = np.flatnonzero(contexts["gold"] | (contexts["document"] == NIL))[::-1]
        groups = context_group(contexts["entity"][trusted], contexts["bag"][trusted])
        for name, keys, ids in ("group", groups, trusted), ("source", contexts["source"], np.arange(len(contexts))):
            order = np.argsort(keys, kind="stable")
            yield f"{name}_keys", keys[order]
            yield f"{name}_contexts", ids[order].astype(np.int32)

    def vectors(self, name: str) -> Column:
        """Return what is searched of the `names` or the `contexts`."""
        return self.columns["name_vectors"] if name == "names" else self.columns["full_vectors"].first_of_each()

    @cached_property
    def keys(self) -> marisa_trie.Trie:
        """The trie of the names' keys."""
        return marisa_trie.Trie().map(self["keys"])

    @cached_property
    def type_sets(self) -> list[frozenset[str]]:
        """The distinct sets of types, which `entity_types` points into."""
        return msgspec.json.decode(self["type_sets"].tobytes(), type=list[frozenset[str]])

    @cached_property
    def guesses(self) -> Array:
        """The contexts of the linker's own labels."""
        contexts = self["contexts"]
        return contexts[np.flatnonzero(~contexts["gold"] & (contexts["document"] != NIL))]

    @cached_property
    def has_knowledge_base(self) -> bool:
        """Whether any entity has names of its own."""
        return bool(self["entity_name_counts"].any())

    def strings(self, name: str, places: Array) -> list[str]:
        """Read some strings of a column."""
        bounds = self.columns[f"{name}_bounds"]
        return self.columns[name].texts(bounds[places], bounds[places + 1])

    def all_strings(self, name: str) -> Iterator[list[str]]:
        """Read a column of strings in pieces."""
        count = len(self.columns[f"{name}_bounds"]) - 1
        for first in range(0, count, _STRINGS_AT_ONCE):
            yield self.strings(name, np.arange(first, min(first + _STRINGS_AT_ONCE, count)))
