"""What a task's head reads: the states of a batch's words, and a summary of each example."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor
from torch.nn import functional

from knowlink.data.arrays import Array, offsets
from knowlink.inject.items import BRANCH, Item
from knowlink.inject.models.ragged import maximum, take
from knowlink.inject.models.sembert import TAG_WIDTH, SemBert
from knowlink.train.tower import pool


class Reading:
    """A batch's states. Those of K-BERT's branches are never read.

    Args:
        states: Those of every window's tokens, in a row: (tokens, width).
        pooling: Whether a window is summed up by its `mean` or its `first` token. With `auto`, a pair is by its first:
            a mean shows little of how two texts compare.

    Attributes:
        bounds: Where each item's words start among `words`, and where the last one's end.
    """

    def __init__(self, items: Sequence[Item], states: Tensor, sembert: SemBert | None, pooling: str) -> None:
        self.items, self._states, self._sembert, self._pooling = items, states, sembert, pooling
        self.bounds = offsets(np.array([len(item.words.firsts) for item in items]))

    @cached_property
    def words(self) -> Tensor:
        """Every word's state: (words, width)."""
        items = self.items
        starts = offsets(np.array([item.size for item in items]))
        pieces = take(self._states, np.concatenate([i.places + start for i, start in zip(items, starts, strict=False)]))
        counts = np.concatenate([item.words.counts for item in items])
        firsts = offsets(counts)[:-1]
        if not self._sembert:
            return pool(pieces, firsts, counts)
        tags = np.concatenate([item.tags for item in items if item.tags is not None])
        return self._sembert(pieces, firsts, counts, tags, np.array([len(each) for i in items for each in i.texts]))

    @cached_property
    def summary(self) -> Tensor:
        """A state for each item, which is the greatest of its windows': (items, width)."""
        by_first = np.array(
            [self._pooling == "first" or (self._pooling == "auto" and len(i.texts) > 1) for i in self.items]
        )
        trunks = [window[:, BRANCH] == 0 for item in self.items for window in item.windows]
        counts, windows = np.array([trunk.sum() for trunk in trunks]), np.array([len(i.windows) for i in self.items])
        states = take(self._states, np.flatnonzero(np.concatenate(trunks)))
        pooled = maximum(pool(states, offsets(counts)[:-1], np.where(np.repeat(by_first, windows), 1, counts)), windows)
        if not self._sembert:
            return pooled
        firsts = functional.pad(pooled * pooled.new_tensor(by_first)[:, None], (0, TAG_WIDTH))
        return self._sembert.summary(self.words, np.diff(self.bounds)) + firsts

    def ranges(self, numbers: Sequence[range]) -> tuple[Array, Array]:
        """Turn a range of each item's words into their first row of `words`, and their count."""
        return self.bounds[:-1] + [each.start for each in numbers], np.array([len(each) for each in numbers])
