import numpy as np
import pytest
from helpers import answers, doc, invented_names

from knowlink import Linker
from knowlink.encode.vectors import to_codes
from knowlink.link import indexing
from knowlink.link.cache import Cache
from knowlink.link.columns import Column
from knowlink.link.neighbours import top_rows
from knowlink.link.search.ngrams import build_ngrams, search_ngrams
from knowlink.link.search.vectors import EXACT_LIMIT, VectorSearch, compress
from knowlink.link.store import edit
from knowlink.link.store.snapshot import Snapshot


def clustered(count, seed):
    rng, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(400, 126))
    return to_codes(centres[rng.integers(400, size=count)] + rng.normal(size=(count, 126)))


def search_of(codes):
    return VectorSearch(Column(codes), Column(compress(Column(codes))))


def slow_nearest(codes, queries, count, allowed=None):
    unit = codes / np.linalg.norm(codes.astype(float), axis=1, keepdims=True)
    scores = queries @ unit.T - (0 if allowed is None else 1e9 * ~allowed)
    return np.argsort(-scores.round(6), axis=1, kind="stable")[:, :count]


@pytest.fixture(scope="module")
def large():
    codes = clustered(2 * EXACT_LIMIT, 1)
    return codes, search_of(codes)


def test_exact_search_matches_the_obvious_one_and_breaks_ties_by_row():
    codes, queries = np.tile(clustered(150, 1), (2, 1)), clustered(20, 2)
    assert not len(compress(Column(codes)))
    assert (search_of(codes).nearest(queries, 5)[1].reshape(20, 5) == slow_nearest(codes, queries, 5)).all()


@pytest.mark.parametrize("share", [1, 0.7, 0.01])
def test_compressed_search_finds_the_exact_top_row(large, share):
    (codes, search), queries = large, clustered(200, 2)
    allowed = None if share == 1 else np.random.default_rng(3).random(len(codes)) < share
    rows = search.nearest(queries, 30, allowed)[1].reshape(200, 30)
    assert allowed is None or allowed[rows].all()
    assert (rows[:, 0] == slow_nearest(codes, queries, 1, allowed)[:, 0]).mean() >= 0.98


def test_compressed_search_does_not_depend_on_the_batch(large):
    queries = clustered(100, 4)
    alone = [large[1].nearest(query[None], 30)[1] for query in queries]
    for search in large[1], VectorSearch(large[1].codes, large[1]._compressed):
        assert (np.concatenate(alone) == search.nearest(queries, 30)[1]).all()


def test_trigram_scores_are_dice():
    def grams(text):
        return {f" {word} "[n : n + 3] for word in text.split() for n in range(len(word))}

    names = [f"{one} {other}" for one, other in zip(invented_names(300), invented_names(300, 1), strict=True)]
    asked = [name[:3] + "x" + name[4:] for name in names[:30]]
    _, rows, scores = search_ngrams({k: Column(v) for k, v in build_ngrams([names[:7], names[7:]]).items()}, asked, 1)
    assert rows.tolist() == list(range(30))
    dice = [2 * len(grams(a) & grams(b)) / (len(grams(a)) + len(grams(b))) for a, b in zip(asked, names, strict=False)]
    assert scores == pytest.approx(dice)


def test_the_papers_example_of_both_modes():
    entities, scores = np.array(list("CABA")), np.array([0.6, 0.8, 0.7, 0.9])
    assert list(entities[top_rows(entities, scores, 2, per_entity=True)]) == ["A", "B"]
    assert list(entities[top_rows(entities, scores, 2, per_entity=False)]) == ["A", "A"]


def test_one_entitys_rows_do_not_crowd_out_the_others(build):
    kb = [{"id": "big", "name": "flu", "aliases": [f"flu strain {n}" for n in range(200)]}]
    linker = build(kb + [{"id": name, "name": name} for name in invented_names(12)])
    every, each = (linker.nearest("flu strain", count=10, per_entity=mode) for mode in (False, True))
    assert [row.entity for row in every] == ["big"] * 10
    assert len({row.entity for row in each}) == 10
    assert every[0] == each[0]
    assert len(linker.link(doc("A new [flu strain].")).mentions[0].candidates) == 10


def test_names_lost_among_many_like_ones_share_their_wide_searches(build, monkeypatch):
    kb = [{"id": "big", "name": "flu", "aliases": [f"flu strain {n}" for n in range(900)]}]
    linker, searched = build(kb + [{"id": name, "name": name} for name in invented_names(12)]), []
    search = Snapshot.nearest_names
    monkeypatch.setattr(
        Snapshot, "nearest_names", lambda *given: searched.append(len(given[1]) * given[2]) or search(*given)
    )
    documents = [doc(f"A new [flu strain {n}].") for n in range(300)]
    linked = [each.mentions[0] for each in linker.link_many(documents)]
    assert {(mention.entity, len(mention.candidates)) for mention in linked} == {("big", 10)}
    assert sum(searched) < 300 * 900
    with Linker.open(linker.path) as other:
        assert other.link(documents[77]).mentions[0] == linked[77]


def test_a_cache_makes_each_value_once_and_forgets_the_oldest():
    cache, made = Cache(2), []

    def make(keys):
        made.extend(keys)
        return [key.upper() for key in keys]

    assert cache.through(list("abca"), make) == list("ABCA")
    assert cache.through(list("cba"), make) == list("CBA")
    assert made == list("abca")


def test_many_segments_search_like_one(build, monkeypatch):
    kb = [{"id": name, "name": name} for name in invented_names(90)]
    whole = build(kb)
    monkeypatch.setattr(indexing, "RUN_ROWS", 10)
    monkeypatch.setattr(edit, "SEGMENT_LIMIT", 40)
    monkeypatch.setattr(edit, "TAIL_LIMIT", 25)
    sharded = build(kb)
    assert (whole.info()["segments"], sharded.info()["segments"]) == (0, 5)
    for name in invented_names(10, 1) + invented_names(90)[::9]:
        assert sharded.nearest(name) == whole.nearest(name)
        assert answers(sharded, f"[{name}]") == answers(whole, f"[{name}]")
