"""An example on its way to the model: first text, then pieces, then targets."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from tokenizers import Encoding, Tokenizer

from knowlink.data.arrays import Array, offsets
from knowlink.data.errors import InputError
from knowlink.encode.layout import plain, separators
from knowlink.inject.texts import Span, Text
from knowlink.link.text.names import find_words

NO_ENTITY = -1

_MOST_UNKNOWN = 0.2


class Draft(NamedTuple):
    """An input as text.

    Attributes:
        label: Whatever the objective that drew it wants to know when it marks the example.
        types: Each segment's token type. By default the first is 0 and the others are 1.
        limit: The most pieces to keep, if that is fewer than fit.
    """

    texts: Sequence[Text]
    label: Any = None
    types: Sequence[int] | None = None
    limit: int | None = None


class Targets(NamedTuple):
    """What an objective asks of an example.

    Attributes:
        places: For each target, the place of the piece whose state the head reads, or of several.
        labels: For each target, its class.
        extra: For each target, a number that the head needs too.
        parts: For each target, a name under which it is also scored apart, or "".
    """

    places: Sequence[Any] | Array
    labels: Sequence[int] | Array
    extra: Sequence[int] | Array | None = None
    parts: Sequence[str] | None = None


class Site(NamedTuple):
    """A span's pieces, from `first` to before `stop`. It is not `whole` if trimming took some."""

    first: int
    stop: int
    span: Span
    whole: bool


class Example:
    """A draft laid out as pieces. Each array has an item for each piece, the tokenizer's special ones included.

    Attributes:
        ids: What the model reads; `original` is the same before any masking.
        segments: The index of a piece's text, or -1 for a special piece. `starts` and `ends` are its offsets there.
        opens: Whether a piece is the first of a word.
        ordinary: Whether a piece may be masked: it is neither special nor unknown.
        entities: The row of the entity vector that is aligned to a piece, or NO_ENTITY.
        targets: What each objective asks, by its name.
    """

    def __init__(self, draft: Draft, table: Array, ordinary: Array) -> None:
        self.texts, self.label = draft.texts, draft.label
        self.original, self.starts, self.ends, opens, self.segments, self.types = table.T
        self.ids, self.opens, self.ordinary = self.original.copy(), opens.astype(bool), ordinary[self.original]
        self.masked, self.entities = np.zeros(len(table), bool), np.full(len(table), NO_ENTITY)
        self.targets: dict[str, Targets] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def piece(self, first: int, stop: int | None = None) -> str:
        """Return the text of a piece, or of a range of them, as the user wrote it."""
        segment = self.segments[first]
        return (
            self.texts[segment].text[self.starts[first] : self.ends[stop - 1 if stop else first]]
            if segment >= 0
            else ""
        )

    def sites(self, spans: Callable[[Text], Sequence[Span]] = lambda text: text.mentions) -> list[Site]:
        """Find the pieces of each text's spans: by default, of its mentions."""
        sites = []
        for segment, text in enumerate(self.texts):
            if (wanted := spans(text)) and len(places := np.flatnonzero(self.segments == segment)):
                starts, ends, base = self.starts[places].tolist(), self.ends[places].tolist(), int(places[0])
                for span in wanted:
                    first, stop = bisect_right(ends, span.start), bisect_left(starts, span.end)
                    if first < stop:
                        whole = not (text.text[span.start : starts[0]] + text.text[ends[-1] : span.end]).strip()
                        sites.append(Site(base + first, base + stop, span, whole))
        return sites


