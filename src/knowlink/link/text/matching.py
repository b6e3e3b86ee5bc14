"""Find every known name in a text."""

from collections.abc import Sequence
from itertools import accumulate

import marisa_trie
import numpy as np
import regex

from knowlink.data.documents import fingerprint
from knowlink.link.text.names import MAX_NAME_CHARACTERS, Name, find_words, is_acronym, read_word

_LONGEST_KEY = 160
_BREAK = regex.compile(r"\n\s*\n|[;!?。！？、，]")
_STOP = regex.compile(r"""(?<=\w{4}|\b\p{Ll}{3})[.:]["'”’)]*\s""")
_HANGUL = regex.compile(r"\p{Hangul}{2}")
_PAIRS = [("(", ")"), ("[", "]"), ("{", "}")]


def form(name: Name) -> int:
    """Key what the corpus teaches about a name. An acronym and the word with its letters are two forms."""
    return fingerprint(name.key + "!" * is_acronym(name.text))


def _balanced(text: str, start: int, end: int) -> tuple[int, int]:
    """Take in the other half of a bracket that the name opens or closes."""
    for opening, closing in _PAIRS:
        surplus = text.count(opening, start, end) - text.count(closing, start, end)
        if surplus > 0 and text[end : end + 1] == closing:
            end += 1
        elif surplus < 0 and text[start - 1 : start] == opening:
            start -= 1
    return start, end


def find_names(text: str, tries: Sequence[marisa_trie.Trie]) -> list[tuple[int, int]]:
    """Return each span of whole words whose key is in a trie, nested and overlapping ones too."""
    words = find_words(text)
    keys = [read_word(text[start:end]).key + " " for start, end in words]
    line, places = "".join(keys), list(accumulate(map(len, keys), initial=0))
    spans = {
        (first, first + key.count(" ") - 1)
        for trie in tries
        for first, place in enumerate(places[:-1])
        for key in trie.prefixes(line[place : place + _LONGEST_KEY])
    }
    found = []
    for first, last in sorted(spans):
        start, end = words[first][0], words[min(last, len(words) - 1)][1]
        if last > first:
            if end - start > MAX_NAME_CHARACTERS:
                continue
            # Nothing but letters is the usual case where words have no spaces.
            if not text[start:end].isalnum():
                if _BREAK.search(text, start, end) or _STOP.search(text, start, end):
                    continue
                start, end = _balanced(text, start, end)
        # Korean joins particles to the end of a name, but puts a space before one.
        if not start or text[start].isascii() or not _HANGUL.match(text, start - 1):
            found.append((start, end))
    return found


def unmarked_spans(text: str, marked: set[tuple[int, int]], spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keep the spans that no marked one holds: only of those can one say that they were passed over."""
    reach = np.zeros(len(text) + 1, np.int32)
    for start, end in marked:
        reach[start] = max(int(reach[start]), end)
    reach = np.maximum.accumulate(reach)
    return [(start, end) for start, end in spans if reach[start] < end]
