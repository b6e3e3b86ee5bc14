"""Stage 1, first half: the indexed names that lie near each distinct name of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cpdist

from knowlink.data.arrays import Array, Runs
from knowlink.encode.vectors import paired_cosines
from knowlink.link.rank.senses import Senses
from knowlink.link.search.exact import Hits
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.store.table import Table
from knowlink.link.text.names import Name, read_name, spoken
from knowlink.link.text.sites import Site, Wording
from knowlink.link.views import Views

NO_SECOND_NAME = -1

_NAMES_AN_ENTITY = 2.4
_SPELLING_HITS = 6
_WIDEST_SEARCH = 4096


class Queries(NamedTuple):
    """Wordings to look up. A second name is looked up exactly, by its hash; `expanded` says that it is a short form."""

    names: list[Name]
    hashes: Array
    second_hashes: Array
    expanded: Array
    vectors: Array

    def take(self, places: Array) -> "Queries":
        """Select some queries, perhaps more than once."""
        return Queries([self.names[place] for place in places], *(column[places] for column in self[1:]))


class NameHits(NamedTuple):
    """Pairs of a query and an indexed name. `spelling` is the trigram score, or 0 if that did not find it."""

    query: Array
    name: Array
    cosine: Array
    spelling: Array

    def take(self, places: Array) -> "NameHits":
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


def make_queries(sites: Sequence[Site]) -> tuple[Queries, Array]:
    """Return the sites' distinct queries, as yet without vectors, and each site's place among them."""
    wordings: dict[Wording, int] = {}
    places = np.array([wordings.setdefault(site.wording, len(wordings)) for site in sites], np.int64)
    names = [read_name(wording.name) for wording in wordings]
    hashes = np.array([name.hash for name in names], np.int64)
    seconds = np.array([read_name(each.second).hash if each.second else NO_SECOND_NAME for each in wordings], np.int64)
    expanded = np.array([wording.expanded for wording in wordings], bool)
    return Queries(names, hashes, seconds, expanded, np.empty((len(names), 0), np.int8)), places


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


def match_letters(snapshot: Snapshot, queries: Queries) -> Hits:
    """Find the queries' names and second names exactly and, for a name that is new, those spelled like it."""
    exact, second = (snapshot.find("name_hashes", hashes) for hashes in (queries.hashes, queries.second_hashes))
    new = np.setdiff1d(np.arange(len(queries.names)), exact[0][snapshot.rows_of(exact[1])[0]])
    asked, names, scores = snapshot.similar_names([queries.names[query].bag for query in new], _SPELLING_HITS)
    spelling = np.pad(scores, (0, len(exact[0]) + len(second[0])))
    return np.concatenate([new[asked], exact[0], second[0]]), np.concatenate([names, exact[1], second[1]]), spelling


def retrieve(snapshot: Snapshot, queries: Queries, by_letters: Hits, entities: int) -> NameHits:
    """Add to the hits by letters those by vector, until each query has names of at least `entities` entities."""
    parts = [scored_hits(snapshot, queries, *by_letters)]
    # One entity's many names can fill a search, so those queries go again, wider.
    lacking, count = np.arange(len(queries.names)), int(_NAMES_AN_ENTITY * entities)
    while len(lacking):
        asked, names, cosines = snapshot.nearest_names(queries.vectors[lacking], count)
        parts.append(NameHits(lacking[asked], names, cosines, np.zeros(len(names))))
        if count >= _WIDEST_SEARCH:
            break
        found = _distinct_entities(snapshot, asked, names, len(lacking))
        lacking, count = lacking[(found < entities) & (np.bincount(asked, minlength=len(lacking)) == count)], 3 * count
    return merge_hits(parts)


def _distinct_entities(snapshot: Snapshot, asked: Array, names: Array, queries: int) -> Array:
    senses = Senses.of(snapshot, names)
    hits, members = senses.expand()
    real = senses.entity[members] != NIL
    pairs = np.sort(asked[hits[real]] << 32 | senses.entity[members[real]])
    return np.bincount(pairs[Runs(pairs).first] >> 32, minlength=queries)
