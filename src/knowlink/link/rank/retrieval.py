"""Stage 1, first half: the indexed names that lie near each distinct name of a batch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cpdist

from knowlink.data.arrays import Array, Runs
from knowlink.encode.vectors import paired_cosines
from knowlink.link.rank.senses import Senses
from knowlink.link.search.exact import Hits
from knowlink.link.store.entries import NIL
from knowlink.link.store.layout import spellings
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.store.table import Table
from knowlink.link.text.names import Name, read_name, spoken
from knowlink.link.text.sites import Wording
from knowlink.link.views import Views

NO_SECOND_NAME = -1

_NAMES_AN_ENTITY = 2.4
_NAMES_WORTH_A_THREAD = 4
_SPELLING_HITS = 6
_WIDEST_SEARCH = 4096
_WIDEST_OF_ITS_OWN = 200
_CACHED_CROWDS = 4096


class Queries(NamedTuple):
    """Wordings to look up. A second name is looked up exactly, by its hash; `expanded` says that it is a short form."""

    names: list[Name]
    hashes: Array
    second_hashes: Array
    expanded: Array
    spellings: Array
    vectors: Array

    def take(self, places: Array) -> Queries:
        """Select some queries, perhaps more than once."""
        return Queries([self.names[place] for place in places], *(column[places] for column in self[1:]))


class NameHits(NamedTuple):
    """Pairs of a query and an indexed name. `spelling` is the trigram score, or 0 if that did not find it."""

    query: Array
    name: Array
    cosine: Array
    spelling: Array

    def take(self, places: Array) -> NameHits:
        """Select some pairs."""
        return NameHits(*(column[places] for column in self))


def name_vectors(table: Table, views: Views, names: list[Name], task: str | None = None) -> Array:
    """Return the names' vectors, encoding only those whose bag the index does not have."""
    vectors = np.zeros((len(names), views.encoder.manifest.size("name")), np.int8)
    new = np.ones(len(names), bool)
    if table.segments:
        owners, known = table.find("name_hashes", np.array([name.hash for name in names], np.int64))
        vectors[owners], new[owners] = table.take("name_vectors", known), False
    texts = [spoken(names[n], views.encoder.cased) for n in np.flatnonzero(new)]
    vectors[new] = views.names(texts, task)
    return vectors


def look_up(
    snapshot: Snapshot,
    views: Views,
    wordings: Sequence[Wording],
    entities: int,
    meanwhile: Callable[[], object] = lambda: None,
) -> tuple[Queries, NameHits]:
    """Find names of at least so many entities for each wording. `meanwhile` is called while the encoder is busy."""
    names = [read_name(wording.name) for wording in wordings]
    with ThreadPoolExecutor(1) as aside:
        encode = partial(name_vectors, snapshot, views, names)
        vectors = aside.submit(encode).result if len(names) >= _NAMES_WORTH_A_THREAD else encode
        hashes = np.array([name.hash for name in names], np.int64)
        seconds = np.array([read_name(w.second).hash if w.second else NO_SECOND_NAME for w in wordings], np.int64)
        by_letters = _match_letters(snapshot, names, hashes, seconds)
        expanded, spelled = np.array([each.expanded for each in wordings], bool), spellings(names)
        meanwhile()
    queries = Queries(names, hashes, seconds, expanded, spelled, vectors())
    return queries, _retrieve(snapshot, queries, by_letters, entities)


def scored_hits(snapshot: Snapshot, queries: Queries, query: Array, name: Array, spelling: Array | float) -> NameHits:
    """Give cosines to pairs that were not found by vector. Without a name view, their letters stand in."""
    if queries.vectors.shape[1]:
        cosine = paired_cosines(queries.vectors, query, snapshot.take("name_vectors", name), np.arange(len(name)))
    else:
        asked = [queries.names[place].bag for place in query.tolist()]
        cosine = cpdist(asked, snapshot.strings("bags", name), scorer=Indel.normalized_similarity)
    return NameHits(query, name, cosine, np.broadcast_to(spelling, len(name)))


