"""K-BERT (Liu et al., 2020): the sentence tree, and how an unmodified encoder is made to follow it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from knowlink.data.arrays import Array
from knowlink.data.errors import KnowlinkError
from knowlink.inject.examples import NO_ENTITY
from knowlink.inject.items import ANCHOR, BRANCH, COLUMNS, ID, POSITION, TYPE
from knowlink.inject.models.encoder import KnowledgeEncoder


class Growth(NamedTuple):
    """A mention's tokens, from `first` to before `stop`, and the ids of each of its branches."""

    first: int
    stop: int
    branches: Sequence[Sequence[int]]


def grow(trunk: Array, growths: Sequence[Growth], room: int) -> tuple[Array, Array]:
    """Put each branch straight after its mention, and return the tree with each trunk token's place in it.

    The branches may have `room` tokens in all. Whole ones are left out: second branches before any first one.
    """
    wanted = sorted((rank, anchor) for anchor, each in enumerate(growths, 1) for rank in range(len(each.branches)))
    rows: list[int] = []
    after: list[int] = []
    for branch, (rank, anchor) in enumerate(wanted, 1):
        first, stop, branches = growths[anchor - 1]
        if len(after) + len(ids := branches[rank]) <= room:
            trunk[first:stop, ANCHOR], kind = anchor, int(trunk[first, TYPE])
            after += [stop - 1] * len(ids)
            for position, id in enumerate(ids, stop):
                rows += id, kind, position, branch, anchor, NO_ENTITY
    order = np.concatenate([np.arange(len(trunk)), after]).argsort(kind="stable")
    tree = np.concatenate([trunk, np.array(rows, trunk.dtype).reshape(-1, len(COLUMNS))])
    return tree.take(order, 0), order.argsort()[: len(trunk)]


def visible(tokens: Any) -> Any:
    """Say which tokens of a tree see which: (..., length, length), for an array or a tensor."""
    branches, anchors = tokens[..., BRANCH], tokens[..., ANCHOR]
    together = branches[..., None] == branches[..., None, :]
    if not branches.any():
        return together
    in_trunk = branches == 0
    return together | ((anchors[..., None] == anchors[..., None, :]) & (in_trunk[..., None] | in_trunk[..., None, :]))


def tree_inputs(
    model: KnowledgeEncoder, tokens: Tensor, real: Tensor, soft: bool = True, masked: bool = True
) -> tuple[Any, dict[str, Tensor]]:
    """Return the attention mask and the further inputs for a padded batch of trees.

    Args:
        model: The encoder that will read them.
        tokens: (trees, length, COLUMNS).
        real: (trees, length): which tokens are not padding.
        soft: Whether positions are the soft ones.
        masked: Whether the visible matrix applies.
    """
    config, hard = model.encoder.config, torch.arange(tokens.shape[1], device=tokens.device).expand(real.shape)
    positions = tokens[..., POSITION] if soft else hard
    seen = real[:, None] & visible(tokens) if masked else real[:, None].expand(-1, real.shape[1], -1)
    mask: Any = _additive(seen)
    if model.has_relative_bias:
        # It adds a bias by hard positions whatever it is given, so that is taken back here.
        mask = mask + model.relative_bias(positions) - model.relative_bias(hard[:1])
    elif config.model_type == "modernbert":
        near = (positions[:, None] - positions[..., None]).abs() <= config.sliding_window
        mask = {"full_attention": mask, "sliding_attention": _additive(seen & near)}
    return mask, {"position_ids": positions + config.max_position_embeddings - model.positions}


def check_family(model: KnowledgeEncoder) -> None:
    """Refuse an encoder that would ignore soft positions or the visible matrix, by trying a small tree on it."""
    trunk = np.zeros((6, len(COLUMNS)), np.int64)
    trunk[:, ID], trunk[:, POSITION] = len(model.tokenizer) // 2 + np.arange(6), range(6)
    tree, places = grow(trunk.copy(), [Growth(1, 3, [trunk[:3, ID].tolist()])], 3)
    # Cut off from its mention, a branch must change nothing.
    tree[places, ANCHOR] = 0
    plain, tokens = (torch.as_tensor(each[None], device=model.words.device) for each in (trunk, tree))
    try:
        with torch.no_grad():
            mask, further = tree_inputs(model, tokens, tokens[..., ID] >= 0)
            embedded = model.whole.get_input_embeddings()(tokens[..., ID])
            states = model.states(embedded, mask, tokens[..., TYPE], None, **further)
            follows = torch.allclose(states[:, places], model(plain[..., ID]), atol=1e-4)
    except RuntimeError, TypeError, ValueError, IndexError:
        follows = False
    if not follows:
        families = "BERT, RoBERTa, XLM-R, DistilBERT, MPNet or ModernBERT"
        kind = model.encoder.config.model_type
        raise KnowlinkError(f"a {kind} model cannot follow K-BERT's positions and visible matrix; choose {families}")


def _additive(seen: Tensor) -> Tensor:
    # The least float32 would turn infinite in bf16.
    return torch.where(seen[:, None], 0.0, torch.finfo(torch.bfloat16).min / 2)
