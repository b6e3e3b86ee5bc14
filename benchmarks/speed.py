"""Time knowlink beside its peers, one after the other on an idle machine, and print JSON lines.

Each of knowlink's passes is the first of a new process. Like the peers, it gets the best of three.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from sets import build, cached, parser

from knowlink import Linker, read_documents, write_documents

REPEATS = 3


def in_new_process(function: Callable, *arguments: Path) -> Any:
    """Call a function where nothing is cached, and from where a child inherits no large peak of memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def first_pass(index: Path, test: Path) -> float:
    """Return the seconds from reading to writing, with the index open and nothing cached."""
    with Linker.open(index) as linker, tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        write_documents(f"{scratch}/linked.jsonl", linker.link_many(read_documents(test)))
        return time.perf_counter() - started


def mentions_a_second(index: Path, test: Path) -> list[int]:
    """Return the rate of each first pass."""
    mentions = sum(len(document.mentions) for document in read_documents(test))
    return [round(mentions / in_new_process(first_pass, index, test)) for _ in range(REPEATS)]


def command(index: Path, source: Path) -> dict[str, float]:
    """Run `knowlink link`, and return the seconds to its first answer and to its end, and its peak memory."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "knowlink", "link", index, source], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        first = time.perf_counter() - started
        while process.stdout.read(2**16):
            pass
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return {"first_s": round(first, 2), "total_s": round(time.perf_counter() - started, 2), "peak_mb": peak // 1024}


def latencies(index: Path, test: Path) -> dict[str, float]:
    """Time linking a document, and then labelling one of its mentions, on a copy of the index."""
    seconds: dict[str, list[float]] = {"link": [], "label": []}
    with tempfile.TemporaryDirectory() as scratch, Linker.open(shutil.copytree(index, f"{scratch}/index")) as linker:
        os.sync()
        for document in islice(read_documents(test), 30):
            started = time.perf_counter()
            linker.link(document)
            linked, mention = time.perf_counter(), document.mentions[0]
            linker.label(document, mention.start, mention.end, mention.entity)
            seconds["link"].append(linked - started)
            seconds["label"].append(time.perf_counter() - linked)
    summaries = {"median": statistics.median, "max": max}
    return {
        f"{name}_{kind}_ms": round(1000 * of(each), 1)
        for name, each in seconds.items()
        for kind, of in summaries.items()
    }


def peer(args: argparse.Namespace, name: str, folder: Path) -> dict:
    """Run a peer in its own environment."""
    python = args.dense_python if name.startswith("dense") else args.scispacy_python
    return json.loads(
        subprocess.check_output([python, "-B", args.tools / "peers.py", name, folder], stderr=subprocess.DEVNULL)
    )


def show(name: str, what: str, figures: dict) -> None:
    """Print one result."""
    print(json.dumps({"set": name, "what": what} | figures), flush=True)


def measure(args: argparse.Namespace, name: str) -> None:
    """Time one set."""
    folder, index, test = args.data / name, args.indexes / name, args.data / name / "test.jsonl.gz"
    cached(folder, index).close()
    peers = ["scispacy"] * bool(args.scispacy_python) + ["dense-context"] * bool(args.dense_python and name == "ncbi")
    for each in peers or [None]:
        theirs, ours = peer(args, each, folder) if each else {}, mentions_a_second(index, test)
        ratio = {"ratio": round(max(ours) / theirs["mentions_per_s"], 2)} if each else {}
        show(name, "mentions a second", {"knowlink": ours} | ratio | theirs)
    if args.dense_python and name == "ncbi":
        theirs, started = peer(args, "dense-names", folder), time.perf_counter()
        build(folder, index).close()
        ours = time.perf_counter() - started
        show(name, "build seconds", {"knowlink": round(ours, 1), "ratio": round(theirs["build_s"] / ours, 2)} | theirs)
    with tempfile.TemporaryDirectory() as scratch:
        write_documents(one := Path(scratch, "one.jsonl"), islice(read_documents(test), 1))
        show(name, "command, one document", in_new_process(command, index, one))
    show(name, "command, whole split", in_new_process(command, index, test))
    show(name, "one document at a time", latencies(index, test))


if __name__ == "__main__":
    options = parser(__doc__, ["ncbi", "uberon", "bc5cdr"])
    options.add_argument("--scispacy-python", help="the interpreter of an environment with scispacy")
    options.add_argument("--dense-python", help="the interpreter of one with sentence-transformers and faiss-cpu")
    args = options.parse_args()
    for name in args.sets:
        measure(args, name)
