import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knowlink import File, InputError
from knowlink.formats.examples import Dialogue, LabelledPair, read_word_vectors, records_in
from knowlink.formats.tables import SIMILARITIES, TRIPLES, rows_in

CLEAN = [("New York", "in", "USA"), ("007", "is a", "spy")]


def read(tmp_path, text, table=TRIPLES):
    (path := tmp_path / "rows.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [row.cells for row in rows_in(path, table)]


@pytest.mark.parametrize(
    "text",
    [
        "New York\tin\tUSA\n007\tis a\tspy",
        "\ufeffNew York\tin\tUSA\r\n\r\n\t\t\r\n007\tis a\tspy\t\r\n",
        "New York,in,USA\n,,\n007, is a, spy\n",
        '"New York";"in";"USA"\n007;is a;spy\n',
        '"New York"\tin\tUSA\n007\tis a\tspy\n',
        '"New York" in USA\n007 "is a" spy\n',
        "Head\tRELATION\tTail\nNew York\tin\tUSA\n007\tis a\tspy\n",
        "object_id,note,subject_id,predicate\nUSA,,New York,in\nspy,x,007,is a\n",
        "Source,Target,Type\nNew York,USA,in\nSource,Target,Type\n007,spy,is a\n",
        "label,head,relation,tail\nx,New York,in,USA\nx,007,is a,spy\n",
        "My facts,,\n\nsubject,predicate,object\nNew York,in,USA\n007,is a,spy\n",
        "My facts\nNew York|in|USA\n007|is a|spy\n",
        "# made by a script\n# today\nNew York\tin\tUSA\n007\tis a\tspy\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


def test_files_and_tuples_mix(tmp_path):
    (path := tmp_path / "rows.tsv.gz").write_bytes(gzip.compress(b"New York\tin\tUSA\n"))
    assert [row.cells for row in rows_in([path, CLEAN[1]], TRIPLES)] == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\tc\na\tb\n", r":2: expected 3 columns \(head, relation, tail\), but found 2"),
        ("a\tb\tc\td\n", ":1: expected 3 columns"),
        ("a\t\tc\n", ":1: the relation is empty"),
        ('a,b,c\n"a,b,c\n', ":2: cannot split"),
        ("head\trelation\ttail\n", "has no rows"),
        ("", "has no rows"),
        ("source,target,kind\na,b,c\n", ":1: this looks like a heading row, but no column is named 'relation'"),
        ('{"head": "a", "relation": "b", "tail": "c"}\n', "looks like JSON"),
        ("a\tb\tc\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.from_regex(r"x[a-zé ,;|'\"#中]{0,6}x", fullmatch=True)] * 3), min_size=1, max_size=5))
def test_tab_separated_cells_are_kept_as_written(tmp_path_factory, rows):
    assert read(tmp_path_factory.mktemp("rows"), "".join("\t".join(row) + "\n" for row in rows)) == rows


def test_similarities_take_further_columns_and_a_decimal_comma(tmp_path):
    (path := tmp_path / "rows.csv").write_text("word1;word2;POS;SimLex999\nold;new;A;1,58\nbig;large;A;many\n")
    first, second = rows_in(path, SIMILARITIES)
    assert (first.cells[:2], first.number(2)) == (("old", "new"), 1.58)
    with pytest.raises(InputError, match=":3: expected a number"):
        second.number(2)


def test_records_name_their_line(tmp_path):
    (path := tmp_path / "pairs.jsonl").write_text(
        '{"text": "a", "text_pair": "b", "label": 2, "id": 1}\n\n{"text": "a"}\n'
    )
    with pytest.raises(InputError, match=r":3: bad labelled pair: .*text_pair"):
        list(records_in(path, LabelledPair))
    assert next(records_in({"turns": ["hello", {"speaker": 1, "text": "hi"}]}, Dialogue)).turns[1].text == "hi"


@pytest.mark.parametrize("header", ["3 2\n", ""])
def test_word_vectors(tmp_path, header):
    (path := tmp_path / "words.vec").write_text(header + "Car 1 2 \ncar 3 4\ncat 5\n")
    assert {word: list(vector) for word, vector in read_word_vectors(path, {"car"}).items()} == {"car": [1, 2]}
    with pytest.raises(InputError, match="expected a word and then 2 numbers"):
        read_word_vectors(path, {"cat"})


def test_named_columns_read_in_python_and_need_rows(tmp_path):
    (path := tmp_path / "facts.csv").write_text("Nach,Von,Art\npain,aspirin,treats\n")
    named = File(path, columns={"head": "Von", "relation": "Art", "tail": "Nach"})
    assert [row.cells for row in rows_in(named, TRIPLES)] == [("aspirin", "treats", "pain")]
    path.write_text("Nach,Von,Art\n")
    with pytest.raises(InputError, match="no rows"):
        list(rows_in(named, TRIPLES))
