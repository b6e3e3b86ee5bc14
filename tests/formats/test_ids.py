import pytest
from helpers import answers, doc

from knowlink import Entity, InputError
from knowlink.data.ids import Ids


@pytest.mark.parametrize(
    ("given", "known", "expected"),
    [
        ("MESH:D003920", ["D003920"], "D003920"),
        ("d003920", ["MeSH:D003920"], "MeSH:D003920"),
        ("http://id.nlm.nih.gov/mesh/D003920", ["MESH:D003920"], "MESH:D003920"),
        ("http://purl.obolibrary.org/obo/GO_0000001", ["GO:0000001", "HP:0000001"], "GO:0000001"),
        ("https://omim.org/entry/100", ["OMIM:100", "GENE:100"], "OMIM:100"),
        ("http://dbpedia.org/resource/AC/DC", ["AC/DC", "DC"], "AC/DC"),
        ("http://dbpedia.org/resource/Aos_S%25C3%25AD", ["Aos Sí"], "Aos Sí"),
        ("100", ["OMIM:100"], "OMIM:100"),
        ("100", ["OMIM:100", "GENE:100"], None),
        ("GENE:100", ["OMIM:100"], None),
        ("http://a.org/1", ["http://b.org/1"], None),
        ("Trek:Voyager", ["Voyager"], None),
        ("en:Area 51", ["Area 51"], None),
    ],
)
def test_ids_match_only_where_that_is_unambiguous(given, known, expected):
    assert Ids.of({id: Entity(id, "x") for id in known}).match(given) == expected


KB = [{"id": f"MESH:D{n}", "name": name, "alt_ids": [f"OMIM:{n}"]} for n, name in enumerate(["gout", "rash", "fever"])]


def test_an_index_takes_its_knowledge_bases_ids_from_labels_and_gold_in_any_form(build, caplog):
    linker = build(KB, [doc("He has [podagra] and [hives].", "D0", "OMIM:1")])
    assert answers(linker, "[podagra] or [hives]") == ["MESH:D0", "MESH:D1"] and linker.info()["entities"] == 3
    assert "ids matched to the knowledge base's: 2" in caplog.text
    linker.label("A [pyrexia].", 3, 10, "http://id.nlm.nih.gov/mesh/D2")
    assert linker.evaluate([doc("Her [pyrexia] and [gout].", "D2", "D0")])["accuracy"] == 100


def test_ids_of_another_kind_stop_the_build_unless_they_are_said_to_be_new(build):
    corpus = [doc("[a] [b] [c]", "Q1", "Q2", "Q3")]
    with pytest.raises(InputError, match=r"only 0 of 3 ids .* like 'Q1', 'Q2', 'Q3', and it has ids like 'MESH:D0'"):
        build(KB, corpus)
    assert build(KB, corpus, new_ids=True).info()["entities"] == 6


def test_only_the_most_linked_entities_are_kept(build):
    corpus = [doc("[gout] and [rash]", "MESH:D0", "MESH:D1"), doc("A [rash]", "MESH:D1"), doc("[fever]", "MESH:D2")]
    linker = build(KB, corpus, most_linked=1)
    assert [each.id for each in linker.entities()] == ["MESH:D1"]
    assert [linker.info()[key] for key in ("entities", "documents", "labels")] == [1, 2, 2]
