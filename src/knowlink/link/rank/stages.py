"""Take a batch of sites through the stages, to a probability for each outcome."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array, Runs, best_of_groups, matching
from knowlink.link.rank.context import best_rival, compare, context_signals
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import softmax
from knowlink.link.rank.retrieval import (
    NameHits,
    Queries,
    make_queries,
    match_letters,
    merge_hits,
    name_vectors,
    retrieve,
    scored_hits,
)
from knowlink.link.rank.shortlist import OTHER, Shortlist, Signals, shortlist
from knowlink.link.store.entries import NIL
from knowlink.link.store.segment import context_group
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.sites import Site
from knowlink.link.views import Views

CANDIDATES = 10
# What these mean depends on the corpus and its language, so the shipped model leaves them to calibration.
LOCAL_SIGNALS = ["stem", "stem_documents", "familiar", "nearly_familiar"]

_CONTEXT_HITS = 24
_ENTITIES_BY_CONTEXT = 8
# A rival is an outcome whose name is nearly as near as the best.
_CONTENDER = 0.4
_WITHIN_REACH = 0.7
_SHARE_OF_OTHER = 0.01
_SEVERAL_CONTEXTS = np.log1p(1.5) / 2


class Outcomes(NamedTuple):
    """Each site's outcomes, sorted by site. The evidence for one is its `context` if that is not -1, else its `row`."""

    site: Array
    entity: Array
    bag: Array
    row: Array
    context: Array
    signals: Signals


