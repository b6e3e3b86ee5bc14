"""Extractive question answering."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data.documents import Document
from knowlink.inject.items import Item
from knowlink.inject.models.ragged import padded
from knowlink.inject.models.reading import Reading
from knowlink.inject.tasks import metrics
from knowlink.inject.tasks.base import DECIMALS, Case, Label, Task, answered, as_array, field, second_text

_LONGEST_ANSWER = 40
_NO_ANSWER = "no answer"


class _Answer(msgspec.Struct):
    text: str | None = None
    start: int | None = None
    end: int | None = None
    answer_start: int | None = None


class _Columns(msgspec.Struct):
    text: list[str]
    answer_start: list[int]


class Qa(Task):
    """Finds the span of a text that answers a question. Its first and last words compete over the whole text."""

    name = "qa"

    @classmethod
    def case(cls, document: Document) -> Case:
        """Put the question first."""
        return Case([second_text(document, field(document, "question", str, "a text")), document], main=1)

    @classmethod
    def gold(cls, document: Document) -> list[tuple[int, int]]:
        """Return the offsets of each right answer."""
        wanted = 'a list of objects with "text" and "answer_start", or "start" and "end"'
        if isinstance(document.extra.get("answers"), Mapping):
            columns = field(document, "answers", _Columns, wanted)
            answers = [_Answer(*each) for each in zip(columns.text, columns.answer_start, strict=False)]
        else:
            answers = field(document, "answers", list[_Answer], wanted)
        return [_located(each, document) for each in answers]

    @classmethod
    def labels_of(cls, documents: Sequence[Document]) -> list[Label]:
        """Let the model give no answer only if some example has none."""
        if not any(answerable := [bool(cls.gold(each)) for each in documents]):
            raise ValueError("no question has an answer")
        return [] if all(answerable) else [_NO_ANSWER]

    @classmethod
    def tally(cls, document: Document, answered: Document) -> metrics.Tally:
        """Count SQuAD's F1 and exact match."""
        gold, found = ([document.text[start:end] for start, end in cls.gold(each)] for each in (document, answered))
        return metrics.squad(gold, found[0] if found else "")

    def new_head(self, width: int) -> nn.Module:
        """Score each word as the first and as the last, and the summary as no answer."""
        return nn.ModuleDict({"words": nn.Linear(width, 2), "none": nn.Linear(width, 2)})

    def lessons(self, item: Item) -> Iterator[tuple[Item, Any]]:
        """Ask for the first answer's first and last words, counted from 1."""
        if not (answers := self.gold(item.document)):
            yield item, (0, 0)
        elif words := item.words.part(item.main).covering(*answers[0]):
            yield item, (words.start + 1, words.stop)

    def loss(self, reading: Reading, targets: Sequence[tuple[int, int]]) -> Tensor:
        """Average the cross-entropies of the two ends."""
        logits = self._logits(reading)
        ends = torch.as_tensor(targets, device=logits.device)
        # For logits of this shape, a GPU's own reduction has no fixed order.
        return functional.cross_entropy(logits, ends, reduction="none").mean()

    def answers(self, reading: Reading) -> Iterator[Document]:
        """Give the likeliest span, unless no answer is likelier."""
        for item, scores in zip(reading.items, as_array(self._logits(reading).log_softmax(1)), strict=True):
            answers = []
            if count := len(item.main):
                firsts, lasts = scores[1 : count + 1].T
                following = np.pad(lasts, (0, _LONGEST_ANSWER - 1), constant_values=-np.inf)
                spans = firsts[:, None] + sliding_window_view(following, _LONGEST_ANSWER)
                first, further = divmod(int(spans.argmax()), _LONGEST_ANSWER)
                words = item.words.part(item.main)
                start, end = int(words.starts[first]), int(words.ends[first + further])
                if start < end and spans.max() > scores[0].sum():
                    score = round(float(np.exp(spans.max())), DECIMALS)
                    answers.append({"start": start, "end": end, "text": item.document.text[start:end], "score": score})
            yield answered(item.document, answers=answers)

    def _logits(self, reading: Reading) -> Tensor:
        """Return (items, 1 + words, 2), with no answer first."""
        mains = reading.ranges([item.main for item in reading.items])
        words, real = padded(self.head["words"](reading.words).float(), *mains)
        none = self.head["none"](reading.summary).float() if self.labels else words.new_full((len(words), 2), -1e9)
        return torch.cat([none[:, None], words.masked_fill(~real[..., None], -torch.inf)], 1)


def _located(answer: _Answer, document: Document) -> tuple[int, int]:
    start = answer.answer_start if answer.start is None else answer.start
    start = document.text.find(answer.text or "\0") if start is None else start
    end = start + len(answer.text or "") if answer.end is None else answer.end
    if not 0 <= start < end <= len(document.text) or answer.text not in (None, document.text[start:end]):
        where = f"at {start} to {end} " if start >= 0 else ""
        raise document.error(f"the answer {answer.text or ''!r} is not {where}in its text")
    return start, end
