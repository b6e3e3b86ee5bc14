import itertools
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from knowlink.encode.layout import MARKERS, Excerpt, MarkedLayout, plain
from knowlink.encode.manifest import View
from knowlink.encode.tags import OUTSIDE, UNTAGGED, likely_spans, tag


def layout_and_reader(processor=processors.BertProcessing, pooling="span"):
    ids = {word: number for number, word in enumerate(["[CLS]", "[SEP]", "?", *"atlmrd"])}
    tokenizer = Tokenizer(models.WordLevel(ids, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processor(("[SEP]", 1), ("[CLS]", 0))
    tokenizer.add_special_tokens(list(MARKERS))
    layout = MarkedLayout(plain(tokenizer), View(300, 64, pooling=pooling))
    return layout, lambda ids: [tokenizer.id_to_token(id) for id in ids]


def mention(title, left, span, right):
    text = "l " * left + "m " * span + "r " * right
    return Excerpt.around(text, 2 * left, 2 * (left + span) - 1, "t " * title)


def test_the_published_layout_and_its_token_types():
    layout, read = layout_and_reader()
    (laid,), (described,) = layout.mentions([mention(1, 1, 1, 1)]), layout.descriptions([("t", "d d")])
    assert read(laid.ids) == ["[CLS]", "t", "[SEP]", "l", "[E]", "m", "[/E]", "r", "[SEP]"]
    assert (laid.types, laid.pooled) == ([0, 0, 0, 1, 1, 1, 1, 1, 1], range(4, 7))
    assert (read(described.ids), described.types) == (["[CLS]", "t", "[SEP]", "d", "d", "[SEP]"], [2, 2, 2, 3, 3, 3])


def test_separators_come_from_the_tokenizer():
    layout, read = layout_and_reader(processors.RobertaProcessing, "first")
    (laid,) = layout.mentions([mention(1, 0, 1, 0)])
    assert (read(laid.ids), laid.pooled) == (["[CLS]", "t", "[SEP]", "[SEP]", "[E]", "m", "[/E]", "[SEP]"], range(1))


@given(st.integers(0, 40), st.integers(0, 500), st.integers(1, 500) | st.integers(1, 9), st.integers(0, 80))
def test_both_markers_survive_any_truncation_and_no_room_is_wasted(title, left, span, right):
    layout, read = layout_and_reader()
    (laid,) = layout.mentions([mention(title, left, span, right)])
    tokens = read(laid.ids)
    assert tokens[laid.pooled.start : laid.pooled.stop] == ["[E]", *"m" * min(span, 59), "[/E]"]
    assert len(tokens) == min(64, 5 + min(title, 16) + left + span + right)
    assert tokens.count("t") <= 16
    if tokens.count("l") < left and tokens.count("r") < right:
        assert abs(tokens.count("l") - tokens.count("r")) <= 1


def test_a_marker_in_a_users_text_is_text():
    layout, read = layout_and_reader()
    (laid,) = layout.mentions([Excerpt("[E] m [/E]", 4, 5, "[E]")])
    assert [token for token in read(laid.ids) if token in MARKERS] == list(MARKERS)


@given(st.sets(st.integers(0, 20)))
def test_tags_give_back_their_spans(cuts):
    offsets = np.array([(0, 0), *((2 * n, 2 * n + 1) for n in range(20)), (0, 0)])
    ordered = sorted(cuts)
    spans = {(2 * first, 2 * last - 1) for first, last in zip(ordered[::2], ordered[1::2], strict=False)}
    logits = 20.0 * (tag(offsets, spans, 40)[:, None] == np.arange(5))
    assert likely_spans(offsets, logits) == pytest.approx(dict.fromkeys(spans, 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_spans_chance_is_its_share_of_all_sensible_taggings(seed):
    logits, offsets = np.random.default_rng(seed).uniform(0, 3, (5, 5)), np.array([(n, n + 1) for n in range(5)])
    shares, total = Counter(), 0
    for tags in itertools.product(range(5), repeat=5):
        if re.fullmatch("(0|4|12*3)*", text := "".join(map(str, tags))):
            total += (weight := np.exp(logits[range(5), tags].sum()))
            shares.update({match.span(): weight for match in re.finditer("4|12*3", text)})
    expected = {span: weight / total for span, weight in shares.items() if weight / total >= 0.01}
    assert likely_spans(offsets, logits) == pytest.approx(expected)


def test_a_mention_that_the_window_cuts_is_no_negative_example():
    offsets = np.array([(0, 1), (2, 3), (4, 5)])
    assert tag(offsets, [(-2, 1), (4, 9)], 5).tolist() == [UNTAGGED, OUTSIDE, UNTAGGED]
