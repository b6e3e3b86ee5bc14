import gzip
import json
import subprocess
import sys

import pytest
from helpers import EXAMPLES, SHARED, doc, needs_shared, run, write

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


def test_breakdowns_and_confusions_counted_by_hand(clinic):
    gold = [
        doc("He takes [warfarin] and [acetaminophen].", "warfarin", "paracetamol"),
        doc("[COPD], then [COPD].", "af", "af", lang="en-GB"),
    ]
    figures = clinic.evaluate(gold)
    counted = {
        key: {group: (each["mentions"], each["accuracy"]) for group, each in figures[key].items()}
        for key in ("by_language", "by_name", "by_times_labelled")
    }
    assert counted == {
        "by_language": {"en": (2, 100), "en-GB": (2, 0)},
        "by_name": {"seen": (1, 100), "new": (3, 33.33)},
        "by_times_labelled": {"0": (2, 0), "1": (2, 100)},
    }
    assert figures["confusions"] == [{"gold": "af", "answer": "copd", "mentions": 2, "text": "COPD"}]


def test_reliability_and_coverage_follow_from_the_answers(clinic, tmp_path):
    gold = [doc("He has [COPD], [MS], [MS], a [cold] and a [bicycle].", "af", "ms", "ms", "cold", None)]
    answered = clinic.link(gold[0]).mentions
    judged = [(m.probability, m.entity == g["entity"]) for m, g in zip(answered, gold[0]["mentions"], strict=True)]
    figures = clinic.evaluate(gold)
    assert {point["threshold"] for point in figures["coverage"]} == {chance for chance, _ in judged}
    for point in figures["coverage"]:
        kept = [right for chance, right in judged if chance >= point["threshold"]]
        assert (point["coverage"], point["precision"]) == (20 * len(kept), round(100 * sum(kept) / len(kept), 2))
    gap = sum(each["mentions"] * abs(each["probability"] - each["right"]) for each in figures["reliability"]) / 5
    assert gap == pytest.approx(figures["calibration_error"], abs=0.02)

    shown = run("evaluate", clinic.path, write(tmp_path / "gold.jsonl", gold), "--plot", tmp_path / "plot.svg").stdout
    assert all(heading in shown for heading in ("confusions", "stated %", "coverage %"))
    assert "Precision against coverage" in (tmp_path / "plot.svg").read_text()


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
