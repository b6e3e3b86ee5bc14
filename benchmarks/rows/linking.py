"""The six linking sets, through Python, beside each peer."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sets import SETS, cached

from knowlink import Document, read_documents
from rows import REPEATS, Bench, Row, best_of, interfaces
from rows.rivals import DENSE, GILDA, SCISPACY, Rival

# Encoding its 784,000 names would take the peer longer than all the rest of the benchmark.
_TOO_LARGE = [(DENSE, "bc5cdr")]
_MULTILINGUAL = ["hipe", "xlbel"]


def index_of(bench: Bench, name: str, layers: int | None = None) -> Path:
    """Return a set's index, which is built if it has not been kept."""
    cached(
        bench.data / "linking" / name, index := bench.kept / (f"{name}-{layers}" if layers else name), layers=layers
    ).close()
    return index


def documents_of(bench: Bench, name: str, *splits: str) -> list[Document]:
    """Read some splits of a set; by default, test."""
    return [
        d for split in splits or ["test"] for d in read_documents(bench.data / "linking" / name / f"{split}.jsonl.gz")
    ]


def scored(bench: Bench, name: str, linked: Path) -> dict[str, float]:
    """Return the independent scorer's figures for a set's test split."""
    scorer = [sys.executable, "-B", bench.tools / "score.py", bench.data / "linking" / name, linked]
    return json.loads(subprocess.check_output(scorer))


def _beside(bench: Bench, name: str, rival: Rival, layers: int | None = None) -> Row:
    outputs = ours, theirs = bench.scratch / "ours.jsonl", bench.scratch / "theirs.jsonl"
    test, count = (
        bench.data / "linking" / name / "test.jsonl.gz",
        sum(len(d.mentions) for d in documents_of(bench, name)),
    )
    link = partial(interfaces.python, index_of(bench, name, layers), test, ours)
    with rival.running(bench, name) as ask:
        seconds = best_of(link, partial(ask, source=test, target=theirs), repeats=REPEATS if rival == SCISPACY else 2)
    quality = tuple(scored(bench, name, each)["accuracy"] for each in outputs)
    feature = f"link, `--layers {layers}`" if layers else "link"
    return Row(feature, "Python", f"`{name}`", count, "mentions", seconds[0], rival.name, seconds[1], quality)


def rows(bench: Bench) -> Iterator[Row]:
    """Link each test split's given spans."""
    for name in SETS:
        yield from (_beside(bench, name, each) for each in (SCISPACY, DENSE, GILDA) if (each, name) not in _TOO_LARGE)
        if name in _MULTILINGUAL:
            yield _beside(bench, name, SCISPACY, layers=1)
