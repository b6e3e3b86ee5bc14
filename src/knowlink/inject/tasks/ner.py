"""Named entity recognition."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.arrays import Array
from knowlink.data.documents import MACHINE, Document, Mention
from knowlink.inject import bio
from knowlink.inject.items import Item
from knowlink.inject.models.reading import Reading
from knowlink.inject.tasks import metrics
from knowlink.inject.tasks.base import DECIMALS, Case, Label, Task, answered, as_array
from knowlink.inject.texts import Span, disjoint

UNTYPED = "entity"

_SHARE_WORTH_A_NOTE = 0.01


class Ner(Task):
    """Finds spans and their types, by a tag for each word."""

    name, by_word, finds_mentions = "ner", True, True

    @classmethod
    def case(cls, document: Document) -> Case:
        """Hide the mentions: they are the answer."""
        return Case([replace(document, mentions=None, complete=None)])

    @classmethod
    def gold(cls, document: Document) -> set[Span]:
        """Return the spans, each with its type in the place of an entity."""
        if document.mentions is None:
            raise document.error('it needs "mentions": a list, which is empty if the text has none')
        spans = set()
        for mention in document.mentions:
            # A span that was dragged over a space is meant without it.
            if words := (text := document.text[mention.start : mention.end]).strip():
                start, kind = mention.start + text.index(words[0]), mention.type or mention.extra.get("label") or ""
                spans.add(Span(start, start + len(words), str(kind).strip() or UNTYPED))
        return spans

    @classmethod
    def labels_of(cls, documents: Sequence[Document]) -> list[Label]:
        """List the types."""
        if not (types := {span.entity for each in documents for span in cls.gold(each)}):
            raise ValueError("no example has a mention")
        if all(each.complete is False for each in documents):
            raise ValueError("every example is incomplete, so none shows what is not a mention")
        return [*sorted(types)]

    @classmethod
    def is_predicted(cls, document: Document) -> bool:
        """Count the linker's detections too."""
        return super().is_predicted(document) or any(m.source == MACHINE for m in document.mentions or ())

    @classmethod
    def tally(cls, document: Document, answered: Document) -> metrics.Tally:
        """Count exact spans with the right type. An incomplete document is judged only where it is marked."""
        gold, found = cls.gold(document), cls.gold(answered)
        if document.complete is False:
            marked = np.zeros(len(document.text), bool)
            for span in gold:
                marked[span.start : span.end] = True
            found = {span for span in found if marked[span.start : span.end].any()}
        return metrics.overlap(gold, found)

    def new_head(self, width: int) -> nn.Module:
        """Score each tag."""
        return nn.Linear(width, bio.count(len(self.labels)))

    def lessons(self, item: Item) -> Iterator[tuple[Item, Any]]:
        """Train on each window alone, so that a long document is not one batch."""
        tags = np.full(len(item.main), bio.IGNORED if item.document.complete is False else 0)
        bio.mark(tags, ((words, self.numbers[span.entity]) for span, words in self._taggable(item)))
        return ((part, tags[words]) for part, words in item.apart() if (tags[words] != bio.IGNORED).any())

    def notes(self, items: Sequence[Item]) -> Iterator[str]:
        """Count the spans that no tagging can give."""
        total = sum(len(self.gold(item.document)) for item in items)
        exact = sum(_offsets(item, words) == span[:2] for item in items for span, words in self._taggable(item))
        if total - exact > _SHARE_WORTH_A_NOTE * total:
            yield f"{total - exact:,} of {total:,} training spans overlap another or split a word, and cannot be found"

    def loss(self, reading: Reading, targets: Sequence[Array]) -> Tensor:
        """Take the tags' cross-entropy."""
        logits = self.head(reading.words)
        tags = torch.as_tensor(np.concatenate(targets), device=logits.device)
        return functional.cross_entropy(logits, tags, ignore_index=bio.IGNORED)

    def answers(self, reading: Reading) -> Iterator[Document]:
        """Give the best tagging's spans. The score is that of a span's least likely tag."""
        everything = as_array(self.head(reading.words).float().log_softmax(1))
        for item, scores in zip(reading.items, np.split(everything, reading.bounds[1:-1]), strict=True):
            mentions = []
            for words, kind in bio.best_spans(scores):
                (start, end), own = _offsets(item, words), scores[words.start : words.stop]
                score = round(float(np.exp(own[1:, 2 * kind + 2].min(initial=own[0, 2 * kind + 1]))), DECIMALS)
                if text := item.document.text[start:end]:
                    type = str(self.labels[kind])
                    mentions.append(Mention(start, end, type=type, source=MACHINE, text=text, extra={"score": score}))
            yield answered(replace(item.document, mentions=mentions, complete=None))

    def _taggable(self, item: Item) -> Iterator[tuple[Span, range]]:
        """Of spans that overlap, keep the longest."""
        spans = disjoint(sorted(self.gold(item.document)))
        return ((span, words) for span in spans if (words := item.words.covering(span.start, span.end)))


def _offsets(item: Item, words: range) -> tuple[int, int]:
    return int(item.words.starts[words.start]), int(item.words.ends[words.stop - 1])
