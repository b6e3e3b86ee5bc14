"""Filtered evaluation of link prediction."""

import numpy as np
import torch
from torch import Tensor

from knowlink.data.arrays import Array
from knowlink.graph.triples import Answers

TOLERANCE = 1e-5, 1e-4

_DISTANCES_AT_ONCE = 2**22


def filtered_ranks(
    entities: Tensor, moves: Tensor, norm: int, rows: Array, known: Answers, tolerance: tuple[float, float] = TOLERANCE
) -> Array:
    """Rank each row's tail among the entities, by distance from its head plus its relation's move.

    Other known tails do not compete. Candidates within the (absolute, relative) tolerance tie, and half of them win.
    `entities` and `moves` are (count, width), and `rows` (triples, 3).
    """
    # L2 distances come from a matrix product, which in single precision would change ranks.
    entities, moves = (entities.double(), moves.double()) if norm == 2 else (entities, moves)
    ranks, size = [np.empty(0, np.int64)], max(16, _DISTANCES_AT_ONCE // len(entities))
    for start in range(0, len(rows), size):
        heads, relations, tails = torch.as_tensor(part := rows[start : start + size], device=entities.device).T
        distances = torch.cdist(entities[heads] + moves[relations], entities, norm)
        own = distances.gather(1, tails[:, None])
        distances[known.of(part)] = torch.inf
        distances.scatter_(1, tails[:, None], torch.inf)
        slack = tolerance[0] + tolerance[1] * own
        better = (distances < own - slack).sum(1)
        tied = (distances <= own + slack).sum(1) - better
        ranks.append((1 + better + (tied + 1) // 2).cpu().numpy())
    return np.concatenate(ranks)


def figures(ranks: Array) -> dict[str, float]:
    """Sum ranks up. All but the mean rank run from 0 to 1."""
    shares = {"mrr": 1 / ranks} | {f"hits@{k}": ranks <= k for k in (1, 3, 10)}
    return {name: round(float(each.mean()), 4) for name, each in shares.items()} | {
        "mean_rank": round(float(ranks.mean()), 1)
    }
