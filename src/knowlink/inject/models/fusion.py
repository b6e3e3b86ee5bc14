"""ERNIE-THU's aggregators (Zhang et al., 2019), hooked into an encoder's own feed-forward blocks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from knowlink.data.errors import KnowlinkError

_HEADS = 4
# Where a family keeps its layers, and the two linear maps of a layer's feed-forward block.
_FEED_FORWARD = [("encoder.layer", "intermediate.dense", "output.dense"), ("transformer.layer", "ffn.lin1", "ffn.lin2")]


def _feed_forward_blocks(encoder: Any) -> list[tuple[Any, Any]]:
    modules = dict(encoder.named_modules())
    for layers, *maps in _FEED_FORWARD:
        if all(f"{layers}.0.{name}" in modules for name in maps):
            return [(layer.get_submodule(maps[0]), layer.get_submodule(maps[1])) for layer in modules[layers]]
    families = "BERT, RoBERTa, XLM-R, DistilBERT or MPNet"
    raise KnowlinkError(f"entity vectors cannot be fused into a {encoder.config.model_type} model; choose {families}")


class _Aggregator(nn.Module):  # type: ignore[misc]
    """The entities' side of one layer."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, math.gcd(width, _HEADS), batch_first=True)
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.inward, self.outward = nn.Linear(width, inner, bias=False), nn.Linear(inner, width)
        nn.init.normal_(self.inward.weight, std=0.2 / math.sqrt(width))


class Fusion(nn.Module):  # type: ignore[misc]
    """Mixes frozen entity vectors into the upper half of an encoder's layers.

    Attributes:
        rows: Each entity id's row in `vectors`.
    """

    def __init__(self, encoder: Any, ids: Sequence[str], vectors: Tensor) -> None:
        super().__init__()
        blocks = _feed_forward_blocks(encoder)
        # A plain list, so that the encoder's weights do not count as this module's.
        self._blocks = blocks[len(blocks) // 2 :]
        self.rows = {id: row for row, id in enumerate(ids)}
        # A buffer would be sent to every process at every step.
        self.vectors = nn.Parameter(vectors, requires_grad=False)
        self.aggregators = nn.ModuleList(_Aggregator(vectors.shape[1], up.out_features) for up, _ in self._blocks)

    @contextmanager
    def fusing(self, entities: Tensor) -> Iterator[None]:
        """Fuse entities into the one pass of the encoder in this block. `entities` is as for `Stream`."""
        with ExitStack() as hooks:
            if (entities >= 0).any():
                stream = Stream(self, entities)
                for layer, (up, down) in enumerate(self._blocks):
                    hooks.enter_context(up.register_forward_hook(lambda _, __, x, n=layer: stream.enter(n, x)))
                    hooks.enter_context(down.register_forward_pre_hook(lambda _, x, n=layer: stream.leave(n, x[0])))
            yield


class Stream:
    """The states of one pass's entities, as they go up the fused layers.

    Args:
        entities: (sequences, length): each token's row of the vectors, negative for none. There must be some.
    """

    def __init__(self, fusion: Fusion, entities: Tensor) -> None:
        self._aggregators, self._aligned = fusion.aggregators, (entities >= 0).nonzero(as_tuple=True)
        self._states = fusion.vectors[entities[self._aligned]]
        counts = self._aligned[0].unique_consecutive(return_counts=True)[1]
        self._slots = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]

    def enter(self, layer: int, inner: Tensor) -> Tensor:
        """Let each sequence's entities attend to one another, and add them to their tokens before the activation.

        `inner` and the result are (sequences, length, the feed-forward block's width).
        """
        aggregator, blank = self._aggregators[layer], self._states.new_zeros(*self._slots.shape, self._states.shape[1])
        padded = blank.index_put((self._slots,), self._states)
        attended = aggregator.attention(padded, padded, padded, key_padding_mask=~self._slots, need_weights=False)[0]
        self._states = aggregator.attention_norm(self._states + attended[self._slots])
        return inner.index_put(self._aligned, aggregator.inward(self._states).to(inner.dtype), accumulate=True)

    def leave(self, layer: int, activated: Tensor) -> None:
        """Read the entities back out of their tokens' activations, which are shaped like `inner`."""
        aggregator = self._aggregators[layer]
        self._states = aggregator.output_norm(self._states + aggregator.outward(activated[self._aligned]))
