"""A mention as the linker sees it: its name, and the sentences around it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise

import msgspec
import regex

from knowlink.encode.layout import Excerpt
from knowlink.link.text.abbreviations import Abbreviations, likely_synonyms

# A full stop after one or two letters, or before a small letter, more likely ends an abbreviation.
_SENTENCE_END = regex.compile(
    r"""[.!?](?<=[^\s.]{3}.|[\s\p{Lu}\d)]{2}.)["'”’»)]*\s+(?!\p{Ll})|[。！？।؟]\s*|\n\s*\n\s*"""
)
_WORD_BREAK = regex.compile(r"(?<=\p{L})[-=¬⸗]\s*(?=\p{Ll})")
_LONGEST_SENTENCE = 320
_MOST_SENTENCES_A_SPAN = 8


def sentence_bounds(text: str) -> list[int]:
    """Return where each sentence starts, and where the last one ends. Long sentences are cut into even parts."""
    bounds = [0]
    for start, end in pairwise([0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]):
        parts = -(-(end - start) // _LONGEST_SENTENCE)
        for part in range(1, parts):
            cut = start + (end - start) * part // parts
            bounds.append(text.find(" ", cut, cut + 30) + 1 or cut)
        if end > start:
            bounds.append(end)
    return bounds


def _unbroken(name: str) -> str | None:
    """Join what may be one word, hyphenated at the end of a line."""
    joined, breaks = _WORD_BREAK.subn("", name)
    return joined if breaks else None


class Wording(msgspec.Struct, frozen=True, gc=False):
    """What a mention is looked up by.

    `name` has the document's abbreviations written out. If that changed it, it is `expanded`, and `second` is the
    mention as it stands. Otherwise `second` may be another mention that seems to mean the same, or this
    one without its hyphens.
    """

    name: str
    second: str | None
    expanded: bool


class Reading:
    """One text, with its sentences and abbreviations found once for all its mentions."""

    def __init__(self, text: str, title: str | None = None, lang: str | None = None) -> None:
        self.text, self.title, self.lang = text, title or "", lang
        self.bounds = sentence_bounds(text)
        self.abbreviations = Abbreviations(text)

    def sites(self, spans: Iterable[tuple[int, int, str | None]]) -> list[Site]:
        """Read each (start, end, type)."""
        spans = list(spans)
        synonyms = likely_synonyms(self.text, (span[:2] for span in spans))
        wordings: dict[str, Wording] = {}
        sites = []
        for start, end, kind in spans:
            if (surface := self.text[start:end]) not in wordings:
                expanded = self.abbreviations.expand(surface)
                second = surface if expanded != surface else synonyms.get(surface) or _unbroken(surface)
                wordings[surface] = Wording(expanded, second, expanded != surface)
            first, last = bisect_right(self.bounds, start) - 1, bisect_left(self.bounds, end)
            sentences = range(first, min(last, first + _MOST_SENTENCES_A_SPAN))
            sites.append(Site(self, start, end, kind, wordings[surface], sentences))
        return sites

    def sentences(self, numbers: range) -> str:
        """Return some consecutive sentences."""
        return self.text[self.bounds[numbers.start] : self.bounds[numbers.stop]]


class Site(msgspec.Struct, gc=False):
    """A span of a reading. `sentences` are the numbers of those that it touches."""

    reading: Reading
    start: int
    end: int
    type: str | None
    wording: Wording
    sentences: range

    @property
    def surface(self) -> str:
        """The span's own text."""
        return self.reading.text[self.start : self.end]

    @property
    def opens_sentence(self) -> bool:
        """Whether the span comes first, where a capital letter means nothing."""
        return self.start - self.reading.bounds[self.sentences.start] <= 1

    @property
    def window(self) -> Excerpt:
        """The span's sentences, and its offsets in them."""
        offset = self.reading.bounds[self.sentences.start]
        return Excerpt(self.reading.sentences(self.sentences), self.start - offset, self.end - offset)

    @property
    def surroundings(self) -> Excerpt:
        """The text to either side, whatever its sentences, with the document's title."""
        return Excerpt.around(self.reading.text, self.start, self.end, self.reading.title)
