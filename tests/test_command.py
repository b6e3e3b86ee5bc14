import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import COMMAND, EXAMPLES, doc, run, write

from knowlink import read_documents

NOTES = EXAMPLES / "notes.jsonl"


def test_a_pipe_a_file_and_python_agree(clinic, tmp_path):
    expected = [document.to_dict() for document in clinic.link_many(read_documents(NOTES))]
    piped = run("link", clinic.path, "-", input=NOTES.read_text())
    assert ([json.loads(line) for line in piped.stdout.splitlines()], piped.stderr) == (expected, "")
    assert run("link", clinic.path, NOTES, "-o", tmp_path / "out.jsonl.gz").stdout == ""
    assert [document.to_dict() for document in read_documents(tmp_path / "out.jsonl.gz")] == expected
    assert "echocardiogram" not in piped.stdout
    assert "brain scan" not in run("link", clinic.path, NOTES, "--show").stdout
    assert "brain scan" in run("link", clinic.path, NOTES, "--snippets").stdout


def test_the_other_commands_report_json(linker, tmp_path):
    def report(command, *arguments):
        return json.loads(run(command, linker.path, *arguments, "--json").stdout)

    assert report("add", "--corpus", EXAMPLES / "correction.jsonl")["labels"] == 1
    assert report("remove", "--document", "note-4", "--entity", "af")["labels"] == 2
    assert report("calibrate") == {"calibrated_on": 0}
    assert report("info")["entities"] == 6
    assert report("nearest", "Coumadin", "--candidates", "1")["candidates"][0]["score"] == 1
    assert report("evaluate", write(tmp_path / "gold.jsonl", [doc("On [Coumadin].", "warfarin")]))["accuracy"] == 100


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_shows_marked_text_and_no_control_codes_of_the_users(clinic, tmp_path):
    (tmp_path / "note.txt").write_text("[bold]He takes warfarin.\x1b]0;title\x07")
    ours, theirs = os.openpty()
    environment = os.environ | {"NO_COLOR": "1", "COLUMNS": "200", "TERM": "dumb"}
    with subprocess.Popen([*COMMAND, "link", clinic.path, tmp_path / "note.txt"], stdout=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    assert b"[bold]He takes warfarin[warfarin]." in shown
    assert b"\x1b]" not in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("link {index} broken.jsonl -o out.jsonl", "broken.jsonl:2: expected one JSON object"),
        ("link {index} absent.jsonl -o out.jsonl", "absent.jsonl: No such file"),
        ("link {index} good.jsonl -o nowhere/out.jsonl", "nowhere/out.jsonl: cannot write"),
        ("link {index} good.jsonl -o good.jsonl", "good.jsonl: this is the input too"),
        ("link {index} good.jsonl -o {index}/knowlink.sqlite", "this is a part of"),
        ("calibrate {index} --dev good.jsonl", "good.jsonl: calibrating takes at least 50 labels"),
        ("link . good.jsonl", "this is no index"),
        ("index new --kb empty.jsonl", "empty.jsonl: the knowledge base is empty"),
        ("index new --kb good.jsonl", "good.jsonl:1: bad entity: Object missing required field `name`"),
        ("index new", "nothing to index"),
        ("index new --corpus good.jsonl --encoder no/such-model", "encoder 'no/such-model'"),
        ("index new --corpus good.jsonl --encoder .", "encoder '.'"),
        ("add {index} --corpus unlabelled.jsonl", "unlabelled.jsonl:1: no document has labels"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(linker, tmp_path, arguments, message):
    (work := tmp_path / "work").mkdir()
    good = write(work / "good.jsonl", [doc("On [warfarin].", "warfarin")])
    write(work / "unlabelled.jsonl", [doc("On [warfarin].")])
    (work / "broken.jsonl").write_text(good.read_text() + "{oops\n")
    (work / "empty.jsonl").touch()
    before = set(work.iterdir())
    result = run(*arguments.format(index=linker.path).split(), cwd=work, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert set(work.iterdir()) == before


def test_bad_usage_exits_with_2(clinic):
    assert run("add", clinic.path).returncode == 2


def test_a_closed_pipe_is_quiet(clinic, tmp_path):
    many = write(tmp_path / "many.jsonl", [doc("On [warfarin].")] * 2000)
    with subprocess.Popen(
        [*COMMAND, "link", clinic.path, many], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_indexing_and_linking_never_import_torch(tmp_path):
    script = "import sys, knowlink; knowlink.Linker.build(*sys.argv[1:], lang='en').link('MS')"
    script += "; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "index", EXAMPLES / "kb.jsonl"]).returncode == 0


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_the_demo_shows_a_correction_carrying_over():
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "200"}
    before, after = subprocess.check_output(["sh", EXAMPLES / "demo.sh"], env=environment, text=True).split(
        "Correct it"
    )
    assert all(link in before for link in ("MS[mitral-stenosis]", "MS[ms]", "gout[NIL]", "COLD[cold]"))
    assert all(link in after for link in ("COLD[copd]", "cold[cold]"))
