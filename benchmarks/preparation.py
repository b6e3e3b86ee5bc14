"""Measure what it costs to prepare examples, for which there is no peer.

python benchmarks/preparation.py DATA shares
python benchmarks/preparation.py DATA trees
python benchmarks/preparation.py DATA memory [RECIPE...]
"""

import gc
import math
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace
from recipes import runs
from rows import in_new_process
from rows.steps import step_seconds

import knowlink
from knowlink.encode.export import ENGLISH, model_folder
from knowlink.formats.tasks import examples_in
from knowlink.inject import Example, course
from knowlink.inject.batches import Batches
from knowlink.inject.models import kbert
from knowlink.inject.recipes import BUILT_IN
from knowlink.inject.tasks.ner import Ner
from knowlink.inject.tuning.run import set_up
from knowlink.inject.tuning.settings import Settings
from knowlink.inject.tuning.sources import Given, Sources

STEPS = 7


def pretrain(**arguments: object) -> None:
    """Pre-train MiniLM for a few steps, and keep nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        knowlink.pretrain(Path(scratch, "out"), encoder=ENGLISH, dev_batches=1, **{"steps": STEPS} | arguments)


def shares(data: Path, *recipes: str) -> None:
    """Print the share of a step that builds its examples: the median step's, and the worst's."""
    building, build = {}, Batches.train

    def recorded(self: Batches, number: int, seed: int) -> list[Example]:
        started = time.perf_counter()
        examples = build(self, number, seed)
        building[number] = time.perf_counter() - started
        return examples

    for name in recipes or BUILT_IN:
        with patch.object(Batches, "train", recorded), step_seconds() as seconds:
            given = runs(data, Path())[name].items()
            pretrain(**{key: value for key, value in given if key not in ("vectors", "batch_tokens", "steps")})
        own = np.divide([building[number] for number in range(STEPS)], seconds)
        print(f"{name}: {np.median(own):.1%} of a step, {own.max():.1%} at most", flush=True)


def trees(data: Path) -> None:
    """Print how many raw sentences a second become trees with their visible matrices: the median of five passes."""
    folder, rates = data / "tasks/medical-ner-zh", []
    documents, sources = list(examples_in(folder / "train.jsonl.gz")), Sources(Given(folder / "Medical.spo.gz"))
    for _ in range(5):
        preparer = set_up(Ner, model_folder("google-bert/bert-base-chinese"), sources, Settings(inject="kbert"), [])[1]
        # Loading the model leaves a full collection due.
        gc.collect()
        started = time.perf_counter()
        matrices = [kbert.visible(w) for items in preparer.batches(documents) for item in items for w in item.windows]
        rates.append(len(documents) / (time.perf_counter() - started))
    print(
        f"{np.median(rates):,.0f} sentences a second ({min(rates):,.0f} to {max(rates):,.0f}), {len(matrices):,} trees"
    )


def peak(data: Path, recipe: str, copies: int) -> int:
    """Train briefly on some differing copies of the corpus, all of them prepared, and return the peak megabytes."""
    course._FEWEST_CHARACTERS, file = math.inf, data / "pretraining/wikipedia-en.jsonl.gz"
    documents = (each for _ in range(copies) for each in knowlink.read_documents(file))
    pretrain(
        recipe=recipe, steps=3, corpus=(replace(each, text=f"{each.text} {n}") for n, each in enumerate(documents))
    )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def memory(data: Path, *recipes: str) -> None:
    """Print the peak memory of a new process at one and at ten times the corpus."""
    for recipe in recipes or ["bert"]:
        for copies in (1, 10):
            print(f"{recipe}, {copies} times: {in_new_process(peak, data, recipe, copies)} MB", flush=True)


if __name__ == "__main__":
    {"shares": shares, "trees": trees, "memory": memory}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
