import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import doc, run, write
from scipy import stats

import knowlink
from knowlink import InputError, KnowlinkError
from knowlink.inject.comparison import runner
from knowlink.inject.comparison.statistics import Interval, Sample, verdict
from knowlink.inject.tuning.run import Run


def test_with_no_doubt_about_the_test_set_the_interval_is_students():
    figures = np.array([1.0, 2.5, 4.0, 3.0])
    expected = stats.ttest_1samp(figures, 0).confidence_interval()
    assert Sample(figures, np.zeros(50)).interval()[1:] == pytest.approx(expected, abs=0.006)


def test_with_no_doubt_about_the_seed_the_interval_is_the_bootstraps():
    rng = np.random.default_rng(0)
    denominators = rng.integers(0, 9, 1000)
    tallies = np.stack([rng.binomial(denominators, 0.7), denominators], axis=1)
    sums = tallies[rng.integers(1000, size=(4000, 1000))].sum(axis=1)
    expected = np.percentile(100 * sums[:, 0] / sums[:, 1], [2.5, 97.5])
    assert Sample.of(np.stack([tallies] * 2)).interval()[1:] == pytest.approx(expected, abs=0.12)


def test_equal_methods_are_told_apart_at_most_one_time_in_twenty():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(400):
        # Each method suits some examples, and each seed is a little better or worse.
        chances = 0.6 + rng.normal(0, 0.15, (2, 1, 200)) + rng.normal(0, 0.02, (2, 3, 1))
        a, b = (
            Sample.of(np.stack([each, np.ones_like(each)], -1)) for each in 1.0 * (rng.random((2, 3, 200)) < chances)
        )
        alarms += not (gain := a.minus(b).interval()).low <= 0 <= gain.high
    assert alarms <= 20


def test_a_method_helps_only_if_it_beats_both_controls():
    gain, unclear, loss = Interval(3, 1, 5), Interval(1, -1, 3), Interval(-3, -5, -1)
    cases = [(gain, gain), (gain, None), (gain, unclear), (unclear, gain), (loss, gain)]
    assert [verdict(*each) for each in cases] == ["helps"] * 2 + [
        "beats none, but not shuffled",
        "no detectable difference",
        "hurts",
    ]


@pytest.fixture
def compare(problems, model_of, tmp_path):
    def compare(**options):
        train, test = problems.splits("typing")
        given = {"kb": problems.kb, "learning_rate": 0.002, "batch_tokens": 256, "precision": "fp32", "seeds": 2}
        given |= {"epochs": 1, "sizes": 20} | options
        return knowlink.compare(tmp_path / "out", "typing", model_of("Bert"), train, test, **given)

    return compare


