"""Layers over sequences that lie end to end in one tensor, so that no result depends on the rest of its batch."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.arrays import Array, offsets


def take(rows: Tensor, places: Array) -> Tensor:
    """Gather rows: (*places.shape, width). Unlike indexing, this adds up its gradients in a fixed order."""
    return functional.embedding(torch.as_tensor(places, device=rows.device), rows)


def padded(rows: Tensor, firsts: Array, counts: Array) -> tuple[Tensor, Tensor]:
    """Stack some ranges of rows, (ranges, longest, width), and say which are not padding."""
    columns = np.arange(counts.max(initial=0))
    real = columns < counts[:, None]
    return take(rows, (firsts[:, None] + columns) * real), torch.as_tensor(real, device=rows.device)


def maximum(rows: Tensor, counts: Array) -> Tensor:
    """Take the greatest of each of some consecutive groups of rows: (groups, width), and zero for an empty one."""
    owners = torch.as_tensor(np.repeat(np.arange(len(counts)), counts), device=rows.device)
    empty = rows.new_zeros(len(counts), rows.shape[1])
    return empty.scatter_reduce(0, owners[:, None].expand_as(rows), rows, "amax", include_self=False)


class BiGru(nn.Module):  # type: ignore[misc]
    """A GRU in each direction. Padding comes last in both, which is far quicker to train than packed sequences."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.forwards, self.backwards = (nn.GRU(width, hidden, batch_first=True) for _ in range(2))

    def forward(self, rows: Tensor, counts: Array) -> Tensor:
        """Read consecutive sequences of these lengths: (rows, 2 * hidden)."""
        if not len(rows):
            return rows.new_zeros(0, 2 * self.forwards.hidden_size)
        bounds = offsets(counts)
        mirrored = np.repeat(bounds[:-1] + bounds[1:] - 1, counts) - np.arange(len(rows))
        (ahead, real), (behind, _) = (padded(each, bounds[:-1], counts) for each in (rows, take(rows, mirrored)))
        return torch.cat([self.forwards(ahead)[0][real], take(self.backwards(behind)[0][real], mirrored)], 1)
