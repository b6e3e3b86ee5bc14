import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch", reason="needs the train extra")

from knowlink.train.losses import Auxiliary, Softmax, cosines, unit  # noqa: E402
from knowlink.train.pairs import NEGATIVE_USES, NONE, balanced, mine, sample_pairs  # noqa: E402
from knowlink.train.probe import mean_reciprocal_rank  # noqa: E402


def vectors(count, seed=0):
    return unit(torch.randn(count, 8, generator=torch.Generator().manual_seed(seed)))


@pytest.mark.parametrize("size", [1, 2, 7])
def test_equal_scores_of_distinct_entities_cost_the_log_of_the_batch(size):
    same = unit(torch.ones(size, 8))
    assert Softmax().in_batch(same, same, torch.arange(size)).item() == pytest.approx(math.log(size), abs=1e-5)


def test_in_batch_loss_is_cross_entropy_on_cosines_times_twenty():
    rows, columns = vectors(6), vectors(6, 1)
    expected = torch.nn.functional.cross_entropy(20 * rows @ columns.T, torch.arange(6))
    assert Softmax().in_batch(rows, columns, torch.arange(6)).item() == pytest.approx(expected.item(), rel=1e-5)


def test_an_entitys_other_columns_are_masked():
    same = unit(torch.ones(4, 8))
    loss = Softmax().in_batch(same, same, torch.tensor([0, 0, 0, 1]))
    assert loss.item() == pytest.approx((3 * math.log(2) + math.log(4)) / 4, abs=1e-5)


def test_a_loss_without_targets_is_zero_and_has_no_gradient():
    rows, none = vectors(3).requires_grad_(), torch.zeros(3, 3, dtype=torch.bool)
    loss = Softmax()(cosines(rows, rows), none, ~none) + Auxiliary()(rows[:0, 0], rows[:0, 0])
    loss.backward()
    assert loss.item() == 0
    assert not rows.grad.any()


def test_auxiliary_loss_is_binary_cross_entropy():
    auxiliary = Auxiliary()
    chance = [1 / (1 + math.exp(-(auxiliary.log_scale.exp() * c + auxiliary.bias).item())) for c in (0.9, 0.7, 0.2)]
    expected = -(math.log(chance[0]) + math.log(1 - chance[1]) + math.log(1 - chance[2])) / 3
    assert auxiliary(torch.tensor([0.9]), torch.tensor([0.7, 0.2])).item() == pytest.approx(expected, rel=1e-5)


def test_cosines_keep_their_precision_under_bf16():
    with torch.autocast("cpu", torch.bfloat16):
        found = cosines(vectors(5), vectors(5, 1))
    assert torch.equal(found, vectors(5) @ vectors(5, 1).T)


@given(st.lists(st.integers(0, 4), max_size=30), st.integers(1, 40))
def test_pairs_are_distinct_capped_and_of_one_entity(entities, cap):
    pairs = [frozenset(pair) for pair in sample_pairs(np.array(entities, int), cap, np.random.default_rng(0)).tolist()]
    assert len(set(pairs)) == len(pairs)
    remaining = set(pairs)
    for entity in set(entities):
        every = set(map(frozenset, itertools.combinations([n for n, e in enumerate(entities) if e == entity], 2)))
        assert len(remaining & every) == min(cap, len(every))
        remaining -= every
    assert not remaining


def test_pairs_of_a_million_mentions_are_not_listed():
    assert sample_pairs(np.zeros(10**6, int), 5, np.random.default_rng(0)).shape == (5, 2)


def test_mining_equals_a_plain_search_and_never_finds_the_query_itself():
    every, entities, rows = vectors(40), np.append(np.arange(39) % 8, 8), np.arange(40)
    wrong, nearest = mine(every, rows, entities, every, rows, entities)
    for row in rows:
        order = sorted(rows, key=lambda other: -float(every[row] @ every[other]))
        assert wrong[row].tolist() == [other for other in order if entities[other] != entities[row]][:10]
        assert nearest[row] == next((o for o in order if entities[o] == entities[row] and o != row), NONE)


def test_an_entity_is_a_negative_only_in_proportion_to_its_positive_uses():
    positives = np.array([0] * 100 + [1] * 2 + [2])
    mined = np.array([[1, 2, 3]] * 100 + [[0, NONE, NONE]] * 3)
    chosen = balanced(mined, np.arange(4), positives, np.random.default_rng(0))
    assert np.bincount(chosen[chosen != NONE], minlength=4).tolist() == [3, 2 * NEGATIVE_USES, NEGATIVE_USES, 0]


def test_reciprocal_ranks_go_by_each_entitys_best_row():
    rows = unit(torch.tensor([[1, 0.1], [1, 0.2], [1, 0.3], [1, 0.4]]))
    queries = unit(torch.tensor([[1.0, 0]] * 2))
    assert mean_reciprocal_rank(queries, np.array([5, 7]), rows, np.array([5, 5, 7, 9])) == 75