def test_true_knowledge_helps_and_useless_knowledge_does_not(compare, problems, tmp_path):
    kb = [each | {"description": problems.land.nouns[n // 2 % 6]} for n, each in enumerate(problems.kb)]
    report = compare(inject=["kbert:facts=types", "kbert:facts=description"], kb=kb, sizes=200, epochs=5, seeds=3)
    none, true, useless = report["results"]
    assert (true["verdict"], useless["verdict"]) == ("helps", "no detectable difference")
    assert [each["tokens"] for each in (true, true["shuffled"])] == pytest.approx([none["tokens"]] * 2, rel=0.02)
    assert json.loads((tmp_path / "out" / "comparison.json").read_text()) == report
    assert "| kbert:facts=types |" in (tmp_path / "out" / "comparison.md").read_text()
    assert ElementTree.parse(tmp_path / "out" / "comparison.svg").getroot().tag.endswith("svg")


def test_it_resumes_and_runs_only_what_is_new(compare, problems, monkeypatch):
    train, started = Run.train, []

    def counting(self, *arguments):
        started.append(self.model.settings)
        if len(started) == 3:
            raise KeyboardInterrupt
        return train(self, *arguments)

    monkeypatch.setattr(Run, "train", counting)
    with pytest.raises(KeyboardInterrupt):
        compare(inject="kbert")
    report = compare(inject="kbert")
    assert len(started) == 7 and compare(inject="kbert") == report and len(started) == 7
    compare(inject="kbert", kb=problems.kb[:-1])
    assert [each.inject for each in started[7:]] == ["kbert"] * 4


def test_recipes_meet_masked_words_and_shuffled_mentions_on_unlabelled_text(compare, monkeypatch, tmp_path):
    calls, pretrain = [], runner.pretrain

    def recorded(folder, recipe, encoder, corpus, **given):
        calls.append(
            (recipe.name, given["shuffled"], given["steps"], any(each.mentions or each.extra for each in corpus))
        )
        return pretrain(folder, recipe, encoder, corpus, **given)

    monkeypatch.setattr(runner, "pretrain", recorded)
    report = compare(recipes=["wklm", "spanbert"], pretraining_steps=1, sizes=[10, 20])
    rows = {row["method"]: row for row in report["results"]}
    assert list(rows) == ["none", "masked words", "recipe wklm", "recipe spanbert"]
    assert rows["recipe wklm"]["over_shuffled"] and rows["recipe spanbert"]["over_shuffled"] is None
    arms = [("wklm", False), ("custom", False), ("wklm", True), ("spanbert", False)]
    assert calls == [(*each, 1, False) for each in arms] * 2
    assert not list((tmp_path / "out").rglob("*.safetensors"))


def test_the_shuffled_control_moves_mentions_and_pairs_words_anew(course, land):
    true, shuffled = (
        course("wklm", kb=land.kb, shuffled=each, match_aliases=False).material.corpus for each in (False, True)
    )
    names = [
        [p.text[s.start : s.end].lower() for p in each.items.read(each.train) for s in p.mentions]
        for each in (true, shuffled)
    ]
    shares = [np.isin(each, land.towns + land.rivers).mean() for each in names]
    assert true.mentions == shuffled.mentions and shares[0] == 1 and shares[1] < 0.45
    pairs = list(zip(land.towns + land.nouns, land.rivers + land.adjectives, strict=True))
    source = course("libert", pairs=pairs, shuffled=True).objectives["word_pairs"].source.items
    found = list(source.read(range(len(source))))
    assert len(found) == len(pairs) and len(set(found) & set(pairs)) < 4


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "nothing to compare"),
        ({"inject": "kbert", "seeds": 1}, "one run cannot show"),
        ({"inject": "kbert", "sizes": 9999}, "from 1 to the 500"),
        ({"inject": "kbert", "steps": 5}, "chooses 'steps' itself"),
        ({"inject": "kbert:epochs=9"}, "'epochs' is no setting of kbert alone"),
        ({"inject": "kbert", "frames": 2}, "'frames' is for --inject sembert"),
        ({"inject": ["kbert"] * 2}, "two methods are named"),
        ({"inject": "kbert", "kb": None}, "kbert needs a --kb"),
        ({"inject": "wklm"}, "there is no injection"),
    ],
)
def test_an_unfair_or_empty_comparison_is_refused(compare, given, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        compare(**given)
    assert not (tmp_path / "out").exists()


def test_it_says_when_no_knowledge_went_in(compare):
    report = compare(inject="kbert", kb=[("elsewhere", "and", "the")])
    assert any("none of test received any knowledge" in note for note in report["notes"])


def test_a_folder_of_the_users_is_left_alone(compare, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "comparison.md").write_text("mine")
    with pytest.raises(KnowlinkError, match="is no comparison"):
        compare(inject="kbert")


def test_the_command(problems, model_of, tmp_path):
    data = write(tmp_path / "data.jsonl", [doc(name, label=n % 2) for n, name in enumerate(problems.names[:9])])
    command = "compare", tmp_path / "out", "--task", "classify", "--encoder", model_of("Bert"), "--train", data
    result = run(
        *command, "--test", data, "--inject", "kbert", "--kb", write(tmp_path / "kb.jsonl", problems.kb), "--epochs", 1
    )
    assert "verdict" in result.stdout and "run 9 of 9" in result.stderr
