import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import EXAMPLES, answers, doc, found

from knowlink import InputError, Linker, read_documents


def test_the_example(clinic):
    cardiology, neurology, _ = clinic.link_many(read_documents(EXAMPLES / "notes.jsonl"))
    assert [m.entity for m in cardiology.mentions] == ["mitral-stenosis", "af", None, "af", "warfarin"]
    assert [m.entity for m in neurology.mentions] == ["ms"]
    for mention in cardiology.mentions:
        scores = [candidate.score for candidate in mention.candidates]
        assert scores == sorted(scores, reverse=True)
        assert len(scores) == 7
        assert sum(scores) + (mention.probability if mention.entity is None else 0) <= 1.0001
        assert mention.source == "knowlink"


def test_evidence_points_at_the_labelled_text(clinic):
    texts = {document.id: document.text for document in read_documents(EXAMPLES / "labelled.jsonl")}
    linked = clinic.link(doc("The echocardiogram found mild [MS] of the valve. He takes [Coumadin]."))
    mention, name = (each.candidates[0].evidence for each in linked.mentions)
    assert (mention.document, texts["note-3"][mention.start : mention.end], mention.sentence) == (
        "note-3",
        "MS",
        texts["note-3"],
    )
    assert (name.kind, name.text) == ("name", "Coumadin")
    assert b"thickened" not in linked.to_json()
    assert b"thickened" in linked.to_json(snippets=True)


def test_descriptions_alone_tell_senses_apart(build):
    linker = build(EXAMPLES / "kb.jsonl")
    (mention,) = linker.link(doc("In [MS] the narrow heart valve lets less blood through.")).mentions
    assert (mention.entity, mention.candidates[0].evidence.kind) == ("mitral-stenosis", "description")
    assert answers(linker, "In [MS] immune cells attack the nerves of the brain.") == ["ms"]


def test_a_corpus_alone_is_enough(build):
    (mention,) = build(corpus=EXAMPLES / "labelled.jsonl").link("Stop the warfarin today.").mentions
    assert (mention.entity, mention.candidates[0].name) == ("warfarin", "warfarin")


def test_input_labels_change_nothing_and_the_input_is_not_changed(clinic):
    text = "Her [MS] has relapsed."
    labelled = doc(text, "warfarin", year=1999)
    before = json.dumps(labelled)
    assert clinic.link(labelled).mentions == clinic.link(doc(text)).mentions
    assert clinic.link(labelled).to_dict()["year"] == 1999
    assert json.dumps(labelled) == before


def test_types_limit_the_answers(clinic):
    (mention,) = clinic.link(doc("Her [MS] has relapsed."), types="drug").mentions
    assert {candidate.entity for candidate in mention.candidates} == {"warfarin", "paracetamol"}
    assert found(clinic, "Warfarin for atrial fibrillation.", types=["drug"]) == [("Warfarin", "warfarin")]
    with pytest.raises(InputError, match="disease, drug"):
        clinic.link("text", types="Drugs")


@pytest.mark.parametrize("options", [{}, {"exhaustive": True}, {"detect": True}])
def test_a_document_gets_the_same_answers_in_any_batch(clinic, linker, options):
    rng = random.Random(0)
    words = ["[MS]", "[cold]", "[warfarine]", "[heart flutter]", "valve", "brain", "the", "cough.", "She", "has", "😀"]
    documents = [doc(" ".join(rng.choices(words, k=rng.randrange(30))), id=str(n)) for n in range(60)]
    assert list(clinic.link_many(documents, **options)) == [linker.link(each, **options) for each in documents]


def test_threads_share_a_linker(clinic):
    documents = [doc(f"Case {n}: [MS] of the valve, and [colds {n}].") for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(clinic.link, documents)) == list(clinic.link_many(documents))


def test_an_endless_stream_is_linked_lazily(clinic):
    assert next(clinic.link_many(itertools.repeat("He takes warfarin. " * 20))).mentions[0].entity == "warfarin"


def test_a_document_with_more_mentions_than_a_batch(clinic):
    mentions = clinic.link("He takes warfarin for atrial fibrillation. " * 2600).mentions
    assert [mention.entity for mention in mentions] == ["warfarin", "af"] * 2600


@pytest.mark.parametrize(
    "text", ["[ ]", "[\0]", "a [?!] b", "[\u0301]", "[" + "word " * 3000 + "]", "x" * 5000 + "[y]"]
)
def test_odd_spans_get_no_entity(clinic, text):
    assert answers(clinic, text, exhaustive=True) == [None]


def test_an_english_index_refuses_other_languages(clinic):
    assert clinic.link(doc("[warfarin]", lang="en-GB")).mentions[0].entity == "warfarin"
    with pytest.raises(InputError, match="English only"):
        clinic.link(doc("[Warfarin]", lang="de"))


def test_text_of_unknown_language_gets_the_multilingual_encoder(build):
    linker = build([{"id": name, "name": name} for name in ["kidney", "heart", "liver", "lung"]], encoder=None)
    assert "multilingual" in linker.info()["encoder"]
    for lang, text in ("fr", "Son [cœur] est malade."), ("ru", "У него болит [сердце]."), ("zh", "他的[心脏]不好。"):
        assert linker.link(doc(text, lang=lang)).mentions[0].entity == "heart"


def test_a_cased_encoder_sees_the_capitals_of_proper_names(build):
    linker = build([{"id": name, "name": name} for name in ["VIENNA", "Munich", "Geneva", "Prague"]], encoder=None)
    assert [linker.nearest(name)[0].entity for name in ["Wien", "München"]] == ["VIENNA", "Munich"]
    assert linker.nearest("Wien")[0].score > 0.8


def test_the_cap_keeps_a_reproducible_sample_and_every_pin(build):
    corpus = [doc(f"Day {n} with a [cold].", "cold") for n in range(12)]
    one, other = (build(EXAMPLES / "kb.jsonl", each, max_mentions=3) for each in (corpus, corpus[::-1]))
    kept = [
        {row.evidence.document for row in each.nearest("cold", count=99, per_entity=False)} - {None}
        for each in (one, other)
    ]
    assert len(kept[0]) == 3
    assert kept[0] == kept[1]
    assert {document.mentions[0].probability for document in one.link_many(corpus)} == {1}


def test_what_was_linked_before_never_changes_an_answer(linker):
    documents = [each.text for each in read_documents(EXAMPLES / "notes.jsonl")]
    for options in {}, {"types": linker.types[0]}, {"candidates": 12}, {"exhaustive": True}, {"candidates": 2}:
        with Linker.open(linker.path) as fresh:
            assert (
                list(linker.link_many(documents, **options)) == list(fresh.link_many(documents[::-1], **options))[::-1]
            )
    changed = linker.link(documents[0])
    changed.mentions[0].candidates[0].name = "changed by the caller"
    assert linker.link(documents[0]) != changed
