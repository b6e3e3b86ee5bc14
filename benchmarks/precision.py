"""Fine-tune briefly, and score each model on dev in fp32 and in int8.

    python benchmarks/precision.py DATA OUT [NAME...]

DATA holds tasks/. Models that are already in OUT are not trained again.
"""

import sys
from itertools import islice
from pathlib import Path
from typing import Any

import knowlink
from knowlink.encode.export import ENGLISH
from knowlink.formats.tasks import examples_in


def runs(tasks: Path) -> dict[str, tuple[int | None, dict[str, Any]]]:
    """Give for each set how many dev examples to score, and how to train."""
    tree = {
        "inject": "kbert",
        "kb": tasks / "medical-ner-zh/Medical.spo.gz",
        "batch_tokens": 320,
        "learning_rate": 8e-5,
    }
    return {
        "wnut17": (None, {"task": "ner", "encoder": ENGLISH, "steps": 170}),
        "medical-ner-zh": (400, {"task": "ner", "encoder": "google-bert/bert-base-chinese", "steps": 60} | tree),
        "open-entity": (None, {"task": "typing", "encoder": ENGLISH, "steps": 80}),
    }


def main(tasks: Path, out: Path, names: list[str]) -> None:
    """Print each model's two scores."""
    for name in names or runs(tasks):
        count, given = runs(tasks)[name]
        if not (out / name).exists():
            knowlink.finetune(out / name, train=tasks / name / "train.jsonl.gz", dropout=False, **given)
        dev = list(islice(examples_in(tasks / name / "dev.jsonl.gz"), count))
        for precision in ("fp32", "auto"):
            with knowlink.TaskModel.open(out / name, precision=precision) as model:
                print(
                    f"{name}, {len(dev):,} examples, {precision}: {model.evaluate(dev)[model.task.metric]}", flush=True
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "tasks", Path(sys.argv[2]), sys.argv[3:])
