import pytest
from helpers import doc, found


def texts(linker, text):
    return [text for text, _ in found(linker, text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mitral valve stenosis, and a common cold", ["Mitral valve stenosis", "common cold"]),
        ("A scolding about warfarinised blood.", []),
        ("Ms Lee waited 20 ms.", []),
        ("STOP WARFARIN NOW", ["WARFARIN"]),
        ("🤒 Two colds/COPD", ["colds", "COPD"]),
        ("Atrial fibrillation (AFib) is common. AFib is treatable.", ["Atrial fibrillation", "AFib", "AFib"]),
        ("Amniotic fluid (AF) was low.", []),
        ("It is common, atrial, fibrillation aside.", []),
        ("", []),
    ],
)
def test_detection(clinic, text, expected):
    assert texts(clinic, text) == expected


def test_given_spans_are_kept_unless_told_to_detect(clinic):
    document = doc("[Rest] and paracetamol.")
    assert [m.text for m in clinic.link(document).mentions] == ["Rest"]
    assert [m.text for m in clinic.link(document, detect=True).mentions] == ["paracetamol"]
    assert clinic.link(document | {"mentions": []}).mentions == []


def test_scripts_without_spaces(build):
    linker = build([{"id": name, "name": name} for name in ["東京", "東京大学", "เชียงใหม่", "서울"]])
    assert texts(linker, "東京大学は東京にある。ฉันไปเชียงใหม่พรุ่งนี้ 서울에서") == ["東京大学", "東京", "เชียงใหม่", "서울"]


@pytest.mark.parametrize(("complete", "expected"), [(True, ["fever"]), (False, ["patient", "fever"])])
def test_only_complete_documents_teach_that_a_name_is_no_mention(build, complete, expected):
    linker = build([{"id": "P", "name": "patient"}, {"id": "F", "name": "fever"}])
    corpus = [doc(f"Day {n}: the patient has a [fever].", "F", id=str(n), complete=complete) for n in range(12)]
    linker.add(corpus=corpus)
    assert texts(linker, "Our patient ran a fever.") == expected
    linker.remove(documents=[document["id"] for document in corpus])
    assert texts(linker, "Our patient ran a fever.") == ["patient", "fever"]


def test_a_labelled_span_is_found_in_its_own_text(linker):
    linker.label("It is a blood thinner.", 8, 21, "warfarin")
    assert found(linker, "It is a blood thinner.") == [("blood thinner", "warfarin")]
    assert found(linker, "Stop the blood thinner.") == [("blood thinner", "warfarin")]
