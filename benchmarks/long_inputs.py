"""Link ever longer streams and ever longer documents through the command, and print their time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rows import in_new_process
from rows.inputs import book, snippets, unmarked
from sets import cached, parser

from knowlink import read_documents, write_documents


def linked(index: Path, source: Path) -> dict:
    """Run the command, and return its seconds and its peak memory."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "knowlink", "link", index, source], stdout=subprocess.PIPE) as process:
        counts = [line.count(b'"probability":') for line in process.stdout]
        usage = os.wait4(process.pid, 0)[2]
    sizes = {"documents": len(counts), "mentions": sum(counts), "seconds": round(time.perf_counter() - started, 1)}
    return sizes | {"cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1), "peak_mb": usage.ru_maxrss // 1024}


def written(test: Path, target: Path, kind: str, size: int) -> None:
    """Write an input."""
    real = list(read_documents(test))
    documents = snippets(real, size) if kind == "stream" else [book(real, size)]
    write_documents(target, unmarked(documents) if kind == "detected" else documents)


if __name__ == "__main__":
    options = parser(__doc__, ["ncbi"])
    options.add_argument("--kinds", nargs="+", default=["given", "detected", "stream"])
    args = options.parse_args()
    for name in args.sets:
        cached(args.data / name, args.indexes / name).close()
        for kind in args.kinds:
            for size in (100_000, 1_000_000) if kind == "stream" else (1_000_000, 10_000_000):
                with tempfile.TemporaryDirectory() as scratch:
                    source = Path(scratch, "input.jsonl")
                    in_new_process(written, args.data / "bc5cdr" / "test.jsonl.gz", source, kind, size)
                    figures = in_new_process(linked, args.indexes / name, source)
                print(json.dumps({"set": name, "kind": kind, "size": size} | figures), flush=True)
