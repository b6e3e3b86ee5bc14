"""Take a batch of sites through the stages, to a probability for each outcome."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array, Runs, best_of_groups, matching
from knowlink.link.cache import Cache
from knowlink.link.rank.context import best_rival, compare, context_signals
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import softmax
from knowlink.link.rank.retrieval import NameHits, Queries, look_up, merge_hits, scored_hits
from knowlink.link.rank.shortlist import OTHER, Packed, Shortlist, Signals, shortlist, signals_of
from knowlink.link.store.entries import NIL
from knowlink.link.store.segment import context_group
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.sites import Site, Wording
from knowlink.link.views import Views

CANDIDATES = 10
# What these mean depends on the corpus and its language, so the shipped model leaves them to calibration.
LOCAL_SIGNALS = ["stem", "stem_documents", "familiar", "nearly_familiar"]

_CACHED_SHORTLISTS = 2**13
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
        places: dict[Wording, int] = {}
        self._query_of = np.array([places.setdefault(site.wording, len(places)) for site in self.sites], np.int64)
        self._wordings, self._cheap = list(places), cache(partial(views.cheap, self.sites))
        # Longer lists are seldom asked for, and would take too much memory.
        kept = snapshot.cache("shortlists", _CACHED_SHORTLISTS) if self._count == CANDIDATES else Cache(0)
        self._shortlist = Shortlist.joined(kept.through(self._wordings, self._shortlists))
        self._first_outcome = Runs(self._shortlist.query).first[self._query_of]
        self.name_hashes: Array = self._shortlist.records["asked"][self._first_outcome]

    def _shortlists(self, wordings: list[Wording]) -> list[Packed]:
        found = look_up(self.snapshot, self.views, wordings, self._count, meanwhile=self._cheap)
        return shortlist(self.snapshot, *found, self._count).packed()

    @property
    def has_full_context(self) -> bool:
        """Whether the encoder and the index have anything for stage 3 to compare."""
        return bool(self.views.encoder.manifest.context_size and self.snapshot.has_contexts)

    def quick(self) -> Outcomes:
        """Stages 1 and 2, for every site."""
        return self._outcomes(np.arange(len(self.sites)), self._shortlist, self._query_of)

    def full(self, chosen: Array) -> Outcomes:
        """Stage 3 for some sites: add the candidates that their context retrieves, and the full context's signals."""
        asked = [self.sites[place] for place in chosen]
        vectors = self.views.full(asked)
        distinct, query_of = np.unique(self._query_of[chosen], return_inverse=True)
        queries, hits = look_up(self.snapshot, self.views, [self._wordings[n] for n in distinct], self._count)
        sites, own = matching(hits.query, query_of)
        queries = queries.take(query_of)
        by_context, forced = self._retrieve_by_context(queries, vectors[:, 0])
        hits = merge_hits([hits.take(own)._replace(query=sites), by_context])
        listed = shortlist(self.snapshot, queries, hits, self._count, forced)
        outcomes = self._outcomes(chosen, listed, np.arange(len(chosen)))

        signals, runs = outcomes.signals, Runs(listed.query)
        groups = context_group(outcomes.entity, outcomes.bag, outcomes.entity != OTHER)
        likeness = compare(self.snapshot, "full_vectors", vectors, listed.query, groups, outcomes.bag)
        signals |= context_signals(likeness, ("span", "window"), outcomes.site, _contenders(signals))
        for place, name in enumerate(("span", "window")):
            best = likeness.best[:, place]
            signals[f"{name}_behind"] = np.tanh(4 * (runs.max(best)[runs.of] - best)) * signals["has_context"]
        signals["opens_sentence"] = np.array([site.opens_sentence for site in asked])[listed.query]
        by_name = self._query_of[outcomes.site] << 32 | outcomes.entity
        signals["span_vote"] = np.log1p(likeness.vote) / 2
        signals["span_retrieved"] = np.isin(listed.query << 32 | outcomes.entity, forced)
        signals["span_only"] = ~np.isin(by_name, self._shortlist.query << 32 | self._shortlist.entity)
        quoted = listed.records["quote_context"] | signals["span_only"]
        return outcomes._replace(context=np.where(quoted, likeness.nearest, -1))

    def _retrieve_by_context(self, queries: Queries, spans: Array) -> tuple[NameHits, Array]:
        """Return the names of the sites' nearest contexts, and the pairs that must be kept."""
        asked, ids, cosines = self.snapshot.nearest_contexts(spans, _CONTEXT_HITS)
        contexts = self.snapshot.take("contexts", ids)
        alive = np.flatnonzero(self.snapshot.trusted(contexts) & (contexts["entity"] != NIL))
        pairs, firsts = np.unique(asked[alive] << 32 | contexts["entity"][alive], return_index=True)
        best = best_of_groups(pairs >> 32, cosines[alive[firsts]], _ENTITIES_BY_CONTEXT)
        found = alive[firsts[best]]
        owners, names = self.snapshot.find("name_hashes", contexts["bag"][found])
        return scored_hits(self.snapshot, queries, asked[found][owners], names, 0.0), pairs[best]

    def _outcomes(self, chosen: Array, listed: Shortlist, query_of: Array) -> Outcomes:
        """Give each site its query's outcomes, and add the signals that depend on where it stands."""
        owners, members = matching(listed.query, query_of)
        site, records = chosen[owners], listed.records.take(members)
        (entity, bag, row), signals = (records[name].copy() for name in ("entity", "bag", "row")), signals_of(records)
        # The cheap context cannot make up for a far name, so those outcomes are spared the comparison.
        near = (signals["retrieved"] > 0) & (
            (signals["cosine_behind"] < _WITHIN_REACH) | (signals["second_documents"] > 0)
        )
        likeness = compare(self.snapshot, "cheap_vectors", self._cheap(), site, context_group(entity, bag, near), bag)
        signals |= context_signals(likeness, ("sentence", "topic"), site, _contenders(signals))
        signals["support"] = self._support(site, entity)
        signals["type_clash"] = self._type_clash(site, entity)
        signals |= {name: values[site] for name, values in self._familiarity.items()}
        signals["from_corpus"] = np.zeros(len(site))
        signals["multilingual"] = np.full(len(site), not self.views.encoder.manifest.english_only)
        context = np.where(records["quote_context"], likeness.nearest, -1)
        return Outcomes(site, entity, bag, row, context, signals)

    @cached_property
    def _claims(self) -> tuple[Array, Array, Array]:
        """Which entities each passage's distinct names point to, as (sorted passage << 32 | entity, bag, strength)."""
        listed, signals = self._shortlist, self._shortlist.records["signals"]
        strength = np.maximum(
            signals["vote_labelled_share"] * signals["cosine_labelled"],
            signals["vote_listed_share"] * signals["cosine_listed"],
        )
        strong = np.flatnonzero((strength > 0.3) & (listed.entity > NIL))
        sites, members = matching(listed.query[strong], self._query_of)
        keys, claims = self._passage[sites] << 32 | listed.entity[strong[members]], strong[members]
        bags = self.name_hashes[sites]
        order = np.lexsort((-strength[claims], bags, keys))
        order = order[Runs(keys[order], bags[order]).first]
        return keys[order], bags[order], strength[claims][order]

    @cached_property
    def _familiarity(self) -> Signals:
        """For each site, how well the index knows its passage's names, in which a text from another source shows."""
        listed, signals, passages = self._shortlist, self._shortlist.records["signals"], Runs(self._passage)
        labelled = np.bincount(listed.query, signals["exact_labels"] * (listed.entity > NIL)) > 0
        sizes = np.bincount(passages.of) + 4
        shares = {"familiar": labelled[self._query_of], "nearly_familiar": signals["best_letters"][self._first_outcome]}
        return {name: (4 * passages.sum(values - 0.5) / sizes)[passages.of] for name, values in shares.items()}

    def _support(self, site: Array, entity: Array) -> Array:
        """How strongly the passage's other names point to the same entity."""
        keys, bags, strength = self._claims
        owners, claims = matching(keys, self._passage[site] << 32 | entity)
        others = bags[claims] != self.name_hashes[site[owners]]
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
    signals = _as_fitted(model, outcomes.signals)
    scores = model.quick(signals)
    if len(labelled := np.flatnonzero(outcomes.signals["nil"] > signals["nil"])):
        # NIL keeps the chance that it has without a label. The outcome before it is OTHER, which has no evidence.
        bare = {name: values[labelled - 1] for name, values in signals.items()}
        bare |= {"nil": bare["other"], "other": bare["nil"]}
        scores[labelled] = np.logaddexp(scores[labelled], model.quick(bare))
    return softmax(Runs(outcomes.site), scores)


def _as_fitted(model: Model, signals: Signals) -> Signals:
    """Show a model that has seen no NIL labels each one as an entity's. It would add their evidence to NIL's prior."""
    return signals if model.saw_nil_labels else signals | {"nil": signals["nil"] > signals["retrieved"]}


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
    sites, adjustments = Runs(full.site), model.full(_as_fitted(model, signals))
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
