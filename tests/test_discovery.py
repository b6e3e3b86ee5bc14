import json

import pytest
from helpers import answers, doc, run, write

from knowlink import InputError

NOTES = [
    doc("She was given [5-fluorouracil] ([5-FU]) and [warfarin].", id="a"),
    doc("[5-FU] was stopped; he has [type 1 diabetes].", id="b"),
    doc("Both [fluorouracil] and [zidovudine] were tried for [type 2 diabetes].", id="c"),
    doc("[Zidovudine] again, for his [type II diabetes].", id="d"),
]


def groups(proposed):
    return {frozenset(mention["text"] for mention in entity.extra["mentions"]) for entity in proposed}


def test_variants_and_abbreviations_join_across_documents_but_numbers_part(clinic):
    found = groups(clinic.discover(NOTES))
    assert {"zidovudine", "Zidovudine"} in found
    assert {"type 2 diabetes", "type II diabetes"} in found
    assert {"type 1 diabetes"} in found
    assert any({"5-fluorouracil", "5-FU"} <= group for group in found)
    assert "warfarin" not in set().union(*found)


@pytest.mark.parametrize(
    "pair", [("hemophilia A", "hemophilia B"), ("interferon α", "interferon β"), ("IL-2", "IL-12")]
)
def test_a_letter_or_a_number_parts_names_however_near(clinic, pair):
    assert len(clinic.discover([doc(f"He has [{name}].", None) for name in pair], likeness=0.1)) == 2


def test_a_lower_likeness_joins_more(clinic):
    notes = [doc("He has [kidney failure]."), doc("She has [renal failure]."), doc("It was [sunny].")]
    assert len(clinic.discover(notes, likeness=0.99)) == 3
    assert groups(clinic.discover(notes, likeness=0.7)) == {
        frozenset(["kidney failure", "renal failure"]),
        frozenset(["sunny"]),
    }
    with pytest.raises(InputError, match="likeness"):
        clinic.discover(notes, likeness=float("nan"))


def test_a_new_name_that_is_linked_with_doubt_is_proposed_beside_its_nearest(clinic):
    note = doc("He takes [warfarine].")
    (answer,) = clinic.link(note).mentions
    assert clinic.discover([note], below=answer.probability - 0.01) == []
    assert clinic.discover([note], below=1)[0].extra["nearest"]["entity"] == answer.entity == "warfarin"
    assert clinic.discover([doc("He takes [warfarin].")], below=1) == []


def test_a_persons_nil_counts_and_nothing_gives_nothing(clinic):
    assert [entity.name for entity in clinic.discover([doc("He takes [warfarin].", None)])] == ["warfarin"]
    assert clinic.discover([doc("He takes[ ][warfarin].")]) == clinic.discover([]) == []


def test_add_takes_what_the_command_proposes(linker, tmp_path):
    proposed = tmp_path / "proposed.jsonl"
    assert run("discover", linker.path, write(tmp_path / "notes.jsonl", NOTES), "-o", proposed).returncode == 0
    records = [json.loads(line) for line in proposed.read_text().splitlines()]
    texts = {note["id"]: note["text"] for note in NOTES}
    for mention in (mention for record in records for mention in record["mentions"]):
        assert texts[mention["document"]][mention["start"] : mention["end"]] == mention["text"]
        assert "sentence" not in mention
    assert run("add", linker.path, "--kb", proposed).returncode == 0
    assert answers(linker, "He is on [zidovudine].") == [r["id"] for r in records if r["name"].lower() == "zidovudine"]
