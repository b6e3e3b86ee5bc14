"""Run the comparisons of the docs' table, each with `knowlink.compare`.

    python benchmarks/comparisons.py DATA OUT [NAME...]

DATA holds linking/ and tasks/. Finished runs in OUT are not repeated.
"""

import sys
from pathlib import Path
from typing import Any

import knowlink
from knowlink.encode.export import ENGLISH

TINY = "google/bert_uncased_L-2_H-128_A-2"
ABLATIONS = ["kbert", "kbert:soft_positions=false", "kbert:visible_matrix=false"]


def comparisons(data: Path, out: Path) -> dict[str, dict[str, Any]]:
    """Return the arguments of each comparison."""

    def on(folder: str, task: str, suffix: str = "jsonl") -> dict[str, Any]:
        splits = {name: data / folder / f"{name}.{suffix}.gz" for name in ("train", "test")}
        kb = {"kb": file} if (file := data / folder / "kb.jsonl.gz").exists() else {}
        return {"task": task, "encoder": TINY} | splits | kb

    types = on("linking/bc5cdr", "ner") | {"inject": "kbert:facts=types:branches=1", "sizes": 10, "seed": 100}
    wikidata = {"relations": data / "tasks/wiki80/relations.tsv.gz", "vectors": out / "vectors"}
    return {
        "bc5cdr": on("linking/bc5cdr", "ner") | {"inject": ABLATIONS, "sizes": 20},
        "wiki80": on("tasks/wiki80", "relation") | wikidata | {"inject": ["kbert", "ernie-thu"], "sizes": 1000},
        "rte": on("tasks/rte", "classify") | {"inject": "sembert", "roles": out / "roles", "sizes": 1000, "epochs": 3},
        "squad": on("tasks/squad", "qa", "json") | {"recipes": "spanbert", "sizes": 1000, "epochs": 2},
        "ncbi": on("linking/ncbi", "ner") | {"recipes": ["wklm", "ernie", "ernie-2"], "sizes": 20},
        "confirmation": types | {"seeds": 5},
        "confirmation-minilm": types | {"encoder": ENGLISH, "epochs": 20},
    }


def main(data: Path, out: Path, names: list[str]) -> None:
    """Print each comparison's table, after training the vectors or the role tagger that it needs."""
    everything = comparisons(data, out)
    for name in names or everything:
        given = everything[name]
        if "vectors" in given and not given["vectors"].exists():
            knowlink.embed(given["vectors"], kb=given["kb"], dimensions=100)
        if "roles" in given and not given["roles"].exists():
            train, test = (data / f"tasks/srl/{split}.jsonl.gz" for split in ("train", "test"))
            figures = knowlink.finetune(given["roles"], "srl", TINY, train, test=test, epochs=3)["test"]
            print("role tagger:", {key: figures[key] for key in ("f1", "predicate_f1")})
        knowlink.compare(out / name, pretraining_steps=100, **given)
        print(name, (out / name / "comparison.md").read_text(), sep="\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
