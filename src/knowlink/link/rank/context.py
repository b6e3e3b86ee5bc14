"""Stages 2 and 3: compare a mention's surroundings with each candidate's labelled mentions and description."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from knowlink.data.arrays import Array, Runs, expand, offsets
from knowlink.encode.vectors import widen
from knowlink.link.rank.shortlist import Signals
from knowlink.link.store.snapshot import Snapshot

_NEWEST_CONTEXTS = 256
# Smaller pieces are quicker on one thread, but two then wait more for the interpreter's lock.
_SCORES_AT_ONCE = 2**17
# A context's vectors take as much memory as this many scores.
_SCORES_A_CONTEXT = 48
_VOTE_TEMPERATURE = 0.05


class Likeness(NamedTuple):
    """For each outcome, how its contexts compare with the mention's two vectors.

    Attributes:
        size: How many contexts it has.
        best, mean: (outcomes, 2) cosines, or 0 without contexts.
        vote: A soft count of the contexts that are about as near as the best, by the first vector.
        coherence: The mean cosine among its own contexts, by the second vector, or 0 with fewer than two.
        nearest: The id of the nearest context, preferring those of the outcome's own name, or -1.
    """

    size: Array
    best: Array
    mean: Array
    vote: Array
    coherence: Array
    nearest: Array


def compare(snapshot: Snapshot, column: str, vectors: Array, site: Array, group: Array, bag: Array) -> Likeness:
    """Compare `vectors[site]` (2, width) with the vectors in `column` of each `context_group`'s newest contexts."""
    keys, ids = snapshot.newest_contexts(np.unique(group), _NEWEST_CONTEXTS)
    firsts, bags = np.searchsorted(keys, group), snapshot.take("contexts", ids)["bag"]
    counts = np.searchsorted(keys, group, "right") - firsts
    size = len(group)
    likeness = Likeness(
        counts, np.zeros((size, 2)), np.zeros((size, 2)), np.zeros(size), np.zeros(size), np.full(size, -1)
    )
    order = np.flatnonzero(counts)
    order = order[np.argsort(firsts[order], kind="stable")]
    wide, scale = widen(vectors)

    def read(places: Array) -> Array:
        return snapshot.take(column, ids[places])

    costs = counts[order]
    costs[Runs(firsts[order]).first] *= _SCORES_A_CONTEXT
    for part in np.split(order, Runs(np.cumsum(costs) // _SCORES_AT_ONCE).first)[1:]:
        owners, members = expand(firsts[part], counts[part])
        cosines, likeness.coherence[part] = _cosines(read, wide, site[part], firsts[part], counts[part])
        cosines *= scale[site[part]].T[:, owners]
        starts = offsets(counts[part])[:-1]
        best = np.maximum.reduceat(cosines, starts, axis=1)
        likeness.best[part] = best.T
        likeness.mean[part] = np.stack([np.bincount(owners, each) for each in cosines], 1) / counts[part, None]
        likeness.vote[part] = np.bincount(owners, np.exp((cosines[0] - best[0][owners]) / _VOTE_TEMPERATURE))
        same_name = bags[members] == bag[part][owners]
        likeness.nearest[part] = ids[members[Runs(owners).argmax(cosines[0] + cosines[1] + 4 * same_name)]]
    return likeness


def _cosines(
    read: Callable[[Array], Array], wide: Array, site: Array, firsts: Array, counts: Array
) -> tuple[Array, Array]:
    """Return (2, pairs) products scaled on the contexts' side, by one matrix product a group; and each coherence."""
    groups = Runs(firsts)
    sizes = counts[groups.first]
    theirs, scale = widen(read(expand(firsts[groups.first], sizes)[1]))
    products, bounds, context_bounds = np.empty((2, counts.sum()), np.float32), offsets(counts), offsets(sizes)
    totals = csr_array((scale[:, 1], 2 * np.arange(len(scale)) + 1, context_bounds), (len(sizes), 2 * len(scale)))
    lengths = np.square(totals @ theirs.reshape(2 * len(scale), theirs.shape[2])).sum(axis=1)
    coherence = (lengths - sizes) / np.maximum(sizes * (sizes - 1), 1) * (sizes > 1)

    ours, theirs, edges = wide.transpose(1, 0, 2), theirs.transpose(1, 2, 0), np.append(groups.first, len(site))
    for (first, last), (left, right), (start, end) in zip(
        pairwise(edges.tolist()), pairwise(context_bounds.tolist()), pairwise(bounds[edges].tolist()), strict=True
    ):
        products[:, start:end] = (ours[:, site[first:last]] @ theirs[:, :, left:right]).reshape(2, -1)
    return products * scale.T[:, expand(context_bounds[groups.of], counts)[1]], coherence[groups.of]


def context_signals(likeness: Likeness, names: tuple[str, str], site: Array, contender: Array) -> Signals:
    """Describe each outcome's likeness, and its lead over the best of the site's other contenders."""
    present, outcomes = likeness.size > 0, Runs(site)
    signals: Signals = {"has_context": present, "contexts": np.log1p(likeness.size) / 2}
    for place, name in enumerate(names):
        for kind, values in (("best", likeness.best[:, place]), ("mean", likeness.mean[:, place])):
            rival = best_rival(outcomes, np.where(contender & present, values, -np.inf))
            signals[f"{name}_{kind}"] = 2 * values
            signals[f"{name}_{kind}_lead"] = np.tanh(5 * (values - rival)) * (present & (rival > -np.inf))
    # An entity whose contexts are all alike has a topic, and a mention far from it is suspect.
    signals[f"{names[1]}_coherence"] = 2 * likeness.coherence
    signals[f"{names[1]}_stray"] = (
        4 * (likeness.coherence - likeness.mean[:, 1]) * (1 - 1 / np.maximum(likeness.size, 1))
    )
    return signals


def best_rival(groups: Runs, values: Array) -> Array:
    """For each item, return the greatest value among the others of its run."""
    leaders, others = groups.argmax(values), values.copy()
    others[leaders] = -np.inf
    rivals = values[leaders][groups.of]
    rivals[leaders] = groups.max(others)
    return rivals
