"""SemBERT (Zhang et al., 2020): each word's state, beside its tags in some semantic role frames."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from knowlink.data.arrays import Array, expand
from knowlink.formats.frames import Frame
from knowlink.inject import bio
from knowlink.inject.items import Words
from knowlink.inject.models.ragged import BiGru, maximum, take
from knowlink.link.text.sites import sentence_bounds

TAG_WIDTH = 10

_KERNEL = 3


def frame_tags(text: str, words: Words, frames: Sequence[Frame], roles: Mapping[str, int], count: int) -> Array:
    """Tag words by the first `count` frames of each sentence, padded with its fullest: (words, count).

    All the roles that training lacked share one more number.
    """
    bounds, tags = sentence_bounds(text), np.zeros((len(words.starts), count), np.int64)
    sentences: dict[int, list[list[bio.Tagged]]] = defaultdict(list)
    for frame in frames:
        if len(own := sentences[bisect_right(bounds, frame.start)]) < count:
            own.append(
                [(words.covering(each.start, each.end), roles.get(each.role, len(roles))) for each in frame.roles]
            )
    for own in sentences.values():
        fullest = max(own, key=lambda spans: sum(len(covered) for covered, _ in spans))
        for column, spans in enumerate(own + [fullest] * (count - len(own))):
            bio.mark(tags[:, column], spans)
    return tags


class SemBert(nn.Module):  # type: ignore[misc]
    """Turns pieces into words by a convolution, and adds their tags. Without `gru`, tags are only embedded."""

    def __init__(self, width: int, roles: int, frames: int, gru: bool) -> None:
        super().__init__()
        self.convolution = nn.Linear(_KERNEL * width, width)
        self.tags = nn.Embedding(bio.count(roles + 1), TAG_WIDTH)
        self.gru = BiGru(TAG_WIDTH, TAG_WIDTH) if gru else None
        self.merge = nn.Linear(frames * TAG_WIDTH * (2 if gru else 1), TAG_WIDTH)
        self.pooler = nn.Linear(width + TAG_WIDTH, width + TAG_WIDTH)

    def forward(self, pieces: Tensor, firsts: Array, counts: Array, tags: Array, lengths: Array) -> Tensor:
        """Return (words, width + TAG_WIDTH).

        Args:
            pieces: (pieces, width).
            firsts: Each word's first piece.
            counts: How many pieces each word has.
            tags: (words, frames).
            lengths: How many words each text has.
        """
        return torch.cat([self._text_side(pieces, firsts, counts), self._tag_side(tags, lengths)], 1).float()

    def summary(self, words: Tensor, counts: Array) -> Tensor:
        """Sum up each example's words, which are so many rows each: (examples, width + TAG_WIDTH)."""
        return torch.tanh(self.pooler(maximum(words, counts)))

    def _text_side(self, pieces: Tensor, firsts: Array, counts: Array) -> Tensor:
        steps = np.maximum(1, counts - _KERNEL + 1)
        owners, starts = expand(firsts, steps)
        places = starts[:, None] + np.arange(_KERNEL)
        places[places >= (firsts + counts)[owners, None]] = len(pieces)
        with_zero = nn.functional.pad(pieces, (0, 0, 0, 1))
        return maximum(torch.relu(self.convolution(take(with_zero, places).flatten(1))), steps)

    def _tag_side(self, tags: Array, lengths: Array) -> Tensor:
        words, frames = tags.shape
        rows = take(self.tags.weight, tags.T.ravel())
        if self.gru:
            rows = self.gru(rows, np.tile(lengths, frames))
        return self.merge(rows.unflatten(0, (frames, words)).transpose(0, 1).flatten(1))
