"""The linking sets, and indexes of them."""

import argparse
from pathlib import Path
from typing import Any

from knowlink import Linker

SETS = ["ncbi", "bc5cdr", "uberon", "medmentions", "hipe", "xlbel"]


def parser(description: str, sets: list[str]) -> argparse.ArgumentParser:
    """Return the arguments that the benchmarks share."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("data", type=Path, help="the folder of linking sets")
    options.add_argument("tools", type=Path, help="the folder with score.py and peers.py")
    options.add_argument("indexes", type=Path, help="a folder to keep the sets' indexes in")
    options.add_argument("--sets", nargs="+", choices=SETS, default=sets)
    return options


def sources(folder: Path) -> tuple[Path | None, Path, Path]:
    """Return a set's knowledge base, if it has one, its train split and its dev split."""
    kb, corpus, dev = (folder / f"{name}.jsonl.gz" for name in ("kb", "train", "dev"))
    return kb if kb.exists() else None, corpus, dev


def build(folder: Path, index: Path, **options: Any) -> Linker:
    """Index a set's knowledge base and train split, calibrating on dev."""
    kb, corpus, dev = sources(folder)
    return Linker.build(index, kb, corpus, dev=dev, overwrite=True, **options)


def cached(folder: Path, index: Path, **options: Any) -> Linker:
    """Open a set's index, building it first if it is not there."""
    return Linker.open(index) if index.exists() else build(folder, index, **options)