class Batch:
    """Sites against one snapshot. The sites of a passage, which is a document or a part of one, see each other."""

    def __init__(
        self, snapshot: Snapshot, views: Views, passages: Sequence[Sequence[Site]], count: int = CANDIDATES
    ) -> None:
        self.snapshot, self.views, self._count = snapshot, views, max(count, CANDIDATES)
        self.sites = [site for passage in passages for site in passage]
        self._passage = np.repeat(np.arange(len(passages)), [len(passage) for passage in passages])
        self.queries, self.query_of = make_queries(self.sites)
        # What needs no name vectors is done while the encoder makes them.
        with ThreadPoolExecutor(1) as aside:
            vectors = aside.submit(name_vectors, snapshot, views, self.queries.names)
            by_letters = match_letters(snapshot, self.queries)
            self._cheap = views.cheap(self.sites)
        self.queries = self.queries._replace(vectors=vectors.result())
        self._hits = retrieve(snapshot, self.queries, by_letters, self._count)
        self._shortlist = shortlist(snapshot, self.queries, self._hits, self._count)

    @property
    def has_full_context(self) -> bool:
        """Whether the encoder and the index have anything for stage 3 to compare."""
        return bool(self.views.encoder.manifest.context_size and self.snapshot.has_contexts)

    def quick(self) -> Outcomes:
        """Stages 1 and 2, for every site."""
        return self._outcomes(np.arange(len(self.sites)), self._shortlist, self.query_of)

    def full(self, chosen: Array) -> Outcomes:
        """Stage 3 for some sites: add the candidates that their context retrieves, and the full context's signals."""
        asked = [self.sites[place] for place in chosen]
        vectors = self.views.full(asked)
        queries = self.queries.take(self.query_of[chosen])
        hits, forced = self._retrieve_by_context(chosen, queries, vectors[:, 0])
        listed = shortlist(self.snapshot, queries, hits, self._count, forced)
        outcomes = self._outcomes(chosen, listed, np.arange(len(chosen)))

        signals, sites = outcomes.signals, Runs(listed.query)
        groups = context_group(outcomes.entity, outcomes.bag, outcomes.entity != OTHER)
        likeness = compare(self.snapshot, "full_vectors", vectors, listed.query, groups, outcomes.bag)
        signals |= context_signals(likeness, ("span", "window"), outcomes.site, _contenders(signals))
        for place, name in enumerate(("span", "window")):
            best = likeness.best[:, place]
            signals[f"{name}_behind"] = np.tanh(4 * (sites.max(best)[sites.of] - best)) * signals["has_context"]
        signals["opens_sentence"] = np.array([site.opens_sentence for site in asked])[listed.query]
        by_name = self.query_of[outcomes.site] << 32 | outcomes.entity
        signals["span_vote"] = np.log1p(likeness.vote) / 2
        signals["span_retrieved"] = np.isin(listed.query << 32 | outcomes.entity, forced)
        signals["span_only"] = ~np.isin(by_name, self._shortlist.query << 32 | self._shortlist.entity)
        quoted = listed.quote_context | signals["span_only"]
        return outcomes._replace(context=np.where(quoted, likeness.nearest, -1))

    def _retrieve_by_context(self, chosen: Array, queries: Queries, spans: Array) -> tuple[NameHits, Array]:
        """Return the sites' own hits with the names of their nearest contexts, and the pairs that must be kept."""
        asked, ids, cosines = self.snapshot.nearest_contexts(spans, _CONTEXT_HITS)
        contexts = self.snapshot.take("contexts", ids)
        alive = np.flatnonzero(self.snapshot.trusted(contexts) & (contexts["entity"] != NIL))
        pairs, firsts = np.unique(asked[alive] << 32 | contexts["entity"][alive], return_index=True)
        best = best_of_groups(pairs >> 32, cosines[alive[firsts]], _ENTITIES_BY_CONTEXT)
        found = alive[firsts[best]]
        owners, names = self.snapshot.find("name_hashes", contexts["bag"][found])
        sites, own = matching(self._hits.query, self.query_of[chosen])
        extra = scored_hits(self.snapshot, queries, asked[found][owners], names, 0.0)
        return merge_hits([self._hits.take(own)._replace(query=sites), extra]), pairs[best]

    def _outcomes(self, chosen: Array, listed: Shortlist, query_of: Array) -> Outcomes:
        """Give each site its query's outcomes, and add the signals that depend on where it stands."""
        owners, members = matching(listed.query, query_of)
        site, entity, bag, query = chosen[owners], listed.entity[members], listed.bag[members], listed.query[members]
        signals = {name: values[members] for name, values in listed.signals.items()}
        signals |= {name: values[query] for name, values in listed.query_signals.items()}
        # The cheap context cannot make up for a far name, so those outcomes are spared the comparison.
        near = (signals["retrieved"] > 0) & (
            (signals["cosine_behind"] < _WITHIN_REACH) | (signals["second_documents"] > 0)
        )
        likeness = compare(self.snapshot, "cheap_vectors", self._cheap, site, context_group(entity, bag, near), bag)
        signals |= context_signals(likeness, ("sentence", "topic"), site, _contenders(signals))
        signals["support"] = self._support(site, entity)
        signals["type_clash"] = self._type_clash(site, entity)
        signals |= {name: values[site] for name, values in self._familiarity.items()}
        signals["from_corpus"] = np.zeros(len(site))
        signals["multilingual"] = np.full(len(site), not self.views.encoder.manifest.english_only)
        context = np.where(listed.quote_context[members], likeness.nearest, -1)
        return Outcomes(site, entity, bag, listed.row[members], context, signals)

    @cached_property
    def _claims(self) -> tuple[Array, Array, Array]:
        """Which entities each passage's distinct names point to, as (sorted passage << 32 | entity, bag, strength)."""
        listed, signals = self._shortlist, self._shortlist.signals
        strength = np.maximum(
            signals["vote_labelled_share"] * signals["cosine_labelled"],
            signals["vote_listed_share"] * signals["cosine_listed"],
        )
        strong = np.flatnonzero((strength > 0.3) & (listed.entity > NIL))
        sites, members = matching(listed.query[strong], self.query_of)
        keys, claims = self._passage[sites] << 32 | listed.entity[strong[members]], strong[members]
        bags = self.queries.hashes[listed.query[claims]]
        order = np.lexsort((-strength[claims], bags, keys))
        order = order[Runs(keys[order], bags[order]).first]
        return keys[order], bags[order], strength[claims][order]

    @cached_property
    def _familiarity(self) -> Signals:
        """For each site, how well the index knows its passage's names, in which a text from another source shows."""
        listed, passages = self._shortlist, Runs(self._passage)
        labelled = np.bincount(listed.query, listed.signals["exact_labels"] * (listed.entity > NIL)) > 0
        sizes = np.bincount(passages.of) + 4
        return {
            name: (4 * passages.sum(values[self.query_of] - 0.5) / sizes)[passages.of]
            for name, values in (("familiar", labelled), ("nearly_familiar", listed.query_signals["best_letters"]))
        }

    def _support(self, site: Array, entity: Array) -> Array:
        """How strongly the passage's other names point to the same entity."""
        keys, bags, strength = self._claims
        owners, claims = matching(keys, self._passage[site] << 32 | entity)
        others = bags[claims] != self.queries.hashes[self.query_of[site[owners]]]
        return np.log1p(np.bincount(owners, strength[claims] * others, len(site)))

    def _type_clash(self, site: Array, entity: Array) -> Array:
        """Whether the mention has a type that the index knows, and the entity has only others."""
        clash, kinds = np.zeros(len(site), bool), np.array([each.type for each in self.sites], object)
        for kind in self.snapshot.types.intersection(kinds):
            places = np.flatnonzero((kinds == kind)[site] & (entity > NIL))
            others = np.array([bool(types) and kind not in types for types in self.snapshot.type_sets])
            clash[places] = others[self.snapshot.type_set_of(entity[places])]
        return clash


