"""How near knowlink runs to the rate of the libraries under it. These ratios pass 1 only by noise."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

from onnxruntime import InferenceSession

from knowlink import Linker, read_documents
from knowlink.encode.encoder import THREADS, Encoder
from knowlink.encode.layout import Excerpt
from rows import Bench, Row, best_of, in_new_process, timed
from rows.linking import documents_of, index_of


def with_bare_passes(work: Callable[[], object], repeats: int) -> tuple[int, float, float]:
    """Return the tokens that some work encodes, its seconds, and those of its passes alone, on as many threads."""
    passes, run = [], InferenceSession.run
    with patch.object(InferenceSession, "run", lambda *given: passes.append(given) or run(*given)):
        first = timed(work)
    with ThreadPoolExecutor(THREADS) as pool:
        bare = partial(timed, lambda: deque(pool.map(lambda given: run(*given), passes), 0))
        seconds = best_of(partial(timed, work), bare, repeats=repeats) if repeats > 1 else [first, bare()]
    return sum(feed["input_ids"].size for _, _, feed in passes), *seconds


def _linking(index: Path, test: Path) -> tuple[int, float, float]:
    with Linker.open(index) as linker:
        return with_bare_passes(lambda: deque(linker.link_many(read_documents(test)), 0), 1)


def rows(bench: Bench) -> Iterator[Row]:
    """Time the encoder, and whole linking, beside the same passes on bare ONNX Runtime."""
    encoder, test = Encoder(next(index_of(bench, "ncbi").glob("encoder-*"))), documents_of(bench, "bc5cdr")
    names = list({mention.text: None for each in test for mention in each.mentions})
    windows = [Excerpt(each.text[:200], 0, 10) for each in test[:300]]
    peer = "Its passes on bare ONNX Runtime"
    for name, work in ("Names", partial(encoder.names, names)), ("Sentences", partial(encoder.spans, windows)):
        tokens, seconds, bare = with_bare_passes(work, 2)
        yield Row("encode", "Python", name, tokens, "tokens", seconds, peer, bare)
    for name in "ncbi", "medmentions", "hipe", "xlbel":
        given = index_of(bench, name), bench.data / "linking" / name / "test.jsonl.gz"
        tokens, seconds, bare = in_new_process(_linking, *given)
        yield Row("link", "Python", f"`{name}`", tokens, "tokens", seconds, peer, bare)
