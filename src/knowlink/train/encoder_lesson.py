"""What the methods that train the linker's encoder have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.encode.encoder import Encoder
from knowlink.encode.manifest import View
from knowlink.link.pipeline import batched
from knowlink.train.loop import Lesson
from knowlink.train.material import Material
from knowlink.train.settings import Settings
from knowlink.train.tower import Tower

HEAD_RATE = 3e-3
# Even a handful of examples takes some steps to learn.
FEWEST_STEPS = 40

_ITEMS_AT_ONCE = 128
_CHARACTERS_AT_ONCE = 2**20


class Setup(NamedTuple):
    """All that a method is given.

    Attributes:
        start: The starting encoder, in its quick int8 form.
        model: Makes a copy of it to train.
        tokenizer: Its tokenizer, with the markers if the method needs them.
        tokens: About how many tokens the run will read. It is reckoned from the settings alone, to be reproducible.
    """

    material: Material
    settings: Settings
    start: Encoder
    model: Callable[[], Any]
    tokenizer: Tokenizer
    batch_tokens: int
    tokens: float


class EncoderLesson(Lesson):
    """A lesson whose result is saved as an encoder folder, with these `views`."""

    views: dict[str, View]
    tower: Tower
    entity_tower: Tower | None
    can_be_scored: bool

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.tower.types.device

    def heads(self) -> dict[str, Tensor]:
        """Return the weights that the encoder folder holds besides the towers'."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Give the towers their rates, and everything new a higher one."""
        towers = [tower for tower in (self.tower, self.entity_tower) if tower]
        groups = [group for tower in towers for group in tower.parameter_groups(self.settings.learning_rate)]
        inside = {id(weight) for tower in towers for weight in tower.parameters()}
        new = [weight for weight in self.parameters() if id(weight) not in inside]
        return [*groups, {"params": new, "lr": HEAD_RATE, "weight_decay": 0}]

    def tensor(self, values: Array) -> Tensor:
        """Put an array where the weights are."""
        return torch.as_tensor(values, device=self.device)


def encode_all[T](encode: Callable[[Any], Tensor], items: Sequence[T] | Array, task: str | None = None) -> Tensor:
    """Encode any number of items, but at least one, a few at a time."""
    starts = range(0, len(items), _ITEMS_AT_ONCE)
    return torch.cat([encode(items[n : n + _ITEMS_AT_ONCE]) for n in progress.tracked(starts, task, len(starts))])


def vocabulary(tokenizer: Tokenizer, texts: Iterable[str]) -> Array:
    """List the tokens that some texts use."""
    used: set[int] = set()
    for batch in batched(texts, len, _CHARACTERS_AT_ONCE):
        used.update(*(encoding.ids for encoding in tokenizer.encode_batch_fast(batch)))
    return np.array(sorted(used), np.int64)