def _contenders(signals: Signals) -> Array:
    return (signals["retrieved"] > 0) & (signals["cosine_behind"] < _CONTENDER)


def quick_chances(model: Model, outcomes: Outcomes) -> Array:
    """Return each outcome's probability without the full context."""
    return softmax(Runs(outcomes.site), model.quick(outcomes.signals))


def with_quick_belief(quick: Outcomes, believed: Array, full: Outcomes) -> tuple[Signals, Array]:
    """Return the full network's signals, and the logs of the quick probabilities, which it adjusts.

    A candidate that only the context has retrieved starts with a part of what OTHER had.
    """
    keys = (quick.site << 32) + quick.entity
    chances = _SHARE_OF_OTHER * believed[np.searchsorted(keys, (full.site << 32) + OTHER)]
    kept, places = matching(keys, (full.site << 32) + full.entity)
    chances[kept] = believed[places]
    logs = np.log(np.maximum(chances, 1e-30))
    return full.signals | {"belief": chances, "log_belief": np.maximum(logs, -12) / 4}, logs


def full_chances(model: Model, quick: Outcomes, believed: Array, full: Outcomes) -> Array:
    """Return each outcome's probability with the full context, given the quick ones."""
    signals, logs = with_quick_belief(quick, believed, full)
    sites, adjustments = Runs(full.site), model.full(signals)
    # One labelled sentence does not show where a name belongs, so being unlike it is no reason for NIL.
    lone = (
        (signals["exact"] > signals["nil"]) & (signals["entity_labels"] > 0) & (signals["contexts"] < _SEVERAL_CONTEXTS)
    )
    guarded = (signals["nil"] > signals["has_context"]) & sites.any(lone)[sites.of]
    ceiling = sites.max(np.where(lone, adjustments, -np.inf))[sites.of]
    return softmax(sites, logs + np.where(guarded, np.minimum(adjustments, ceiling), adjustments))


def leaders(outcomes: Outcomes, chances: Array) -> tuple[Array, Array]:
    """Return each site's answer, which may be NIL, and its best candidate, as places in the outcomes."""
    sites, entity = Runs(outcomes.site), outcomes.entity
    return sites.argmax(np.where(entity == OTHER, -1, chances)), sites.argmax(np.where(entity > NIL, chances, -1))


def doubt_signals(outcomes: Outcomes, chances: Array) -> Signals:
    """Describe each site's quick result, for the gate."""
    sites, entity, signals = Runs(outcomes.site), outcomes.entity, outcomes.signals
    answer, candidate = leaders(outcomes, chances)
    logs = np.log(np.maximum(chances, 1e-9))
    doubts = {name: values[candidate] for name, values in signals.items()}
    for name, leader, eligible in (("answer", answer, entity != OTHER), ("candidate", candidate, entity > NIL)):
        margin = logs[leader] - best_rival(sites, np.where(eligible, logs, -30))[leader]
        doubts |= {f"{name}_chance": chances[leader], f"{name}_margin": np.log(np.clip(margin, 0, 12) + 0.2)}
    return doubts | {"missed": chances[sites.first], "with_context": sites.sum(chances * signals["has_context"])}
