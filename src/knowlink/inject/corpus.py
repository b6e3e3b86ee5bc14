"""Read a corpus once, and keep it on disk as passages."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.random import Generator

from knowlink.data import progress
from knowlink.data.documents import Document, is_english
from knowlink.data.errors import InputError
from knowlink.inject.examples import Layout
from knowlink.inject.mentions import Finder
from knowlink.inject.spool import Split, Spool, shuffled
from knowlink.inject.texts import Passage, Span, Text, cut_into_passages, disjoint
from knowlink.link.pipeline import batched

_CHARACTERS_AT_ONCE = 2**18
_DOCUMENTS_TO_JUDGE_BY, _CHARACTERS_OF_EACH = 200, 2000
_FEWEST_DOCUMENTS = 20
# Passages are measured in characters, so they leave room for text with more pieces than the average.
_FILL = 0.9
_SAMPLE_PASSAGES = 8000


class _Phrase(msgspec.Struct):
    start: Annotated[int, msgspec.Meta(ge=0)]
    end: int


class _Stored(NamedTuple):
    document: Document
    phrases: list[Span] | None


class Corpus(Split[Passage]):
    """Passages in a fixed random order of documents. Of a corpus over `most` characters, that many are kept.

    Attributes:
        documents: How many distinct documents there are, of which `kept` are used, with so many `mentions`.
        foreign: Whether any says that it is not in English.
        density: How many characters a piece has on average.
    """

    def __init__(self, documents: Iterable[Document], layout: Layout, finder: Finder, most: float, name: str) -> None:
        self.kept, self.mentions, self.foreign = 0, 0, False
        records = (_stored(each) for each in progress.tracked(documents, "Reading the corpus") if each.text.strip())
        self.documents, stream = shuffled(records, _Stored, lambda each: each.document.text, lambda _: "")
        opening = next(batched(islice(stream, _DOCUMENTS_TO_JUDGE_BY), _size, 16 * _CHARACTERS_AT_ONCE), [])
        self.density = _density([each.document.text[:_CHARACTERS_OF_EACH] for each in opening], layout, name)
        passages = Spool(
            self._passages(chain(opening, stream), finder, int(_FILL * self.density * layout.length), most), Passage
        )
        if len(passages) < 2:
            raise InputError("the corpus is too small: it makes one passage, and none is left to hold out", name)
        super().__init__(passages, len(Split.of(passages, lambda passage: passage.document).dev))

    def _passages(self, stream: Iterator[_Stored], finder: Finder, characters: int, most: float) -> Iterator[Passage]:
        count = 0
        tracked = progress.tracked(stream, "Preparing passages", self.documents)
        for batch in batched(tracked, _size, _CHARACTERS_AT_ONCE):
            for (document, phrases), mentions in zip(
                batch, finder.mentions([each.document for each in batch]), strict=True
            ):
                yield from (passages := cut_into_passages(Text(document.text, mentions, phrases), characters, count))
                count, most, self.kept = count + len(passages), most - len(document.text), self.kept + 1
                self.mentions += len(mentions)
                self.foreign |= not is_english(document.lang or "en")
            if most <= 0 and self.kept >= _FEWEST_DOCUMENTS:
                return

    def sample(self) -> list[str]:
        """Return the text of a bounded number of the passages that are trained on, evenly spread."""
        return [self.items[number].text for number in self.train[:: -(-len(self.train) // _SAMPLE_PASSAGES)]]

    def where(self, wanted: Callable[[Passage], object]) -> Split[Passage]:
        """Keep the passages that suit an objective."""
        return self.derive(lambda passage: [passage] if wanted(passage) else [], Passage)

    @property
    def has_several_documents(self) -> bool:
        """Whether more than one is trained on."""
        return self.items[self.train[0]].document != self.items[self.train[-1]].document

    def own(self, passage: Passage) -> range:
        """Return the numbers of the passages that share this one's document, and its side of the split."""
        side = self.side(passage.number)
        return range(max(side.start, passage.document[0]), min(side.stop, passage.document[1]))

    def other(self, passage: Passage, rng: Generator) -> Passage:
        """Draw a passage of another document, from the same side of the split if that has one."""
        side = self.side(passage.number)
        side = self.train if self.own(passage) == side else side
        first, stop = (min(max(each, side.start), side.stop) for each in passage.document)
        number = side.start + int(rng.integers(len(side) - (stop - first)))
        return self.items[number if number < first else number + stop - first]


def _size(stored: _Stored) -> int:
    return len(stored.document.text)


def _stored(document: Document) -> _Stored:
    """Keep what training needs, and check the phrases that a chunker marked."""
    phrases = None
    if (given := document.extra.get("phrases")) is not None:
        try:
            phrases = [Span(each.start, each.end) for each in msgspec.convert(given, list[_Phrase], strict=False)]
        except msgspec.ValidationError as error:
            raise document.error(f'each of its phrases needs a "start" and an "end": {error}') from None
        if not all(span.start < span.end <= len(document.text) for span in phrases):
            raise document.error("one of its phrases is empty, or lies outside the text")
    mentions = document.mentions and [replace(each, candidates=[], extra={}) for each in document.mentions]
    return _Stored(replace(document, mentions=mentions, extra={}), phrases and disjoint(phrases))


def _density(texts: list[str], layout: Layout, name: str) -> float:
    """Measure the characters a piece, and refuse text that the tokenizer cannot read."""
    ids = np.fromiter(chain.from_iterable(layout.ids(texts)), np.int64)
    if not len(ids):
        raise InputError("the corpus has no text", name)
    layout.check_script(ids, name)
    return sum(map(len, texts)) / len(ids)
