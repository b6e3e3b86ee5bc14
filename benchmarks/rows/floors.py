"""How near knowlink runs to the rate of the libraries under it. These ratios pass 1 only by noise."""

import subprocess
import sys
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

SAMPLES_A_SECOND = 200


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


def _under_the_lock(index: Path, test: Path, scratch: Path) -> tuple[float, float]:
    """Return the seconds of linking in a new process, and for how many of them any thread holds Python's lock."""
    stacks, seconds = scratch / "stacks", scratch / "seconds"
    sampler = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format", "raw"]
    sampler += ["--rate", str(SAMPLES_A_SECOND), "--output", stacks]
    linking = [sys.executable, "-m", __name__, index.resolve(), test.resolve(), seconds]
    # py-spy may fail on finding its child gone, after it has written everything.
    subprocess.run([*sampler, "--", *linking], cwd=Path(__file__).parent.parent, stdout=subprocess.DEVNULL, check=False)
    lines = (line for line in stacks.read_text().splitlines() if "link_many (" in line or "_worker (" in line)
    figures = float(seconds.read_text()), sum(int(line.rpartition(" ")[2]) for line in lines) / SAMPLES_A_SECOND
    seconds.unlink()
    return figures


def rows(bench: Bench) -> Iterator[Row]:
    """Time the encoder and whole linking beside their passes on bare ONNX Runtime, and linking beside its Python."""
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
        seconds, held = _under_the_lock(*given, bench.scratch)
        yield Row("link", "Python", f"`{name}`", 1, "", seconds, "Its time under Python's lock, by py-spy", held)


if __name__ == "__main__":
    with Linker.open(sys.argv[1]) as opened:
        Path(sys.argv[3]).write_text(str(timed(lambda: deque(opened.link_many(read_documents(sys.argv[2])), 0))))
