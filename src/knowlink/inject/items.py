"""A task's example as the encoder reads it: windows of tokens, and where in them each word is found."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from knowlink.data.arrays import Array, offsets
from knowlink.data.documents import Document

# A window's columns. BRANCH is 0 in the trunk. ANCHOR is shared by a mention and its branches, and is 0 elsewhere.
COLUMNS = ID, TYPE, POSITION, BRANCH, ANCHOR, ENTITY = range(6)


class Words(NamedTuple):
    """For each word: its first piece, how many it has, and its offsets in its own text."""

    firsts: Array
    counts: Array
    starts: Array
    ends: Array

    def part(self, numbers: range) -> Words:
        """Take some consecutive words."""
        return Words(*(column[numbers.start : numbers.stop] for column in self))

    def covering(self, start: int, end: int) -> range:
        """Find the words that a span touches. They must all be of one text."""
        return range(int(self.ends.searchsorted(start, "right")), int(self.starts.searchsorted(end)))


class Item(msgspec.Struct, gc=False):
    """An example, laid out.

    Attributes:
        windows: The encoder's inputs, each (tokens, COLUMNS).
        places: For each piece, the token that it is read from, counted through all the windows.
        words: Those of both texts, if there are two. A marker is a word.
        texts: The numbers of each text's words; `main` are those of the document's own text.
        marked: The numbers of each marked span's words, with its markers.
        informed: Whether it received any knowledge.
        tags: For SemBERT, each word's tag in each frame: (words, frames).
    """

    document: Document
    windows: list[Array]
    places: Array
    words: Words
    texts: list[range]
    main: range
    marked: list[range]
    informed: bool
    tags: Array | None = None

    @property
    def size(self) -> int:
        """The number of tokens."""
        return sum(map(len, self.windows))

    def apart(self) -> Iterator[tuple[Item, slice]]:
        """Split an item of one text into one for each window, each with the numbers of the words that it reads."""
        bounds = offsets(np.array([len(each) for each in self.windows]))
        cuts = self.places[self.words.firsts].searchsorted(bounds).tolist()
        for number, window in enumerate(self.windows):
            if words := range(cuts[number], cuts[number + 1]):
                firsts, counts, starts, ends = self.words.part(words)
                places = self.places[firsts[0] : firsts[-1] + counts[-1]] - bounds[number]
                places = places[places < len(window)]
                own = Words(firsts - firsts[0], np.minimum(counts, len(places) + firsts[0] - firsts), starts, ends)
                chosen, everything = slice(words.start, words.stop), range(len(words))
                tags = None if self.tags is None else self.tags[chosen]
                yield (
                    Item(self.document, [window], places, own, [everything], everything, [], self.informed, tags),
                    chosen,
                )
