"""Run an encoder folder on ONNX Runtime."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count
from pathlib import Path

import numpy as np
import onnxruntime
from scipy.sparse import csr_array
from tokenizers import Tokenizer

from knowlink.data import progress
from knowlink.data.arrays import Array, offsets
from knowlink.data.errors import KnowlinkError
from knowlink.encode.manifest import GRAPH, STATIC, TOKENIZER, Manifest
from knowlink.encode.vectors import to_codes

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_TOKENS_A_PASS = 384
_TEXTS_AT_ONCE = 8192
_WORDS_AT_ONCE = 1024
_LEAST_REFERENCE_COSINE = 0.9


def open_session(graph: str | bytes) -> onnxruntime.InferenceSession:
    """Load a graph to run on the calling thread: whole passes side by side beat one pass split over threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def open_tokenizer(path: Path) -> Tokenizer:
    """Load a tokenizer that neither pads nor cuts, and that takes "[SEP]" in a user's text as text."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


def _counts(columns: Array, sizes: Array, width: int) -> csr_array:
    """Make the matrix that counts each row's columns, given in rows of these sizes."""
    return csr_array((np.ones(len(columns), np.float32), columns, offsets(sizes)), (len(sizes), width))


class Encoder:
    """Turns text into int8 codes. A text's code never depends on what else is encoded with it."""

    def __init__(self, folder: Path) -> None:
        self.manifest = Manifest.read(folder)
        try:
            self._tokenizer = open_tokenizer(folder / TOKENIZER)
            self._session = open_session(str(folder / GRAPH))
            self._static = np.asarray(np.load(folder / STATIC, mmap_mode="r")) if self.manifest.static_size else None
        except Exception as error:  # Neither library has an error class of its own to catch.
            raise KnowlinkError(f"{folder}: cannot load the encoder: {str(error).splitlines()[0]}") from None
        self._pool = ThreadPoolExecutor(THREADS, "knowlink-encoder")
        self.cased = self._tokenizer.encode("Lisbon").ids != self._tokenizer.encode("lisbon").ids
        self._check_references(folder)

    def _check_references(self, folder: Path) -> None:
        expected = np.array(list(self.manifest.references.values()))
        found = np.zeros_like(expected)

        def keep(members: list[int], hidden: Array) -> None:
            found[members] = hidden.mean(axis=1)

        tokens = [each.ids for each in self._tokenizer.encode_batch_fast(list(self.manifest.references))]
        self._run(tokens, next(iter(self.manifest.views)), keep, lambda _: None)
        lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        if not ((found * expected).sum(axis=1) >= _LEAST_REFERENCE_COSINE * lengths).all():
            raise KnowlinkError(f"{folder}: the encoder does not give its reference vectors on this machine")

    def names(self, texts: Sequence[str], task: str | None = None) -> Array:
        """Encode each text alone, as the mean of its tokens: (texts, width)."""
        codes = np.zeros((len(texts), self.manifest.size("name")), np.int8)
        if not codes.size:
            return codes
        with progress.task(task, len(texts)) as advance:
            for first in range(0, len(texts), _TEXTS_AT_ONCE):
                part = slice(first, first + _TEXTS_AT_ONCE)

                def keep(members: list[int], hidden: Array, into: Array = codes[part]) -> None:
                    into[members] = to_codes(hidden.sum(axis=1))

                end = None if self.manifest.views["name"].closing_token else -1
                tokens = [each.ids[:end] for each in self._tokenizer.encode_batch_fast(texts[part])]
                self._run(tokens, "name", keep, advance)
        return codes

    def spans(self, spans: Sequence[tuple[str, int, int]], view: str = "window", task: str | None = None) -> Array:
        """Encode (text, start, end) spans, with one pass for all the spans of a text.

        Returns:
            (spans, 2, width): the mean of the span's tokens, and the mean of its whole text's.
        """
        codes = np.zeros((len(spans), 2, self.manifest.size("window")), np.int8)
        if not codes.size or view not in self.manifest.views:
            return codes
        served = defaultdict(list)
        for number, (text, _, _) in enumerate(spans):
            served[text].append(number)
        texts = list(served)

        def encode(part: list[str], advance: progress.Advance) -> None:
            encodings = self._tokenizer.encode_batch(part)

            def keep(members: list[int], hidden: Array) -> None:
                for member, states in zip(members, hidden, strict=True):
                    starts, ends = np.array(encodings[member].offsets[: len(states)]).T
                    whole = states.sum(axis=0)
                    for number in served[part[member]]:
                        inside = (starts < spans[number][2]) & (ends > spans[number][1])
                        codes[number] = to_codes(
                            np.stack([states[inside].sum(axis=0) if inside.any() else whole, whole])
                        )

            self._run([each.ids for each in encodings], view, keep, advance)

        with progress.task(task, len(texts)) as advance:
            for first in range(0, len(texts), _TEXTS_AT_ONCE):
                encode(texts[first : first + _TEXTS_AT_ONCE], advance)
        return codes

    def static(self, texts: Sequence[str]) -> Array:
        """Sum each text's static token vectors, which takes no encoder pass: (texts, width) float32."""
        if self._static is None or not texts:
            return np.zeros((len(texts), self.manifest.static_size), np.float32)
        # Running text repeats its words, so each distinct one is tokenised once.
        split = [text.split() for text in texts]
        every = list(chain.from_iterable(split))
        places = dict(zip(dict.fromkeys(every), count(), strict=False))
        columns = np.fromiter(map(places.__getitem__, every), np.int32, len(every))
        words = _counts(columns, np.fromiter(map(len, split), np.int64), len(places))

        distinct, sizes, ids = list(places), [np.empty(0, np.int64)], []
        parts = [distinct[first : first + _WORDS_AT_ONCE] for first in range(0, len(distinct), _WORDS_AT_ONCE)]
        encodings = self._tokenizer.encode_batch(parts, is_pretokenized=True, add_special_tokens=False)
        for part, encoding in zip(parts, encodings, strict=True):
            sizes.append(np.bincount(np.array(encoding.word_ids, np.int64), minlength=len(part)))
            ids += encoding.ids
        used, tokens = np.unique(np.array(ids, np.int32), return_inverse=True)
        return words @ _counts(tokens, np.concatenate(sizes), len(used)) @ self._static[used].astype(np.float32)

    def close(self) -> None:
        """Stop the encoder's threads."""
        self._pool.shutdown(cancel_futures=True)

    def _run(
        self, tokens: list[list[int]], view: str, keep: Callable[[list[int], Array], None], advance: progress.Advance
    ) -> None:
        """Pass texts of equal length together: nothing is padded, so no time is wasted and no mask is needed."""
        limit = self.manifest.views[view].max_tokens
        by_length = defaultdict(list)
        for number, ids in enumerate(tokens):
            if len(ids) > limit:
                tokens[number] = ids = ids[: limit - 1] + ids[-1:]
            if ids:
                by_length[len(ids)].append(number)
        passes = [
            members[first : first + size]
            for length, members in by_length.items()
            for size in [max(1, _TOKENS_A_PASS // length)]
            for first in range(0, len(members), size)
        ]
        passes.sort(key=lambda members: -len(members) * len(tokens[members[0]]))

        def run(members: list[int]) -> int:
            keep(members, self._session.run(None, {"input_ids": np.array([tokens[m] for m in members], np.int64)})[0])
            return len(members)

        for done in self._pool.map(run, passes):
            advance(done)
