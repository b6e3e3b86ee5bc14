"""How text is laid out as tokens, for training and for encoding alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from knowlink.data.arrays import Array
from knowlink.encode.manifest import View

MARKERS = ("[E]", "[/E]")
MENTION_TYPES, DESCRIPTION_TYPES = (0, 1), (2, 3)

_TITLE_TOKENS = 16
# No marked window reaches this many characters to one side, so the rest need not be tokenised.
_REACH = 640


class Excerpt(NamedTuple):
    """A span of some text, and the title of the document that it is from."""

    text: str
    start: int
    end: int
    title: str = ""

    @classmethod
    def around(cls, text: str, start: int, end: int, title: str) -> Excerpt:
        """Keep of a document what a marked window can hold."""
        left, span = text[max(0, start - _REACH) : start], text[start : min(end, start + _REACH)]
        return cls(left + span + text[end : end + _REACH], len(left), len(left) + len(span), title[:_REACH])

    @classmethod
    def describing(cls, name: str, description: str) -> Excerpt:
        """Make a description into a window whose span is the entity's name."""
        return cls(f"{name}: {description}", 0, len(name))


class Tokens(NamedTuple):
    """A marked window or a description: token ids, their types, and the places to pool."""

    ids: list[int]
    types: list[int]
    pooled: range


def open_tokenizer(path: Path) -> Tokenizer:
    """Load a plain tokenizer."""
    return plain(Tokenizer.from_file(str(path)))


def plain(tokenizer: Tokenizer) -> Tokenizer:
    """Make a tokenizer neither pad nor cut, and take "[SEP]" in a user's text as text."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


def separators(tokenizer: Tokenizer) -> tuple[list[int], list[int], list[int]]:
    """Return the special tokens that a tokenizer puts before, between and after two texts."""
    pair = tokenizer.encode("a", "a")
    first, second = ([n for n, part in enumerate(pair.sequence_ids) if part == which] for which in (0, 1))
    return pair.ids[: first[0]], pair.ids[first[-1] + 1 : second[0]], pair.ids[second[-1] + 1 :]


def cut(ids: list[int], view: View) -> list[int]:
    """Shorten a text's tokens to what a view reads."""
    ids = ids if view.closing_token else ids[:-1]
    return ids if len(ids) <= view.max_tokens else ids[: view.max_tokens - 1] + ids[-1:]


def covering(offsets: Array, start: int, end: int) -> Array:
    """Say which tokens, given their (tokens, 2) character offsets, overlap a span."""
    return (offsets[:, 0] < end) & (offsets[:, 1] > start)


class MarkedLayout:
    """MOLEMAN's layout, `[CLS] title [SEP] left [E] mention [/E] right [SEP]`, with the tokenizer's own separators."""

    def __init__(self, tokenizer: Tokenizer, view: View) -> None:
        self._tokenizer, self._view = tokenizer, view
        self._markers = [tokenizer.token_to_id(marker) for marker in MARKERS]
        self._opening, self._middle, self._closing = separators(tokenizer)
        self._room = view.max_tokens - len(self._opening + self._middle + self._closing)

    def mentions(self, excerpts: Sequence[Excerpt]) -> list[Tokens]:
        """Lay out mentions. The markers and the mention come first, then the title; the sides share the rest."""
        titles = self._tokenise([excerpt.title for excerpt in excerpts])
        laid = []
        for excerpt, title, text in zip(
            excerpts, titles, self._tokenise([each.text for each in excerpts]), strict=True
        ):
            starts, ends = np.array(text.offsets, np.int64).reshape(-1, 2).T
            first = int((ends <= excerpt.start).sum())
            last, ids = max(first, int((starts < excerpt.end).sum())), text.ids
            span = [self._markers[0], *ids[first:last][: self._room - 2], self._markers[1]]
            heading = title.ids[: min(_TITLE_TOKENS, self._room - len(span))]
            spare = self._room - len(span) - len(heading)
            left = min(first, max(spare // 2, spare - (len(ids) - last)))
            body = ids[first - left : first] + span + ids[last : last + spare - left]
            place = len(self._opening + heading + self._middle) + left
            laid.append(self._joined(heading, body, MENTION_TYPES, range(place, place + len(span))))
        return laid

    def descriptions(self, named: Sequence[tuple[str, str]]) -> list[Tokens]:
        """Lay out each (name, description) as a pseudo-mention: no markers, and token types of its own."""
        titles, texts = (self._tokenise([pair[part][:_REACH] for pair in named]) for part in (0, 1))
        laid = []
        for title, text in zip(titles, texts, strict=True):
            heading = title.ids[: max(_TITLE_TOKENS, self._room - len(text.ids))]
            body = text.ids[: self._room - len(heading)]
            laid.append(
                self._joined(heading, body, DESCRIPTION_TYPES, range(len(self._opening + heading + self._middle)))
            )
        return laid

    def _tokenise(self, texts: list[str]) -> list[Encoding]:
        return self._tokenizer.encode_batch(texts, add_special_tokens=False)

    def _joined(self, title: list[int], body: list[int], types: tuple[int, int], name: range) -> Tokens:
        head, tail = self._opening + title + self._middle, body + self._closing
        pooled = range(1) if self._view.pooling == "first" else name
        return Tokens(head + tail, [types[0]] * len(head) + [types[1]] * len(tail), pooled)
