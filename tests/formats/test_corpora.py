import csv
import json
from pathlib import Path

import pytest
from helpers import doc, run, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import UNSET
from savings import each_saving, spans

import knowlink
from knowlink import InputError, convert, read_documents, write_documents

PUBTATOR = """
7|t|Gout and rash.
7|a|A p|SUB change in "gout".
7\t0\t4\tGout\tDisease\t D1
7\t0\t13\tGout and rash\tDisease\tD1|OMIM:2\tgout|rash
7\t17\t22\tp|SUB\tChange\tp|SUB|A|1
7\t33\t39\t gout \tDisease\t-1
7\tCID\tD1\tD2

8|t|No labels.
8|a|
"""


@each_saving
def test_pubtator(file, saved):
    first, second = read_documents(file("corpus.txt", saved(PUBTATOR)))
    assert spans(first) == [
        ("Gout", "D1"),
        ("Gout and rash", ["D1", "OMIM:2"]),
        ("p|SUB", "p|SUB|A|1"),
        ('"gout"', None),
    ]
    assert (first.id, first.title, second.text, second.mentions) == ("7", "Gout and rash.", "No labels.", None)


def located(file, text, *claims):
    lines = "".join(f"T{n}\tThing {start} {end}\t{quote}\n" for n, (start, end, quote) in enumerate(claims))
    file("a.txt", text)
    (document,) = read_documents(file("a.ann", lines))
    return [(each.start, each.end) for each in document.mentions]


def test_a_mention_is_moved_only_where_that_is_sure_and_each_change_is_reported(file, caplog):
    text = "Ada met Bo. " * 3 + "Cy left."
    assert located(file, text, (0, 3, "Ada"), (10, 12, "Bo"), (22, 24, "Bo"), (2, 4, "Cy")) == [
        (0, 3),
        (36, 38),
        (8, 10),
        (20, 22),
    ]
    assert "mentions moved to where their text is: 3 (" in caplog.text
    assert located(file, text, (6, 9, "Ada"), (0, 3, "Eve"), (90, 93, "Ada")) == []
    assert "mentions skipped, whose text is not at their offsets nor in one place nearby: 3" in caplog.text
    assert next(read_documents(file("a.ann", "T1\tThing 0 3\tEve\n"))).complete is False


