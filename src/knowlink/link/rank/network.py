"""A network with one hidden layer, over named signals."""

from collections.abc import Callable, Mapping
from functools import cached_property

import msgspec
import numpy as np

from knowlink.data.arrays import Array, Runs

# From scores to the loss, and its gradient.
Loss = Callable[[Array], tuple[float, Array]]


class Network(msgspec.Struct, dict=True):
    """`weights` has a row for each of `inputs` and one for the bias; its last column skips the hidden layer."""

    inputs: list[str]
    weights: list[list[float]]
    output: list[float]

    @classmethod
    def blank(cls, inputs: list[str], hidden: int) -> Network:
        """Make a network that scores everything 0, and from which fitting can start."""
        weights = np.random.default_rng(0).normal(0, 0.5 / len(inputs) ** 0.5, (len(inputs) + 1, hidden + 1))
        weights[:, -1] = 0
        return cls(inputs, weights.tolist(), [0.0] * hidden)

    @classmethod
    def logistic(cls, odds: Mapping[str, float], bias: float) -> Network:
        """Make a network with no hidden layer, from each signal's log-odds."""
        return cls(list(odds), [[weight] for weight in [*odds.values(), bias]], [])

    def matrix(self, signals: Mapping[str, Array], precision: type = np.float64) -> Array:
        """Arrange the signals that this network reads: (inputs + 1, items)."""
        columns = [signals[name] for name in self.inputs]
        return np.array([*columns, np.ones(len(columns[0]))], precision)

    def __call__(self, signals: Mapping[str, Array]) -> Array:
        """Score each item. Double precision keeps the batch's effect on rounding far below what is reported."""
        return _forward(*self._arrays, self.matrix(signals))[0]

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.weights), np.array(self.output)

    def widened(self, inputs: list[str]) -> Network:
        """Return the same network with further inputs, which as yet count for nothing."""
        *weights, bias = self.weights
        return Network(self.inputs + inputs, [*weights, *([0.0] * len(bias) for _ in inputs), bias], self.output)

    def holding(self, values: Mapping[str, float]) -> Network:
        """Return the network that scores as this one does at these values of some signals, whatever they are."""
        rows = dict(zip(self.inputs, self.weights, strict=False))
        bias = sum(
            (values[name] * np.array(rows.pop(name)) for name in values if name in rows), np.array(self.weights[-1])
        )
        return Network(list(rows), [*rows.values(), bias.tolist()], self.output)

    def scaled(self, factor: float) -> Network:
        """Return the network whose scores are this one's times a factor."""
        weights = [[*row[:-1], factor * row[-1]] for row in self.weights]
        return Network(self.inputs, weights, [factor * weight for weight in self.output])

    def fitted(self, signals: Mapping[str, Array], loss: Loss, stiffness: float, steps: int) -> Network:
        """Minimise the loss plus `stiffness` / 2 times the squared distance from this network's weights."""
        from scipy.optimize import minimize  # Slow to import, and linking does not need it.

        matrix, shape = self.matrix(signals, np.float32), np.shape(self.weights)
        start = np.concatenate([np.ravel(self.weights), self.output])

        def unpack(flat: Array) -> tuple[Array, Array]:
            return flat[: shape[0] * shape[1]].reshape(shape), flat[shape[0] * shape[1] :]

        def objective(flat: Array) -> tuple[float, Array]:
            weights, output = unpack(flat.astype(np.float32))
            scores, hidden = _forward(weights, output, matrix)
            value, slopes = loss(scores.astype(np.float64))
            slopes = slopes.astype(np.float32)
            output_gradient = hidden @ slopes
            np.square(hidden, out=hidden)
            np.subtract(1, hidden, out=hidden)
            hidden *= slopes
            gradient = np.column_stack([matrix @ hidden.T * output, matrix @ slopes])
            shift = flat - start
            return value + stiffness / 2 * shift @ shift, np.append(gradient, output_gradient) + stiffness * shift

        weights, output = unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": steps}).x)
        return Network(self.inputs, weights.round(5).tolist(), output.round(5).tolist())


def _forward(weights: Array, output: Array, matrix: Array) -> tuple[Array, Array]:
    sums = weights.T @ matrix
    hidden = np.tanh(sums[:-1], out=sums[:-1])
    return output @ hidden + sums[-1], hidden


def softmax(groups: Runs, scores: Array) -> Array:
    """Turn scores into probabilities within each run."""
    odds = np.exp(scores - groups.max(scores)[groups.of])
    return odds / groups.sum(odds)[groups.of]


def sigmoid(scores: Array) -> Array:
    """Turn log-odds into probabilities."""
    return 0.5 + 0.5 * np.tanh(scores / 2)


def choice_loss(groups: Runs, right: Array, weights: Array, offset: Array | float = 0) -> Loss:
    """Cross-entropy of choosing one item of each run, where any of the `right` ones will do."""

    def loss(scores: Array) -> tuple[float, Array]:
        chances = softmax(groups, scores + offset)
        won = np.maximum(groups.sum(chances * right), 1e-300)
        return float(-weights @ np.log(won)), weights[groups.of] * chances * (1 - right / won[groups.of])

    return loss


def binary_loss(truth: Array, weights: Array) -> Loss:
    """Cross-entropy of a yes or no for each item."""
    return lambda scores: (weights @ (np.logaddexp(0, scores) - truth * scores), weights * (sigmoid(scores) - truth))
