"""Confidence intervals that count both the luck of the seed and the luck of the test set."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from knowlink.data.arrays import Array

LEVEL = 0.95
HELPS, HURTS, NO_DIFFERENCE = "helps", "hurts", "no detectable difference"
NOT_OVER_SHUFFLED = "beats none, but not shuffled"


class Interval(NamedTuple):
    """An estimate, and its 95% confidence interval."""

    mean: float
    low: float
    high: float


class Sample(NamedTuple):
    """A figure for each seed, and how much each test example moves their mean."""

    figures: Array
    influences: Array

    @classmethod
    def of(cls, tallies: Array) -> Sample:
        """Take each example's numerator and denominator under each seed: (seeds, examples, 2)."""
        numerators, denominators = tallies[..., 0], tallies[..., 1]
        totals = np.maximum(denominators.sum(axis=1, keepdims=True), 1)
        shares = numerators.sum(axis=1, keepdims=True) / totals
        return cls(100 * shares[:, 0], 100 * ((numerators - shares * denominators) / totals).mean(axis=0))

    def minus(self, other: Sample) -> Sample:
        """Take the difference, seed by seed and example by example."""
        return Sample(self.figures - other.figures, self.influences - other.influences)

    def interval(self) -> Interval:
        """Add the two variances, and use Student's t with Satterthwaite's degrees of freedom."""
        seeds, examples = len(self.figures), max(2, len(self.influences))
        by_seed = self.figures.var(ddof=1) / seeds
        by_example = np.square(self.influences).sum() * examples / (examples - 1)
        reach, mean = 0.0, self.figures.mean()
        if (variance := by_seed + by_example) > 0:
            freedom = variance**2 / (by_seed**2 / (seeds - 1) + by_example**2 / (examples - 1))
            reach = stats.t.ppf((1 + LEVEL) / 2, freedom) * np.sqrt(variance)
        return Interval(*(round(float(each), 2) for each in (mean, mean - reach, mean + reach)))


def verdict(over_none: Interval, over_shuffled: Interval | None) -> str:
    """Say that a method helps only if it beats every control, and that it hurts if it loses to no knowledge."""
    if over_none.high < 0:
        return HURTS
    if over_none.low <= 0:
        return NO_DIFFERENCE
    return HELPS if not over_shuffled or over_shuffled.low > 0 else NOT_OVER_SHUFFLED
