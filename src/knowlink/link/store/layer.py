"""A segment with some numbers hidden. What follows from that outlives the edits that hide no more of them."""

from functools import cached_property

import numpy as np

from knowlink.data.arrays import Array, offsets
from knowlink.link.store.entries import NIL
from knowlink.link.store.segment import Segment
from knowlink.link.store.table import visible

# Below this share of hidden numbers, it is cheaper to drop dead hits than to keep them out of the search.
_FILTER_FIRST_SHARE = 0.002


class Layer:
    """What one generation sees of a segment. With `two_towers`, only descriptions are searched by context."""

    def __init__(self, segment: Segment, hidden: Array, two_towers: bool) -> None:
        self.segment, self.hidden, self._two_towers = segment, hidden[: segment.until], two_towers

    def serves(self, segment: Segment, hidden: Array) -> bool:
        """Say whether another generation sees the same."""
        return segment is self.segment and np.array_equal(hidden[: segment.until], self.hidden)

    def visible(self, name: str) -> Array:
        """Say which of the rows, contexts, pins or sightings are visible."""
        column = self.segment.columns[name]
        return visible(column.whole, self.hidden) if self.hidden.any() else np.ones(len(column), bool)

    @cached_property
    def groups(self) -> tuple[Array, Array]:
        """The trusted contexts, newest first within each group, as (sorted `context_group` keys, places)."""
        keys, places = self.segment["group_keys"], self.segment["group_contexts"]
        if self._living_contexts.all():
            return keys, places
        living = self._living_contexts[places]
        return keys[living], places[living]

    @cached_property
    def label_counts(self) -> tuple[Array, Array]:
        """The numbers of the entities that a person has labelled, sorted, and how often."""
        contexts = self.segment["contexts"]
        return np.unique(contexts["entity"][self._living_contexts & contexts["gold"]], return_counts=True)

    @cached_property
    def corrected_bags(self) -> Array:
        """The hashes of the names that have been corrected."""
        contexts = self.segment["contexts"]
        return contexts["bag"][self._living_contexts & contexts["correction"]]

    @cached_property
    def allowed(self) -> dict[str, Array | None]:
        """Which `names` and `contexts` a search may return; None stands for all."""
        if np.count_nonzero(self.hidden) <= _FILTER_FIRST_SHARE * len(self.hidden) and not self._two_towers:
            return {"names": None, "contexts": None}
        living = np.diff(offsets(self.visible("rows"))[self.segment["name_rows"]]) > 0
        searched = (self.segment["contexts"]["document"] == NIL) | (not self._two_towers)
        masks = {"names": living, "contexts": self._living_contexts & searched}
        return {name: None if mask.all() else mask for name, mask in masks.items()}

    @cached_property
    def _living_contexts(self) -> Array:
        return self.visible("contexts")
