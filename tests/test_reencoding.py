import pytest
from helpers import EXAMPLES, answers, doc

from knowlink import InputError, KnowlinkError, Linker, read_documents
from knowlink.encode.export import MULTILINGUAL


def test_every_edit_survives_and_open_linkers_follow(linker, encoder_folder):
    linker.add([{"id": "azt", "name": "zidovudine"}], [doc("She keeps [bees].", "apis")])
    linker.remove(entities="paracetamol")
    linker.label(doc("Years of smoking left him with COLD, so he needs oxygen."), 31, 35, "copd")
    documents = [*read_documents(EXAMPLES / "notes.jsonl"), "Zidovudine, paracetamol, bees."]
    documents.append("Decades of smoking left her with COLD, and she needs oxygen.")
    before, info = list(linker.link_many(documents)), linker.info()
    with Linker.open(linker.path) as other:
        other.reencode(MULTILINGUAL)
        assert linker.info()["encoder"] == MULTILINGUAL
        assert answers(linker, "[zidovudine] and [paracetamol]. He keeps [bees].") == ["azt", None, "apis"]
        other.reencode(encoder_folder)
    assert list(linker.link_many(documents)) == before
    assert [key for key, value in linker.info().items() if info[key] != value and key != "bytes"] == ["generation"]
    assert len(list(linker.path.glob("encoder-*"))) == 1


def test_the_cap_spares_labels_that_edits_added(build, encoder_folder):
    linker = build(corpus=[doc(f"Note {n} is on [bees].", "apis") for n in range(5)], max_mentions=2)
    linker.add(corpus=[doc(f"Note {n} is on [bees].", "apis") for n in range(5, 8)])
    linker.reencode(encoder_folder)
    assert linker.info()["indexed_mentions"] == 2 + 3


def test_a_refused_encoder_changes_nothing(build, encoder_folder, tmp_path):
    linker = build(corpus=[doc("Sie hält [Bienen].", "apis", lang="de")], encoder=MULTILINGUAL)
    before = linker.info()
    with pytest.raises(InputError, match="English only"):
        linker.reencode(encoder_folder)
    with pytest.raises(KnowlinkError, match="no Hugging Face model"):
        linker.reencode(tmp_path)
    assert linker.info() == before


@pytest.mark.parametrize(("languages", "chosen"), [("fi de de", "Insekt"), ("fi", "hyönteinen"), ("", "abeille")])
def test_of_several_descriptions_the_index_takes_that_of_the_entitys_commonest_language(build, languages, chosen):
    kb = [{"id": "apis", "name": "Apis", "descriptions": {"de": "Insekt", "fi": "hyönteinen", "fr": "abeille"}}]
    corpus = [doc(f"{n} [Apis]", "apis", lang=lang) for n, lang in enumerate(languages.split())]
    corpus += [doc(f"{n} [Paris]", "paris", lang="fr") for n in range(3)]
    rows = build(kb, corpus, encoder=MULTILINGUAL).nearest("Apis", count=20, per_entity=False)
    assert [row.evidence.text for row in rows if row.evidence.kind == "description"] == [chosen]
