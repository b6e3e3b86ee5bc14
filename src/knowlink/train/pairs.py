"""The published methods' pairs of mentions, and their hard negatives."""

import numpy as np
import torch
from torch import Tensor

from knowlink.data.arrays import Array, Runs
from knowlink.train.losses import cosines_in_parts

NONE = -1
MINED, NEGATIVE_USES = 10, 10


def sample_pairs(entities: Array, cap: int, rng: np.random.Generator) -> Array:
    """Draw up to `cap` distinct pairs of each entity's mentions, without listing them all: (pairs, 2), shuffled."""
    order = np.argsort(entities, kind="stable")
    firsts = Runs(entities[order]).first
    parts = [np.empty((0, 2), np.int64)]
    for first, size in zip(firsts.tolist(), np.diff(firsts, append=len(order)).tolist(), strict=True):
        if total := size * (size - 1) // 2:
            # Pair number k joins mention k mod n with the one that is 1 + k div n further round a circle.
            gap, one = np.divmod(rng.choice(total, min(cap, total), replace=False), size)
            parts.append(order[first + np.stack([one, (one + 1 + gap) % size], axis=1)])
    return rng.permuted(rng.permutation(np.concatenate(parts)), axis=1)


def mine(
    queries: Tensor, rows: Array, wanted: Array, columns: Tensor, column_rows: Array, entities: Array
) -> tuple[Array, Array]:
    """For each query, return its best columns of other entities (queries, MINED), and the nearest of its own.

    `queries` and `columns` are unit vectors (items, width), whose entities are `wanted` and `entities`. `rows` and
    `column_rows` number the items, so that none is matched with itself. NONE stands for a lack.
    """
    device = columns.device
    theirs, their_rows = torch.as_tensor(entities, device=device), torch.as_tensor(column_rows, device=device)
    wrong: list[Array] = []
    right: list[Array] = []
    for part, scores in cosines_in_parts(queries, columns):
        same = torch.as_tensor(wanted[part], device=device)[:, None] == theirs
        itself = torch.as_tensor(rows[part], device=device)[:, None] == their_rows
        for found, hidden, count in ((wrong, same, MINED), (right, ~same | itself, 1)):
            best, places = scores.masked_fill(hidden, -2).topk(min(count, len(columns)))
            found.append(torch.where(best > -2, places, NONE).cpu().numpy())
    return np.concatenate(wrong), np.concatenate(right)[:, 0]


def balanced(mined: Array, entities: Array, positives: Array, rng: np.random.Generator) -> Array:
    """Give each pair one of its mined columns, or NONE, so that no entity is a negative too often for its uses.

    Args:
        mined: Each pair's columns, from `mine`.
        entities: Each column's entity.
        positives: Each pair's entity.
        rng: Decides which of its columns a pair tries first, and which pairs go first.
    """
    allowance = NEGATIVE_USES * np.bincount(positives, minlength=entities.max() + 1)
    chosen = np.full(len(mined), NONE)
    for offered in rng.permuted(mined, axis=1).T:
        asking = rng.permutation(np.flatnonzero((chosen == NONE) & (offered != NONE)))
        asking = asking[np.argsort(entities[offered[asking]], kind="stable")]
        asked = entities[offered[asking]]
        granted = Runs(asked).places() < allowance[asked]
        chosen[asking[granted]] = offered[asking[granted]]
        allowance -= np.bincount(asked[granted], minlength=len(allowance))
    return chosen
