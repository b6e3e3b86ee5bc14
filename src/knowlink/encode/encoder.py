"""Run an encoder folder on ONNX Runtime."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import load_file

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.errors import KnowlinkError
from knowlink.encode.devices import Device, check_device, open_session
from knowlink.encode.layout import Excerpt, MarkedLayout, Tokens, covering, cut, open_tokenizer
from knowlink.encode.manifest import ENTITY_GRAPH, GRAPH, HEADS, SEEN, STATIC, TOKENIZER, Manifest
from knowlink.encode.passes import TOKENS_A_PASS, is_packed, packed, run_pass, runs_of
from knowlink.encode.static import StaticVectors
from knowlink.encode.tags import likely_spans
from knowlink.encode.vectors import to_codes

# Takes the places of some texts of one length, and their states (texts, tokens, width).
Keep = Callable[[list[int], Array], None]

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_TEXTS_AT_ONCE = 8192
_TOKENS_WORTH_A_THREAD = 128
_LEAST_REFERENCE_COSINE = 0.9


def _session(graph: Path, device: Device) -> onnxruntime.InferenceSession:
    if device == "cpu":
        return open_session(str(graph))
    from knowlink.encode.graph import with_float_products  # Slow to import.

    return open_session(with_float_products(graph), device)


def _parts[T](items: Sequence[T], task: str | None) -> Iterator[tuple[int, Sequence[T], progress.Advance]]:
    """Split a task, so that only a part's tokens are held at once. Yield each part after its first item's place."""
    with progress.task(task, len(items)) as advance:
        for first in range(0, len(items), _TEXTS_AT_ONCE):
            yield first, items[first : first + _TEXTS_AT_ONCE], advance


class Encoder:
    """Turns text into int8 codes. A text's code never depends on what else is encoded with it.

    `seen` holds the fingerprints of the documents that it was trained on.
    """

    def __init__(self, folder: Path, device: Device = "cpu", threads: int = THREADS) -> None:
        check_device(device)
        self._tokens_a_pass, self._threads = TOKENS_A_PASS[device], threads
        self.manifest = manifest = Manifest.read(folder)
        try:
            self.tokenizer = open_tokenizer(folder / TOKENIZER)
            self._session = _session(folder / GRAPH, device)
            self._entity_session = _session(folder / ENTITY_GRAPH, device) if manifest.two_towers else self._session
            table = np.asarray(np.load(folder / STATIC, mmap_mode="r")) if manifest.static_size else None
            self._static = None if table is None else StaticVectors(self.tokenizer, table)
            self._heads = load_file(folder / HEADS) if manifest.method else {}
            self.seen = frozenset(np.load(folder / SEEN).tolist() if manifest.method else ())
        except Exception as error:  # These libraries have no error classes of their own to catch.
            raise KnowlinkError(f"{folder}: cannot load the encoder: {str(error).splitlines()[0]}") from None
        self._pool = ThreadPoolExecutor(threads, "knowlink-encoder")
        self.cased = self.tokenizer.encode("Lisbon").ids != self.tokenizer.encode("lisbon").ids
        self._check_references(folder)

    def _check_references(self, folder: Path) -> None:
        expected = np.array(list(self.manifest.references.values()))
        found = np.zeros_like(expected)

        def keep(members: list[int], hidden: Array) -> None:
            found[members] = hidden.mean(axis=1)

        tokens = [each.ids for each in self.tokenizer.encode_batch_fast(list(self.manifest.references))]
        types = [[0] * len(ids) for ids in tokens] if "marked" in self.manifest.views else None
        self._run(self._session, tokens, types, keep, progress.unwatched)
        lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        if not ((found * expected).sum(axis=1) >= _LEAST_REFERENCE_COSINE * lengths).all():
            raise KnowlinkError(f"{folder}: the encoder does not give its reference vectors on this machine")

    def names(self, texts: Sequence[str], task: str | None = None) -> Array:
        """Encode each text alone, as the mean of its tokens: (texts, width)."""
        codes = np.zeros((len(texts), self.manifest.size("name")), np.int8)
        for first, part, advance in _parts(texts, task) if codes.size else ():

            def keep(members: list[int], hidden: Array, into: Array = codes[first:]) -> None:
                into[members] = to_codes(hidden.sum(axis=1))

            tokens = [cut(each.ids, self.manifest.views["name"]) for each in self.tokenizer.encode_batch_fast(part)]
            self._run(self._session, tokens, None, keep, advance)
        return codes

    def spans(self, excerpts: Sequence[Excerpt], task: str | None = None) -> Array:
        """Encode mentions in their context.

        Returns:
            (mentions, 2, width): a vector for the span, and one for its whole window. In the marked layout they are
            one and the same.
        """
        if "marked" not in self.manifest.views:
            return self._windows(excerpts, "window", task)
        layout = MarkedLayout(self.tokenizer, self.manifest.views["marked"])
        return self._marked(excerpts, layout.mentions, False, task)

    def descriptions(self, named: Sequence[tuple[str, str]], task: str | None = None) -> Array:
        """Encode each (name, description) as a pseudo-mention, in the form of `spans`."""
        if "marked" not in self.manifest.views:
            return self._windows([Excerpt.describing(*pair) for pair in named], "description", task)
        layout = MarkedLayout(self.tokenizer, self.manifest.views["description"])
        return self._marked(named, layout.descriptions, self.manifest.two_towers, task)

    def detect(self, texts: Sequence[str]) -> list[dict[tuple[int, int], float]]:
        """Return the spans of each text that the trained detector takes for mentions, each with its chance."""
        found: list[dict[tuple[int, int], float]] = [{} for _ in texts]

        def keep(place: int, offsets: Array, states: Array) -> None:
            found[place] = likely_spans(offsets, states @ self._heads["detector"].T + self._heads["detector_bias"])

        self._read(texts, "window", keep, None)
        return found

    def _windows(self, excerpts: Sequence[Excerpt], view: str, task: str | None) -> Array:
        """Pool spans, with one pass for all those of a text."""
        codes = np.zeros((len(excerpts), 2, self.manifest.context_size), np.int8)
        served = defaultdict(list)
        for number, excerpt in enumerate(excerpts):
            served[excerpt.text].append(number)
        texts = list(served)

        def keep(place: int, offsets: Array, states: Array) -> None:
            whole = states.sum(axis=0)
            for number in served[texts[place]]:
                inside = covering(offsets, excerpts[number].start, excerpts[number].end)
                codes[number] = to_codes(np.stack([states[inside].sum(axis=0) if inside.any() else whole, whole]))

        if codes.size and view in self.manifest.views:
            self._read(texts, view, keep, task)
        return codes

    def _read(
        self, texts: Sequence[str], view: str, keep: Callable[[int, Array, Array], None], task: str | None
    ) -> None:
        """Give `keep` each text's place, its tokens' character offsets and their states."""
        for first, part, advance in _parts(texts, task):
            encodings = self.tokenizer.encode_batch(part)

            def each(members: list[int], hidden: Array, first: int = first, read: list[Any] = encodings) -> None:
                for member, states in zip(members, hidden, strict=True):
                    keep(first + member, np.array(read[member].offsets[: len(states)]), states)

            tokens = [cut(encoding.ids, self.manifest.views[view]) for encoding in encodings]
            self._run(self._session, tokens, None, each, advance)

    def _marked[T](
        self, items: Sequence[T], lay: Callable[[Sequence[T]], list[Tokens]], second_tower: bool, task: str | None
    ) -> Array:
        codes = np.zeros((len(items), 2, self.manifest.context_size), np.int8)
        session = self._entity_session if second_tower else self._session
        projection = self._heads["entity_projection" if second_tower else "projection"]
        for first, part, advance in _parts(items, task):
            laid = lay(part)

            def keep(members: list[int], hidden: Array, into: Array = codes[first:], laid: list[Tokens] = laid) -> None:
                for member, states in zip(members, hidden, strict=True):
                    into[member] = to_codes(projection @ states[laid[member].pooled].sum(axis=0))

            self._run(session, [each.ids for each in laid], [each.types for each in laid], keep, advance)
        return codes

    def static(self, texts: Sequence[str]) -> Array:
        """Sum each text's static token vectors, which takes no encoder pass: (texts, width) float32."""
        if self._static is None or not texts:
            return np.zeros((len(texts), self.manifest.static_size), np.float32)
        return self._static(texts)

    def close(self) -> None:
        """Stop the encoder's threads."""
        self._pool.shutdown(cancel_futures=True)

    def _run(
        self,
        session: onnxruntime.InferenceSession,
        tokens: list[list[int]],
        types: list[list[int]] | None,
        keep: Keep,
        advance: progress.Advance,
    ) -> None:
        inputs = {"input_ids": tokens} | ({"types": types} if types else {})
        lengths = list(map(len, tokens))
        runs = runs_of(lengths, self._tokens_a_pass)
        most = min(self._tokens_a_pass, max(_TOKENS_WORTH_A_THREAD, sum(lengths) // self._threads))
        passes = packed(runs, lengths, most) if is_packed(session) else [[each] for each in runs]

        def run(together: list[list[int]]) -> int:
            for members, hidden in zip(together, run_pass(session, inputs, together), strict=True):
                keep(members, hidden)
            return sum(map(len, together))

        for done in self._pool.map(run, passes) if len(passes) > 1 else map(run, passes):
            advance(done)
