"""Factual recall: which option makes the likeliest statement."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch

from knowlink.data import progress
from knowlink.data.arrays import Array, offsets
from knowlink.formats.bear import OBJECT, SUBJECT, Question
from knowlink.inject.examples import Draft, Example, Layout
from knowlink.inject.models.encoder import KnowledgeEncoder
from knowlink.inject.objectives.masking import word_numbers
from knowlink.inject.texts import Span, Text
from knowlink.link.pipeline import batched

Scoring = Literal["masked", "pll"]

_SLOTS = re.compile(f"({re.escape(SUBJECT)}|{re.escape(OBJECT)})")
_STATEMENTS_AT_ONCE, _TOKENS_AT_ONCE = 2048, 2048


def recall(model: KnowledgeEncoder, questions: Sequence[Question], scoring: Scoring) -> Array:
    """Return for each question the share of its templates under which the right option wins. A tie is shared."""
    layout, shares = Layout(model.tokenizer, model.positions), []
    tracked = progress.tracked(questions, "Asking", len(questions))
    for batch in batched(
        tracked, lambda question: len(question.templates) * len(question.options), _STATEMENTS_AT_ONCE
    ):
        drafts = [
            _statement(template, each, option)
            for each in batch
            for template in each.templates
            for option in each.options
        ]
        scores = statement_scores(model, layout.examples(drafts, np.random.default_rng(0)), scoring)
        bounds = offsets(np.array([len(each.templates) * len(each.options) for each in batch]))
        for question, own in zip(batch, np.split(scores, bounds[1:-1]), strict=True):
            best = (table := own.reshape(len(question.templates), -1)) == table.max(axis=1, keepdims=True)
            shares.append(np.mean(best[:, question.answer] / best.sum(axis=1)))
    return np.array(shares)


def _statement(template: str, question: Question, option: str) -> Draft:
    """Fill a template. The subject is a mention, and the label is the option's span."""
    text, subjects, answer = "", [], Span(0, 0)
    for part in _SLOTS.split(template):
        words = {SUBJECT: question.subject, OBJECT: option}.get(part, part)
        if part == SUBJECT:
            subjects.append(Span(len(text), len(text) + len(words), question.ids[0]))
        elif part == OBJECT:
            answer = Span(len(text), len(text) + len(words))
        text += words
    return Draft([Text(text[0].upper()[0] + text[1:], subjects)], answer)


def statement_scores(model: KnowledgeEncoder, examples: Sequence[Example], scoring: Scoring) -> Array:
    """Score statements by their pieces' log-probabilities. Those that look alike once masked share one pass."""
    passes: dict[tuple[bytes, bytes], tuple[Example, list[tuple[int, int, int]]]] = {}
    for number, example in enumerate(examples):
        model.align(example)
        for hidden, asked in _maskings(example, scoring):
            masked = copy.copy(example)
            masked.ids = example.original.copy()
            masked.ids[hidden] = model.tokenizer.mask_token_id
            reads = passes.setdefault((masked.ids.tobytes(), masked.entities.tobytes()), (masked, []))[1]
            reads += [(number, place, example.original[place]) for place in asked]
    sums, counts = np.zeros((2, len(examples)))
    for batch in batched(passes.values(), lambda each: len(each[0]), _TOKENS_AT_ONCE):
        starts = offsets(np.array([len(masked) for masked, _ in batch]))
        rows = [
            (n, start + place, id) for start, (_, reads) in zip(starts, batch, strict=False) for n, place, id in reads
        ]
        numbers, places, ids = np.array(rows).T
        distinct, which = np.unique(places, return_inverse=True)
        logits = model.word_logits(model.encode([masked for masked, _ in batch])[distinct])
        np.add.at(sums, numbers, torch.log_softmax(logits.float(), dim=1)[which, ids].cpu().numpy())
        np.add.at(counts, numbers, 1)
    return np.where(counts, sums / (np.maximum(counts, 1) if scoring == "masked" else 1), -np.inf)


def _maskings(example: Example, scoring: Scoring) -> Iterator[tuple[Array, Array]]:
    """Say which places to hide and which of them to read: the whole answer, or each piece with the rest of its word."""
    if scoring == "masked":
        for site in example.sites(lambda _: [example.label]):
            yield np.arange(site.first, site.stop), np.arange(site.first, site.stop)
        return
    words = word_numbers(example)
    for place in np.flatnonzero(example.segments >= 0):
        yield place + np.flatnonzero(words[place:] == words[place]), np.array([place])
