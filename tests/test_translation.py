import json
import shutil

import pytest
from helpers import answers, doc, invented_names, run

from knowlink import Linker

PLACES = ["Giappone", "Grecia", "Polonia", "Sicilia", "Unione Sovietica", "terremoto"]
FOREIGN = [
    ("en", "The book is about [Greece].", "Grecia"),
    ("en-GB", "The book is about the [Soviet Union].", "Unione Sovietica"),
    ("de", "Das Buch handelt von [Polen].", "Polonia"),
    ("ru", "Книга называется [Япония].", "Giappone"),
    ("en", "The book is about a [toothbrush].", None),
    ("de", "Das Buch handelt von einem [Igel].", None),
]


def italian(lang="it"):
    """As in an encyclopedia, a name that is met for the first time is always a new entity."""
    names = [*PLACES * 4, *invented_names(120)]
    return [doc(f"Il libro {n} parla di [{name}].", name, lang=lang) for n, name in enumerate(names)]


@pytest.fixture(scope="module")
def linker(tmp_path_factory):
    with Linker.build(tmp_path_factory.mktemp("italian") / "index", corpus=italian()) as linker:
        yield linker


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_name_in_an_unseen_language_is_linked_to_its_translation_and_an_unknown_one_is_not(linker, exhaustive):
    documents = [doc(text, lang=lang) for lang, text, _ in FOREIGN]
    linked = list(linker.link_many(documents, exhaustive=exhaustive))
    assert [each.mentions[0].entity for each in linked] == [entity for *_, entity in FOREIGN]
    assert linked == [linker.link(each, exhaustive=exhaustive) for each in documents]
    assert all(sum(candidate.score for candidate in each.mentions[0].candidates) < 1.001 for each in linked)


def test_known_names_and_the_corpus_language_are_answered_as_calibrated(linker):
    def mention(text, lang):
        return linker.link(doc(text, lang=lang)).mentions[0]

    assert mention("On [Grecia].", "en") == mention("On [Grecia].", "it")
    for lang in "IT-ch", "ita", "Italian", "und", "xx", " ", None:
        assert mention("Su [Greece].", lang) == mention("Su [Greece].", "it") != mention("Su [Greece].", "en")


@pytest.mark.parametrize("lang", [None, "und"])
def test_without_a_language_another_script_shows_that_a_name_is_foreign(linker, lang):
    assert linker.link(doc("Книга называется [Япония].", lang=lang)).mentions[0].entity == "Giappone"


@pytest.fixture
def editable(linker, tmp_path):
    with Linker.open(shutil.copytree(linker.path, tmp_path / "copy")) as copy:
        yield copy


def test_a_first_type_does_not_count_against_its_entity_and_a_lone_candidate_can_be_a_translation(editable):
    before = editable.link(known := doc("Il libro parla di [Grecia].", lang="it")).mentions[0]
    editable.add([{"id": "Grecia", "name": "Grecia", "types": ["country"]}])
    for types in None, ["country"]:
        assert editable.link(known, types=types).mentions[0].probability > before.probability - 0.01
    assert answers(editable, "The book is about [Greece].", types=["country"]) == ["Grecia"]


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_first_nil_label_decides_like_sentences_and_leaves_the_name_its_entity_elsewhere(editable, exhaustive):
    editable.add(corpus=[doc("Il mio cane si chiama [Sicilia] e abbaia molto.", None, lang="it")])
    texts = ["Il nostro cane si chiama [Sicilia] e abbaia sempre.", "Un altro libro parla di [Sicilia]."]
    linked = editable.link_many([doc(text, lang="it") for text in texts], exhaustive=exhaustive)
    assert [each.mentions[0].entity for each in linked] == [None, "Sicilia"]


def test_the_command_gives_a_language_to_documents_that_state_none(linker):
    given = "".join(json.dumps(doc("On [Greece].", lang=lang)) + "\n" for lang in (None, "it"))
    done = run("link", linker.path, "-", "--format", "jsonl", "--lang", "en", input=given)
    assert list(map(json.loads, done.stdout.splitlines())) == [
        linker.link(doc("On [Greece].", lang=lang)).to_dict() for lang in ("en", "it")
    ]


@pytest.mark.parametrize(
    ("langs", "default", "seen"),
    [
        (["en"] * 40 + ["EN-us"] * 30, None, ["en"]),
        ([None] * 70, "en", ["en"]),
        (["en"] * 50 + [None] * 20, None, []),
        (["en"] * 67 + [None] * 3, None, ["en"]),
    ],
)
def test_calibration_notes_its_languages_only_if_it_knows_them(build, langs, default, seen):
    corpus = [each | {"lang": lang} for each, lang in zip(italian(), langs, strict=False)]
    assert build(corpus=corpus, lang=default).info()["calibrated_languages"] == seen
