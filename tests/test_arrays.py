import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from knowlink.data.arrays import Runs, best_of_groups, matching
from knowlink.link.rank.context import best_rival

items = st.lists(st.tuples(st.integers(0, 4), st.integers(-8, 8).map(lambda n: n / 4)), min_size=1)


@given(items, st.integers(1, 4))
def test_best_of_groups_matches_sorting(pairs, count):
    expected = [
        place
        for group in range(5)
        for place in sorted((n for n, pair in enumerate(pairs) if pair[0] == group), key=lambda n: -pairs[n][1])[:count]
    ]
    assert best_of_groups(*np.array(pairs).T, count).tolist() == expected


@given(st.lists(st.integers(0, 5)).map(sorted), st.lists(st.integers(0, 6)))
def test_matching_is_a_join(ordered, wanted):
    expected = [(w, o) for w, left in enumerate(wanted) for o, right in enumerate(ordered) if left == right]
    assert list(zip(*matching(np.array(ordered, int), np.array(wanted, int)), strict=True)) == expected


@given(items.map(lambda pairs: sorted(pairs, key=lambda pair: pair[0])))
def test_best_rival_is_the_best_of_the_others(pairs):
    groups, values = np.array(pairs).T
    expected = [
        max((v for m, (g, v) in enumerate(pairs) if g == group and m != n), default=-np.inf)
        for n, (group, _) in enumerate(pairs)
    ]
    assert best_rival(Runs(groups), values.copy()).tolist() == expected
