"""What the rows of some names say about each entity that goes by them."""

from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array, Runs, expand, offsets
from knowlink.link.store.entries import Kind
from knowlink.link.store.snapshot import Snapshot


class Senses(NamedTuple):
    """A sense is a name with one of its entities. The first two arrays say which senses each name asked for has.

    Attributes:
        labels: How many times a person has labelled the name with the entity.
        documents: The same, counting each document once.
        listed: Whether the knowledge base, or a machine's label, gives the entity this name.
        preferred: Whether it is the entity's main name.
        in_text: Whether a labelled mention stands behind it.
        first_row, row_count: Its range in `row_ids` and `rows`.
    """

    first: Array
    size: Array
    entity: Array
    labels: Array
    documents: Array
    listed: Array
    preferred: Array
    in_text: Array
    first_row: Array
    row_count: Array
    row_ids: Array
    rows: Array

    @classmethod
    def of(cls, snapshot: Snapshot, names: Array) -> Senses:
        """Summarise the visible rows of some names, which may repeat."""
        distinct, inverse = np.unique(names, return_inverse=True)
        owners, row_ids, rows = snapshot.rows_of(distinct)
        entities, kinds, weights = rows["entity"].astype(np.int64), rows["kind"], rows["weight"]
        senses, opens_document = Runs(owners, entities), Runs(owners, entities, rows["document"]).first
        counts = np.bincount(owners[senses.first], minlength=len(distinct))
        return cls(
            first=offsets(counts)[inverse],
            size=counts[inverse],
            entity=entities[senses.first],
            labels=senses.sum(weights),
            documents=np.bincount(senses.of[opens_document], weights[opens_document], len(senses.first)),
            listed=senses.any((kinds <= Kind.ALIAS) | (kinds == Kind.GUESS)),
            preferred=senses.any(kinds == Kind.PREFERRED),
            in_text=senses.any(kinds >= Kind.LABEL),
            first_row=senses.first,
            row_count=np.diff(senses.first, append=len(owners)),
            row_ids=row_ids,
            rows=rows,
        )

    def expand(self) -> tuple[Array, Array]:
        """List each sense of each name asked for, as (the name's place, the sense)."""
        return expand(self.first, self.size)
