import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from knowlink import Document, InputError, read_documents, read_entities, write_documents

GOOD = '{"id": "a", "text": "Fever.", "mentions": [{"start": 0, "end": 5, "entity": "F"}]}'


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
def test_round_trip_keeps_unknown_keys_and_all_kinds_of_label(tmp_path, suffix):
    mentions = [{"start": 0, "end": 1} | label for label in ({}, {"entity": None}, {"entity": ["1", "2"], "by": "x"})]
    records = [
        {"id": "007", "text": "é\u2028😀\r\n", "origin": {"page": 3}, "mentions": mentions},
        {"id": "b", "text": ""},
    ]
    assert write_documents(tmp_path / f"d.jsonl{suffix}", records) == 2
    assert [document.to_dict() for document in read_documents(tmp_path / f"d.jsonl{suffix}")] == records


@given(st.text(), st.dictionaries(st.sampled_from(["extra", "origin", "year"]), st.none() | st.integers() | st.text()))
def test_any_text_survives(text, extra):
    record = {"id": "a", "text": text} | extra
    assert json.loads(Document.from_dict(record).to_json()) == record


@pytest.mark.parametrize("name", ["d.jsonl", "D.JSONL", "no-suffix"])
@pytest.mark.parametrize("saved", ["\ufeff{}\n", "{}", "\r\n{}\r\n\r\n", "  {}  \n \n"])
def test_files_as_people_save_them(tmp_path, name, saved):
    (tmp_path / name).write_bytes(saved.format(GOOD).encode())
    assert [document.to_dict() for document in read_documents(tmp_path / name)] == [json.loads(GOOD)]


def test_offsets_may_be_written_as_table_tools_do_and_ids_stay_strings():
    (mention,) = Document.from_dict(
        {"id": "1", "text": "abc", "mentions": [{"start": 1.0, "end": "3", "entity": "null"}]}
    ).mentions
    assert (mention.text, mention.entity) == ("bc", "null")


def test_null_for_an_optional_key_is_absence(tmp_path):
    (entity,) = read_entities(write(tmp_path / "kb.jsonl", [{"id": "1", "name": "a", "aliases": None, "types": None}]))
    assert entity.to_dict() == {"id": "1", "name": "a"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": "a", "text": ', "one JSON object a line"),
        (b"[1]", "a JSON object for each document"),
        (b"7", "JSON object"),
        (b'{"id": "a"}', "`text`"),
        (b'{"id": 7, "text": ""}', "Expected `str`"),
        (b'{"id": "a", "text": "", "Mentions": []}', "must be written 'mentions'"),
        (b'{"id": "a", "text": "abc", "mentions": [{"start": 1}]}', "`end`"),
        (b'{"id": "a", "text": "abc", "mentions": [{"start": 1, "end": 4}]}', "outside the text"),
        (b'{"id": "a", "text": "abc", "mentions": [{"start": -1, "end": 2}]}', "outside the text"),
        (b'{"id": "a", "text": "abc", "mentions": [{"start": 2, "end": 2}]}', "is empty"),
        (b'{"id": "a", "text": "caf\xe9"}', "not UTF-8"),
        (b'{"id": "a", "text": "", "x": ' + b"[" * 100_000, "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_lines_are_named(tmp_path, line, cause):
    (tmp_path / "d.jsonl").write_bytes(GOOD.encode() + b"\n\n" + line + b"\n")
    with pytest.raises(InputError, match=f"d.jsonl:3: .*{cause}"):
        list(read_documents(tmp_path / "d.jsonl"))


def test_a_cut_archive_is_named(tmp_path):
    (tmp_path / "d.jsonl.gz").write_bytes(gzip.compress(GOOD.encode())[:-12])
    with pytest.raises(InputError, match=r"d\.jsonl\.gz"):
        list(read_documents(tmp_path / "d.jsonl.gz"))


def test_plain_text_keeps_its_line_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "note.txt").write_bytes(b"\xef\xbb\xbf{one}\r\n\r\ntwo")
    assert [(d.id, d.text, d.mentions) for d in read_documents("note.txt")] == [("note.txt", "{one}\r\n\r\ntwo", None)]
    lines = [(d.id, d.text) for d in read_documents("note.txt", "lines")]
    assert lines == [("note.txt:1", "{one}"), ("note.txt:2", ""), ("note.txt:3", "two")]


def test_an_oversized_text_is_refused(tmp_path):
    (tmp_path / "big.txt").write_text("a" * 10_000_001)
    with pytest.raises(InputError, match="10,000,000"):
        list(read_documents(tmp_path / "big.txt"))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.jsonl").write_text("old")
    with pytest.raises(InputError):
        write_documents(tmp_path / "out.jsonl", [json.loads(GOOD), {"id": "b"}])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.jsonl", "old")]


def test_lines_before_a_bad_byte_are_read_however_far_in_it_is(file):
    read = []
    with pytest.raises(InputError, match=r"a\.txt:30001: this is not UTF-8"):
        read.extend(read_documents(file("a.txt", b"\xef\xbb\xbfFever.\r\n" * 30_000 + b"\xff\nRash.\n"), "lines"))
    assert [each.text for each in read] == ["Fever."] * 30_000


def test_a_whole_line_does_not_wait_for_the_rest_of_the_next(monkeypatch):
    ours, theirs = os.pipe()
    with ThreadPoolExecutor(1) as pool, os.fdopen(ours, "rb") as stream, os.fdopen(theirs, "wb", 0) as sender:
        monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=stream))
        sender.write(b"Fever.\nRash.\nCou")
        documents = read_documents("-", "lines")
        assert pool.submit(lambda: [next(documents).text for _ in range(2)]).result(30) == ["Fever.", "Rash."]
