"""Semantic role labelling, which gives SemBERT its frames."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.arrays import Array, expand, offsets
from knowlink.data.documents import Document
from knowlink.formats.frames import PREDICATE, Frame, Role, frames_of, word_spans, written
from knowlink.inject import bio
from knowlink.inject.items import Item
from knowlink.inject.models.ragged import BiGru, take
from knowlink.inject.models.reading import Reading
from knowlink.inject.tasks import metrics
from knowlink.inject.tasks.base import Case, Label, Task, answered, as_array
from knowlink.link.text.sites import sentence_bounds

_REACH, _FARTHEST_DISTANCE, _WIDTH = 64, 16, 128
_FRAMES_AT_ONCE = 512


class _Target(NamedTuple):
    scopes: Array
    tags: Array


class _Head(nn.Module):  # type: ignore[misc]
    """The encoder reads a sentence once, and this small part once for each predicate."""

    def __init__(self, width: int, tags: int) -> None:
        super().__init__()
        self.is_predicate = nn.Linear(width, 1)
        self.word, self.predicate = nn.Linear(width, _WIDTH), nn.Linear(width, _WIDTH)
        self.distances = nn.Embedding(2 * _FARTHEST_DISTANCE + 1, _WIDTH)
        self.gru, self.tags = BiGru(_WIDTH, _WIDTH), nn.Linear(2 * _WIDTH, tags)

    def forward(self, words: Tensor, scopes: Array) -> Tensor:
        """Score the tags of each scope's words: (all the scopes' words, tags).

        Args:
            words: (words, width).
            scopes: (scopes, 3): the predicate, the first word, and how many there are.
        """
        predicates, firsts, counts = scopes.T
        owners, members = expand(firsts, counts)
        distances = np.clip(members - predicates[owners], -_FARTHEST_DISTANCE, _FARTHEST_DISTANCE)
        distinct, which = np.unique(members, return_inverse=True)
        rows = take(self.word(take(words, distinct)), which) + take(self.predicate(take(words, predicates)), owners)
        return self.tags(self.gru(rows + take(self.distances.weight, distances + _FARTHEST_DISTANCE), counts))


class Srl(Task):
    """Finds predicates, and tags each one's roles within its sentence."""

    name, by_word = "srl", True

    @classmethod
    def case(cls, document: Document) -> Case:
        """Check the words, if there are any."""
        word_spans(document)
        return Case([document])

    @classmethod
    def gold(cls, document: Document) -> list[Frame]:
        """Return the frames."""
        if (frames := frames_of(document)) is None:
            raise document.error('it needs "frames": a list, which is empty if the text has no predicate')
        return frames

    @classmethod
    def labels_of(cls, documents: Sequence[Document]) -> list[Label]:
        """List the roles."""
        if not (roles := {role.role for each in documents for frame in cls.gold(each) for role in frame.roles}):
            raise ValueError("no example has a role")
        return [*sorted(roles)]

    @classmethod
    def tally(cls, document: Document, answered: Document) -> metrics.Tally:
        """Count the roles that have the right predicate, span and label; as in CoNLL, the predicate is no role."""
        both = [cls.gold(each) for each in (document, answered)]
        roles = [
            {(frame.start, r.start, r.end, r.role) for frame in frames for r in frame.roles if r.role != PREDICATE}
            for frames in both
        ]
        predicates = [{frame.start for frame in frames} for frames in both]
        return metrics.overlap(*roles) | {"predicate_f1": metrics.f1(*predicates)}

    def new_head(self, width: int) -> nn.Module:
        """Make the predicate finder and the tagger."""
        return _Head(width, bio.count(len(self.labels)))

    def lessons(self, item: Item) -> Iterator[tuple[Item, Any]]:
        """Ask for the predicates, and for the tags in each one's scope."""
        covering = item.words.covering
        frames = [frame for frame in self.gold(item.document) if covering(frame.start, frame.end)]
        scopes, tags = _scopes(item, np.array([covering(f.start, f.end).start for f in frames], np.int64)), []
        for frame, (_, first, count) in zip(frames, scopes.tolist(), strict=True):
            near = item.words.part(range(first, first + count))
            spans = ((near.covering(role.start, role.end), self.numbers[role.role.strip()]) for role in frame.roles)
            tags.append(bio.mark(np.zeros(count, np.int64), spans))
        if item.main:
            yield item, _Target(scopes, np.concatenate([np.empty(0, np.int64), *tags]))

    def loss(self, reading: Reading, targets: Sequence[_Target]) -> Tensor:
        """Add the loss of finding the predicates to that of their tags."""
        words, scopes = reading.words, _joined(reading, [each.scopes for each in targets])
        truth = words.new_zeros(len(words), 1)
        truth[scopes[:, 0]] = 1
        loss = functional.binary_cross_entropy_with_logits(self.head.is_predicate(words).float(), truth)
        tags = torch.as_tensor(np.concatenate([each.tags for each in targets]), device=words.device)
        return loss + functional.cross_entropy(self.head(words, scopes), tags) if len(tags) else loss

    def answers(self, reading: Reading) -> Iterator[Document]:
        """Give a frame for each word that is more likely a predicate than not."""
        found = np.split(as_array(self.head.is_predicate(reading.words))[:, 0] > 0, reading.bounds[1:-1])
        scopes = [_scopes(item, np.flatnonzero(flags)) for item, flags in zip(reading.items, found, strict=True)]
        tagged = self._tagged(reading.words, _joined(reading, scopes))
        for item, own in zip(reading.items, scopes, strict=True):
            starts, ends, frames = item.words.starts.tolist(), item.words.ends.tolist(), []
            for predicate, first, _ in own.tolist():
                roles = [Role(starts[first + w[0]], ends[first + w[-1]], str(self.labels[k])) for w, k in next(tagged)]
                frames.append(Frame(starts[predicate], ends[predicate], [r for r in roles if r.start < r.end]))
            yield answered(item.document, frames=written([f for f in frames if f.start < f.end], item.document))

    def _tagged(self, words: Tensor, scopes: Array) -> Iterator[list[bio.Tagged]]:
        for first in range(0, len(scopes), _FRAMES_AT_ONCE):
            some = scopes[first : first + _FRAMES_AT_ONCE]
            scores = as_array(self.head(words, some).float().log_softmax(1))
            yield from map(bio.best_spans, np.split(scores, offsets(some[:, 2])[1:-1]))


def _scopes(item: Item, predicates: Array) -> Array:
    """Find the words near each predicate in its sentence. An example that has `words` is one sentence."""
    document = item.document
    bounds = [0, len(document.text)] if document.extra.get("words") else sentence_bounds(document.text)
    cuts = np.array([0, *item.words.starts.searchsorted(bounds[1:-1]), len(item.main)])
    sentences = cuts.searchsorted(predicates, "right")
    firsts = np.maximum(cuts[sentences - 1], predicates - _REACH)
    return np.stack([predicates, firsts, np.minimum(cuts[sentences], predicates + _REACH + 1) - firsts], axis=1)


def _joined(reading: Reading, scopes: Sequence[Array]) -> Array:
    """Count each item's scopes from the batch's first word."""
    return np.concatenate([own + np.array([base, base, 0]) for own, base in zip(scopes, reading.bounds, strict=False)])
