import json
import random
import shlex
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from helpers import EXAMPLES, answers, doc, found, invented_names, run, write

import knowlink
from knowlink import InputError, KnowlinkError, Linker, read_documents, read_entities
from knowlink.encode.encoder import Encoder
from knowlink.link.store import edit

NOTES = list(read_documents(EXAMPLES / "notes.jsonl"))
KB = {entity.id: entity.to_dict() for entity in read_entities(EXAMPLES / "kb.jsonl")}


def linked(path):
    with Linker.open(path) as linker:
        return [each.to_dict(True) for detect in (False, True) for each in linker.link_many(NOTES, detect=detect)]


def on_disk(linker):
    return b"".join(file.read_bytes() for file in linker.path.iterdir() if file.is_file())


@pytest.fixture
def encoded(monkeypatch):
    """The texts that the encoder is given."""
    texts = []
    for name, method in ((name, getattr(Encoder, name)) for name in ("names", "spans", "descriptions")):

        def spy(self, items, task=None, original=method):
            texts.extend(item if isinstance(item, str) else item[0] for item in items)
            return original(self, items, task)

        monkeypatch.setattr(Encoder, name, spy)
    return texts


@pytest.fixture
def layered(linker):
    """An index with a segment, a tail and tombstones."""
    linker.compact()
    linker.add([{"id": "gout", "name": "gout"}])
    linker.label(NOTES[2], 34, 38, "copd")
    linker.remove(documents="note-2")
    return linker


def test_a_release_adds_changes_merges_and_retires(linker, encoded, tmp_path):
    linker.add([{"id": "own", "name": "allopurinol"}, KB["af"] | {"aliases": ["AFib"]}])
    release = {id: each for id, each in KB.items() if id not in ("cold", "paracetamol")}
    release["af"] = KB["af"] | {"name": "auricular fibrillation"}
    release["apap"] = {"id": "apap", "name": "APAP", "alt_ids": ["paracetamol"]}
    before, file = linker.generation, write(tmp_path / "release.jsonl", release.values())
    shown = run("update", linker.path, "--kb", file, "--dry-run").stdout
    assert "paracetamol into apap" in shown and "note-6[6:10]" in shown and linker.generation == before

    encoded.clear()
    made = linker.update(file)
    assert (made.added, made.changed, made.merged, made.retired) == (
        ["apap"],
        ["af"],
        {"paracetamol": "apap"},
        ["cold"],
    )
    assert (made.unchanged, made.moved_labels, [each.document for each in made.orphans]) == (4, 1, ["note-5", "note-6"])
    assert {"apap", "auricular fibrillation"} < set(encoded) and len(encoded) == 4
    assert answers(linker, "[paracetamol], [AFib] and [allopurinol]") == ["apap", "af", "own"]
    for _ in range(2):
        mentions = linker.link(doc("A bad [cold] left him wheezing and short of breath.")).mentions
        assert not {"cold", "paracetamol"} & {each.entity for each in mentions[0].candidates}
        linker.reencode(next(linker.path.glob("encoder-*")))
    with pytest.raises(InputError, match="retired"):
        linker.label("A cold.", 2, 6, "cold")
    again = linker.update(file)
    assert (again.added, again.changed, again.merged, again.retired, len(again.orphans)) == ([], [], {}, [], 2)

    assert linker.update([*release.values(), KB["cold"]]).orphans == []
    (mention,) = linker.link(doc("A bad [cold] left him wheezing and short of breath.")).mentions
    assert (mention.entity, mention.probability) == ("cold", 1)


def test_a_merge_keeps_the_other_ids_of_a_span(linker):
    linker.add(corpus=[doc("[Sniffles] again.", ["cold", "af", "copd"], id="x"), doc("A [flutter].", "unlisted")])
    release = [each for id, each in KB.items() if id not in ("cold", "copd", "af")]
    linker.update([*release, KB["af"] | {"alt_ids": ["unlisted"]}, KB["copd"] | {"alt_ids": ["cold"]}])
    assert linker.labels("Sniffles again.")[0].entity == ["copd", "af"]
    assert answers(linker, "A [flutter].") == ["af"] and not linker.entities("unlisted")


