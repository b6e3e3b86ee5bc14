"""Hold each mention's offsets to the text that its file quotes for it."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from msgspec import Struct

from knowlink.data.documents import Mention
from knowlink.formats.source import Source

PARTS = "parts"

_REACHES = 0, 3, 10, 1000
# What other programs count for a character: bytes, UTF-16's units, and either kind of line end.
_WIDTHS: list[Callable[[str], int]] = [
    lambda letter: len(letter.encode()),
    lambda letter: 1 + (letter > "\uffff"),
    lambda letter: letter != "\r",
    lambda letter: 1 + (letter == "\n"),
]


def is_offset(text: str) -> bool:
    """Say whether a text is a whole number that could be an offset."""
    return text.isdecimal() and len(text) <= 18


class Claim(Struct, gc=False):
    """A mention as a file states it, with the text that it is said to have."""

    mention: Mention
    quote: str | None
    origin: str

    @classmethod
    def of_parts(cls, parts: Sequence[tuple[int, int]], quote: str | None, origin: str, *fields: Any) -> Claim:
        """Take a mention that may be discontinuous. It spans all its parts, and is checked by the first.

        Its other `fields` are in `Mention`'s order.
        """
        if len(parts) == 1:
            return cls(Mention(*parts[0], *fields), quote, origin)
        parts = sorted(parts)
        mention = Mention(parts[0][0], max(end for _, end in parts), *fields)
        mention.extra[PARTS] = [list(each) for each in parts]
        return cls(mention, quote and quote[: parts[0][1] - parts[0][0]], origin)

    @property
    def span(self) -> tuple[int, int]:
        """The offsets that the quote is for."""
        start, end = self.mention.start, self.mention.end
        return parts_of(self.mention)[0] if self.quote is not None and len(self.quote) < end - start else (start, end)

    def holds(self, text: str) -> bool:
        """Say whether the quote is at its offsets, but for case and the kind of spaces."""
        start, end = self.span
        found = text[start:end]
        return 0 <= start < end <= len(text) and (
            self.quote == found or self.quote is None or _loose(found) == _loose(self.quote)
        )


def parts_of(mention: Mention) -> list[tuple[int, int]]:
    """List the spans of a mention: one, unless it was read as discontinuous."""
    match mention.extra.get(PARTS):
        case [[mention.start, int()], *_] as parts if all(isinstance(each, list) and len(each) == 2 for each in parts):
            return [(start, end) for start, end in parts]
    return [(mention.start, mention.end)]


def placed(text: str, claims: Sequence[Claim], source: Source) -> list[Mention]:
    """Return the mentions whose place is sure, moved there if need be. The others are skipped, and both are noted."""
    for claim in claims:
        mention = claim.mention
        mention.text = text[mention.start : mention.end]
        if not 0 <= mention.start < mention.end <= len(text) or claim.quote not in (mention.text, None):
            return _put_right(text, claims, source)
    return [claim.mention for claim in claims]


def _put_right(text: str, claims: Sequence[Claim], source: Source) -> list[Mention]:
    holding = [claim.holds(text) for claim in claims]
    recounted = None if all(holding) else _recounted(text, claims)
    mentions, drift = [], 0
    for claim, holds in zip(claims, holding, strict=True):
        mention, (start, end) = claim.mention, claim.span
        if recounted:
            _move(mention, recounted)
        elif holds:
            drift = 0
        elif (found := _only_place(text, claim.quote or "", {start, start + drift})) is not None:
            drift = found - start
            _move(mention, _shift(drift, end, len(claim.quote or "") - (end - start)))
        elif not (
            start >= 0 and _letters(text[start:end]) and _letters(text[start:end]) == _letters(claim.quote or "")
        ):
            mention.end = -1
        if not 0 <= mention.start < mention.end <= len(text):
            source.note("mentions skipped, whose text is not at their offsets nor in one place nearby", claim.origin)
            continue
        if not holds and claim.span != (start, end):
            source.note("mentions moved to where their text is", claim.origin)
        mention.text = text[mention.start : mention.end]
        mentions.append(mention)
    return mentions


def _recounted(text: str, claims: Sequence[Claim]) -> Callable[[int], int] | None:
    """Find another way of counting characters under which every quote is at its offsets."""
    for width in _WIDTHS:
        counts = list(accumulate(map(width, text), initial=0))

        def place(at: int, counts: list[int] = counts) -> int:
            return bisect_left(counts, at)

        if all(each.quote and text[place(each.span[0]) : place(each.span[1])] == each.quote for each in claims):
            return place
    return None


def _only_place(text: str, quote: str, expected: set[int]) -> int | None:
    """Find the one place of a quote near where it may be expected, or else farther off; as whole words, if it can."""
    for reach in _REACHES if quote.strip() else ():
        found = set()
        for centre in expected:
            at, stop = max(0, centre - reach) - 1, max(0, centre + len(quote) + reach)
            while (at := text.find(quote, at + 1, stop)) >= 0:
                found.add(at)
        sides = {at: text[at - 1 : at] + text[at + len(quote) : at + len(quote) + 1] for at in found}
        if found := {at for at in found if not any(map(str.isalnum, sides[at]))} or found:
            return found.pop() if len(found) == 1 else None
    return None


def _shift(drift: int, end: int, growth: int) -> Callable[[int], int]:
    """Move offsets, and those from the quote's `end` on by its `growth` too."""
    return lambda at: at + drift + growth * (at >= end)


def _move(mention: Mention, place: Callable[[int], int]) -> None:
    if len(parts := parts_of(mention)) > 1:
        mention.extra[PARTS] = [[place(start), place(end)] for start, end in parts]
    mention.start, mention.end = place(mention.start), place(mention.end)


def _loose(text: str) -> str:
    return re.sub(r"\s", " ", text.casefold())


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text)