@pytest.mark.parametrize(
    "count", [lambda t: len(t.encode()), lambda t: len(t.encode("utf-16-le")) // 2, lambda t: len(t.replace("\r", ""))]
)
def test_offsets_that_count_bytes_or_units_or_no_returns_are_put_right(file, count):
    text = "😀é\r\n" * 20 + "ab ab ab"
    starts = [80, 83, 86]
    assert located(file, text, *((count(text[:n]), count(text[: n + 2]), "ab") for n in starts)) == [
        (n, n + 2) for n in starts
    ]


def test_json_lines_are_held_to_their_quotes_too(tmp_path):
    path = write(
        tmp_path / "a.jsonl", [{"id": "a", "text": "The gout.", "mentions": [{"start": 3, "end": 7, "text": "gout"}]}]
    )
    assert [each.text for each in next(read_documents(path)).mentions] == ["gout"]


BIOC = """<?xml version="1.0"?>
<!DOCTYPE collection SYSTEM "absent.dtd">
<collection><source/><document><id>7</id>
<passage><infon key="type">title</infon><offset>0</offset><text>Arm and leg pain.</text>
<annotation id="1"><infon key="MESH">D1|D2</infon><location offset="0" length="16"/>
<text>Arm and leg pain</text></annotation>
<annotation id="2"><infon key="MESH">D1</infon><location offset="0" length="3"/><location offset="12" length="4"/>
<text>Arm [...] pain</text></annotation></passage>
<passage><offset>OFFSET</offset><sentence><offset>OFFSET</offset><text>It is gout.</text>
<annotation id="3"><infon key="identifier">-1</infon><location offset="24" length="4"/><text>gout</text></annotation>
</sentence></passage></document></collection>
"""


@each_saving
@pytest.mark.parametrize("offset", ["18", "60"])
def test_bioc(file, saved, offset):
    (document,) = read_documents(file("corpus", saved(BIOC.replace("OFFSET", offset))))
    assert document.text == "Arm and leg pain. It is gout."
    assert spans(document) == [("Arm and leg pain", "D1"), ("Arm and leg pain", ["D1", "D2"]), ("gout", None)]
    assert document.mentions[0].extra == {"parts": [[0, 3], [12, 16]]}


def test_bioc_offsets_that_count_from_their_passage(file):
    text = BIOC.replace("OFFSET", "18").replace('offset="24"', 'offset="6"')
    assert next(read_documents(file("a.xml", text))).mentions[-1].start == 24


def test_a_folder_of_brat_and_text_files(file, tmp_path, caplog):
    file("in/a/x.txt", "Arm and leg pain")
    file(
        "in/a/x.ann",
        "T1\tSign 0 3;12 16\tArm pain\nN1\tReference T1 MeSH:D1\nT2\tPart 8 11\tleg\nR1\tOf Arg1:T1 Arg2:T2\n",
    )
    for name in "in/b.txt", "in/.hidden.txt", "in/picture.png":
        file(name, "Plain.")
    labelled, plain = read_documents(tmp_path / "in")
    assert (labelled.id, spans(labelled)) == ("a/x", [("Arm and leg pain", "MeSH:D1"), ("leg", UNSET)])
    assert (plain.text, plain.mentions) == ("Plain.", None) and "picture.png" in caplog.text


@each_saving
def test_nif(file, saved):
    text = """@prefix n: <http://persistence.uni-leipzig.org/nlp2rdf/ontologies/nif-core#> .
@prefix i: <http://www.w3.org/2005/11/its/rdf#> . @prefix : <http://e.org/> .
:m2 n:referenceContext :d ; n:anchorOf "Bo" ; n:beginIndex 12 ; n:endIndex 14 ;
  i:taIdentRef <http://aksw.org/notInWiki/Bo> .
:d n:isString "\\"Ada\\" met Bo." .
:s n:referenceContext :d ; n:anchorOf "\\"Ada\\" met Bo." ; n:beginIndex 0 ; n:endIndex 13 .
:m1 n:referenceContext :d ; n:anchorOf "Ada" ; n:beginIndex 1 ; n:endIndex 4 ; i:taIdentRef :Ada .
"""
    (document,) = read_documents(file("corpus", saved(text)))
    assert spans(document) == [("Ada", "http://e.org/Ada"), ("Bo", None)]


@each_saving
@pytest.mark.parametrize(
    ("text", "texts", "found"),
    [
        (
            "New B-LOC\nYork I-LOC\nBath B-LOC\n# O\nis O\n\nBo I-PER\n",
            ["New York Bath # is", "Bo"],
            ["New York", "Bath", "Bo"],
        ),
        (
            "-DOCSTART- -X- O\n\nNew N B-LOC\n\nYork N I-LOC\n-DOCSTART- -X- O\nBo N S-PER\n",
            ["New\nYork", "Bo"],
            ["New", "York", "Bo"],
        ),
        ("# id = 1\n1\tNew\tB-LOC\n2\tYork\tE-LOC\n3\tis\tO\n", ["New York is"], ["New York"]),
    ],
)
def test_conll(file, saved, text, texts, found):
    documents = list(read_documents(file("train.txt", saved(text))))
    assert [each.text for each in documents] == texts
    assert [mention.text for each in documents for mention in each.mentions] == found


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("#\tsource\n1\tBo\tB-ORG\tB-PER\n2\tLtd\tI-ORG\tO\n3\tis\tO\tO\n", [("Bo Ltd", UNSET)]),
        ("Bo NNP B-NP B-PER\nis VBZ B-VP O\n", [("Bo", UNSET)]),
        ("Bo I-PER Q1\nAda I-PER Q2\nis O _\n", [("Bo", "Q1"), ("Ada", "Q2")]),
        ("Bo B-PER NNP\nis O VBZ\n", [("Bo", UNSET)]),
    ],
)
def test_conlls_further_columns(file, text, found):
    assert [spans(each) for each in read_documents(file("a.txt", text))] == [found]


@each_saving
def test_aida_and_hipe(file, saved):
    aida = "-DOCSTART- (1 A)\nUS\tB\tUS Open\tU\\u002eS\nOpen\tI\tUS Open\tU\\u002eS\nand\nBo\tB\tBo\t--NME--\n"
    (document,) = read_documents(file("aida.tsv", saved(aida)))
    assert (document.id, spans(document)) == ("1 A", [("US Open", "U.S"), ("Bo", None)])
    rows = ["Bo B-pers NIL NoSpaceAfter", '" O _ _', "# O _ _", "Bad B-loc Q1 _", "Ems I-loc Q1 _", "Ajax B-work _ _"]
    body = "".join(each.replace(" ", "\t") + "\n" for each in rows)
    about = "# hipe2022:language = de\n# hipe2022:document_id = {}\n"
    text = f"TOKEN\tNE-COARSE-LIT\tNEL-LIT\tMISC\n{about.format('a')}{body}\n{about.format('b')}{body}"
    _, document = read_documents(file("hipe.tsv", saved(text)))
    assert (document.id, document.lang, document.text) == ("b", "de", 'Bo" # Bad Ems Ajax')
    assert spans(document) == [("Bo", None), ("Bad Ems", "Q1"), ("Ajax", UNSET)]


