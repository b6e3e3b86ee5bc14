import bz2
import gzip
import json
import lzma

import numpy as np
import pytest
from helpers import answers, doc, invented_names, run, write

import knowlink
from knowlink import InputError, KnowlinkError, Linker, read_documents
from knowlink.encode import bulk, devices, encoder
from knowlink.encode.encoder import Encoder
from knowlink.encode.graph import with_float_products
from knowlink.encode.vectors import paired_cosines, to_codes, widen
from knowlink.formats import files
from knowlink.link import pipeline, resuming
from knowlink.link.search import exact

KB = [{"id": name, "name": name} for name in invented_names(400)]
DOCUMENTS = [doc(f"Case {n} takes [Coumadin] for [MS].", id=str(n)) for n in range(30)]


@pytest.fixture
def pieces(monkeypatch):
    """Notes the pieces that are encoded, and interrupts at the third."""
    done, original = [], bulk.encode_piece

    def counted(*arguments):
        done.append(arguments[1])
        if len(done) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(bulk, "PIECE", 100)
    monkeypatch.setattr(bulk, "encode_piece", counted)
    return done


def test_an_interrupted_build_encodes_nothing_twice(tmp_path, pieces, build):
    with pytest.raises(KeyboardInterrupt):
        Linker.build(tmp_path / "index", KB, lang="en")
    assert not any(KB[0]["name"].encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    with pytest.raises(KnowlinkError, match="other input"):
        Linker.build(tmp_path / "index", KB[1:], lang="en")
    resumed = Linker.build(tmp_path / "index", KB, lang="en")
    assert len(pieces) == 5 and len(set(pieces)) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["index"] and not (resumed.path / "journal").exists()
    assert resumed.nearest("kavolu") == build(KB).nearest("kavolu")


def test_overwrite_drops_an_interrupted_build_and_a_damaged_piece_is_encoded_again(tmp_path, pieces):
    with pytest.raises(KeyboardInterrupt):
        Linker.build(tmp_path / "index", KB, lang="en")
    piece = next(each for each in tmp_path.glob(".index.unfinished/journal/*") if each.name != "job")
    piece.write_bytes(piece.read_bytes()[:-1])
    Linker.build(tmp_path / "index", KB, lang="en", overwrite=True)
    assert len(pieces) == 6
    pieces.clear()
    with pytest.raises(KeyboardInterrupt):
        Linker.build(tmp_path / "index", KB[1:], lang="en", overwrite=True)
    assert Linker.build(tmp_path / "index", KB[:7], lang="en", overwrite=True).info()["entities"] == 7


@pytest.fixture
def stopped(linker, tmp_path, monkeypatch):
    """A job that a bad record has stopped after 20 documents, and the ids of those that are linked from then on."""
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN_MARKS", 0)
    with pytest.raises(InputError, match=r"in\.jsonl:21"):
        linker.link_into(tmp_path / "out.jsonl", write(tmp_path / "in.jsonl", [*DOCUMENTS[:20], {"id": "bad"}]))
    assert not (tmp_path / "out.jsonl").exists()
    linked, original = [], pipeline.Pipeline.link_batch
    monkeypatch.setattr(
        pipeline.Pipeline, "link_batch", lambda s, batch: (linked.extend(d.id for d in batch), original(s, batch))[1]
    )
    return linked


def test_a_bad_record_costs_no_finished_work(linker, tmp_path, stopped):
    with (tmp_path / ".out.jsonl.unfinished/answers").open("ab") as answers:
        answers.write(b'{"id": "half a li')
    assert linker.link_into(tmp_path / "out.jsonl", DOCUMENTS) == 30
    assert stopped == [str(n) for n in range(20, 30)]
    assert (tmp_path / "out.jsonl").read_bytes().splitlines() == [
        each.to_json() for each in linker.link_many(DOCUMENTS)
    ]
    assert not list(tmp_path.glob(".out*"))


def test_a_job_is_not_resumed_after_a_change(linker, tmp_path, stopped):
    out = tmp_path / "out.jsonl"
    for documents, options, cause in (
        (DOCUMENTS[1:], {}, "first 20"),
        (DOCUMENTS[:5], {}, "first 20"),
        (DOCUMENTS, {"candidates": 2}, "options"),
    ):
        with pytest.raises(KnowlinkError, match=cause):
            linker.link_into(out, documents, **options)
    linker.remove("af")
    with pytest.raises(KnowlinkError, match="the index"):
        linker.link_into(out, DOCUMENTS)
    assert linker.link_into(out, DOCUMENTS, overwrite=True) == len(stopped) == 30


def test_bad_records_go_to_a_counted_file(clinic, tmp_path):
    bad = [b"{oops", b'{"id": "\xff"}', b'{"id": "x"}', json.dumps(doc("[a]", "A", lang="de")).encode()]
    good = [json.dumps(doc(f"[Gout] {n}", "G")).encode() for n in range(2)]
    (source := tmp_path / "in.jsonl").write_bytes(b"\n".join([good[0], *bad, good[1]]))
    for command in (
        ["link", clinic.path, source, "-o", tmp_path / "out.jsonl"],
        ["index", tmp_path / "index", "--corpus", source, "--lang", "en"],
    ):
        result = run(*command, "--rejects", tmp_path / "bad.jsonl", check=True)
        assert "records rejected: 4" in result.stderr
        rejects = list(map(json.loads, (tmp_path / "bad.jsonl").read_text().splitlines()))
        assert all(f"in.jsonl:{line}: " in each["error"] for line, each in enumerate(rejects, 2))
        assert rejects[0]["record"] == "{oops"
    assert len(list(read_documents(tmp_path / "out.jsonl"))) == Linker.open(tmp_path / "index").info()["documents"] == 2
    assert run("link", clinic.path, source, "--rejects", source).returncode


def test_a_rejected_document_changes_nothing(linker, tmp_path):
    with knowlink.rejecting(tmp_path / "bad.jsonl") as rejects:
        linker.add(corpus=[doc("Other [text].", "T", id="note-1"), doc("He has [gout].", "G")])
        for ask in linker.link, linker.nearest:
            with pytest.raises(InputError, match="English only"):
                ask(doc("[Gicht]", lang="de"))
    assert rejects.count == 1 and answers(linker, "[gout]") == ["G"] and not linker.entities("T")


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_file_may_unpack_only_so_far(tmp_path, module, monkeypatch):
    monkeypatch.setattr(files, "FREELY_UNPACKED", 2**16)
    (tmp_path / "bomb.jsonl").write_bytes(module.compress((b" " * 999 + b"\n") * 4000))
    monkeypatch.setattr(files, "MAX_RATIO", 100)
    with pytest.raises(InputError, match="over 100 times its size"):
        list(read_documents(tmp_path / "bomb.jsonl"))


def test_nesting_has_a_stated_limit(clinic):
    def nested(depth):
        return {"id": "a", "text": "MS", "deep": json.loads("[" * depth + "]" * depth)}

    assert clinic.link(nested(99)).to_dict()["deep"] == nested(99)["deep"]
    with pytest.raises(InputError, match="100 levels"):
        clinic.link(nested(100))


def test_exact_search_gives_a_small_indexs_own_answers(clinic, monkeypatch):
    monkeypatch.setattr(exact, "_ROWS_AT_ONCE", 4)
    assert clinic.link(DOCUMENTS[0], exact=True, exhaustive=True) == clinic.link(DOCUMENTS[0], exhaustive=True)


def test_the_graphs_for_a_gpu_agree_with_the_processors(encoder_folder, monkeypatch):
    codes = to_codes(np.random.default_rng(0).normal(size=(60, 32)))
    given = exact.Rows(np.arange(100, 200), *widen(np.tile(codes[:50], (2, 1)))), codes[50:], 5
    by_graph, plain = (
        exact.best_hits(hits, 5) for hits in (exact.nearest_by_graph(*given, "cpu"), exact.nearest_among(*given))
    )
    assert all(map(np.array_equal, by_graph, plain, strict=True))

    texts, each = ["mitral stenosis", "a fast and irregular heartbeat"], np.arange(2)
    usual = Encoder(encoder_folder).names(texts)
    monkeypatch.setattr(encoder, "_session", lambda graph, _: devices.open_session(with_float_products(graph)))
    assert paired_cosines(usual, each, Encoder(encoder_folder).names(texts), each).min() > 0.99


def test_cuda_is_refused_where_there_is_none(clinic, monkeypatch):
    monkeypatch.setattr(devices.onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(KnowlinkError, match="onnxruntime-gpu"):
        Linker.open(clinic.path, device="cuda")