def test_a_curators_names_outlast_a_retirement_and_a_merge(linker):
    linker.add([KB["cold"] | {"aliases": ["sniffles"]}, KB["af"] | {"aliases": ["flutters"]}])
    rest = [each for id, each in KB.items() if id not in ("cold", "af")]
    linker.update([*rest, {"id": "new", "name": "arrhythmia", "alt_ids": ["af"]}])
    linker.update([*rest, {"id": "new", "name": "dysrhythmia", "alt_ids": ["af"]}, KB["cold"]])
    assert found(linker, "He has sniffles and flutters.") == [("sniffles", "cold"), ("flutters", "new")]


def test_an_open_linker_follows_a_restored_copy(linker, clinic):
    linker.remove("warfarin")
    shutil.rmtree(linker.path)
    with pytest.raises(KnowlinkError, match="no such index"):
        linker.link("Coumadin")
    shutil.copytree(clinic.path, linker.path)
    linker.label("Coumadin and dropsy", 13, 19, "af")
    assert found(linker, "Coumadin and dropsy") == [("Coumadin", "warfarin"), ("dropsy", "af")]


def test_the_wrong_file_retires_nothing(build):
    linker = build([{"id": name, "name": name} for name in invented_names(30)])
    with pytest.raises(InputError, match="retire 30 entities"):
        linker.update(KB.values())
    assert len(linker.update(KB.values(), force=True).retired) == 30
    assert linker.info()["entities"] == 7


def test_an_export_builds_the_same_index(layered, tmp_path):
    layered.update([each for id, each in KB.items() if id != "warfarin"])
    layered.add([KB["af"] | {"aliases": ["AFib"]}], [doc("A [nobody] and [gout].", None, ["gout", "x"], ward=3)])
    command = shlex.split(run("export", layered.path, tmp_path / "one").stdout.splitlines()[-1])
    run(*command[1:], cwd=tmp_path, check=True)
    layered.compact()
    assert linked(tmp_path / "NEW") == linked(layered.path)
    knowlink.export(tmp_path / "NEW", tmp_path / "two")
    for name in "kb.jsonl", "corpus.jsonl":
        assert (tmp_path / "one" / name).read_text() == (tmp_path / "two" / name).read_text()
    assert (tmp_path / "one").stat().st_mode & 0o077 == 0
    with pytest.raises(KnowlinkError, match="this exists"):
        knowlink.export(layered.path, tmp_path / "one")


@pytest.mark.parametrize("in_segment", [False, True])
def test_compacting_erases_removed_text_and_changes_no_answer(linker, in_segment):
    linker.add([{"id": "Q", "name": "quixotry"}], [doc("Mrs Zabriskie has [zygodactyly].", "Z", id="chart-9041")])
    linker.label(doc("Mrs Zabriskie has zygodactyly.", id="chart-9041"), 18, 29, "af")
    if in_segment:
        linker.compact()
    linker.remove("Q", "chart-9041")
    before = linked(linker.path)
    assert b"Zabriskie" in on_disk(linker)
    linker.compact()
    assert not any(word in on_disk(linker) for word in (b"Zabriskie", b"zygodactyly", b"quixotry", b"chart-9041"))
    assert not any("zygo" in key for segment in linker._latest().snapshot.segments for key in segment.keys)
    assert linked(linker.path) == before


def test_edits_and_removals_compact_by_themselves(build, monkeypatch):
    monkeypatch.setattr(edit, "TAIL_LIMIT", 3)
    linker, names = build([{"id": "first", "name": "first"}]), invented_names(64)
    for name in names:
        linker.add([{"id": name, "name": name}])
    assert linker.info()["segments"] <= 4
    linker.remove(names[:40])
    assert not any(name.encode() in on_disk(linker) for name in names[:40])
    assert found(linker, f"{names[0]} and {names[-1]}") == [(names[-1], names[-1])]