def test_prodigy(tmp_path):
    task = {
        "text": "Ada met Bo.",
        "_input_hash": 1,
        "spans": [{"start": 0, "end": 3, "label": "PER"}],
        "answer": "accept",
    }
    tasks = [
        task,
        task | {"answer": "reject"},
        *(task | {"accept": [id]} for id in ("Q1", "NIL_other", "NIL_ambiguous")),
    ]
    documents = list(read_documents(write(tmp_path / "a.jsonl", [*tasks, task | {"spans": None}])))
    assert [spans(each) for each in documents] == [[("Ada", entity)] for entity in (UNSET, "Q1", None, UNSET)] + [[]]


def test_a_table_of_texts_or_of_mentions(file):
    (plain,) = read_documents(file("a.csv", "PMID;Abstract;Year\n7;It is gout.;2001\n"))
    assert plain.to_dict() == {"id": "7", "text": "It is gout.", "year": "2001"}
    assert next(read_documents(file("a.csv", "Title,Abstract\nGout.,It hurts.\n"))).text == "Gout. It hurts."
    text = "id,text,mention,entity\n1,Ada met Bo.,Ada,Q1\n1,Ada met Bo.,Bo,NIL\n2,Bo and Bo,Bo,Q2\n3,gout,,D1\n"
    assert [spans(each) for each in read_documents(file("a.csv", text))] == [
        [("Ada", "Q1"), ("Bo", None)],
        [],
        [("gout", "D1")],
    ]
    (unlinked,) = next(read_documents(file("a.csv", "text,mention\nAda met Bo.,Bo\n"))).mentions
    assert (unlinked.start, unlinked.end) == (8, 10) and "entity" not in unlinked.to_dict()
    assert next(read_documents(file("a.tsv", "x\tIt is.\n"), columns={"text": "2"})).text == "It is."


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", PUBTATOR[:60], r"a\.txt:4: a mention needs"),
        ("a.txt", PUBTATOR.replace("7\t17", "9\t17"), r"a\.txt:6: expected `ID\|t\|title`"),
        ("a.xml", BIOC[:400], r"a\.xml:\d: the XML is cut off"),
        ("a.xml", BIOC, r"a\.xml:3: this is no BioC document"),
        ("a.conll", "a O\nb\n", r"a\.conll:2: expected a token"),
        ("a.ann", "T1\tX 0 1\ta", r"a\.txt: No such file"),
        ("a.tsv", "#FORMAT=WebAnno TSV 3.3\n", "WebAnno TSV"),
        ("a.obo", "format-version: 1.2", "expected documents"),
        ("a.json", '[\n{"id": "a",\n"text": }]', r"a\.json:3: expected"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place_and_cause(file, name, text, cause):
    with pytest.raises(InputError, match=cause):
        list(read_documents(file(name, text)))


@pytest.mark.parametrize("text", ["I am O\n", "A B-road is\nnot one\n", "<b>Bold</b> words\n", "[Term] is a word\n"])
def test_prose_is_not_taken_for_a_format(file, text):
    assert [each.text for each in read_documents(file("a.txt", text))] == [text]


LINKED = [
    doc("[Gout] hurts. A [red\nrash] 😀 and [x].\n", "MESH:D1", ["MESH:D2", "MESH:D3"], None, id="1"),
    doc("=[a]\t<b>&", "DB:Q1", id="2"),
]


def offsets(documents):
    return [[(m["start"], m["end"]) for m in each["mentions"]] for each in documents]


@pytest.mark.parametrize("columns", [{}, {"text": "mention"}, {"text": "name"}])
def test_a_table_of_links_is_no_corpus_until_it_has_the_texts(tmp_path, columns):
    write_documents(links := tmp_path / "links.csv", [doc("Has [gout].", "D1", id="1")])
    with pytest.raises(InputError, match=r"links\.csv: this is a table of links"):
        list(read_documents(links, columns=columns))
    heading, row = links.read_text().splitlines()
    links.write_text(f"{heading},text\n{row},Has gout.\n")
    assert [(each.text, spans(each)) for each in read_documents(links)] == [("Has gout.", [("gout", "D1")])]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_not_blamed_on_the_input(file):
    with pytest.raises(OSError, match="No space left"):
        convert(file("a.txt", "Some text."), "/dev/full")


def test_the_formats_own_library_reads_back_what_is_written(tmp_path):
    import bioc
    from bioc import biocjson, brat, pubtator

    for name in "a.xml", "a.bioc.json", "a.pubtator", "a.brat":
        write_documents(tmp_path / name, LINKED)
    for load, name in (bioc.load, "a.xml"), (biocjson.load, "a.bioc.json"):
        with (tmp_path / name).open(encoding="utf-8") as file:
            bioc.validate(collection := load(file))
        found = [each.passages[0].annotations for each in collection.documents]
        assert [[(a.total_span.offset, a.total_span.end) for a in each] for each in found] == offsets(LINKED)
        assert [a.infons["identifier"] for a in found[0]] == ["MESH:D1", "MESH:D2|MESH:D3", "-1"]
    documents = pubtator.loads((tmp_path / "a.pubtator").read_text("utf-8"))
    assert [[(a.start, a.end) for a in each.annotations] for each in documents] == offsets(LINKED)
    assert all(each.text[a.start : a.end] == a.text for each in documents for a in each.annotations)
    standoff = [brat.loads_ann((tmp_path / "a.brat" / f"{n}.ann").read_text("utf-8")) for n in "12"]
    assert [[each.total_span for each in one.entities] for one in standoff] == offsets(LINKED)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.text("ab .\n\r\t|é😀<&\x0c", max_size=12), st.text("ab |é😀", max_size=3), st.text("ab .\n\r\t😀", max_size=9)
)
@pytest.mark.parametrize("format", ["pubtator", "bioc", "bioc-json", "brat"])
def test_what_is_written_reads_back_with_its_mentions(tmp_path_factory, format, before, inside, after):
    path, given = (
        tmp_path_factory.mktemp("out") / "out",
        doc(f"{before}[x{inside}y]{after}[z]", ["D1", "D2"], None, id="a"),
    )
    given["mentions"][1]["source"] = "knowlink"
    write_documents(path, [given], format=format)
    (found,) = read_documents(path)
    assert offsets([found.to_dict()]) == offsets([given]) and len(found.text) == len(given["text"])
    assert [(each.entity, each.is_gold) for each in found.mentions] == [(["D1", "D2"], True), (None, False)]


