"""LIBERT's lexical relation classification."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated

import msgspec
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from knowlink.data import taught
from knowlink.data.arrays import Array
from knowlink.formats.examples import read_word_vectors
from knowlink.formats.tables import PAIRS, rows_in
from knowlink.inject.examples import Draft
from knowlink.inject.objectives.base import Asked, LackingError, SentenceObjective
from knowlink.inject.spool import Split, Spool, shuffled
from knowlink.inject.texts import Text
from knowlink.link.editing import named

Pair = tuple[str, str]

_DROPOUT = 0.1


def hardest_negatives(pairs: Sequence[Pair], vectors: Array, related: Callable[[str, str], bool]) -> list[Pair]:
    """For each pair (a, b), find (a, x) and (y, b): x and y are the batch's terms nearest to a and to b.

    `vectors` has a row for each term, in the order a, b, a, b; it is zero for a term that has none.
    `related` says whether two terms, in lower case, are a known pair.
    """
    terms, lengths = list(chain.from_iterable(pairs)), np.linalg.norm(vectors, axis=1)
    keys, usable = [term.casefold() for term in terms], (lengths > 0).tolist()
    negatives = []
    cosines = vectors @ vectors.T / np.maximum(lengths, 1e-12)
    for kept, nearest in enumerate(np.argsort(-cosines, kind="stable").tolist()):
        own = keys[kept], keys[kept ^ 1]
        allowed = (terms[n] for n in nearest if usable[n] and keys[n] not in own and not related(own[0], keys[n]))
        if usable[kept] and (other := next(allowed, None)):
            negatives.append((other, terms[kept]) if kept % 2 else (terms[kept], other))
    return negatives


class WordPairs(SentenceObjective):
    """Tells synonyms and hypernyms from words that are merely near."""

    name, short, inputs, own_data = "word_pairs", "lrc", frozenset({"pairs", "word_vectors", "kb"}), True
    classes = ("unrelated", "synonym or hypernym")

    class Options(msgspec.Struct):
        """`pool` is among how many pairs the negatives are sought."""

        pool: Annotated[int, msgspec.Meta(ge=2, le=4096)] = 32

    def prepare(self) -> None:
        """Read the pairs, and the fixed vectors by which negatives are chosen."""
        material = self.material
        self._groups: dict[str, set[int]] = defaultdict(set)
        _, pairs = shuffled(self._read(), tuple[str, str], _either_order, lambda _: "")
        self.source = self._pairs = Split.of(Spool(pairs, tuple[str, str]), _either_order)
        if len(self.source.train) < 2:
            raise LackingError("needs --pairs, or a --kb with aliases or a hierarchy")
        self._static = None
        if (path := material.inputs.word_vectors) is not None:
            self._static = read_word_vectors(path, {word for term in self._groups for word in term.lower().split()})
            if not self._static:
                raise LackingError(f"finds none of its words in {named(path)}")
        else:
            words = material.model.words.detach().numpy()
            self._pieces = (words - words.mean(axis=0)).astype(np.float16)
            if material.settings.from_scratch:
                material.notes.append(
                    f"{self.name} has only random vectors to choose negatives by; give --word-vectors"
                )

    def _read(self) -> Iterator[Pair]:
        """Pair each group's first term with its others. A group is a row, an entity's names, or child and parent."""
        kb = self.material.kb
        groups: Iterable[Sequence[str]] = chain(
            (row.cells for row in rows_in(self.material.inputs.pairs, PAIRS)),
            map(kb.names, kb),
            ((kb[id].name, kb[parent].name) for id in kb for parent in kb.parents(id) if parent in kb),
        )
        if self.material.settings.shuffled:
            groups = _paired_anew(list(groups))
        for number, terms in enumerate(groups):
            for term in terms:
                self._groups[term.casefold()].add(number)
            yield from ((terms[0], other) for other in terms[1:] if other.casefold() != terms[0].casefold())

    def _are_related(self, one: str, other: str) -> bool:
        return not self._groups[one].isdisjoint(self._groups[other])

    def _vectors(self, terms: list[str]) -> Array:
        """Average each term's words; or, with no file of vectors, its pieces in the encoder as it started."""
        if self._static:
            static, zero = self._static, 0 * next(iter(self._static.values()))
            return np.array([sum((static.get(word, zero) for word in term.lower().split()), zero) for term in terms])
        layout = self.material.layout
        known = ([id for id in ids if layout.ordinary[id]] for ids in layout.ids(terms))
        return np.array([self._pieces[ids].sum(0, np.float32) for ids in known])

    def drafts(self, items: Sequence[Pair], rng: Generator) -> list[Draft]:
        """Follow each pool of true pairs with its negatives."""
        labelled: list[tuple[Pair, int]] = []
        for first in range(pools := max(1, round(len(items) / self.options.pool))):
            pairs = items[first::pools]
            vectors = self._vectors(list(chain.from_iterable(pairs)))
            negatives = hardest_negatives(pairs, vectors, self._are_related)
            for n, pair in enumerate(pairs):
                labelled += [(pair, 1), *((each, 0) for each in negatives[2 * n : 2 * n + 2])]
        return [Draft([Text(a), Text(b)], label) for (a, b), label in labelled]

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Score the pooled states, with dropout."""
        return self.head(functional.dropout(self.pooled(asked.states), _DROPOUT, self.training)), asked.labels

    def taught(self) -> Iterable[Array]:
        """Count every pair as trained on, the held-out ones too."""
        return [taught.keys("pair", self._pairs.items.read(range(len(self._pairs.items))))]


def _paired_anew(groups: list[Sequence[str]]) -> Iterator[Sequence[str]]:
    """Give each group another's first term."""
    order = np.random.default_rng(0).permutation(len(groups))
    return ((*groups[other][:1], *terms[1:]) for other, terms in zip(order, groups, strict=True))


def _either_order(pair: Pair) -> str:
    return "\0".join(sorted(term.casefold() for term in pair))
