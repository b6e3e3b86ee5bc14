"""Each page's examples, run from top to bottom in one folder. The models are tiny, and every run is cut short."""

import json
import logging
import re
import shlex
import shutil

import pytest
from helpers import ROOT, write
from msgspec.structs import replace
from test_probes import bear
from typer.testing import CliRunner

import knowlink
from knowlink.cli.commands import app
from knowlink.encode import export
from knowlink.train.loop import Loop

# What each page's examples leave behind.
RESULTS = {
    "training": ["tuned/training.json", "adapted/training.json", "clinic"],
    "pretraining": ["taught/taught.npy", "tuned/training.json", "custom/taught.npy"],
    "finetuning": ["tagged.jsonl", "diseases/knowledge/facts.json", "entailment/knowledge/roles"],
    "comparing": ["trial/comparison.svg"],
    "graphs": ["vectors/vectors.json", "kb-vectors/vectors.json", "drugs/vectors.json"],
    "probes": [],
}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def table(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture(autouse=True)
def levels(caplog):
    """Commands set these loggers' levels, and caplog puts them back."""
    for name in ("train", "graph", "inject.comparison", "inject.course"):
        caplog.set_level(logging.NOTSET, f"knowlink.{name}")


@pytest.fixture(scope="module")
def files(tmp_path_factory, land, problems):
    folder, (train, test) = tmp_path_factory.mktemp("files"), problems.splits("ner")
    known = [*land.kb, *problems.kb[:40]]
    # A recipe finds its mentions by name, and the knowledge base is kept small.
    train = [each | {"text": f"{each['text']} {land.towns[n % 8]}."} for n, each in enumerate(train)]
    pairs = [{"text": town, "text_pair": land.rivers[0], "label": n % 2} for n, town in enumerate(land.towns)]
    records = {"kb": land.kb, "diseases": known, "labelled": land.train[:12], "held-out": land.train[12:16]}
    records |= {"abstracts": [{"id": each["id"], "text": each["text"]} for each in land.train[16:40]]}
    records |= {
        "train": train,
        "dev": test[:5],
        "test": test[5:10],
        "propbank": problems.sentences(9, 0),
        "pairs": pairs,
    }
    for name, each in records.items():
        write(folder / f"{name}.jsonl", each)
    triples = [(town, "near", river) for town in land.towns for river in land.rivers]
    for name, rows in {"train": triples[2:], "dev": triples[:1], "test": triples[1:2]}.items():
        table(folder / f"{name}.tsv", rows)
    table(folder / "simlex.tsv", zip(land.towns, land.rivers, range(8), strict=True))
    table(folder / "wordings.tsv", [("lies_on", "[X] took [Y].")])
    (folder / "notes.txt").write_text("the port\n")
    bear(folder / "bear", land)
    return folder


@pytest.mark.parametrize("page", RESULTS)
def test_the_examples_run(page, files, land, model_of, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    # A folder comes before the hub's model of that name.
    for name in ["roberta-base", "google-bert/bert-base-uncased", *(["taught"] if page == "probes" else [])]:
        shutil.copytree(model_of("Bert"), name)
    monkeypatch.setattr(export, "default_encoder", lambda english: "roberta-base")
    begin = Loop.__init__
    monkeypatch.setattr(Loop, "__init__", lambda self, a, plan, *b: begin(self, a, replace(plan, steps=1), *b))
    if page == "pretraining":
        knowlink.Linker.build("clinic", land.kb, land.train[:12], encoder="roberta-base").close()
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, block in blocks:
        if language == "python":
            exec(block, {"__name__": "example"})
        elif not block.startswith("torchrun"):
            for line in block.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert (program, (done := command(*arguments)).exit_code) == ("knowlink", 0), done.output
    assert all((tmp_path / "work" / each).exists() for each in RESULTS[page])


def test_embed_and_probe_read_the_columns_that_are_named(land, model_of, tmp_path):
    rows = [(river, "near", town, n) for n, (town, river) in enumerate(zip(land.towns, land.rivers, strict=True))]
    file = table(tmp_path / "own.tsv", [("Fluss", "Art", "Ort", "Wert"), *rows])
    columns = "--column", "head=Ort", "--column", "relation=Art", "--column", "tail=1"
    assert command("embed", tmp_path / "vectors", "--triples", file, "--epochs", 1, *columns).exit_code == 0
    vectors = knowlink.Vectors.read(tmp_path / "vectors")
    assert (set(vectors.entity_ids), vectors.relation_ids) == ({*land.towns, *land.rivers}, ["near"])
    columns = "--column", "word1=Ort", "--column", "word2=Fluss", "--column", "similarity=Wert"
    figures = json.loads(command("probe", model_of("Bert"), "--similarity", file, "--json", *columns).stdout)
    assert figures == knowlink.probe(model_of("Bert"), similarity=[(b, a, n) for a, _, b, n in rows])
    with pytest.raises(knowlink.InputError, match=r"own.tsv:2: the row has no word2"):
        command("probe", model_of("Bert"), "--similarity", file, *columns[:2])


def test_train_refuses_both_steps_and_minutes(files, tmp_path):
    with pytest.raises(knowlink.InputError, match="give steps or minutes, not both"):
        command("train", tmp_path, "--kb", files / "kb.jsonl", "--steps", 1, "--minutes", 1)
