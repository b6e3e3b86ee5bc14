"""An unmodified Hugging Face encoder, made cheap to train."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional

from knowlink.data.arrays import Array, expand, offsets

TOKEN_TYPES = 4
# A word is seen seldom, so it learns faster than the layers.
WORD_RATE = 3

# On a CPU, a further pass costs about as much as this many padded tokens. A GPU would rather pad.
_PADDING_A_PASS = {"cpu": 96, "cuda": 4096}
_RATE_TIMES_WIDTH = 0.05


def default_rate(width: int) -> float:
    """Choose the peak learning rate for the layers of a trained encoder."""
    return _RATE_TIMES_WIDTH / width * min(1, 384 / width)


def encode_ragged(
    encode: Callable[[Tensor, Tensor], Tensor], lengths: Array, width: int, device: torch.device
) -> Tensor:
    """Encode sequences in passes of like length, and return the states of all their tokens in a row: (tokens, width).

    `encode` gets each token's place in that row, and which are not padding, both as (sequences, length).
    Each process encodes its share, and gets every state. So each computes the whole batch's loss, and only its
    own share's gradients, which are scaled up to undo the averaging over processes.
    """
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
    bounds, places, parts = offsets(lengths), [np.empty(0, np.int64)], [torch.zeros(0, width, device=device)]
    for members in _passes(lengths, np.argsort(-lengths, kind="stable")[rank::processes], device.type):
        columns = np.arange(lengths[members[0]])
        real = columns < lengths[members, None]
        mask = torch.as_tensor(real, device=device)
        hidden = encode(torch.as_tensor(bounds[members, None] + columns * real, device=device), mask)
        places.append(expand(bounds[members], lengths[members])[1])
        parts.append(hidden[mask].float())
    where = torch.as_tensor(np.concatenate(places), device=device)
    states = parts[0].new_zeros(bounds[-1], width).index_copy(0, where, torch.cat(parts))
    if processes == 1:
        return states
    distributed.all_reduce(whole := states.detach().clone())
    return whole + processes * (states - states.detach())


class SeenWords(torch.nn.Module):  # type: ignore[misc]
    """Trains only the words in `vocabulary`, as changes to a frozen table: most are words that the data never uses."""

    def __init__(self, table: Tensor, vocabulary: Array) -> None:
        super().__init__()
        rows = torch.zeros(len(table.requires_grad_(False)), dtype=torch.long)
        rows[vocabulary] = torch.arange(1, len(vocabulary) + 1)
        self.register_buffer("rows", rows)
        self.changes = torch.nn.Parameter(torch.zeros(len(vocabulary) + 1, table.shape[1]))

    def forward(self, ids: Tensor) -> Tensor:
        """Return what to add to these words' embeddings."""
        return functional.embedding(self.rows[ids], self.changes, 0)

    def fold_into(self, table: Tensor) -> None:
        """Move the changes into the table."""
        with torch.no_grad():
            table.add_(self.changes[self.rows])
            self.changes.zero_()


class Tower(torch.nn.Module):  # type: ignore[misc]
    """Gives each token's state. There is no dropout, which costs a quarter of a step on a CPU."""

    def __init__(self, model: Any, vocabulary: Array) -> None:
        super().__init__()
        self.model, table = model, model.get_input_embeddings().weight
        self.width: int = model.config.hidden_size
        self.words = SeenWords(table, vocabulary)
        self.types = torch.nn.Parameter(torch.zeros(TOKEN_TYPES, table.shape[1]))

    def train(self, mode: bool = True) -> Tower:
        """Stay without dropout."""
        return super().train(False)

    def parameter_groups(self, rate: float | None) -> list[dict[str, Any]]:
        """Group the weights for the optimiser."""
        rate = rate or default_rate(self.width)
        layers = [weight for weight in self.model.parameters() if weight.requires_grad]
        return [{"params": layers, "lr": rate}, {"params": [self.words.changes, self.types], "lr": WORD_RATE * rate}]

    def forward(self, ids: Sequence[list[int]], types: Sequence[list[int]] | None = None) -> Tensor:
        """Encode some sequences, and return the states of all their tokens in a row: (tokens, width)."""
        flat = _flat(ids, device := self.types.device)
        embedded = self.model.get_input_embeddings()(flat) + self.words(flat)
        if types:
            embedded = embedded + functional.embedding(_flat(types, device), self.types)

        def encode(places: Tensor, mask: Tensor) -> Tensor:
            return self.model(inputs_embeds=functional.embedding(places, embedded), attention_mask=mask.long())[0]

        return encode_ragged(encode, np.fromiter(map(len, ids), np.int64, len(ids)), self.width, device)

    def finished(self) -> Any:
        """Fold the changes into the model's own words, and return the model."""
        self.words.fold_into(self.model.get_input_embeddings().weight)
        return self.model


def pool(states: Tensor, firsts: Array, counts: Array) -> Tensor:
    """Average some ranges of states: (ranges, width)."""
    members, starts = (torch.as_tensor(a, device=states.device) for a in (expand(firsts, counts)[1], offsets(counts)))
    return functional.embedding_bag(members, states, starts[:-1], mode="mean")


def _flat(rows: Sequence[list[int]], device: torch.device) -> Tensor:
    return torch.as_tensor(np.fromiter(chain.from_iterable(rows), np.int64), device=device)


def _passes(lengths: Array, longest_first: Array, device: str) -> list[Array]:
    """Split sequences into passes of like length."""
    starts, padding, sizes = [0], 0, lengths[longest_first].tolist()
    for place, size in enumerate(sizes):
        if (padding := padding + sizes[starts[-1]] - size) > _PADDING_A_PASS[device]:
            starts.append(place)
            padding = 0
    return np.split(longest_first, starts[1:]) if sizes else []