class Layout:
    """Lays drafts out with a tokenizer's own special tokens, in at most `length` pieces.

    Attributes:
        ordinary: For each id, whether it is a piece of text.
    """

    def __init__(self, tokenizer: Any, length: int) -> None:
        self.tokenizer = plain(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))
        self.length, self.mask, self.unknown = length, tokenizer.mask_token_id, tokenizer.unk_token_id
        self.opening, self.middle, self.closing = separators(self.tokenizer)
        self.ordinary = np.zeros(max(ids := list(self.tokenizer.get_vocab().values())) + 1, bool)
        self.ordinary[ids] = True
        self.ordinary[tokenizer.all_special_ids] = False

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise texts, with no special tokens and no limit."""
        return [each.ids for each in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def pieces(self, texts: Sequence[str]) -> list[Array]:
        """Tokenise texts, each as (pieces, 4): the id, the start and end in its text, and whether it opens a word."""
        return _pieces(texts, self.tokenizer.encode_batch(texts, add_special_tokens=False)) if texts else []

    def check_script(self, ids: Array, name: str) -> None:
        """Refuse a sample of the text of the file `name`, if the tokenizer cannot read it."""
        if len(ids) and (unknown := np.mean(ids == self.unknown)) > _MOST_UNKNOWN:
            cause = f"{unknown:.0%} of the text is unknown to the encoder's tokenizer; choose one for its script"
            raise InputError(cause, name)

    def room(self, segments: int) -> int:
        """Say how many pieces fit beside the special ones."""
        return self.length - len(self.opening + self.closing) - (segments - 1) * len(self.middle)

    def examples(self, drafts: Sequence[Draft], rng: Generator, shown: Callable[[str], str] = str) -> list[Example]:
        """Lay out drafts. `shown` changes the text that the model reads, but not its length."""
        pieces = iter(self.pieces([shown(text.text) for draft in drafts for text in draft.texts]))
        return [self._example(draft, [next(pieces) for _ in draft.texts], rng) for draft in drafts]

    def _example(self, draft: Draft, segments: list[Array], rng: Generator) -> Example:
        room = self.room(len(segments))
        sizes = trimmed([len(each) for each in segments], max(len(segments), min(room, draft.limit or room)))
        types = draft.types or [min(number, 1) for number in range(len(segments))]
        rows: list[tuple[int, ...]] = [(id, 0, 0, False, -1, types[0]) for id in self.opening]
        for number, (pieces, size, kind) in enumerate(zip(segments, sizes, types, strict=True)):
            first = int(rng.integers(len(pieces) - size + 1)) if size < len(pieces) else 0
            rows += [(*piece, number, kind) for piece in pieces[first : first + size].tolist()]
            rows += [(id, 0, 0, False, -1, kind) for id in (self.closing if number == len(sizes) - 1 else self.middle)]
        return Example(draft, np.array(rows, np.int64), self.ordinary)


def trimmed(sizes: list[int], room: int) -> list[int]:
    """Shorten the longest segments until all fit."""
    for done, number in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        sizes[number] = min(sizes[number], room // (len(sizes) - done))
        room -= sizes[number]
    return sizes


def _pieces(texts: Sequence[str], encodings: Sequence[Encoding]) -> list[Array]:
    """Find words by offsets, since SentencePiece's own word is a whole sentence in a script with no spaces."""
    line, counts = "\n".join(texts) + "\n", np.fromiter(map(len, encodings), np.int64)
    bounds, bases = offsets(counts), np.repeat(offsets(np.array([len(text) + 1 for text in texts]))[:-1], counts)
    starts, ends = _pairs(chain.from_iterable(each.offsets for each in encodings)) + bases
    first_letters, stops = _pairs(find_words(line))
    inside = np.cumsum(np.bincount(first_letters + 1, minlength=len(line)) - np.bincount(stops, minlength=len(line)))
    letters = np.append(np.flatnonzero(~np.strings.isspace(np.array([line]).view("U1"))), len(line))
    unspaced = np.minimum(letters[np.searchsorted(letters, starts)], ends)
    # A piece that is only a space belongs to the word after it.
    reached, joined = np.roll(ends, 1), np.roll(unspaced == ends, 1)
    opens = ~(joined | (starts < reached) | (inside[reached] > 0))
    opens[bounds[:-1][counts > 0]] = True
    ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int64)
    table = np.stack([ids, unspaced - bases, ends - bases, opens], axis=1)
    return [table[first:stop] for first, stop in pairwise(bounds.tolist())]


def _pairs(spans: Iterable[tuple[int, int]]) -> Array:
    return np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2).T