def merge_hits(parts: Sequence[NameHits]) -> NameHits:
    """Join sets of pairs, sorted by query and name, with each pair once."""
    hits = NameHits(*map(np.concatenate, zip(*parts, strict=True)))
    hits = hits.take(np.argsort(hits.query << 32 | hits.name))
    same = Runs(hits.query, hits.name)
    return hits.take(same.first)._replace(spelling=same.max(hits.spelling))


def _match_letters(snapshot: Snapshot, asking: list[Name], hashes: Array, second_hashes: Array) -> Hits:
    """Find the queries' names and second names exactly and, for a name that is new, those spelled like it."""
    exact, second = (snapshot.find("name_hashes", each) for each in (hashes, second_hashes))
    new = np.flatnonzero(np.bincount(exact[0][snapshot.rows_of(exact[1])[0]], minlength=len(asking)) == 0)
    asked, names, scores = snapshot.similar_names([asking[query].bag for query in new], _SPELLING_HITS)
    spelling = np.pad(scores, (0, len(exact[0]) + len(second[0])))
    return np.concatenate([new[asked], exact[0], second[0]]), np.concatenate([names, exact[1], second[1]]), spelling


def _retrieve(snapshot: Snapshot, queries: Queries, by_letters: Hits, entities: int) -> NameHits:
    """Add to the hits by letters those by vector, until each query has names of at least `entities` entities."""
    near, crowded = _widening(snapshot, queries.vectors, entities, _WIDEST_OF_ITS_OWN)
    parts = [scored_hits(snapshot, queries, *by_letters), *near]
    if len(crowded):
        # Queries lost among thousands of like names share one wide search: from the first name that they have met.
        met, cache = merge_hits(near), snapshot.cache(f"beyond {entities}", _CACHED_CROWDS)
        firsts = met.name[met.query.searchsorted(crowded)]
        beyond = cache.through(firsts.tolist(), lambda new: [_beyond(snapshot, name, entities) for name in new])
        asked = np.repeat(crowded, list(map(len, beyond)))
        parts.append(scored_hits(snapshot, queries, asked, np.concatenate(beyond), 0.0))
    return merge_hits(parts)


def _widening(snapshot: Snapshot, vectors: Array, entities: int, widest: int) -> tuple[list[NameHits], Array]:
    """Search, and again more widely where a few entities' names fill the hits. Also return where they still do."""
    parts, lacking, count = [], np.arange(len(vectors)), int(_NAMES_AN_ENTITY * entities)
    while True:
        asked, names, cosines = snapshot.nearest_names(vectors[lacking], count)
        parts.append(NameHits(lacking[asked], names, cosines, np.zeros(len(names))))
        found = np.bincount(asked[_new_entities(snapshot, asked, names)], minlength=len(lacking))
        lacking = lacking[(found < entities) & (np.bincount(asked, minlength=len(lacking)) == count)]
        if count >= widest or not len(lacking):
            return parts, lacking
        count *= 3


def _beyond(snapshot: Snapshot, name: int, entities: int) -> Array:
    """Return the nearest name of each of the entities that are nearest to an indexed name."""
    hits = merge_hits(_widening(snapshot, snapshot.take("name_vectors", np.array([name])), entities, _WIDEST_SEARCH)[0])
    hits = hits.take(np.argsort(-hits.cosine, kind="stable"))
    return hits.name[np.sort(_new_entities(snapshot, hits.query, hits.name))[:entities]]


def _new_entities(snapshot: Snapshot, asked: Array, names: Array) -> Array:
    """Return, for each entity of each query's hits, the place of its first hit."""
    senses = Senses.of(snapshot, names)
    hits, members = senses.expand()
    real = senses.entity[members] != NIL
    return hits[real][np.unique(asked[hits[real]] << 32 | senses.entity[members[real]], return_index=True)[1]]
