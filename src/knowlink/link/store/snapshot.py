"""One generation of an index, as a call reads it."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from knowlink.data.arrays import Array, Runs, expand, matching
from knowlink.data.errors import InputError
from knowlink.encode.devices import Device
from knowlink.link.cache import Cache
from knowlink.link.search.exact import Hits, best_hits, exact_nearest
from knowlink.link.search.ngrams import search_ngrams
from knowlink.link.store.database import State
from knowlink.link.store.entries import NIL
from knowlink.link.store.layer import Layer
from knowlink.link.store.segment import Segment
from knowlink.link.store.table import Table, visible

# Takes a segment, "names" or "contexts", the queries, how many hits each gets, and which rows are allowed.
Search = Callable[[Segment, str, Array, int, Array | None], Hits]


def _own_search(segment: Segment, name: str, queries: Array, count: int, allowed: Array | None) -> Hits:
    return segment.searches[name].nearest(queries, count, allowed)


def exact_search(
    segment: Segment, name: str, queries: Array, count: int, allowed: Array | None, device: Device
) -> Hits:
    """Compare the queries with every row."""
    return exact_nearest(segment.vectors(name), queries, count, allowed, device)


class Snapshot(Table):
    """Segments, and `hidden`: for each number, whether it is removed or left out. Nothing here ever changes.

    `known` are the layers of another snapshot, which are used again where they still hold.
    """

    def __init__(self, segments: Sequence[Segment], hidden: Array, state: State, known: Sequence[Layer] = ()) -> None:
        super().__init__(segments)
        self.hidden, self.state = hidden, state
        self.layers = [
            next((layer for layer in known if layer.serves(segment, hidden)), Layer(segment, hidden, state.two_towers))
            for segment in segments
        ]
        self._search: Search = _own_search
        self._latest_restriction: tuple[frozenset[str], Snapshot] | None = None
        self._caches: dict[str, Cache[Any, Any]] = {}

    def cache(self, name: str, limit: int) -> Cache[Any, Any]:
        """Return a cache for what follows from this snapshot alone. It goes with the snapshot, so is never stale."""
        return self._caches.setdefault(name, Cache(limit))

    def without(self, numbers: Array) -> Snapshot:
        """Leave out some documents or entities, as if they had never been added."""
        hidden = self.hidden.copy()
        hidden[numbers] = True
        return Snapshot(self.segments, hidden, self.state, self.layers)

    def of_types(self, types: Iterable[str]) -> Snapshot:
        """Leave out the entities that have none of these types."""
        wanted, latest = frozenset(types), self._latest_restriction
        if not latest or latest[0] != wanted:
            if unknown := wanted - self.types:
                known = f"'s types are: {', '.join(sorted(self.types)[:20])}" if self.types else " has no types"
                raise InputError(f"no entity has the type {min(unknown)!r}; the index{known}")
            unwanted, numbers = np.array([not each & wanted for each in self.type_sets]), self.column("entities")
            latest = self._latest_restriction = wanted, self.without(numbers[unwanted[self.type_set_of(numbers)]])
            # The probabilities were fitted to an index of this size, which a restriction must not seem to shrink.
            latest[1].label_total = self.label_total
        return latest[1]

    def searched_by(self, search: Search) -> Snapshot:
        """Search vectors in another way than through each segment's own structures."""
        other = copy(self)
        other._search, other._caches = search, {}
        return other

    def visible(self, items: Array) -> Array:
        """Say which rows, contexts, pins or sightings are neither removed nor left out."""
        return visible(items, self.hidden)

    def trusted(self, contexts: Array) -> Array:
        """Say which contexts count as evidence: the visible ones, but for the linker's own."""
        return self.visible(contexts) & (contexts["gold"] | (contexts["document"] == NIL))

    def rows_of(self, names: Array) -> tuple[Array, Array, Array]:
        """List some names' visible rows, by entity and then document, as (index in `names`, row id, row)."""
        firsts, counts = np.zeros((2, len(names)), np.int64)
        for place, where, local in self.split("names", names):
            bounds = self.segments[place].columns["name_rows"]
            starts = bounds[local]
            firsts[where], counts[where] = starts + self.bases("rows")[place], bounds[local + 1] - starts
        owners, ids = expand(firsts, counts)
        rows = self.take("rows", ids)
        alive = np.flatnonzero(self.visible(rows))
        return owners[alive], ids[alive], rows.take(alive)

    def contexts_of(self, sources: Array) -> Array:
        """Return the id of the context that has each source, be it a label or a description, or -1."""
        found = np.full(len(sources), -1)
        for segment, base in zip(self.segments, self.bases("contexts"), strict=False):
            owners, places = matching(segment["source_keys"], sources)
            found[owners] = base + segment.columns["source_contexts"][places]
        return found

    def newest_contexts(self, groups: Array, most: int) -> tuple[Array, Array]:
        """List the trusted contexts of some distinct, sorted groups, newest first, as (`context_group` key, id)."""
        owners, ids = [], []
        for layer, base in reversed(list(zip(self.layers, self.bases("contexts"), strict=False))):
            keys, places = layer.groups
            firsts = np.searchsorted(keys, groups)
            asked, members = expand(firsts, np.minimum(np.searchsorted(keys, groups, "right") - firsts, most))
            owners.append(asked)
            ids.append(base + places[members])
        order = np.argsort(every := np.concatenate(owners), kind="stable")
        order = order[Runs(every[order]).places() < most]
        return groups[every[order]], np.concatenate(ids)[order]

    def nearest_names(self, vectors: Array, count: int) -> Hits:
        """Search names by vector: (query, name id, cosine)."""
        return self._merge("names", count, lambda s, allowed: self._search(s, "names", vectors, count, allowed))

    def similar_names(self, bags: Sequence[str], count: int) -> Hits:
        """Search names by spelling: (query, name id, score)."""
        return self._merge("names", count, lambda s, allowed: search_ngrams(s.columns, bags, count, allowed))

    def nearest_contexts(self, vectors: Array, count: int) -> Hits:
        """Search labelled mentions and descriptions by span vector: (query, context id, cosine)."""
        return self._merge("contexts", count, lambda s, allowed: self._search(s, "contexts", vectors, count, allowed))

    def entity_ids(self, numbers: Array) -> Array:
        """Return the id of each entity's newest entry, or -1."""
        ids = np.full(len(numbers), -1)
        for segment, base in zip(self.segments, self.bases("entities"), strict=False):
            owners, places = _lookup(segment["entities"], numbers)
            ids[owners] = base + places
        return ids

    def label_counts(self, entities: Array) -> Array:
        """Return how many of a person's labels the index holds for each entity."""
        counts = np.zeros(len(entities), np.int64)
        for labelled, times in (layer.label_counts for layer in self.layers):
            owners, places = _lookup(labelled, entities)
            counts[owners] += times[places]
        return counts

    def type_set_of(self, entities: Array) -> Array:
        """Return each entity's place in `type_sets`."""
        found = np.zeros(len(entities), np.int64)
        for place, where, local in self.split("entities", self.entity_ids(entities)):
            found[where] = self._type_set_places[place][self.segments[place]["entity_types"][local]]
        return found

    @cached_property
    def type_sets(self) -> list[frozenset[str]]:
        """The distinct sets of types, of which the first is empty."""
        return list(dict.fromkeys([frozenset(), *(types for segment in self.segments for types in segment.type_sets)]))

    @cached_property
    def types(self) -> frozenset[str]:
        """Every type."""
        return frozenset().union(*self.type_sets)

    @cached_property
    def type_labels(self) -> Array:
        """For each of `type_sets`, how many labels its entities have."""
        entities, times = map(np.concatenate, zip(*(layer.label_counts for layer in self.layers), strict=True))
        return np.bincount(self.type_set_of(entities), times * (entities != NIL), len(self.type_sets))

    @cached_property
    def label_total(self) -> float:
        """How many labels name an entity."""
        return self.type_labels.sum()

    @property
    def has_knowledge_base(self) -> bool:
        """Whether any entity has names of its own."""
        return any(segment.has_knowledge_base for segment in self.segments)

    @property
    def has_contexts(self) -> bool:
        """Whether there is any trusted context."""
        return any(len(layer.groups[0]) for layer in self.layers)

    @cached_property
    def _type_set_places(self) -> list[Array]:
        places = {types: place for place, types in enumerate(self.type_sets)}
        return [np.array([places[types] for types in segment.type_sets], np.int64) for segment in self.segments]

    def _merge(self, name: str, count: int, search: Callable[[Segment, Array | None], Hits]) -> Hits:
        parts = [search(layer.segment, layer.allowed[name]) for layer in self.layers]
        if len(parts) == 1:
            return parts[0]
        bases = self.bases(name)
        return best_hits(
            ((asked, ids + base, scores) for (asked, ids, scores), base in zip(parts, bases, strict=False)), count
        )


def _lookup(distinct: Array, wanted: Array) -> tuple[Array, Array]:
    """Do what `matching` does, more quickly, for sorted values that do not repeat."""
    places = np.searchsorted(distinct, wanted.astype(distinct.dtype))
    owners = np.flatnonzero(distinct.take(places, mode="clip") == wanted) if len(distinct) else places[:0]
    return owners, places[owners]


def overruled_guesses(table: Table, hidden: Array) -> Array:
    """Return the sources of the linker's own labels of any name that a person has labelled."""
    guesses = np.concatenate([segment.guesses for segment in table.segments])
    if not len(guesses):
        return guesses["source"]
    contexts = table.column("contexts")
    return guesses["source"][np.isin(guesses["bag"], contexts["bag"][contexts["gold"] & visible(contexts, hidden)])]