def test_an_index_can_be_emptied_and_filled_again(layered):
    layered.remove([each.id for each in layered.entities()], [each.id for each in layered.documents()])
    layered.compact()
    assert found(layered, "MS and gout") == layered.nearest("gout") == layered.search("g") == []
    layered.add([{"id": "G", "name": "gout"}])
    assert found(layered, "MS and gout") == [("gout", "G")] and knowlink.check(layered.path).is_sound


def flip(file, place=None):
    data = bytearray(file.read_bytes())
    data[len(data) // 3 if place is None else place] ^= 1
    file.write_bytes(data)


def execute(path, statement):
    with closing(sqlite3.connect(path / "knowlink.sqlite")) as db, db:
        db.execute(statement)


DAMAGE = {
    "rows": lambda path: flip(next(path.glob("rows-*"))),
    "rows cut": lambda path: next(path.glob("rows-*")).write_bytes(b""),
    "search": lambda path: next(path.glob("search-*")).unlink(),
    "encoder": lambda path: flip(next(path.glob("encoder-*/static.npy"))),
    "tail": lambda path: execute(path, "DELETE FROM tail WHERE rowid = 1"),
    "tombstones": lambda path: execute(path, "DELETE FROM tombstones"),
    "model": lambda path: execute(path, "UPDATE state SET model = x'00'"),
}


@pytest.mark.parametrize("part", DAMAGE)
def test_damage_is_refused_and_then_rebuilt(layered, part, encoded):
    before = linked(layered.path)
    assert knowlink.check(layered.path).damaged == []
    DAMAGE[part](layered.path)
    with pytest.raises(KnowlinkError, match="knowlink check"):
        linked(layered.path)
    assert not knowlink.check(layered.path, repair=False).is_sound
    encoded.clear()
    assert knowlink.check(layered.path).rebuilt
    assert bool(encoded) == (part in ("rows", "rows cut", "tail", "tombstones"))
    assert "warfarin" not in encoded or part != "tail"
    assert knowlink.check(layered.path).damaged == [] and linked(layered.path) == before


@pytest.mark.parametrize(
    "change", ["entities SET record = x'7b7d'", "documents SET record = x'00'", "labels SET gold = 0"]
)
def test_a_changed_record_is_reported_and_never_built_on(layered, change):
    execute(layered.path, f"UPDATE {change}")
    result = run("check", layered.path, "--json")
    assert result.returncode == 1 and "is changed" in json.loads(result.stdout)["lost"][0]
    salvaged = knowlink.export(layered.path, layered.path.parent / "rest")
    assert len(salvaged["lost"]) + salvaged["kb"] + salvaged["corpus"] == 14 > len(salvaged["lost"]) > 0


def test_random_damage_never_changes_an_answer(layered, tmp_path):
    rng, before, noticed = random.Random(0), linked(layered.path), 0
    for file in sorted(each for each in layered.path.iterdir() if each.is_file()) * 6:
        whole = file.read_bytes()
        cut = rng.randrange(len(whole))
        file.unlink()
        file.write_bytes(whole[:cut] + rng.choice([b"", rng.randbytes(40) + whole[cut + 40 :]]))
        try:
            assert linked(layered.path) == before
        except KnowlinkError:
            noticed += 1
        file.write_bytes(whole)
    assert noticed >= 12


def test_an_index_of_format_1_opens_whole(tmp_path, encoder_folder, encoded):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copytree(encoder_folder, next(tmp_path.glob("index/encoder-*")), dirs_exist_ok=True)
    with Linker.open(tmp_path / "index") as linker:
        assert not encoded and not list(linker.path.glob("segment-*"))
        assert [linker.info()[key] for key in ("format", "entities", "documents", "labels")] == [2, 8, 6, 8]
        text = "After years of smoking, her COLD means that she needs oxygen too. Gout, and MS of the heart valve."
        mentions = linker.link(text).mentions
        assert [each.entity for each in mentions] == ["copd", "gout", "mitral-stenosis"]
        assert [each.probability for each in mentions] == pytest.approx([0.9772, 0.863, 0.9872], abs=0.01)
        assert linker.update(KB.values(), dry_run=True).retired == []
    assert knowlink.check(tmp_path / "index").is_sound
