"""The losses of MOLEMAN and Model F. Each is a mean over its own targets, and 0 without any."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

FIRST_SCALE = 20.0

_COSINES_AT_ONCE = 2**23
# If the scale were slow to fall, the encoder would do it instead, by crowding all its vectors together.
_AGILITY = 5


def cosines(rows: Tensor, columns: Tensor) -> Tensor:
    """Compare unit vectors, each with each: (rows, columns)."""
    # bf16 would blur the differences that the scale then magnifies.
    with torch.autocast(rows.device.type, enabled=False):
        return rows.float() @ columns.float().T


def cosines_in_parts(rows: Tensor, columns: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Do the same in bounded memory: yield a slice of the rows, and its cosines."""
    size = max(1, _COSINES_AT_ONCE // max(1, len(columns)))
    for first in range(0, len(rows), size):
        yield (part := slice(first, first + size)), cosines(rows[part], columns)


def unit(vectors: Tensor) -> Tensor:
    """Scale vectors to length 1."""
    return functional.normalize(vectors.float(), dim=-1)


def mean(losses: Tensor) -> Tensor:
    """Average, to 0 if there is nothing."""
    return losses.sum() / max(1, losses.numel())


class Softmax(torch.nn.Module):  # type: ignore[misc]
    """Cross-entropy over scaled cosines, with a learned scale."""

    def __init__(self) -> None:
        super().__init__()
        self.growth = torch.nn.Parameter(torch.zeros(()))

    def forward(self, scores: Tensor, right: Tensor, hidden: Tensor) -> Tensor:
        """Reward each row for any of its `right` columns, among those not `hidden`. All three are (rows, columns).

        A row with no such column is passed over.
        """
        right = right & ~hidden
        rows = right.any(dim=1)
        logits = (FIRST_SCALE * (_AGILITY * self.growth).exp() * scores[rows]).masked_fill(hidden[rows], -math.inf)
        return mean(logits.logsumexp(1) - logits.masked_fill(~right[rows], -math.inf).logsumexp(1))

    def in_batch(self, rows: Tensor, columns: Tensor, entities: Tensor) -> Tensor:
        """Row i's target is column i. Its entity's other columns are masked out. Both sides are (pairs, width)."""
        own = torch.eye(len(entities), dtype=torch.bool, device=entities.device)
        return self(cosines(rows, columns), own, (entities[:, None] == entities) & ~own)


class Auxiliary(torch.nn.Module):  # type: ignore[misc]
    """Binary cross-entropy on sigmoid(a * cosine + b), with a and b learned."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = torch.nn.Parameter(torch.tensor(math.log(FIRST_SCALE / 2)))
        self.bias = torch.nn.Parameter(torch.tensor(-FIRST_SCALE / 3))

    def forward(self, gold: Tensor, mined: Tensor) -> Tensor:
        """Push the cosines of gold pairs toward 1, and those of mined pairs toward 0."""
        logits = self.log_scale.exp() * torch.cat([gold, mined]) + self.bias
        targets = torch.cat([torch.ones_like(gold), torch.zeros_like(mined)])
        return mean(functional.binary_cross_entropy_with_logits(logits, targets, reduction="none"))
