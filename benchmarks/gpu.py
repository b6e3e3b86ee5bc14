"""Run knowlink on a GPU, and print the figures as JSON lines.

    python benchmarks/gpu.py DATA OUT linking SET [DEVICE...]
    python benchmarks/gpu.py DATA OUT training SET METHOD [NAME=VALUE...]
    python benchmarks/gpu.py DATA OUT comparing NAME

DATA holds linking/ and tasks/. `linking` needs onnxruntime-gpu, and the others need torch with CUDA.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from comparisons import comparisons
from sets import build, sources

import knowlink
from knowlink import Linker, read_documents
from knowlink.encode.export import ENGLISH, encoder_folder

SEARCHES: dict[str, dict[str, bool]] = {"default": {}, "exhaustive": {"exhaustive": True}, "exact": {"exact": True}}
# The seeds are fresh: those of comparisons.py start at 0 and at 100.
COMPARISONS: dict[str, dict[str, Any]] = {
    "confirmation-minilm": {"seed": 200, "seeds": 10},
    "wiki80": {"encoder": ENGLISH, "inject": "kbert", "vectors": None, "seed": 200, "seeds": 5},
}


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    """Return a call's result and its seconds."""
    started = time.perf_counter()
    return work(), round(time.perf_counter() - started, 2)


def show(**figures: Any) -> None:
    """Print one line."""
    print(json.dumps(figures), flush=True)


def answers(linker: Linker, documents: list[knowlink.Document], options: dict[str, bool]) -> list[Any]:
    """Return each mention's entity."""
    return [mention.entity for each in linker.link_many(documents, **options) for mention in each.mentions or ()]


def linking(data: Path, out: Path, name: str, *devices: str) -> None:
    """Index and link on each device, and count the answers that differ from the first device's."""
    folder, first = data / "linking" / name, {}
    (kb, corpus, dev), test = sources(folder), list(read_documents(folder / "test.jsonl.gz"))
    for device in devices or ("cpu", "cuda"):
        # Neither the export nor the device's start is timed.
        Linker.build(out / "warm", [{"id": "a", "name": "a"}], encoder=ENGLISH, device=device, overwrite=True).close()
        index = out / f"{name}-{device}"
        linker, seconds = timed(partial(Linker.build, index, kb, corpus, dev=dev, device=device, overwrite=True))
        with linker:
            again = timed(partial(linker.reencode, encoder_folder(ENGLISH)))[1]
            show(set=name, device=device, index=seconds, reencode=again, accuracy=linker.evaluate(test)["accuracy"])
        for search, options in SEARCHES.items():
            # A new linker's caches are empty.
            with Linker.open(index, device=device) as linker:
                found, seconds = timed(partial(answers, linker, test, options))
            differing = sum(ours != theirs for ours, theirs in zip(found, first.setdefault(search, found), strict=True))
            show(set=name, device=device, search=search, seconds=seconds, mentions=len(found), differing=differing)


def training(data: Path, out: Path, name: str, method: str, *settings: str) -> None:
    """Train an encoder, and score its index on dev and test. The method `none` scores the untrained one."""
    folder, run, encoder = data / "linking" / name, "-".join([name, method, *settings]), None
    kb, corpus, dev = sources(folder)
    if method != "none":
        encoder, given = out / f"{run}-encoder", dict(each.split("=") for each in settings)
        report = knowlink.train_encoder(encoder, kb, corpus, dev=dev, method=method, overwrite=True, **given)
        show(run=run, **{key: report[key] for key in ("minutes", "steps", "best_step", "before", "after")})
    with build(folder, out / run, encoder=encoder) as linker:
        for split in "dev", "test":
            figures = linker.evaluate(gold := folder / f"{split}.jsonl.gz")
            detected = {"detected_f1": linker.evaluate(gold, detect=True)["end_to_end_f1"]} if kb else {}
            show(run=run, split=split, **{key: figures[key] for key in ("accuracy", "recall@10")}, **detected)


def comparing(data: Path, out: Path, name: str) -> None:
    """Repeat one of comparisons.py's with MiniLM and more seeds."""
    seconds = timed(partial(knowlink.compare, out / name, **comparisons(data, out)[name] | COMPARISONS[name]))[1]
    show(comparison=name, seconds=seconds, table=(out / name / "comparison.md").read_text())


if __name__ == "__main__":
    command = {"linking": linking, "training": training, "comparing": comparing}[sys.argv[3]]
    command(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[4:])
