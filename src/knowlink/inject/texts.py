"""Text with its mentions and phrases, and the passages that a corpus is cut into."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import msgspec

from knowlink.link.text.sites import sentence_bounds


class Span(NamedTuple):
    """Some characters of a text, and the id of the entity that they name, if it is known."""

    start: int
    end: int
    entity: str = ""


class Text(msgspec.Struct, array_like=True):
    """One segment of an input.

    Attributes:
        mentions: In order, and not overlapping.
        phrases: The same, if the user's own chunker marked them.
        number: That of the corpus's passage that it is from, or -1.
    """

    text: str
    mentions: list[Span] = []
    phrases: list[Span] | None = None
    number: int = -1

    def part(self, start: int, end: int) -> Text:
        """Cut some characters out, with the spans that lie inside them."""

        def inside(spans: list[Span]) -> list[Span]:
            near = spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))]
            return [Span(span.start - start, span.end - start, span.entity) for span in near if span.end <= end]

        phrases = None if self.phrases is None else inside(self.phrases)
        return Text(self.text[start:end], inside(self.mentions), phrases, self.number)


class Passage(Text, array_like=True):
    """Whole sentences of a document, about as many as one input holds.

    Attributes:
        bounds: Where each sentence starts, and where the last one ends.
        document: The numbers of its document's first passage, and of the one after its last.
    """

    bounds: list[int] = []
    document: tuple[int, int] = (0, 0)

    @property
    def size(self) -> int:
        """The number of sentences."""
        return len(self.bounds) - 1

    def sentences(self, first: int, stop: int | None = None) -> Text:
        """Cut out one sentence, or a range of them."""
        return self.part(self.bounds[first], self.bounds[first + 1 if stop is None else stop])

    def mentioned_together(self) -> Iterator[tuple[str, str]]:
        """Pair the entities that share a sentence, by id and by name."""
        for sentence in map(self.sentences, range(self.size if len(self.mentions) > 1 else 0)):
            for a, b in combinations(sentence.mentions, 2):
                yield a.entity, b.entity
                yield sentence.text[a.start : a.end], sentence.text[b.start : b.end]


def cut_into_passages(whole: Text, characters: int, first: int) -> list[Passage]:
    """Cut a document at the ends of sentences, but never inside a mention. The passages are numbered from `first`."""
    starts = [span.start for span in whole.mentions]
    bounds = [
        at
        for at in sentence_bounds(whole.text)
        if not (n := bisect_left(starts, at)) or whole.mentions[n - 1].end <= at
    ]
    cuts = [0]
    while cuts[-1] < len(bounds) - 1:
        cuts.append(max(cuts[-1] + 1, bisect_right(bounds, bounds[cuts[-1]] + characters) - 1))
    parts = [
        (whole.part(bounds[a], bounds[b]), [at - bounds[a] for at in bounds[a : b + 1]]) for a, b in pairwise(cuts)
    ]
    parts = [(part, own) for part, own in parts if part.text.strip()]
    document = first, first + len(parts)
    return [
        Passage(p.text, p.mentions, p.phrases, number, own, document) for number, (p, own) in enumerate(parts, first)
    ]


def disjoint(*ranks: Iterable[Span]) -> list[Span]:
    """Resolve overlaps: an earlier group of spans wins, and within a group the longest. The result is in order."""
    spans = [span for rank in ranks for span in sorted(rank, key=lambda span: (span.start - span.end, span.start))]
    kept, taken = [], bytearray(max((span.end for span in spans), default=0))
    for span in spans:
        if taken.find(1, span.start, span.end) < 0:
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
            kept.append(span)
    return sorted(kept)
