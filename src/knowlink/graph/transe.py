"""TransE (Bordes et al., 2013), as published and with a modern loss. A step touches only its own rows."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import torch
from msgspec import Meta
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from knowlink.data import taught
from knowlink.data.arrays import Array
from knowlink.graph.triples import Askers, Graph
from knowlink.graph.vectors import Vectors
from knowlink.train.settings import Positive, Seed

_NEGATIVES = 256
# Larger graphs need sharper scores to tell their entities apart.
_SCALE_A_NAT = 1.15
_LARGEST_BATCH, _FEWEST_STEPS = 2048, 300
_DEFAULTS: dict[str, dict[str, float]] = {
    "modern": {"dimensions": 256, "epochs": 30, "learning_rate": 0.7, "norm": 2},
    "2013": {"dimensions": 50, "epochs": 200, "learning_rate": 0.01, "norm": 1, "margin": 1},
}


class Settings(msgspec.Struct, kw_only=True):
    """How TransE is trained. What is None follows from the recipe.

    Attributes:
        recipe: `modern` has a softmax loss and inverse relations; `2013` is the paper's.
        minutes: The most time to take. A run that reaches it is not reproducible.
        norm: For `2013`: L1 or L2 distance.
        margin: For `2013`: by how much a true triple should be nearer than a corrupted one.
    """

    recipe: Literal["modern", "2013"] = "modern"
    dimensions: Annotated[int, Meta(ge=2, le=4096)] | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    learning_rate: Positive | None = None
    seed: Seed = 0
    norm: Literal[1, 2] | None = None
    margin: Positive | None = None

    def filled(self) -> Any:
        """Return the settings with the recipe's own value for each that is not given."""
        return replace(
            self, **{name: value for name, value in _DEFAULTS[self.recipe].items() if getattr(self, name) is None}
        )


class TransE:
    """Vectors in training: `entities` and `relations` are (count, width), and rows of triples are (triples, 3)."""

    entities: Tensor
    relations: Tensor
    batch_size: int

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.settings, self.rng = graph, settings.filled(), np.random.default_rng(settings.seed)
        self._fewest_steps = 1 if settings.epochs else _FEWEST_STEPS

    @property
    def moves(self) -> Tensor:
        """Each relation's vector, and then each inverse's."""
        raise NotImplementedError

    def examples(self, rows: Array) -> Array:
        """Take up the triples to train on, and return the rows of one epoch."""
        return rows

    def step(self, rows: Array, done: float) -> float:
        """Learn from a batch, when the share `done` of training is over, and return the loss."""
        raise NotImplementedError

    def batches(self, rows: Array) -> tuple[Iterator[Array], int, int]:
        """Return endless shuffled batches, and how many make up an epoch and the run."""
        rows = self.examples(rows)
        count = math.ceil(len(rows) / self.batch_size)

        def endless() -> Iterator[Array]:
            while True:
                yield from np.array_split(rows[self.rng.permutation(len(rows))], count)

        return endless(), count, max(self._fewest_steps, math.ceil(count * self.settings.epochs))

    def vectors(self) -> Vectors:
        """Export the vectors as they are."""
        ids, kinds = list(self.graph.entities), list(self.graph.relations)
        relations, inverses = np.split(self.moves.cpu().numpy(), 2)
        facts = taught.keys("fact", ((ids[head], ids[tail]) for head, _, tail in self.graph.rows))
        return Vectors(ids, self.entities.cpu().numpy(), kinds, relations, inverses, self.settings.norm, facts)

    def _tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values, device=self.entities.device)


class Published(TransE):
    """A margin against one corrupted triple, by plain gradient descent."""

    batch_size = 1024

    def __init__(self, graph: Graph, settings: Settings, device: str) -> None:
        super().__init__(graph, settings)
        width = self.settings.dimensions
        self.entities, self.relations = (
            _unit(self.rng.uniform(-6 / width**0.5, 6 / width**0.5, (len(each), width)), device)
            for each in (graph.entities, graph.relations)
        )

    @property
    def moves(self) -> Tensor:
        """An inverse is its relation, reversed."""
        return torch.cat([self.relations, -self.relations])

    def corrupted(self, rows: Array) -> Array:
        """Replace the head or the tail of each row with a random entity."""
        rows, ends = rows.copy(), 2 * self.rng.integers(2, size=len(rows))
        rows[np.arange(len(rows)), ends] = self.rng.integers(len(self.entities), size=len(rows))
        return rows

    def step(self, rows: Array, done: float) -> float:
        """Take one step down the summed loss, and scale the entities back to unit length."""
        heads, relations, tails = self._tensor(np.concatenate([rows, self.corrupted(rows)])).T
        gaps = (self.entities[heads] + self.relations[relations] - self.entities[tails]).requires_grad_()
        true, false = torch.linalg.vector_norm(gaps, self.settings.norm, 1).chunk(2)
        loss = (self.settings.margin + true - false).relu().sum()
        change = torch.autograd.grad(loss, gaps)[0] * self.settings.learning_rate
        self.relations.index_add_(0, relations, change, alpha=-1)
        self.entities.index_add_(0, heads, change, alpha=-1).index_add_(0, tails, change)
        touched = torch.cat([heads, tails]).unique()
        self.entities[touched] = functional.normalize(self.entities[touched])
        return loss.item() / len(rows)


