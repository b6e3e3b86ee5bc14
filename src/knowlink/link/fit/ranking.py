"""Fit the networks that rank outcomes, and the gate between the quick and the full one."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.arrays import Array, Runs
from knowlink.link.fit.examples import Examples, Marked
from knowlink.link.rank.model import Model
from knowlink.link.rank.network import Network, binary_loss, choice_loss, softmax
from knowlink.link.rank.shortlist import Signals
from knowlink.link.rank.stages import doubt_signals, full_chances, leaders, quick_chances, with_quick_belief
from knowlink.link.store.entries import NIL
from knowlink.link.threads import serial_blas

# What the mentions that skip stage 3 may lose by it, net, and how many of them it may be that would have changed.
_TOLERATED_LOSS = 0.001
_TOLERATED_CHANGES = 0.002
_TOLERATED_SHARE_OF_CHANGES = 0.15
_HIGHEST_THRESHOLD = -1.5
# Stage 3 costs a mention over twenty times what the others do. Past this share of the mentions, it must earn that.
_FREE_SHARE = 0.01
_LEAST_GAIN_A_PASS = 1 / 25
_LEAST_TRUST = 0.1
_PRESUMED_GAIN = 3
_EXAMPLES_A_BLOCK = 50


class Effort(NamedTuple):
    """How far a fit may stray from the model that it starts from, and how long it runs.

    A `thrifty` gate gives up small gains of stage 3 that would take most of the time.
    """

    quick_stiffness: float = 20
    full_stiffness: float = 100
    gate_stiffness: float = 5
    steps: int = 50
    thrifty: bool = False


def fit_ranking(start: Model, examples: Examples, effort: Effort) -> Model:
    """Fit the quick network, then the full one on top of it, then the gate."""
    (quick, right), full, times, weight = examples
    with progress.task("Fitting"), serial_blas():
        loss = choice_loss(Runs(quick.site), right, weight)
        model = replace(start, quick=start.quick.fitted(quick.signals, loss, effort.quick_stiffness, effort.steps))
        chances = quick_chances(model, quick)
        before = verdicts(examples.quick, chances)
        model.full = _fit_full(model, full, with_quick_belief(quick, chances, full.outcomes), weight, before, effort)

        gains = verdicts(full, full_chances(model, quick, chances, full.outcomes)) - before
        doubts, changes = doubt_signals(quick, chances), np.abs(gains).max(axis=0)
        model.gate = start.gate.fitted(doubts, binary_loss(changes, weight), effort.gate_stiffness, effort.steps)
        odds = model.gate(doubts)
        model.threshold = _threshold(odds, gains * times / times.sum())
        if effort.thrifty:
            model.threshold = thrifty_threshold(odds, gains, times, model.threshold)
    return model


def verdicts(marked: Marked, chances: Array) -> Array:
    """Return (2, sites): whether the answer is right, and whether the best candidate is."""
    answer, candidate = leaders(marked.outcomes, chances)
    return np.stack([marked.right[answer], marked.right[candidate] & (marked.outcomes.entity[candidate] > NIL)]) * 1.0


def _fit_full(
    model: Model, full: Marked, belief: tuple[Signals, Array], weight: Array, before: Array, effort: Effort
) -> Network:
    """Fit the full network, and turn it down if, on examples that it has not seen, it breaks as much as it mends.

    Left at full strength, such a network would only shuffle answers, and send many mentions to the slow stage for it.
    """
    (signals, logs), sites = belief, Runs(full.outcomes.site)

    def fitted(weights: Array, steps: int = Effort().steps) -> Network:
        loss = choice_loss(sites, full.right, weights, logs)
        return model.full.fitted(signals, loss, effort.full_stiffness, steps)

    odd = np.arange(len(weight)) // _EXAMPLES_A_BLOCK % 2 == 1
    held_out = np.where(odd[sites.of], fitted(weight * ~odd)(signals), fitted(weight * odd)(signals))
    gains = (verdicts(full, softmax(sites, logs + held_out)) - before) * weight
    standard_errors = ((gains.sum(axis=1) + _PRESUMED_GAIN) / np.sqrt((gains**2).sum(axis=1) + 1)).max()
    return fitted(weight, effort.steps).scaled(float(np.clip(standard_errors - 1.5, _LEAST_TRUST, 1)))


def _threshold(odds: Array, gains: Array) -> float:
    """Return the highest threshold at which the mentions below it lose next to nothing by skipping stage 3."""
    order = np.argsort(odds)
    lost = np.cumsum(gains[:, order], axis=1).max(axis=0)
    changed = np.cumsum(np.abs(gains[:, order]).max(axis=0))
    tolerated = max(_TOLERATED_CHANGES, _TOLERATED_SHARE_OF_CHANGES * changed[-1])
    beyond = np.flatnonzero((lost > _TOLERATED_LOSS) | (changed > tolerated))
    # However rare changes were, a mention with a fair chance of one goes on.
    return min(float(odds[order[beyond[0]]]), _HIGHEST_THRESHOLD) if len(beyond) else _HIGHEST_THRESHOLD


def thrifty_threshold(odds: Array, gains: Array, times: Array, threshold: float) -> float:
    """Raise a threshold past the mentions whose gain is not worth their passes, if they are not too few to tell."""
    order = np.argsort(odds)
    order = order[(odds[order] >= threshold) & (np.cumsum(times[order]) <= (1 - _FREE_SHARE) * times.sum())]
    gained, changed = gains[:, order].mean(axis=0) * times[order], np.abs(gains[:, order]).max(axis=0) * times[order]
    # Which changes were for the better is mostly noise, so each is taken to gain what they do on average.
    saved = np.cumsum(_LEAST_GAIN_A_PASS * times[order] - changed * gained.sum() / max(changed.sum(), 1))
    return float(odds[order[saved.argmax()]]) if (saved > _PRESUMED_GAIN).any() else threshold
