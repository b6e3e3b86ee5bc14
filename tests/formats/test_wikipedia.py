import bz2
import json
import os
import shutil

import pytest
from helpers import EXAMPLES, run
from hypothesis import given
from hypothesis import strategies as st
from savings import each_saving, spans
from wikis import dump, page_props

from knowlink import InputError, read_documents, read_entities
from knowlink.formats.together import reading_together
from knowlink.formats.wikipedia import dump as reader
from knowlink.formats.wikipedia.wikitext import Site, parse
from knowlink.link import forecast

SITE = Site("en", frozenset({"talk", "file", "category"}), frozenset({"file", "category"}), True)


@pytest.mark.parametrize(
    ("wikitext", "prose", "links"),
    [
        ("'''A''' [[cat]]s and ''[[big_dog#Tail|dog]]''s.", "A cats and dogs.", [("cats", "Cat"), ("dog", "Big dog")]),
        ("{{Box|a={{b|[[X]]}}\n|c=}}A<ref name=r/> b.<ref>{{c}} [[Y]]</ref><!-- [[Z]] -->", "A b.", []),
        ("A\n{| x\n|{{t|}}\n{|\n|[[X]]\n|}\n|}\n== [[H]] ==\n* [[B]]", "A\n\nB", [("B", "B")]),
        ("[[File:a.png|thumb|A [[X]] and [http://e.org y]]]B [[Attēls:b.JPG|[[Y]]]]c[[Category:C]][[de:D]]", "B c", []),
        ("[[wikt:a|a]], [[:de:B|b]], [[Talk:C|c]], [[#d|d]], [[Up: E]]", "a, b, c, d, Up: E", [("Up: E", "Up: E")]),
        ("A ({{IPA|x}}; {{lang|fr|[[b]]}}) ({{y}}) {{convert|5|km|mi}}", "A (b) 5 km", [("b", "B")]),
        (
            "[[AT&amp;T]]&nbsp;<nowiki>[[x]]</nowiki> [http://e.org a<br>b] <i>c</i>",
            "AT&T [[x]] a b c",
            [("AT&T", "AT&T")],
        ),
        ("[[a]]<nowiki/>s {{ never closed [[b]]", "as  never closed b", [("a", "A"), ("b", "B")]),
    ],
)
def test_wikitext_becomes_prose_with_its_links(wikitext, prose, links):
    article = parse(wikitext, SITE)
    assert article.text == prose
    assert [(article.text[start:end], title) for start, end, title in article.links] == links


@pytest.mark.parametrize(
    ("lang", "wikitext", "mention"),
    [("el", "[[γάτ]]ες.", "γάτες"), ("bn", "[[ঢাকা]]য়।", "ঢাকায়"), ("ja", "[[猫]]がいる", "猫")],
)
def test_a_trail_belongs_to_its_link_only_where_words_have_spaces(lang, wikitext, mention):
    article = parse(wikitext, Site(lang, frozenset(), frozenset(), True))
    assert [article.text[start:end] for start, end, _ in article.links] == [mention]


PARTS = [
    "a ",
    "[[B]] ",
    "[[C|d e]] ",
    "{{t|[[X]]|{{u}}}}",
    "<ref>[[Y]]</ref>",
    "<!--[[Z]]-->",
    "''f'' ",
    "&lt; ",
    "<b>g</b> ",
]


@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
def test_the_words_and_links_are_those_that_mwparserfromhell_finds(wikitext):
    import mwparserfromhell

    code, article = mwparserfromhell.parse(wikitext), parse(wikitext, SITE)
    for note in code.filter_tags(matches=lambda tag: tag.tag == "ref"):
        code.remove(note)
    assert article.text.split() == code.strip_code().split()
    links = [(str(each.text or each.title), str(each.title)) for each in code.filter_wikilinks(recursive=False)]
    assert [(article.text[start:end], title) for start, end, title in article.links] == links


@given(
    st.lists(st.sampled_from([*PARTS, "[[", "]]", "{{", "}}", "\n{|", "\n|}", "<ref>", "|", "\n", ":", "(", ")"])).map(
        "".join
    )
)
def test_broken_markup_gives_links_in_order_inside_the_text(wikitext):
    article, reached = parse(wikitext, SITE), 0
    for start, end, _ in article.links:
        assert (
            reached <= start < end <= len(article.text) and article.text[start:end] == article.text[start:end].strip()
        )
        reached = end


PAGES = {
    "Mercury (planet)": "{{Box}}\n'''Mercury''' is the planet nearest the [[sun]].\n\nSee [[Hermes]] and [[Mercury]].",
    "Sun": "The '''Sun''' is a star that [[First planet|one planet]] and [[Venus]] circle. [[Loop]]",
    "Mercury": "'''Mercury''' may be:\n* [[Mercury (planet)]]\n{{Disambiguation}}",
    "Hermes": ("First planet",),
    "First planet": ("Mercury (planet)",),
    "Loop": ("Loop",),
    "Sol": "#REDIRECT [[sun#Name]]",
    "Talk:Sun": "Not an [[article]].",
}


