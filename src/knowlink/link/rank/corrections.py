"""Let a correction carry over to like mentions, however many older labels say otherwise.

A correction is a label that went against the index's answer when it was added. It decides for a mention of
the same name whose window is nearer to it than to any label or description that says something else.
"""

import numpy as np

from knowlink.data.arrays import Array, Runs, matching
from knowlink.encode.vectors import paired_cosines
from knowlink.link.rank.network import sigmoid
from knowlink.link.rank.stages import Batch, Outcomes

# Windows that share nothing but the name have a cosine of about 0.3.
_LEAST_LIKENESS = 0.45
_SOFTNESS = 0.02
_MOST_WEIGHT = 0.9


def corrected_sites(batch: Batch) -> Array:
    """Say which sites have a name that has been corrected."""
    contexts = batch.snapshot.contexts
    corrections = contexts[np.flatnonzero(contexts["correction"])]
    return np.isin(batch.queries.hashes, corrections["bag"][batch.snapshot.visible(corrections)])[batch.query_of]


def follow_corrections(batch: Batch, chosen: Array, outcomes: Outcomes, chances: Array) -> None:
    """Move probability to the entity of the nearest correction, in place, and make that the evidence."""
    snapshot, contexts, bags = batch.snapshot, batch.snapshot.contexts, batch.queries.hashes[batch.query_of[chosen]]
    ids = np.flatnonzero(np.isin(contexts["bag"], bags))
    ids = ids[snapshot.visible(contexts[ids]) & (contexts["gold"][ids] | (contexts["document"][ids] == 0))]
    ids = ids[np.lexsort((-contexts["source"][ids], contexts["bag"][ids]))]
    sites, members = matching(contexts["bag"][ids], bags)
    windows = batch.views.full([batch.sites[place] for place in chosen])[:, 1]
    likeness = paired_cosines(windows, sites, snapshot.take("full_vectors", ids)[:, 1], members)
    found, by_site = contexts[ids[members]], Runs(sites)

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
    outcomes.context[places[decisive]] = ids[members[nearest]][owners[decisive]]
