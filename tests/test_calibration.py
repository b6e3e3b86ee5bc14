import random

import numpy as np
import pytest
from helpers import doc, invented_names
from scipy.optimize import approx_fprime

from knowlink.data.arrays import Runs
from knowlink.link.fit.ranking import thrifty_threshold
from knowlink.link.rank.network import Network, binary_loss, choice_loss, sigmoid

NAMES = invented_names(150)
KB = [{"id": name, "name": name} for name in NAMES]


def noisy(count, seed):
    """Documents in which a listed name means its entity only six times in ten, with nothing to tell when."""
    rng = random.Random(seed)
    names = rng.choices(NAMES, k=count)
    return [
        doc(f"Entry {seed}-{n} is on [{name}].", name if rng.random() < 0.6 else None) for n, name in enumerate(names)
    ]


@pytest.mark.parametrize("kind", ["choice", "binary"])
def test_loss_gradients_match_finite_differences(kind):
    scores, right = np.random.default_rng(0).normal(size=6), np.array([1, 0, 1, 0, 0, 1], bool)
    groups = Runs(np.array([0, 0, 0, 1, 1, 1]))
    loss = choice_loss(groups, right, np.array([1.0, 2.0])) if kind == "choice" else binary_loss(right, np.arange(6.0))
    assert loss(scores)[1] == pytest.approx(approx_fprime(scores, lambda each: loss(each)[0]), abs=1e-5)


def test_a_network_learns_what_no_linear_model_can_unless_held_stiff():
    a, b = np.random.default_rng(0).normal(size=(2, 500))
    signals, truth, blank = {"a": a, "b": b}, a * b > 0, Network.blank(["a", "b"], 8)
    loose, stiff = (blank.fitted(signals, binary_loss(truth, np.ones(500)), each, 200) for each in (0.01, 1e6))
    assert ((loose(signals) > 0) == truth).mean() > 0.95
    assert sigmoid(stiff(signals)) == pytest.approx(0.5, abs=0.01)


def test_a_held_signal_counts_as_if_it_had_that_value():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    network = Network.blank(["a", "b"], 3).fitted({"a": a, "b": b}, binary_loss(a > b, np.ones(50)), 0.1, 20)
    assert network.holding({"a": 0.7, "c": 1})({"b": b}) == pytest.approx(network({"a": np.full(50, 0.7), "b": b}))


def test_dev_makes_probabilities_honest_and_is_never_indexed(build):
    plain, fitted, test = build(KB), build(KB, dev=noisy(500, 1)), noisy(500, 2)
    assert plain.evaluate(test)["calibration_error"] > 20
    assert fitted.evaluate(test)["calibration_error"] < 8
    assert (fitted.info()["indexed_mentions"], fitted.info()["dev_documents"]) == (0, 500)


def test_edits_do_not_refit_but_calibrate_does_and_leaves_documents_out(build):
    linker = build(KB)
    linker.add(corpus=noisy(400, 1))
    assert linker.info()["calibrated_on"] == 0
    assert linker.calibrate() == linker.info()["calibrated_on"] == 400
    assert linker.evaluate(noisy(500, 2))["calibration_error"] < 10


def test_few_labels_and_machine_labels_leave_the_defaults(build):
    machine = noisy(200, 1)
    for document in machine:
        document["mentions"][0]["source"] = "knowlink"
    assert build(KB, machine + noisy(10, 2), dev=noisy(10, 3) + machine).info()["calibrated_on"] == 0


@pytest.mark.parametrize(
    ("mentions", "mended", "least", "most"),
    [(20_000, 0.01, 0.009, 0.03), (20_000, 0.2, 0.5, 0.5), (100, 0, 0.5, 0.5)],
    ids=["a small gain", "a large gain", "too few to tell"],
)
def test_the_gate_gives_up_only_gains_that_are_not_worth_their_passes(mentions, mended, least, most):
    rng = np.random.default_rng(0)
    odds, gains = rng.permutation(mentions) / mentions, (rng.random((2, mentions)) < mended) * 1.0
    assert least <= (odds >= thrifty_threshold(odds, gains, np.ones(mentions), 0.5)).mean() <= most
