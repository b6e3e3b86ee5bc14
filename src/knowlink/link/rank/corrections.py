"""Let a correction carry over to like mentions, however many older labels say otherwise.

A correction is a label that went against the index's answer when it was added. It decides for a mention of
the same name whose window is nearer to it than to any label or description that says something else.
"""

import numpy as np

from knowlink.data.arrays import Array, Runs, matching
from knowlink.encode.vectors import paired_cosines
from knowlink.link.rank.network import sigmoid
from knowlink.link.rank.retrieval import name_vectors
from knowlink.link.rank.stages import Batch, Outcomes
from knowlink.link.store.entries import Kind
from knowlink.link.text.names import read_name

# Paraphrases lie above this likeness, and most sentences that merely share the name below it.
_LEAST_LIKENESS = 0.3
_SOFTNESS = 0.02
_MOST_WEIGHT = 0.9


def corrected_sites(batch: Batch) -> Array:
    """Say which sites have a name that has been corrected."""
    corrected = np.concatenate([layer.corrected_bags for layer in batch.snapshot.layers])
    return np.isin(batch.name_hashes, corrected)


def _witnesses(batch: Batch, chosen: Array) -> tuple[Array, Array, Array]:
    """Pair each chosen site's place with its name's labels and its namesakes' descriptions, the newest first.

    Returns:
        The places, the contexts' ids and the contexts.
    """
    snapshot = batch.snapshot
    asked, names = snapshot.find("name_hashes", batch.name_hashes[chosen])
    owners, _, rows = snapshot.rows_of(names)
    ids = snapshot.contexts_of(rows["source"])
    kept = np.flatnonzero((ids >= 0) & (rows["kind"] <= Kind.LABEL))
    kept = kept[np.lexsort((-rows["source"][kept], asked[owners[kept]]))]
    return asked[owners[kept]], ids[kept], snapshot.take("contexts", ids[kept])


def _likeness(batch: Batch, chosen: Array, sites: Array, ids: Array) -> Array:
    """Return the cosines of windows once the name is taken out of both: short ones are mostly their name."""
    asked = [batch.sites[place] for place in chosen]
    ours = batch.views.full(asked)[:, 1]
    names = name_vectors(batch.snapshot, batch.views, [read_name(site.wording.name) for site in asked])
    distinct, inverse = np.unique(ids, return_inverse=True)
    theirs, each = batch.snapshot.take("full_vectors", distinct)[:, 1], np.arange(len(chosen))
    cosines = paired_cosines(ours, sites, theirs, inverse)
    if names.shape != ours.shape:
        return cosines
    left, right = paired_cosines(names, each, ours, each)[sites], paired_cosines(names, sites, theirs, inverse)
    return (cosines - left * right + 0.01) / np.sqrt((1.01 - left**2) * (1.01 - right**2))


def follow_corrections(batch: Batch, chosen: Array, outcomes: Outcomes, chances: Array) -> None:
    """Move probability to the entity of the nearest correction, in place, and make that the evidence."""
    sites, ids, found = _witnesses(batch, chosen)
    likeness, by_site = _likeness(batch, chosen, sites, ids), Runs(sites)

    nearest = by_site.argmax(np.where(found["correction"], likeness, -1))
    disagrees = found["entity"] != found["entity"][nearest][by_site.of]
    # An older label must be clearly nearer to hold its ground; a newer one need only be as near.
    handicap = _SOFTNESS * np.where(found["source"] < found["source"][nearest][by_site.of], -1, 2)
    rival = np.maximum(by_site.max(np.where(disagrees, likeness + handicap, -1)), _LEAST_LIKENESS)
    weights = _MOST_WEIGHT * sigmoid((likeness[nearest] - rival) / _SOFTNESS)

    keys = (outcomes.site << 32) + outcomes.entity
    owners, places = matching(keys, (chosen << 32) + found["entity"][nearest])
    moved = np.bincount(chosen[owners], weights[owners], len(batch.sites))
    chances *= 1 - moved[outcomes.site]
    chances[places] += weights[owners]
    decisive = weights[owners] > 0.5
    outcomes.context[places[decisive]] = ids[nearest][owners[decisive]]
