"""Link each set's test split with default settings, and print the independent scorer's figures as JSON lines."""

import gzip
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sets import SETS, cached, parser

from knowlink import Linker, read_documents, read_entities, write_documents


def report(linker: Linker, folder: Path, tools: Path, name: str, setting: str, **options: bool) -> None:
    """Link and score one setting."""
    with tempfile.TemporaryDirectory() as scratch:
        linked = Path(scratch, "linked.jsonl")
        write_documents(linked, linker.link_many(read_documents(folder / "test.jsonl.gz"), **options))
        scores = json.loads(subprocess.check_output([sys.executable, "-B", tools / "score.py", folder, linked]))
    print(json.dumps({"set": name, "setting": setting} | scores), flush=True)


def without_labels(labelled: Linker, folder: Path, tools: Path) -> None:
    """Score the knowledge base alone, and two thirds of it. Removing the labels saves encoding the names again."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Linker.open(shutil.copytree(labelled.path, f"{scratch}/i")) as linker,
    ):
        linker.remove(
            documents=[d.id for split in ("train", "dev") for d in read_documents(folder / f"{split}.jsonl.gz")]
        )
        assert linker.calibrate() == 0
        shutil.copy(folder / "test.jsonl.gz", scratch)
        write_documents(f"{scratch}/train.jsonl.gz", [])
        ids = [entity.id for entity in read_entities(folder / "kb.jsonl.gz")]
        third = set(random.Random(0).sample(ids, len(ids) // 3))
        for setting, removed in ("no labels", set()), ("no labels, a third of the entities removed", third):
            linker.remove(entities=removed)
            kept = "".join(json.dumps({"id": id}) + "\n" for id in ids if id not in removed)
            Path(scratch, "kb.jsonl.gz").write_bytes(gzip.compress(kept.encode()))
            report(linker, Path(scratch), tools, folder.name, setting)


if __name__ == "__main__":
    args = parser(__doc__, SETS).parse_args()
    for name in args.sets:
        folder = args.data / name
        with cached(folder, args.indexes / name) as linker:
            report(linker, folder, args.tools, name, "default")
            report(linker, folder, args.tools, name, "exhaustive", exhaustive=True)
            if (folder / "kb.jsonl.gz").exists():
                report(linker, folder, args.tools, name, "detect", detect=True)
                without_labels(linker, folder, args.tools)
