import csv
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main
from helpers import EXAMPLES, ROOT, doc

import knowlink
from knowlink.cli.commands import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def tutorial(number, tmp_path):
    """Run a tutorial's commands in a copy of the examples, and return what they print."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    script = blocks((ROOT / "docs/tutorials.md").read_text().split("\n## ")[number], "sh").replace("8000", port)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "printed").open("w") as printed:
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, stdout=printed, start_new_session=True
        )
        try:
            assert shell.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return (tmp_path / "printed").read_text()


def test_the_tutorial_of_the_spreadsheet(tmp_path):
    pytest.importorskip("fastapi", reason="needs the serve extra")
    tutorial(1, tmp_path)
    rows = csv.DictReader((tmp_path / "links.csv").read_text("utf-8-sig").splitlines())
    assert {("MS", "multiple sclerosis"), ("AF", "atrial fibrillation")} < {
        (row["mention"], row["name"]) for row in rows
    }


def test_the_tutorial_of_two_wikipedias(tmp_path):
    pytest.importorskip("fastapi", reason="needs the serve extra")
    assert '"start":17,"end":23,"entity":"Q597"' in tutorial(2, tmp_path)


def test_the_tutorial_of_the_verdict(tmp_path):
    pytest.importorskip("accelerate", reason="needs the train extra")
    assert '"start":' in tutorial(3, tmp_path)
    table = (tmp_path / "trial/comparison.md").read_text()
    assert "kbert" in table and "every run scored 0" not in table


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md", "docs/spacy.md"])
def test_python_examples_run(page, linker, tmp_path, monkeypatch, capsys):
    if "spacy" in page:
        pytest.importorskip("spacy", reason="needs the spacy extra")
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "examples"))
    if "usage" not in page:
        shutil.copytree(linker.path, "clinic")
    exec(blocks((ROOT / page).read_text(), "python"), {})
    assert re.search(r"COLD cold 0\.\d|Coumadin warfarin 0\.\d", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_their_options(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", text := page.read_text()):
        other = page.parent / target if target else page
        assert other.exists()
        headings = re.findall("^#+ (.*)", other.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"knowlink (\w+) (.*)", blocks(text, "sh").replace("\\\n", "")):
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest)) <= {o for p in commands[name].params for o in p.opts}


def test_the_api_page_has_every_public_name_and_each_help_an_example():
    names = {*knowlink.__all__, *knowlink._LAZY, *(name for name in vars(knowlink.Linker) if name[0] != "_")}
    assert names <= set(
        re.findall(r"[`.](\w+)[`(.]", (ROOT / "docs/api.md").read_text().replace("`Linker.", "`Linker` `"))
    )
    assert all(f"knowlink {name} " in each.epilog for name, each in typer.main.get_command(app).commands.items())


def test_a_notebook_shows_links_and_no_markup(clinic):
    shown = clinic.link(doc("<b>He</b> takes [Coumadin] for [<i>]."))._repr_html_()
    assert (
        re.search(r'title="warfarin warfarin 0\.\d\d">Coumadin</mark>', shown)
        and "<b>" not in shown
        and "<i>" not in shown
    )
    assert "and 50 more" in knowlink.Document.from_dict(doc("[a] " * 150))._repr_html_()


def test_a_notebook_shows_mentions_scores_and_reports(clinic):
    assert ">warfarin</td>" in clinic.link("He takes Coumadin.").mentions[0]._repr_html_()
    tagged = knowlink.Mention(0, 4, type="<drug>", source="knowlink", text="Gout", extra={"score": 0.75})
    assert 'title="&lt;drug&gt; 0.75"' in knowlink.Document("a", "Gout", [tagged])._repr_html_()
    assert re.search(r">entities</td><td[^>]*>7</td>", clinic.info()._repr_html_())
    figures = clinic.evaluate(EXAMPLES / "labelled.jsonl")._repr_html_()
    assert ">indexed: accuracy<" in figures and "None" not in figures


def test_most_linked_needs_labels(build):
    with pytest.raises(knowlink.InputError, match="no labels"):
        build(EXAMPLES / "kb.jsonl", most_linked=2)
