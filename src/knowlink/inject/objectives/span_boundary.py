"""SpanBERT's span boundary objective."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.arrays import Runs
from knowlink.inject.examples import Example, Targets
from knowlink.inject.objectives.base import Asked, Objective

MOST_PIECES = 15

_OFFSET_WIDTH = 200


class SpanBoundary(Objective):
    """Predicts each piece of a masked span from the two pieces around the span, and its offset in it."""

    name, short, reads, needs_masks = "span_boundary", "sbo", 2, True

    def new_head(self) -> nn.Module:
        """Make two layers, and a bias for the tied decoder that starts at the pieces' frequencies."""
        width, narrow = self.material.model.width, self.material.model.words.shape[1]
        self.offsets = nn.Embedding(MOST_PIECES, _OFFSET_WIDTH)
        self.bias = nn.Parameter(torch.as_tensor(self.material.log_frequencies))
        sizes = [(2 * width + _OFFSET_WIDTH, width), (width, narrow)]
        head = nn.Sequential(*(layer for a, b in sizes for layer in (nn.Linear(a, b), nn.GELU(), nn.LayerNorm(b))))
        nn.init.constant_(head[-1].weight, 0.1)
        return head

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Ask for the first pieces of each span that does not touch an end of its segment."""
        places = np.flatnonzero(example.masked)
        spans = Runs(places - np.arange(len(places)))
        offsets = spans.places()
        around = np.column_stack([places - offsets - 1, places - offsets + np.bincount(spans.of)[spans.of]])
        kept = (offsets < MOST_PIECES) & (example.segments[around] >= 0).all(axis=1)
        return Targets(around[kept], example.original[places[kept]], offsets[kept])

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Score the vocabulary: (targets, vocabulary)."""
        hidden = self.head(torch.cat([asked.states, self.offsets(asked.extra)], dim=1))
        return functional.linear(hidden, self.material.model.words, self.bias), asked.labels

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Show each span between its boundaries."""
        spans = dict.fromkeys(map(tuple, targets.places))
        return (f"{example.piece(a)} [{example.piece(a + 1, b)}] {example.piece(b)}" for a, b in spans)
