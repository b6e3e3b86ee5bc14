"""Stage 1, second half: each query's candidate entities, and what their names say for them."""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import OSA, Indel, Prefix
from rapidfuzz.process import cpdist

from knowlink.data.arrays import Array, Runs, best_of_groups, expand, offsets
from knowlink.link.rank.retrieval import NO_SECOND_NAME, NameHits, Queries
from knowlink.link.rank.senses import Senses
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot

# The outcome that the right entity is in the index, but not among the candidates.
OTHER = -1

Signals = dict[str, Array]

_BY_SPELLING = 3
_MOST_NAMESAKES = 24
_VOTE_TEMPERATURE = 0.05


class Shortlist(NamedTuple):
    """Outcomes, sorted by query: OTHER, then NIL, then the candidates. Each has a record with these fields.

    - `entity`, and `asked`: the hash of the query's name.
    - `bag`: the hash of the outcome's nearest name, and `row`: a row that gives the outcome that name, or -1.
    - `quote_context`: whether a mention or description is better evidence than the name.
    - `signals`: a record of its own, with the values for the outcome and those for its query.
    """

    query: Array
    records: Array

    @property
    def entity(self) -> Array:
        """Each outcome's entity."""
        return self.records["entity"]

    def packed(self) -> list[Packed]:
        """Cut it into a piece for each query."""
        data, kind = self.records.tobytes(), self.records.dtype
        bounds = offsets(np.bincount(self.query)) * kind.itemsize
        return [(data[start:end], kind) for start, end in pairwise(bounds.tolist())]

    @classmethod
    def joined(cls, pieces: Sequence[Packed]) -> Shortlist:
        """Put some queries' pieces together."""
        data, kind = [piece for piece, _ in pieces], pieces[0][1]
        query = np.repeat(np.arange(len(data)), np.fromiter(map(len, data), np.int64) // kind.itemsize)
        return cls(query, np.frombuffer(b"".join(data), kind))


# As bytes, thousands of pieces are joined many times as fast as arrays of records are.
Packed = tuple[bytes, np.dtype]


class _Links(NamedTuple):
    """The paths from a query through a hit to one of its senses, sorted by query and entity."""

    hit: Array
    sense: Array
    query: Array
    entity: Array
    exact: Array
    second: Array

    def take(self, places: Array) -> _Links:
        return _Links(*(column[places] for column in self))


def shortlist(
    snapshot: Snapshot, queries: Queries, hits: NameHits, count: int, forced: Array | None = None
) -> Shortlist:
    """Keep about `count` entities for each query, and those in `forced`, whose items are query << 32 | entity."""
    senses, bags = Senses.of(snapshot, hits.name), snapshot.take("name_hashes", hits.name)
    hit, sense = senses.expand()
    query, exact = hits.query[hit], (bags == queries.hashes[hits.query])[hit]
    second = (bags == queries.second_hashes[hits.query])[hit] & ~exact
    links = _Links(hit, sense, query, senses.entity[sense], exact, second)
    links = links.take(np.argsort(links.query << 32 | links.entity, kind="stable"))
    links = links.take(_kept(links, hits, senses, count, forced))

    pairs = Runs(links.query, links.entity)
    signals, nearest = _similarity_signals(snapshot, queries, hits, senses, links, pairs)
    signals |= _exactness_signals(snapshot, queries, senses, links, pairs)
    best = links.take(nearest)
    signals |= _entity_signals(snapshot, best.entity)
    query_signals = _compare_within_queries(signals, best.query, len(queries.names)) | _query_signals(snapshot, queries)

    # Every query gets OTHER, and NIL too if no label has brought it in.
    everyone = np.arange(len(queries.names))
    without_nil = everyone[np.bincount(best.query, best.entity == NIL, len(everyone)) == 0]
    query = np.concatenate([best.query, everyone, without_nil])
    entity = np.concatenate([best.entity, np.full(len(everyone), OTHER), np.full(len(without_nil), NIL)])
    query_signals = {name: values[query] for name, values in query_signals.items()}
    fields = {
        "entity": entity,
        "asked": queries.hashes[query],
        "bag": bags[best.hit],
        "row": np.append(senses.row_ids[senses.first_row[best.sense]], np.full(len(query) - len(nearest), -1)),
        "quote_context": senses.in_text[best.sense] | (senses.size[best.hit] > 1),
    }
    records = _records(fields, signals | query_signals | {"nil": entity == NIL, "other": entity == OTHER})
    order = np.argsort((query << 32) + entity)
    return Shortlist(query[order], records.take(order))


def _records(fields: dict[str, Array], signals: Signals) -> Array:
    """Make a record of each outcome. An array that stops short leaves zeros."""
    kinds = sorted(((name, "?" if each.dtype == bool else "f4") for name, each in signals.items()), key=itemgetter(1))
    kind = np.dtype([*((name, values.dtype) for name, values in fields.items()), ("signals", kinds)], align=True)
    records = np.zeros(len(fields["entity"]), kind)
    for into, given in (records, fields), (records["signals"], signals):
        for name, values in given.items():
            into[name][: len(values)] = values
    return records


def signals_of(records: Array) -> Signals:
    """Name the signals of a shortlist's records."""
    signals = records["signals"]
    return {name: signals[name] for name in signals.dtype.names or ()}


def _kept(links: _Links, hits: NameHits, senses: Senses, count: int, forced: Array | None) -> Array:
    """Choose the links of the entities that are nearest by vector or by spelling, or that have the very name."""
    pairs = Runs(links.query, links.entity)
    query, entity = links.query[pairs.first], links.entity[pairs.first]
    named, spelling = pairs.any(links.exact | links.second), pairs.max(hits.spelling[links.hit])
    use = np.log1p(senses.labels[links.sense]) + senses.preferred[links.sense]
    nearness = pairs.max(hits.cosine[links.hit] + links.exact + 0.002 * use)
    keep = entity == NIL
    for eligible, scores, most in (
        (~keep, nearness, count),
        (named, nearness, _MOST_NAMESAKES),
        (spelling > 0, spelling, _BY_SPELLING),
    ):
        places = np.flatnonzero(eligible)
        keep[places[best_of_groups(query[places], scores[places], most)]] = True
    if forced is not None:
        keep |= np.isin(query << 32 | entity, forced)
    return np.flatnonzero(keep[pairs.of])


def _similarity_signals(
    snapshot: Snapshot, queries: Queries, hits: NameHits, senses: Senses, links: _Links, pairs: Runs
) -> tuple[Signals, Array]:
    """Compare the query with each entity's names. Also return each entity's link through its nearest name."""
    names, cosine = hits.name[links.hit], hits.cosine[links.hit]
    asked = np.array([name.bag for name in queries.names], object)[links.query]
    found = snapshot.strings("bags", names)
    letters = cpdist(asked, found, scorer=Indel.normalized_similarity)
    stems = cpdist(asked, found, scorer=Prefix.normalized_similarity)
    close, edits = np.flatnonzero(letters >= 0.7), np.zeros(len(names))
    edits[close] = cpdist(asked[close], [found[n] for n in close.tolist()], scorer=OSA.distance, score_cutoff=2)

    shapes = snapshot.take("names", names)
    words = np.array([name.words for name in queries.names], np.uint64)[links.query]
    numbers = np.array([name.numbers for name in queries.names], np.uint64)[links.query]
    shared = np.bitwise_count(words & shapes["words"])
    covered, contained = shared / np.bitwise_count(words), shared / np.bitwise_count(shapes["words"])
    number_lost, number_added = (numbers & ~shapes["numbers"]) != 0, (shapes["numbers"] & ~numbers) != 0
    same_numbers = ~(number_lost | number_added)

    documents, listed = senses.documents[links.sense], senses.listed[links.sense]
    by_query = Runs(links.query)
    ballot = np.exp((cosine - by_query.max(cosine)[by_query.of]) / _VOTE_TEMPERATURE)
    nearest = pairs.argmax(cosine + 0.5 * letters + 0.1 * same_numbers + links.exact)
    signals = {
        "retrieved": np.ones(len(nearest)),
        "cosine": pairs.max(cosine),
        "cosine_listed": pairs.max(cosine * listed),
        "cosine_labelled": pairs.max(cosine * (documents > 0)),
        "vote_labelled": pairs.sum(ballot * documents),
        "vote_listed": pairs.sum(ballot * listed),
        "letters": pairs.max(letters),
        "stem": pairs.max(stems),
        "stem_documents": np.log1p(pairs.sum(documents * (stems > 0.6))) / 2,
        "one_edit": pairs.any((edits == 1) & same_numbers),
        "two_edits": pairs.any((edits == 2) & same_numbers),
        "broader": pairs.max((contained == 1) * covered),
        "narrower": pairs.max((covered == 1) * contained),
        "covered": covered[nearest],
        "contained": contained[nearest],
        "number_lost": number_lost[nearest],
        "number_added": number_added[nearest],
        "number_changed": (number_lost & number_added)[nearest],
        "nearest_preferred": senses.preferred[links.sense[nearest]],
        "nearest_listed": listed[nearest],
        "nearest_documents": np.log1p(documents[nearest]),
    }
    return signals, nearest


def _exactness_signals(snapshot: Snapshot, queries: Queries, senses: Senses, links: _Links, pairs: Runs) -> Signals:
    """Weigh the rows that have the query's own bag, or its second name's, and how closely they are spelled."""
    labels, documents, listed = senses.labels[links.sense], senses.documents[links.sense], senses.listed[links.sense]
    exact = np.flatnonzero(links.exact)
    owners, members = expand(senses.first_row[links.sense[exact]], senses.row_count[links.sense[exact]])
    theirs = snapshot.take("spellings", senses.row_ids[members])
    ours, pair = queries.spellings[links.query[exact][owners]], pairs.of[exact][owners]

    def total(values: Array) -> Array:
        return np.bincount(pair, values, len(pairs.first))

    is_exact = pairs.any(links.exact)
    return {
        "exact": is_exact,
        "exact_listed": pairs.any(links.exact & listed),
        "exact_preferred": pairs.any(links.exact & senses.preferred[links.sense]),
        "exact_labels": pairs.sum(labels * links.exact),
        "exact_documents": pairs.sum(documents * links.exact),
        "same_key": total(ours["key"] == theirs["key"]) > 0,
        "same_plain": total(ours["plain"] == theirs["plain"]) > 0,
        "same_text": total(ours["text"] == theirs["text"]) > 0,
        "same_text_labels": np.log1p(total((ours["text"] == theirs["text"]) * senses.rows["weight"][members])) / 2,
        "acronym_clash": is_exact & (total(ours["acronym"] == theirs["acronym"]) == 0),
        "same_case": total(ours["lower"] == theirs["lower"]) > 0,
        "synonym": pairs.any(links.second & ~queries.expanded[links.query]),
        "second_listed": pairs.any(links.second & listed),
        "second_documents": pairs.sum(documents * links.second),
    }


def _entity_signals(snapshot: Snapshot, entities: Array) -> Signals:
    real, names = entities != NIL, np.zeros(len(entities))
    names[real] = snapshot.take("entity_name_counts", snapshot.entity_ids(entities[real]))
    # A corpus that never labels a type says that its entities are seldom meant.
    type_share = (snapshot.type_labels + 10) / (snapshot.type_labels.max() + 10)
    return {
        "entity_labels": np.log1p(snapshot.label_counts(entities) * real) / 2,
        "entity_names": np.log1p(names) / 2,
        "type_share": np.log(type_share[snapshot.type_set_of(entities)]) * real / 4,
    }


def _compare_within_queries(signals: Signals, query: Array, queries: int) -> Signals:
    """Add signals that set each entity against its rivals, turn counts into logs, and return the queries' totals."""
    rivals = Runs(query)
    totals: Signals = {}
    for name in ("cosine", "letters"):
        best = rivals.max(signals[name])
        signals[f"{name}_behind"] = np.tanh(6 * (best[rivals.of] - signals[name]))
        totals[f"best_{name}"] = np.bincount(query[rivals.first], best, queries)
    # Letter case, endings and word order choose among namesakes. They are no reason to doubt a lone one.
    for name in ("same_key", "same_plain", "same_text", "same_case", "same_text_labels"):
        values = signals[name].astype(float)
        signals[name] = (values - rivals.max(values)[rivals.of]) * signals["exact"]
    for name in ("vote_labelled", "vote_listed", "exact_labels", "exact_documents", "second_documents"):
        total = np.bincount(query, signals[name], queries)
        signals[f"{name}_share"] = signals[name] / (total[query] + 0.25)
        signals[name], totals[f"all_{name}"] = np.log1p(signals[name]) / 2, np.log1p(total) / 2
    namesakes = np.bincount(query, signals["exact"], queries)
    return totals | {"known_name": namesakes > 0, "namesakes": np.log(np.maximum(namesakes, 1))}


def _query_signals(snapshot: Snapshot, queries: Queries) -> Signals:
    count = len(queries.names)
    return {
        "words": np.log([name.key.count(" ") + 1 for name in queries.names]),
        "length": np.log([len(name.plain) + 1 for name in queries.names]) - 2.5,
        "acronym": queries.spellings["acronym"],
        "numbered": np.array([name.numbers != 0 for name in queries.names]),
        "expanded": queries.expanded,
        "has_synonym": ~queries.expanded & (queries.second_hashes != NO_SECOND_NAME),
        "index_labels": np.full(count, np.log1p(snapshot.label_total) / 8),
        "index_has_names": np.full(count, snapshot.has_knowledge_base),
    }
