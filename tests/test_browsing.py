import pytest
from helpers import EXAMPLES, doc

from knowlink import InputError, read_documents


def ids(entities):
    return [entity.id for entity in entities]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("af", "af"),
        ("Mitr", "mitral-stenosis"),
        ("coum", "warfarin"),
        ("sclerosis", "ms"),
        ("paracetmol", "paracetamol"),
    ],
)
def test_search_goes_by_id_prefix_and_likeness(clinic, text, first):
    assert ids(clinic.search(text))[0] == first


def test_search_heeds_types_counts_and_removals(linker):
    assert set(ids(linker.search("cold", types="drug"))) == {"warfarin", "paracetamol"}
    assert len(linker.search("c", count=2)) == 2 and linker.search(" ") == []
    linker.remove("warfarin")
    assert "warfarin" not in ids(linker.search("coum"))


def test_an_entity_shows_with_its_newest_mentions(linker):
    linker.add(corpus=[doc("First. He has [gout].", "G"), doc("It is [MS].", "ms")])
    assert [(each.id, each.name) for each in linker.entities(["G", "none", "af"])] == [
        ("G", "gout"),
        ("af", "atrial fibrillation"),
    ]
    assert linker.mentions("G")[0].sentence == "He has gout."
    assert [each.document for each in linker.mentions("ms", count=2, skip=1)] == ["note-2", "note-1"]


def test_unlabel_undoes_label_step_by_step(linker):
    given = doc("The scan shows [MS] near the [valve].", ["ms", "only-here"], None, id="a")
    given["mentions"][0] |= {"type": "disease", "source": "ann", "note": 1}
    linker.add(corpus=[given])
    probes = [*read_documents(EXAMPLES / "notes.jsonl"), given, doc("The scan shows [MS] near a valve.")]

    def state():
        linked = [(m.entity, m.probability) for each in linker.link_many(probes) for m in each.mentions]
        return [each.to_dict() for each in linker.documents()], linked

    steps = [(given, 15, 17, "af"), (given, 15, 17, None), (given, 4, 8, "G"), (probes[0], 4, 6, "ms")]
    states = []
    for step in steps:
        states.append(state())
        linker.label(*step)
    assert states[0][0][-1] == given
    for step, before in zip(reversed(steps), reversed(states), strict=True):
        linker.unlabel(*step[:3])
        assert state() == before
    assert not linker.entities("G")
    with pytest.raises(InputError, match="no label from 4 to 8"):
        linker.unlabel(given, 4, 8)


def test_unlabel_does_not_bring_a_removed_entity_back(linker):
    for entity in "af", "copd":
        linker.label("A cold.", 2, 6, entity)
    linker.remove("af")
    linker.unlabel("A cold.", 2, 6)
    assert not linker.entities("af") and not linker.labels("A cold.")


def test_doubts_put_common_unknown_names_first_and_drop_labelled_ones(linker):
    corpus = [doc(f"Patient {n} takes [warfarin] and [allopurinol].") for n in range(4)] + [doc("He has [podagra].")]
    first, second, last = linker.doubts(corpus)
    assert [(d.text, d.mentions, d.place) for d in (first, second, last)] == [
        ("allopurinol", 4, 0),
        ("podagra", 1, 4),
        ("warfarin", 4, 0),
    ]
    linker.label(corpus[0], first.start, first.end, "A")
    linker.label(corpus[4], second.start, second.end, None)
    assert {(doubt.text, doubt.mentions) for doubt in linker.doubts(corpus)} == {("allopurinol", 3), ("warfarin", 4)}