def test_an_answer_that_a_person_changed_in_brat_is_theirs(tmp_path):
    answered = doc("[a] [b]", "D1", "D2", id="../../x")
    write_documents(
        tmp_path / "out",
        [answered | {"mentions": [m | {"source": "knowlink"} for m in answered["mentions"]]}],
        format="brat",
    )
    (labels,) = (tmp_path / "out").glob("*.ann")
    labels.write_text(labels.read_text().replace("T2 D2", "T2 D9"))
    assert [each.is_gold for each in next(read_documents(labels)).mentions] == [False, True]
    with pytest.raises(InputError, match="a new or an empty folder"):
        write_documents(tmp_path / "out", [answered], format="brat")


def test_no_cell_is_a_formula(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "a;=b"]
    write_documents(tmp_path / "a.csv", [doc(f"[{text}]", text, id=text) for text in texts])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for column in "document_id", "mention", "entity":
        assert [row[column] for row in rows] == [f"'{text}" for text in texts[:-1]] + ["a;=b"]
    assert '"a;=b"' in (tmp_path / "a.csv").read_text("utf-8")


def test_convert_tells_documents_from_entities_and_keeps_its_input(file, tmp_path):
    for text, kind in {"id,name,note\n1,a,b\n": "entities", "id,text\n1,a\n": "documents"}.items():
        assert knowlink.convert(file("a.csv", text), tmp_path / "a.jsonl") == {
            "format": "table",
            "kind": kind,
            "count": 1,
        }
        assert knowlink.convert(tmp_path / "a.jsonl", tmp_path / "b.jsonl")["kind"] == kind
    with pytest.raises(InputError, match="this is the input too"):
        knowlink.convert(tmp_path / "a.csv", tmp_path / "a.csv")
    result = run(
        "convert", "-", "-", "--format", "csv", "--column", "name=Wort", "--column", "id=Nr", input="Nr;Wort\n1;Axt\n"
    )
    assert json.loads(result.stdout) == {"id": "1", "name": "Axt"}


def test_mentions_with_the_same_ids_do_not_share_a_list(file):
    (document,) = read_documents(file("a.pubtator", "1|t|ab\n1\t0\t1\ta\tT\tD1|D2\n1\t1\t2\tb\tT\tD1|D2\n"))
    document.mentions[0].entity.append("D3")
    assert document.mentions[1].entity == ["D1", "D2"]


def test_hipes_columns_are_known_in_any_order(file):
    (document,) = read_documents(file("a.tsv", "NEL-LIT\tNE-COARSE-LIT\tTOKEN\n_\tO\tIn\nQ90\tB-loc\tParis\n"))
    assert (document.text, [(m.text, m.entity) for m in document.mentions]) == ("In Paris", [("Paris", "Q90")])
