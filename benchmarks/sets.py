"""The linking sets, and indexes of them."""

from pathlib import Path

from knowlink import Linker

SETS = ["ncbi", "bc5cdr", "uberon", "medmentions", "hipe", "xlbel"]


def build(folder: Path, index: Path, labels: bool = True, lang: str | None = None) -> Linker:
    """Index a set's knowledge base and, with `labels`, its train and dev splits."""
    kb = folder / "kb.jsonl.gz"
    corpus, dev = (folder / f"{split}.jsonl.gz" if labels else None for split in ("train", "dev"))
    return Linker.build(index, kb if kb.exists() else None, corpus, dev=dev, lang=lang, overwrite=True)


def cached(folder: Path, index: Path, labels: bool = True, lang: str | None = None) -> Linker:
    """Open a set's index, building it first if it is not there."""
    return Linker.open(index) if index.exists() else build(folder, index, labels, lang)
