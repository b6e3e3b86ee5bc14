"""Phrases in any language, with no parser: words that stand together far more often than by chance."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from knowlink.inject.texts import Span, Text, disjoint
from knowlink.link.text.names import find_words

_LONGEST = 4
_FEWEST_USES = 3
_LEAST_ASSOCIATION = 0.35

_Words = tuple[str, ...]


class Phrases:
    """Finds the collocations of some texts.

    Two to four words are one when, wherever they are cut in two, the halves have a high normalised pointwise
    mutual information (Bouma, 2009).
    """

    def __init__(self, texts: Iterable[str]) -> None:
        runs = [words for text in texts for words, _ in _runs(text)]
        counts: dict[_Words, int] = {}
        total = sum(map(len, runs))
        for size in range(1, _LONGEST + 1):
            grams = (run[n : n + size] for run in runs for n in range(len(run) - size + 1))
            counted = Counter(gram for gram in grams if size == 1 or (gram[1:] in counts and gram[:-1] in counts))
            counts |= {gram: count for gram, count in counted.items() if count >= _FEWEST_USES}

        def association(gram: _Words, cut: int) -> float:
            expected = counts[gram[:cut]] * counts[gram[cut:]] / total
            return math.log(counts[gram] / expected) / math.log(total / counts[gram])

        longer = (gram for gram in counts if len(gram) > 1)
        self.known = {
            gram for gram in longer if all(association(gram, cut) >= _LEAST_ASSOCIATION for cut in range(1, len(gram)))
        }
        self._firsts = {gram[0] for gram in self.known}

    def of(self, text: Text) -> list[Span]:
        """Return the phrases that a text marks, or else the collocations in it."""
        if text.phrases is not None:
            return text.phrases
        return disjoint(
            Span(spans[first][0], spans[stop - 1][1])
            for words, spans in _runs(text.text)
            for first, word in enumerate(words)
            if word in self._firsts
            for stop in range(first + 2, min(len(words), first + _LONGEST) + 1)
            if words[first:stop] in self.known
        )


def _runs(text: str) -> Iterator[tuple[_Words, list[tuple[int, int]]]]:
    """Cut a text at its punctuation, and give each run's words in lower case, and their offsets."""
    spans, first = find_words(text), 0
    for stop in range(1, len(spans) + 1):
        if stop == len(spans) or text[spans[stop - 1][1] : spans[stop][0]] not in ("", " ", "-"):
            yield tuple(text[start:end].lower() for start, end in spans[first:stop]), spans[first:stop]
            first = stop
