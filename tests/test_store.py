import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from helpers import COMMAND, EXAMPLES, answers, doc, invented_names, run, write

from knowlink import InputError, KnowlinkError, Linker

# Runs the command, and dies with no clean-up just after the named function returns.
KILLED = """
import os, pkgutil, sys
owner, name = sys.argv.pop(1).rsplit(".", 1)
owner = pkgutil.resolve_name(owner)
original = getattr(owner, name)
setattr(owner, name, lambda *a, **k: (original(*a, **k), os._exit(9)))
from knowlink.cli import main
main()
"""
STEPS = ["records:Records.put_entity", "edit:Edit.new_search", "edit:Edit.seal"]


def killed(step, *arguments):
    assert subprocess.run([sys.executable, "-c", KILLED, f"knowlink.link.store.{step}", *arguments]).returncode == 9


@pytest.fixture
def big_kb(tmp_path):
    return write(tmp_path / "big.jsonl", [{"id": name, "name": name} for name in invented_names(600)])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("command", [["add"], ["index", "--overwrite", "--lang", "en"]], ids=["add", "index"])
def test_a_killed_edit_leaves_the_old_index(linker, big_kb, command, step):
    parts = set(linker.path.iterdir())
    killed(step, *command, linker.path, "--kb", big_kb)
    with Linker.open(linker.path) as reopened:
        assert reopened.info()["entities"] == 7
        assert answers(reopened, "[Coumadin]") == ["warfarin"]
        reopened.remove("copd")
    assert {path for path in linker.path.iterdir() if path.name != ".unfinished"} == parts
    assert {path.name for path in linker.path.glob(".unfinished/*")} <= {"journal"}


def test_a_killed_first_build_leaves_no_index_and_can_be_run_again(tmp_path, big_kb):
    killed(STEPS[-1], "index", tmp_path / "index", "--kb", big_kb, "--lang", "en")
    assert not (tmp_path / "index").exists()
    assert Linker.build(tmp_path / "index", big_kb, lang="en").info()["entities"] == 600
    assert {path.name for path in tmp_path.iterdir()} == {"index", "big.jsonl"}


def test_overwriting_must_be_asked_for_and_shows_to_open_linkers(linker):
    kb = [{"id": "G", "name": "gout"}]
    with pytest.raises(KnowlinkError, match="already here"):
        Linker.build(linker.path, kb, lang="en")
    with pytest.raises(InputError):
        Linker.build(linker.path, [*kb, {"id": "no name"}], lang="en", overwrite=True)
    assert linker.info()["entities"] == 7
    Linker.build(linker.path, kb, lang="en", overwrite=True).close()
    assert answers(linker, "[gout] and [warfarin]") == ["G", None] and linker.generation == 2
    assert len(list(linker.path.glob("encoder-*"))) == 1


def test_a_folder_of_other_things_is_never_overwritten(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(KnowlinkError, match="is no index"):
        Linker.build(tmp_path, EXAMPLES / "kb.jsonl", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_a_later_format_is_refused(linker):
    with closing(sqlite3.connect(linker.path / "knowlink.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(KnowlinkError, match="format 99"):
        Linker.open(linker.path)


def test_damage_is_named(build, big_kb):
    path = build(big_kb).path
    next(path.glob("rows-*")).unlink()
    with pytest.raises(KnowlinkError, match="damaged or missing"):
        Linker.open(path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_only_the_owner_can_read_an_index(build, big_kb):
    path = build(big_kb).path
    assert {each.stat().st_mode & 0o077 for each in [path, *path.rglob("*")]} == {0}


def test_writers_in_several_processes_lose_nothing(linker, tmp_path):
    files = [write(tmp_path / f"{name}.jsonl", [doc(f"About [{name}].", name)]) for name in invented_names(3)]
    writers = [subprocess.Popen([*COMMAND, "add", linker.path, "--corpus", file]) for file in files]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert [answers(linker, f"About [{name}].")[0] for name in invented_names(3)] == invented_names(3)


def test_a_copied_index_needs_no_cache_or_network(clinic, tmp_path):
    copy = shutil.copytree(clinic.path, tmp_path / "a copy?#%")
    offline = os.environ | {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    assert '"entity":"warfarin"' in run("link", copy, "-", input="He takes Coumadin.", env=offline).stdout
    assert not (tmp_path / "cache").exists()
