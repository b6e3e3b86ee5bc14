"""ERNIE 2.0's two tasks on pairs of texts: discourse relations and retrieval relevance."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_high
from typing import NamedTuple

import regex
from numpy.random import Generator

from knowlink.data.documents import fingerprint
from knowlink.data.errors import InputError
from knowlink.formats.examples import LabelledPair, RecordSource, records_in
from knowlink.inject.examples import Draft
from knowlink.inject.objectives.base import LackingError, SentenceObjective
from knowlink.inject.spool import Split, Spool, shuffled
from knowlink.inject.texts import Passage, Text
from knowlink.link.editing import named

_CONNECTIVE = regex.compile(r"([\p{L}\p{M}]{2,15}(?: [\p{L}\p{M}]{1,15}){0,2})[,，、،]\s*(?=\S)")
_CONNECTIVES, _FEWEST_USES = 8, 10
_PASSAGES_TO_COUNT = 50_000
_MOST_CLASSES = 1000


class _Pair(NamedTuple):
    first: Text
    second: Text
    label: str


class _LabelledPairs(SentenceObjective):
    optional, own_data = True, True

    def _read(self, given: RecordSource) -> None:
        """Take a file's labels as the classes. Pairs with the same first text are held out together."""
        _, records = shuffled(records_in(given, LabelledPair), LabelledPair, lambda pair: pair.text, repr)
        pairs = Spool((_Pair(Text(each.text), Text(each.text_pair), str(each.label)) for each in records), _Pair)
        self.source = Split.of(pairs, lambda pair: pair.first.text)
        self.classes = sorted({pair.label for pair in pairs.read(range(len(pairs)))})
        if not 2 <= len(self.classes) <= _MOST_CLASSES:
            raise InputError(
                f"expected from 2 to {_MOST_CLASSES} different labels, not {len(self.classes)}", named(given)
            )

    def draft(self, item: _Pair, rng: Generator) -> Draft:
        return Draft([item.first, item.second], self.classes.index(item.label))


class Relevance(_LabelledPairs):
    """Says how relevant a title is to a query."""

    name, inputs = "relevance", frozenset({"relevance"})

    def prepare(self) -> None:
        """Read the judgments."""
        if (given := self.material.inputs.relevance) is None:
            raise LackingError("needs --relevance")
        self._read(given)


class Discourse(_LabelledPairs):
    """Says which relation joins two sentences: a file's label, or else the connective that was taken out."""

    name, inputs = "discourse", frozenset({"discourse"})

    def prepare(self) -> None:
        """Without a file, the connectives are the commonest words that open a sentence before a comma."""
        if (given := self.material.inputs.discourse) is not None:
            return self._read(given)
        corpus = self.material.corpus
        counted = Counter(
            pair.label for each in corpus.items.read(corpus.train[:_PASSAGES_TO_COUNT]) for pair in _joined(each)
        )
        counts = {label: count for label, count in counted.most_common(_CONNECTIVES) if count >= _FEWEST_USES}
        if len(counts) > 1:
            self.classes, usual = list(counts), median_high(counts.values())

            def thinned(passage: Passage) -> Iterator[_Pair]:
                """Keep the commonest connective from being the answer most of the time."""
                return (
                    p
                    for p in _joined(passage)
                    if p.label in counts and fingerprint(p.second.text) % counts[p.label] < usual
                )

            self.source = corpus.derive(thinned, _Pair)
        if not self.source:
            raise LackingError("needs --discourse, or a corpus in which connectives open many sentences")
        return None


def _joined(passage: Passage) -> Iterator[_Pair]:
    for number in range(1, passage.size):
        if match := _CONNECTIVE.match(passage.text, passage.bounds[number], passage.bounds[number + 1]):
            yield _Pair(
                passage.sentences(number - 1), passage.part(match.end(), passage.bounds[number + 1]), match[1].lower()
            )
