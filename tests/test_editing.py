import random

import pytest
from helpers import EXAMPLES, answers, doc, found, invented_names

from knowlink import InputError, Linker
from knowlink.link.store import edit

GOUT = {"id": "gout", "name": "gout", "aliases": ["podagra"]}


def test_entities_come_change_and_go_for_every_open_linker(linker):
    with Linker.open(linker.path) as other:
        assert answers(other, "He has [podagra].") == [None]
        linker.add([GOUT])
        assert found(other, "He has podagra.") == [("podagra", "gout")]
        linker.add([{"id": "gout", "name": "Gouty arthritis"}])
        assert found(other, "He has podagra.") == []
        assert other.link("Gouty arthritis").mentions[0].candidates[0].name == "Gouty arthritis"
        linker.remove("gout")
        assert "gout" not in [c.entity for c in other.link(doc("[Gouty arthritis]")).mentions[0].candidates]


def test_two_records_of_one_id_lose_no_name(build):
    linker = build([{"id": "G", "name": "gout"}, {"id": "G", "name": "podagra"}])
    assert found(linker, "gout or podagra") == [("gout", "G"), ("podagra", "G")]


@pytest.mark.parametrize("entity", ["copd", None, "brand-new"])
def test_a_correction_beats_many_older_labels(build, entity):
    symptoms = ["a cough", "a runny nose", "a sore throat", "sneezing", "a fever"]
    corpus = [doc(f"On day {n} her [cold] brought {symptoms[n % 5]}.", "cold") for n in range(80)]
    linker = build(EXAMPLES / "kb.jsonl", corpus)
    wrong, alike = (
        "Decades of smoking caused his [cold], for which he needs oxygen.",
        "He needs oxygen for a [cold] caused by smoking.",
    )
    assert answers(linker, wrong) + answers(linker, alike) == ["cold", "cold"]
    linker.add(corpus=[doc(wrong, entity, complete=False)])
    assert answers(linker, wrong) + answers(linker, alike) == [entity, entity]
    assert answers(linker, "This week her [cold] brought a runny nose.") == ["cold"]


def test_a_correction_leaves_unlike_mentions_alone(linker):
    linker.add(corpus=[doc("The [MS] operating system was released in 1981.", None, complete=False)])
    assert answers(linker, "The [MS] operating system came out in the eighties.") == [None]
    assert answers(linker, "[MS] narrows a heart valve.") + answers(linker, "Her [MS] relapsed.") == [
        "mitral-stenosis",
        "ms",
    ]


def test_feeding_answers_back_changes_none_of_them(linker):
    text = "Her MS has relapsed in the brain. Mitral valve stenosis too."
    before = found(linker, text)
    linker.add(corpus=[linker.link(text)])
    assert found(linker, text) == before


def test_the_newest_label_of_a_text_is_pinned(linker):
    for id, entity in ("a", "af"), ("b", None), ("a", ["copd", "ms"]):
        linker.add(corpus=[doc("He takes [warfarin].", entity, id=id)])
        (mention,) = linker.link(doc("He takes [warfarin].", id="another")).mentions
        assert (mention.entity, mention.probability) == (entity[0] if isinstance(entity, list) else entity, 1)
    linker.remove(documents="a")
    assert answers(linker, "He takes [warfarin].") == [None]


def test_labels_merge_by_span_and_label_ignores_the_other_mentions(linker):
    linked = linker.link("Warfarin and paracetamol for a cold.")
    before = linker.info()["labels"]
    for span, entity in ((0, 8), "af"), ((13, 24), "ms"), ((0, 8), "copd"):
        linker.label(linked, *span, entity)
    assert linker.info()["labels"] == before + 2
    assert [mention.entity for mention in linker.link(linked).mentions] == ["copd", "ms", "cold"]


def test_a_known_id_with_another_text_is_refused_unless_replacing(linker):
    before, changed = linker.info(), doc("A new text about [gout].", "gout", id="note-1")
    with pytest.raises(InputError, match="different text"):
        linker.add([GOUT], [doc("[Fine].", "ms"), changed])
    assert linker.info() == before
    linker.add(corpus=[changed], replace=True)
    assert {
        row.evidence.text
        for row in linker.nearest("MS", count=99, per_entity=False)
        if row.evidence.document == "note-1"
    } == {"gout"}


def test_machine_labels_never_override_a_persons(linker):
    text = "The scan shows that her [MS] relapsed."
    linker.add(corpus=[doc(text, "ms", id="x")])
    machine = [doc(text.replace("scan", f"scan {n}") if n else text, "af", id=str(n or "x")) for n in range(30)]
    for document in machine:
        document["mentions"][0]["source"] = "knowlink"
    assert linker.add(corpus=machine).machine_labels == 29
    assert answers(linker, text) == ["ms"]
    assert answers(linker, "A scan shows her [MS] has relapsed.") == ["ms"]
    assert linker.link(machine[1]).mentions[0].probability < 1
    with pytest.raises(InputError, match="no labels"):
        linker.evaluate(machine)


def test_an_entity_that_only_labels_mention_goes_with_the_last_of_them(linker):
    linker.add(corpus=[doc("He has [gout].", "G", id="x")])
    assert found(linker, "Her gout is back.") == [("gout", "G")]
    linker.remove(documents="x")
    assert linker.info()["entities"] == 7
    assert found(linker, "Her gout is back.") == []


def test_removing_an_unknown_id_removes_nothing(linker):
    with pytest.raises(InputError, match="no entity 'nope'"):
        linker.remove(["warfarin", "nope"])
    assert answers(linker, "[warfarin]") == ["warfarin"]


def test_an_emptied_index_answers_nil(build):
    linker = build([GOUT])
    linker.remove("gout")
    (mention,) = linker.link(doc("[gout]"), exhaustive=True).mentions
    assert (mention.entity, mention.candidates, linker.nearest("gout")) == (None, [], [])


def test_a_stream_reads_one_generation(linker):
    stream = linker.link_many(["He takes warfarin."])
    linker.remove("warfarin")
    assert [mention.entity for mention in next(stream).mentions] == ["warfarin"]


def test_random_edits_leave_what_a_fresh_build_would_hold(build, monkeypatch):
    monkeypatch.setattr(edit, "SEGMENT_LIMIT", 40)
    monkeypatch.setattr(edit, "TAIL_LIMIT", 12)
    rng, names = random.Random(0), invented_names(25)
    kb, corpus = {"first": {"id": "first", "name": "first"}}, {}
    edited = build(list(kb.values()))
    for step in range(70):
        name, action = rng.choice(names), rng.randrange(4)
        if action == 0 and name in kb:
            edited.remove(name)
            del kb[name]
            corpus = {id: each for id, each in corpus.items() if each["mentions"][0]["entity"] != name}
        elif action == 1 and corpus:
            edited.remove(documents=corpus.pop(rng.choice(list(corpus)))["id"])
        elif name in kb and action == 2:
            corpus[str(step)] = doc(f"Step {step} is about [{name}].", name, id=str(step))
            edited.add(corpus=[corpus[str(step)]])
        else:
            kb[name] = {"id": name, "name": name, "aliases": [f"{name} {step}"]}
            edited.add([kb[name]])
    fresh = build(list(kb.values()), list(corpus.values()))
    assert edited.info()["segments"] > 1
    for name in names:
        assert edited.nearest(name, count=30, per_entity=False) == fresh.nearest(name, count=30, per_entity=False)
