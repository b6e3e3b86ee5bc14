import tracemalloc

import numpy as np
import pytest
from helpers import doc
from hypothesis import given, settings
from hypothesis import strategies as st

from knowlink import Document, InputError, Linker
from knowlink.data.entities import Entity
from knowlink.inject import course as courses
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.mentions import Finder, Names
from knowlink.inject.spool import Split, Spool
from knowlink.inject.texts import Span, Text, cut_into_passages, disjoint

quick = settings(max_examples=80, derandomize=True, deadline=None)


def found(document, kb=(), linker=None, least=0.8, aliases=False):
    document, kb = Document.from_dict(document), Knowledge(map(Entity.from_dict, kb))
    (spans,) = Finder(kb, Names(kb.named()) if kb else None, linker, least, aliases).mentions([document])
    return [(document.text[start:end], entity) for start, end, entity in spans]


@quick
@given(
    st.text("ab .\n。A", max_size=200), st.lists(st.tuples(st.integers(0, 200), st.integers(1, 30))), st.integers(1, 80)
)
def test_passages_keep_all_the_text_and_every_mention(text, marks, size):
    mentions = disjoint(
        Span(at, at + n, str(at)) for at, n in marks if at + n <= len(text) and text[at : at + n].strip()
    )
    passages = cut_into_passages(Text(text, mentions), size, 5)
    sentences = [each.sentences(n) for each in passages for n in range(each.size)]
    assert "".join("".join(each.text for each in sentences).split()) == "".join(text.split())
    assert [(s.text[a:b], id) for s in sentences for a, b, id in s.mentions] == [
        (text[a:b], id) for a, b, id in mentions
    ]
    assert all(len(each.text) <= size or each.size == 1 for each in passages)
    assert [each.number for each in passages] == list(range(5, 5 + len(passages)))


@quick
@given(st.integers(2, 120), st.integers(0, 9))
def test_each_epoch_takes_every_training_record_once(count, seed):
    split = Split.of(Spool(range(count), int), lambda number: number // 3)
    size = len(split.train)
    assert split.dev and sorted(split.take(split.train, 2 * size, size, seed)) == list(split.train)


def test_documents_are_held_out_whole_and_duplicates_dropped(course, land):
    corpus = course("bert", corpus=land.train + land.train).material.corpus
    dev, train = ({each.document for each in corpus.items.read(side)} for side in (corpus.dev, corpus.train))
    assert not dev & train and len(dev | train) == len(land.train) and 0.04 < len(dev) / len(land.train) < 0.07


def test_alias_matching():
    kb = [
        {"id": "ny", "name": "New York", "aliases": ["Big Apple", "the city", "York", "a", "12"]},
        {"id": "nyt", "name": "New York Times", "aliases": ["the city"]},
        {"id": "unlinked", "name": "Boston"},
    ]
    text = "[NY] and [Times] and [York]: the New York Times, big apple, Yorkshire, Boston, the city, NY, ny, a 12."
    assert found(doc(text, "ny", "nyt", "england"), kb, aliases=True) == [
        *[("NY", "ny"), ("Times", "nyt"), ("York", "england")],
        *[("New York Times", "nyt"), ("big apple", "ny"), ("NY", "ny")],
    ]


def test_a_knowledge_bases_names_are_matched_only_in_unlabelled_text():
    kb = [{"id": "1", "name": "北京"}, {"id": "2", "name": "WHO"}, {"id": "3", "name": "Asthma", "aliases": ["as"]}]
    assert found({"id": "a", "text": "他在北京, who has asthma as WHO says"}, kb) == [
        ("北京", "1"),
        ("asthma", "3"),
        ("WHO", "2"),
    ]
    assert found(doc("[WHO] on asthma", "x"), kb) == [("WHO", "x")]
    assert found({"id": "a", "text": "asthma", "mentions": [], "complete": True}, kb) == []


def test_earlier_answers_count_from_the_stated_probability():
    document = doc("[a] [b] [c] [d]", "1", "2", None, None)
    for mention, probability in zip(document["mentions"], [0.9, 0.5, 0.9], strict=False):
        mention |= {"source": "knowlink", "probability": probability}
    assert found(document) == [("a", "1"), ("d", "")]


@pytest.fixture(scope="module")
def index(tmp_path_factory, land, model_of):
    return Linker.build(tmp_path_factory.mktemp("index") / "i", land.kb, land.train[:40], encoder=model_of("Bert"))


def test_an_index_links_what_is_not_labelled(index, land):
    town, river = land.kb[0]["name"], land.kb[8]["name"]
    text = f"{town} {land.verbs[0]} the {land.nouns[0]} with {river}."
    assert found({"id": "a", "text": text}, linker=index, least=0.3) == [(town, "t0"), (river, "r0")]
    assert found({"id": "a", "text": text}, linker=index, least=1) == []
    labelled = doc(text.replace(town, f"[{town}]"), "mine")
    assert found(labelled, linker=index, least=0.3) == [(town, "mine")]
    assert found(labelled | {"complete": False}, linker=index, least=0.3) == [(town, "mine"), (river, "r0")]


def test_raw_text_and_an_index_are_enough(course, index, land):
    raw = [{"id": each["id"], "text": each["text"]} for each in land.train[40:80]]
    run = course("wklm", corpus=raw, index=index.path, min_probability=0.3)
    assert run.material.kb["t0"].types == ["town"]
    assert run.material.notes == ["the index linked 720 mentions with a probability of 0.3 or more"]


def test_a_long_corpus_is_sampled_and_the_run_says_so(course, land, monkeypatch):
    monkeypatch.setattr(courses, "_FEWEST_CHARACTERS", 0)
    corpus = (land.document(number) for number in range(1500))
    (note,) = (run := course("bert", corpus=corpus, steps=1)).material.notes
    assert note.startswith(f"a random {run.material.corpus.kept} of the 1,500") and run.material.corpus.kept < 750


def test_memory_is_flat_at_ten_times_the_corpus(course, land):
    def peak(count):
        words = " ".join(land.nouns * 20)
        tracemalloc.start()
        course("bert", corpus=({"id": str(n), "text": f"The {words}. The {n}."} for n in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(50)
    assert peak(6000) < 1.3 * peak(600)


def test_marked_phrases_are_checked_and_used(course, land):
    corpus = [each | {"phrases": [{"start": 0, "end": 17}]} for each in land.train[:30]]
    run = course(["masked_phrases"], corpus=corpus)
    assert [run.objectives["masked_phrases"].spans(run.material.corpus.items[n]) for n in (0, 1)] == [[Span(0, 17)], []]
    with pytest.raises(InputError, match="document '0': one of its phrases"):
        course(["masked_phrases"], corpus=[corpus[0] | {"phrases": [{"start": 0, "end": 9999}]}])


def test_a_script_that_the_tokenizer_lacks_is_refused(course):
    with pytest.raises(InputError, match="unknown to the encoder's tokenizer"):
        course("bert", corpus=[{"id": str(n), "text": "Москва стоит на реке. " * n} for n in range(1, 9)])


def test_an_overlong_sentence_is_read_all_over(course):
    run = course(["masked_words"], corpus=[{"id": str(n), "text": "a." * (100 + n)} for n in range(30)])
    starts = [each.starts[1] for number in range(5) for each in run.kinds[0].train(number, 0)]
    assert np.min(starts) < 10 and np.max(starts) > 130