class Modern(TransE):
    """A softmax over L2 distances to negatives that the batch shares, which one matrix product gives."""

    def __init__(self, graph: Graph, settings: Settings, device: str) -> None:
        super().__init__(graph, settings)
        count, width = len(graph.entities), self.settings.dimensions
        self.entities = _unit(self.rng.standard_normal((count, width), np.float32), device)
        self.relations = self.entities.new_zeros(2 * len(graph.relations), width)
        self.batch_size = min(_LARGEST_BATCH, max(64, len(graph.rows) // 32))
        self._scale = _SCALE_A_NAT * math.log(max(count, _NEGATIVES))
        self._squares = [table.new_zeros(len(table), 1) for table in (self.entities, self.relations)]

    @property
    def moves(self) -> Tensor:
        """An inverse has a vector of its own."""
        return self.relations

    def examples(self, rows: Array) -> Array:
        """Ask each triple both ways."""
        self._known = Askers(rows := self.graph.both_ways(rows))
        return rows

    def step(self, rows: Array, done: float) -> float:
        """Take one step of Adagrad, with one scale for each row."""
        negatives = self.rng.choice(len(self.entities), min(_NEGATIVES, len(self.entities)), replace=False)
        entities, places = self._tensor(np.concatenate([rows[:, 0], rows[:, 2], negatives])).unique(return_inverse=True)
        relations, kinds = self._tensor(rows[:, 1]).unique(return_inverse=True)
        leaves = [self.entities[entities].requires_grad_(), self.relations[relations].requires_grad_()]
        heads, tails, others = functional.embedding(places, leaves[0]).split([len(rows), len(rows), len(negatives)])
        moves = functional.embedding(kinds, leaves[1])
        queries = heads + moves
        # The head itself is always near, and is seldom drawn, so it stands as a negative at its due weight.
        products = torch.cat(
            [torch.linalg.vecdot(queries, each)[:, None] for each in (tails, heads)] + [queries @ others.T], 1
        )
        distances = (torch.linalg.vecdot(queries, queries)[:, None] + 1 - 2 * products).clamp_min(1e-6).sqrt()
        logits = self._handicaps(rows, negatives) - self._scale * distances
        loss = functional.cross_entropy(logits, kinds.new_zeros(len(rows)))
        of_entities, of_relations = torch.autograd.grad(loss, leaves)
        rate, before = self.settings.learning_rate * min(1, 2 * (1 - done)), leaves[0].detach()
        along_sphere = of_entities - before * torch.linalg.vecdot(of_entities, before)[:, None]
        self.entities[entities] = functional.normalize(
            before - rate * _scaled(along_sphere, self._squares[0], entities)
        )
        self.relations[relations] -= rate * _scaled(of_relations, self._squares[1], relations)
        return loss.item()

    def _handicaps(self, rows: Array, negatives: Array) -> Tensor:
        """Give the columns (tail, head, negatives) their weights as logarithms: none for another right answer."""
        handicaps = np.zeros((len(rows), 2 + len(negatives)), np.float32)
        handicaps[:, 1] = math.log(len(negatives) / len(self.entities))
        handicaps[rows[:, 0] == rows[:, 2], 1] = -np.inf
        handicaps[:, 2:][self._known.answered(rows, negatives)] = -np.inf
        handicaps[:, 2:][rows[:, :1] == negatives] = -np.inf
        return self._tensor(handicaps)


def _scaled(gradients: Tensor, squares: Tensor, rows: Tensor) -> Tensor:
    squares[rows] = total = squares[rows] + gradients.square().sum(1, keepdim=True)
    return gradients * (total + 1e-20).rsqrt()


def _unit(values: Array, device: str) -> Tensor:
    return functional.normalize(torch.as_tensor(values, dtype=torch.float32, device=device))
