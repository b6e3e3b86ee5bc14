"""Sum static token vectors, which takes no pass of the encoder."""

from collections.abc import Sequence
from itertools import chain, count, repeat
from threading import Lock
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from knowlink.data.arrays import Array, offsets

_CACHED_WORDS = 2**15
_WORDS_AT_ONCE = 1024


def _counts(columns: Array, sizes: Array, width: int) -> csr_array:
    """Make the matrix that counts each row's columns, given in rows of these sizes."""
    return csr_array((np.ones(len(columns), np.float32), columns, offsets(sizes)), (len(sizes), width))


class StaticVectors:
    """Running text repeats its words, so each one's sum is kept. Sums are whole numbers, and the same in any order."""

    def __init__(self, tokenizer: Any, table: Array) -> None:
        self._tokenizer, self._table, self._lock = tokenizer, table, Lock()
        self._places: dict[str, int] = {}
        self._sums = np.empty((0, table.shape[1]), np.float32)

    def __call__(self, texts: Sequence[str]) -> Array:
        """Return (texts, width) float32."""
        split = [text.split() for text in texts]
        every = list(chain.from_iterable(split))
        with self._lock:
            columns, sums = self._columns(every), self._sums
        return _counts(columns, np.fromiter(map(len, split), np.int64), len(sums)) @ sums

    def _columns(self, words: list[str]) -> Array:
        """Return the words' rows of the sums. A full cache is replaced and not emptied, since it may be in use."""
        columns = np.fromiter(map(self._places.get, words, repeat(-1)), np.int32, len(words))
        unknown = np.flatnonzero(columns < 0)
        missing = [words[n] for n in unknown.tolist()]
        new, first = list(dict.fromkeys(missing)), len(self._places)
        if first + len(new) > len(self._sums):
            self._places = {}
            self._sums = np.empty((max(_CACHED_WORDS, len(set(words))), self._table.shape[1]), np.float32)
            return self._columns(words)
        if new:
            self._sums[first : first + len(new)] = self._summed(new)
            self._places.update(zip(new, count(first)))
            columns[unknown] = list(map(self._places.__getitem__, missing))
        return columns

    def _summed(self, words: list[str]) -> Array:
        parts, sizes, ids = [words[n : n + _WORDS_AT_ONCE] for n in range(0, len(words), _WORDS_AT_ONCE)], [], []
        encodings = self._tokenizer.encode_batch(parts, is_pretokenized=True, add_special_tokens=False)
        for part, encoding in zip(parts, encodings, strict=True):
            sizes.append(np.bincount(np.array(encoding.word_ids, np.int64), minlength=len(part)))
            ids += encoding.ids
        used, tokens = np.unique(np.array(ids, np.int32), return_inverse=True)
        return _counts(tokens, np.concatenate(sizes), len(used)) @ self._table[used].astype(np.float32)
