"""One generation of an index, read as if its segments were one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from knowlink.data.arrays import Array, best_of_groups, expand, matching, offsets
from knowlink.data.errors import InputError
from knowlink.link.search.ngrams import search_ngrams
from knowlink.link.store.database import State
from knowlink.link.store.entries import NIL
from knowlink.link.store.segment import Segment

Hits = tuple[Array, Array, Array]

# Below this share of hidden numbers, it is cheaper to drop dead hits than to keep them out of the search.
_FILTER_FIRST_SHARE = 0.002


class Snapshot:
    """Segments, and `hidden`: for each number, whether it is removed or left out.

    An item's id is its place in its column, counted through all the segments. Nothing here ever changes.
    """

    def __init__(self, segments: Sequence[Segment], hidden: Array, state: State) -> None:
        self.segments, self.hidden, self.state = segments, hidden, state
        self._bases: dict[str, Array] = {}
        self._latest_restriction: tuple[frozenset[str], Snapshot] | None = None

    def without(self, numbers: Array) -> "Snapshot":
        """Leave out some documents or entities, as if they had never been added."""
        hidden = self.hidden.copy()
        hidden[numbers] = True
        return Snapshot(self.segments, hidden, self.state)

    def without_overruled_guesses(self) -> "Snapshot":
        """Leave out the linker's own labels of any name that a person has labelled."""
        contexts = self.contexts
        guesses = contexts[np.flatnonzero(~contexts["gold"] & (contexts["document"] != NIL))]
        if not len(guesses):
            return self
        labelled = contexts["bag"][contexts["gold"] & self.visible(contexts)]
        return self.without(guesses["source"][np.isin(guesses["bag"], labelled)])

    def of_types(self, types: Iterable[str]) -> "Snapshot":
        """Leave out the entities that have none of these types."""
        wanted, latest = frozenset(types), self._latest_restriction
        if not latest or latest[0] != wanted:
            if unknown := wanted - self.types:
                known = ", ".join(sorted(self.types)[:20]) or "none"
                raise InputError(f"no entity has the type {min(unknown)!r}; the index's types are: {known}")
            unwanted = np.array([not each & wanted for each in self.type_sets])
            numbers = np.flatnonzero(self.entity_ids >= 0)
            latest = self._latest_restriction = wanted, self.without(numbers[unwanted[self.type_set_of(numbers)]])
        return latest[1]

    def column(self, name: str) -> Array:
        """Read a whole column."""
        parts = [segment.arrays[name] for segment in self.segments]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, name: str, ids: Array) -> Array:
        """Read some items of a column."""
        first = self.segments[0].arrays[name]
        if len(self.segments) == 1:
            return first.take(ids, axis=0)
        items = np.empty((len(ids), *first.shape[1:]), first.dtype)
        for place, where, local in self._split(name, ids):
            items[where] = self.segments[place].arrays[name].take(local, axis=0)
        return items

    def strings(self, name: str, ids: Array) -> list[str]:
        """Read some strings of a column."""
        distinct, inverse = np.unique(ids, return_inverse=True)
        parts = self._split(f"{name}_bounds", distinct)
        texts = [text for place, _, local in parts for text in self.segments[place].strings(name, local)]
        return np.array(texts, object)[inverse].tolist()

    def find(self, name: str, wanted: Array) -> tuple[Array, Array]:
        """Look values up in a column that each segment keeps sorted, as (index in `wanted`, id)."""
        parts = [matching(segment.arrays[name], wanted) for segment in self.segments]
        ids = [local + base for (_, local), base in zip(parts, self.bases(name), strict=False)]
        return np.concatenate([owners for owners, _ in parts]), np.concatenate(ids)

    def bases(self, name: str) -> Array:
        """Return the id of each segment's first item in a column."""
        if name not in self._bases:
            counts = [len(segment.arrays[name]) - name.endswith("_bounds") for segment in self.segments]
            self._bases[name] = offsets(np.array(counts))
        return self._bases[name]

    def visible(self, items: Array) -> Array:
        """Say which rows, contexts, pins or sightings are neither removed nor left out."""
        dead = self.hidden[items["source"]] | self.hidden[items["document"]]
        return ~(dead | self.hidden[items["entity"]] if "entity" in (items.dtype.names or ()) else dead)

    def trusted(self, contexts: Array) -> Array:
        """Say which contexts count as evidence. The linker's own do not, or errors would feed on themselves."""
        return self.visible(contexts) & (contexts["gold"] | (contexts["document"] == NIL))

    def rows_of(self, names: Array) -> tuple[Array, Array, Array]:
        """List some names' visible rows, by entity and then document, as (index in `names`, row id, row)."""
        firsts, counts = np.zeros((2, len(names)), np.int64)
        for place, where, local in self._split("names", names):
            bounds = self.segments[place].arrays["name_rows"]
            firsts[where], counts[where] = bounds[local] + self.bases("rows")[place], bounds[local + 1] - bounds[local]
        owners, ids = expand(firsts, counts)
        rows = self.take("rows", ids)
        alive = np.flatnonzero(self.visible(rows))
        return owners[alive], ids[alive], rows.take(alive)

    def label_of(self, rows: Array) -> Array:
        """Return the id of the context that each row comes from, or -1 for a knowledge base's name."""
        sources, ids = self._labels_by_source
        owners, places = matching(sources, self.take("rows", rows)["source"])
        found = np.full(len(rows), -1)
        found[owners] = ids[places]
        return found

    def nearest_names(self, vectors: Array, count: int) -> Hits:
        """Search names by vector: (query, name id, cosine)."""
        return self._merge("names", count, lambda s, allowed: s.name_search.nearest(vectors, count, allowed))

    def similar_names(self, bags: Sequence[str], count: int) -> Hits:
        """Search names by spelling: (query, name id, score)."""
        return self._merge("names", count, lambda s, allowed: search_ngrams(s.arrays, bags, count, allowed))

    def nearest_contexts(self, vectors: Array, count: int) -> Hits:
        """Search labelled mentions and descriptions by span vector: (query, context id, cosine)."""
        return self._merge("contexts", count, lambda s, allowed: s.context_search.nearest(vectors, count, allowed))

    @cached_property
    def entity_ids(self) -> Array:
        """For each number, the id of its newest entity entry, or -1."""
        ids = np.full(len(self.hidden), -1, np.int32)
        for segment, base in zip(self.segments, self.bases("entities"), strict=False):
            numbers = segment.arrays["entities"]
            ids[numbers] = np.arange(base, base + len(numbers), dtype=np.int32)
        return ids

    @cached_property
    def type_sets(self) -> list[frozenset[str]]:
        """The distinct sets of types, of which the first is empty."""
        return list(dict.fromkeys([frozenset(), *(types for segment in self.segments for types in segment.type_sets)]))

    @cached_property
    def types(self) -> frozenset[str]:
        """Every type."""
        return frozenset().union(*self.type_sets)

    def type_set_of(self, entities: Array) -> Array:
        """Return each entity's place in `type_sets`."""
        found = np.zeros(len(entities), np.int64)
        for place, where, local in self._split("entities", self.entity_ids[entities]):
            found[where] = self._type_set_places[place][self.segments[place].arrays["entity_types"][local]]
        return found

    @cached_property
    def contexts(self) -> Array:
        """Every context, visible or not."""
        return self.column("contexts")

    @cached_property
    def context_groups(self) -> tuple[Array, Array]:
        """The trusted contexts, newest first within each group, as (sorted `context_group` keys, ids)."""
        ids = np.flatnonzero(self.trusted(self.contexts))[::-1]
        keys = context_group(self.contexts["entity"][ids], self.contexts["bag"][ids])
        order = np.argsort(keys, kind="stable")
        return keys[order], ids[order]

    @cached_property
    def label_counts(self) -> Array:
        """For each entity's number, how many of a person's labels the index holds."""
        gold = self.contexts["entity"][self.visible(self.contexts) & self.contexts["gold"]]
        counts = np.zeros(len(self.hidden), np.int32)
        entities, times = np.unique(gold, return_counts=True)
        counts[entities] = times
        return counts

    @cached_property
    def type_labels(self) -> Array:
        """For each of `type_sets`, how many labels its entities have."""
        entities = np.flatnonzero(self.label_counts)
        entities = entities[entities != NIL]
        return np.bincount(self.type_set_of(entities), self.label_counts[entities], len(self.type_sets))

    @cached_property
    def has_knowledge_base(self) -> bool:
        """Whether any entity has names of its own."""
        return any(segment.arrays["entity_name_counts"].any() for segment in self.segments)

    @cached_property
    def _labels_by_source(self) -> tuple[Array, Array]:
        ids = np.flatnonzero(self.contexts["document"] != NIL)
        ids = ids[np.argsort(self.contexts["source"][ids], kind="stable")]
        return self.contexts["source"][ids], ids

    @cached_property
    def _type_set_places(self) -> list[Array]:
        places = {types: place for place, types in enumerate(self.type_sets)}
        return [np.array([places[types] for types in segment.type_sets], np.int64) for segment in self.segments]

    @cached_property
    def _allowed(self) -> list[dict[str, Array | None]]:
        """For each segment, which names and contexts a search may return; None stands for all."""
        if np.count_nonzero(self.hidden) <= _FILTER_FIRST_SHARE * len(self.hidden) and not self.state.two_towers:
            return [{"names": None, "contexts": None}] * len(self.segments)
        masks: list[dict[str, Array | None]] = []
        for segment in self.segments:
            living = np.diff(offsets(self.visible(segment.arrays["rows"]))[segment.arrays["name_rows"]]) > 0
            contexts = segment.arrays["contexts"]
            # Model F searches one row for each entity, and no mentions.
            searched = (contexts["document"] == NIL) | (not self.state.two_towers)
            both = {"names": living, "contexts": self.visible(contexts) & searched}
            masks.append({name: None if mask.all() else mask for name, mask in both.items()})
        return masks

    def _split(self, name: str, ids: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield (a segment's place, where its ids are in `ids`, their places in the segment)."""
        bases = self.bases(name)
        for place in range(len(self.segments)):
            if len(where := np.flatnonzero((ids >= bases[place]) & (ids < bases[place + 1]))):
                yield place, where, ids[where] - bases[place]

    def _merge(self, name: str, count: int, search: Callable[[Segment, Array | None], Hits]) -> Hits:
        parts = [search(segment, allowed[name]) for segment, allowed in zip(self.segments, self._allowed, strict=True)]
        if len(parts) == 1:
            return parts[0]
        queries, scores = (np.concatenate([part[field] for part in parts]) for field in (0, 2))
        ids = np.concatenate([part[1] + base for part, base in zip(parts, self.bases(name), strict=False)])
        best = best_of_groups(queries, scores, count)
        return queries[best], ids[best], scores[best]


def context_group(entities: Array, bags: Array, wanted: Array | bool = True) -> Array:
    """Key contexts by entity. NIL labels have none in common, so those go by name. The key 0 holds nothing."""
    return np.where(entities == NIL, -1 - bags, entities) * wanted
