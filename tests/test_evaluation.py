import gzip
import json
import subprocess
import sys

import pytest
from helpers import EXAMPLES, SHARED, doc, needs_shared, write

from knowlink import read_documents, write_documents


def test_figures_counted_by_hand(clinic):
    gold = [
        doc("He takes [warfarin] and [acetaminophen].", "warfarin", ["x", "paracetamol"]),
        doc("He has [COPD] and a [bicycle].", "af", None),
    ]
    figures = clinic.evaluate(gold)
    assert {name: figures[name] for name in ("accuracy", "recall@10", "new_surface", "unseen_entity", "ambiguous")} == {
        "accuracy": 66.67,
        "recall@10": 100,
        "new_surface": 50,
        "unseen_entity": 0,
        "ambiguous": None,
    }
    assert (figures["open_world"], figures["end_to_end_f1"], figures["mentions"]) == (75, 66.67, 4)


def test_indexed_documents_are_scored_apart_whatever_their_id(clinic):
    copies = [each.to_dict() | {"id": f"copy of {each.id}"} for each in read_documents(EXAMPLES / "labelled.jsonl")]
    figures = clinic.evaluate([*copies, doc("He has [COPD].", "af")])
    assert (figures["documents"], figures["accuracy"]) == (1, 0)
    assert (figures["indexed"]["documents"], figures["indexed"]["accuracy"]) == (6, 100)


def test_unmarked_text_of_an_incomplete_document_is_not_held_against_detection(clinic):
    scores = [
        clinic.evaluate([doc("He takes [warfarin] and paracetamol.", "warfarin", complete=complete)], detect=True)
        for complete in (True, False)
    ]
    assert [each["end_to_end_f1"] for each in scores] == [66.67, 100]


@needs_shared
@pytest.mark.parametrize("detect", [False, True])
def test_figures_equal_the_independent_scorers(build, tmp_path, detect):
    documents = [each.to_dict() for each in read_documents(SHARED / "data/linking/ncbi/train.jsonl.gz")]
    for split, part in ("train", documents[:60]), ("test", documents[60:100]):
        (tmp_path / f"{split}.jsonl.gz").write_bytes(gzip.compress(write(tmp_path / split, part).read_bytes()))
    linker = build(corpus=documents[:60])
    write_documents(tmp_path / "linked.jsonl", linker.link_many(documents[60:100], detect=detect))
    command = [sys.executable, "-B", SHARED / "bench/score.py", tmp_path, tmp_path / "linked.jsonl"]
    theirs, ours = json.loads(subprocess.check_output(command)), linker.evaluate(documents[60:100], detect=detect)
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=0.011)
