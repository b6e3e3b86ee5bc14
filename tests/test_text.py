from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from knowlink.link.store.layout import key_trie
from knowlink.link.text.abbreviations import Abbreviations
from knowlink.link.text.matching import find_names
from knowlink.link.text.names import find_words, read_name
from knowlink.link.text.sites import Reading, sentence_bounds


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Calculi, Staghorn", "staghorn calculi"),
        ("renal arteries", "Renal Artery"),
        ("Henry VIII", "henry 8"),
        ("IL-2", "IL2"),
        ("São Paulo", "Sa\u0303o\u00a0PAULO"),
        ("Straße", "STRASSE"),
        ("ﬁbre", "fi\u00adbre"),
        ("ｶﾞｽ", "ガス"),
    ],
)
def test_variants_share_a_bag(one, other):
    assert read_name(one).bag == read_name(other).bag


@pytest.mark.parametrize(
    ("one", "other"), [("C", "C++"), ("C++", "C#"), ("上海", "海上"), ("かき", "がき"), ("€", "$")]
)
def test_other_names_do_not(one, other):
    assert read_name(one).bag != read_name(other).bag


@pytest.mark.parametrize(
    ("text", "name", "expanded"),
    [
        ("We saw deep vein thrombosis (DVT) twice.", "DVT", "deep vein thrombosis"),
        ("We saw DVT (deep vein thrombosis).", "acute DVT", "acute deep vein thrombosis"),
        ("Both had small skin sores (SSS; n = 2).", "SSS", "small skin sores"),
        ("It holds many copy number variants (CNVs).", "CNV", "copy number variants"),
        ("They took methotrexate (MTX).", "MTX", "methotrexate"),
        ("A case of Wilson disease (WD).", "Wilson disease (WD)", "Wilson disease ()"),
        ("Sales fell sharply (USA).", "USA", "USA"),
        ("We saw deep vein thrombosis (DVT).", "ADVT", "ADVT"),
    ],
)
def test_abbreviations(text, name, expanded):
    assert Abbreviations(text).expand(name) == expanded


@given(st.text("aB .?\n。", max_size=40), st.integers(1, 60))
def test_sentences_cover_the_text(piece, times):
    bounds = sentence_bounds(text := piece * times)
    assert (bounds[0], bounds[-1]) == (0, len(text))
    assert all(0 < end - start <= 400 for start, end in pairwise(bounds))


def test_a_window_is_the_mentions_sentence():
    text = "Rain fell. Dr. Ito met St. John there. It was late."
    (site,) = Reading(text).sites([(23, 31, None)])
    assert site.window[:3] == ("Dr. Ito met St. John there. ", 12, 20)


@given(
    st.lists(st.sampled_from(["red", "Red", "fox", "foxes", "redfox", "北", "京", "é"]), max_size=12),
    st.sampled_from(" -"),
)
def test_matching_finds_what_trying_every_span_finds(words, gap):
    keys, text = {read_name(name).key for name in ["red fox", "fox", "北京", "e"]}, gap.join(words)
    spans = find_words(text)
    expected = [(a, b) for a, _ in spans for _, b in spans if a < b and read_name(text[a:b]).key in keys]
    assert find_names(text, [key_trie(keys)]) == expected


def test_a_name_does_not_cross_a_sentence():
    assert find_names("It was brown. Bears sleep.", [key_trie(["brown bear"])]) == []
    assert find_names("It is new. York is old.", [key_trie(["new york"])]) == []
