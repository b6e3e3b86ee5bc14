"""Score TransE with its default settings.

    python benchmarks/transe.py GRAPHS SET...

GRAPHS holds a folder for each set, with train.tsv.gz, dev.tsv.gz and test.tsv.gz.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import knowlink


def embedded(folder: Path, **settings: object) -> tuple[dict[str, Any], float]:
    """Return the report and the seconds of a whole run, with its reading, scoring and saving."""
    train, dev, test = (folder / f"{split}.tsv.gz" for split in ("train", "dev", "test"))
    embed = knowlink.embed
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        return embed(Path(scratch, "out"), train, dev=dev, test=test, **settings), time.perf_counter() - started


def quality(graphs: Path, *sets: str) -> None:
    """Print each recipe's figures on test."""
    for name in sets:
        for recipe in ("modern", "2013"):
            report, seconds = embedded(graphs / name, recipe=recipe)
            print(f"{name}, {recipe}: MRR {report['mrr']}, Hits@10 {report['hits@10']}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    quality(Path(sys.argv[1]), *sys.argv[2:])