@each_saving
def test_a_dump_is_a_corpus_and_a_knowledge_base(file, saved):
    planet, sun = read_documents(path := file("wiki", saved(dump(PAGES))))
    assert (planet.title, planet.lang, planet.complete) == ("Mercury (planet)", "en", False)
    assert spans(planet) == [("sun", "Sun"), ("Hermes", "Mercury (planet)")]
    assert spans(sun) == [("one planet", "Mercury (planet)"), ("Venus", "Venus")]
    planet, sun = read_entities(path)
    assert (planet.name, planet.description) == ("Mercury", "Mercury is the planet nearest the sun.")
    assert (planet.aliases, sun.aliases) == (["First planet", "Hermes", "Mercury (planet)"], ["Sol"])


def test_a_dumps_own_namespaces_count(file):
    text = dump({"A": "[[Bild:x|y [[B]]]]A [[Diskussion:C|c]] [[D]]"}, "de", {6: "Bild", 1: "Diskussion"})
    (document,) = read_documents(file("wiki.xml", text.encode("utf-16")))
    assert (document.text, spans(document)) == ("A c D", [("D", "D")])


def test_workers_give_what_one_process_does(file, monkeypatch):
    path = file("wiki.xml", dump({f"P{n}": f"Page {n} leads to [[P{n + 1}|the next]]." for n in range(60)}))
    alone = list(read_documents(path))
    monkeypatch.setattr(reader, "_PAGES_A_BATCH", 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    assert list(read_documents(path)) == alone and len(alone) == 60


def test_a_dump_that_is_cut_off_gives_nothing(file):
    text = dump(PAGES).encode()
    for content in text[:-40], bz2.compress(text)[:-40]:
        with pytest.raises(InputError, match=r"wiki\.xml"):
            next(read_documents(file("wiki.xml", content)))


def test_titles_become_q_ids_from_either_source(file):
    wikidata = json.dumps({"type": "item", "id": "Q525", "labels": {}, "sitelinks": {"enwiki": {"title": "Sun"}}})
    for folder, name, content in (
        ("a", "enwiki-1-page_props.sql", page_props("Q308", "Q525")),
        ("b", "latest-all.json", wikidata),
    ):
        file(f"{folder}/{name}", content)
        planet, sun = read_documents(file(f"{folder}/enwiki-1-pages.xml", dump(PAGES)))
        assert (spans(planet)[0], spans(sun)[1]) == (("sun", "Q525"), ("Venus", "en:Venus"))


def test_a_long_job_says_what_it_will_cost_while_the_dump_is_read(file, build, monkeypatch, caplog):
    monkeypatch.setattr(reader, "_SECONDS_TO_JUDGE_BY", -1)
    monkeypatch.setattr(forecast, "_SECONDS_A_LABEL", 10**5)
    build(file("wiki.xml.bz2", bz2.compress(dump(PAGES).encode())))
    early, late = (each.message for each in caplog.records if "will take roughly" in each.message)
    assert early.startswith("about 7 names and 6 labels") and "and 4 labels" in late and "hours" in late


def test_two_commands_link_a_sentence_from_a_dump_alone(file, tmp_path):
    path = file("wiki.xml.bz2", bz2.compress(dump(PAGES).encode()))
    assert run("index", tmp_path / "index", "--corpus", path).returncode == 0
    result = run("link", tmp_path / "index", "-", "--to", "csv", input="Venus is farther out than Hermes.")
    assert '"Venus","Venus"' in result.stdout and '"Hermes","Mercury (planet)"' in result.stdout


def test_two_languages_titles_are_not_mixed_up(file, build):
    paths = [
        file(f"{lang}.xml", dump({"Gift": text}, lang))
        for lang, text in (("en", "A [[gift]]."), ("simple", "A [[toy]]."))
    ]
    assert {each.id for each in build(paths).entities()} == {"Gift", "Toy"}
    paths[1] = file("de.xml", dump({"Gift": "Ein [[Gift]]."}, "de"))
    with pytest.raises(InputError, match="English only"):
        build(paths)

    with reading_together(None, paths) as (entities, _):
        assert [each.id for each in entities] == ["en:Gift", "de:Gift"]


def test_a_folder_of_dumps_reads_as_its_files_do(tmp_path):
    def read(corpus):
        with reading_together(None, corpus) as (entities, documents):
            return [each.to_dict() for each in (*entities, *documents)]

    folder = shutil.copytree(EXAMPLES / "wikis", tmp_path / "wikis")
    assert read(folder) == read(sorted(folder.glob("*.xml"))) and any("name" in each for each in read(folder))
    (folder / "notes.txt").write_text("A note.")
    with pytest.raises(InputError, match="among other files"):
        read(folder)
