"""Time masked-word pre-training beside transformers' Trainer, time the building of examples, and measure memory.

python benchmarks/pretraining_speed.py DATA trainer [MODEL [STEPS]]
python benchmarks/pretraining_speed.py DATA building
python benchmarks/pretraining_speed.py DATA memory [RECIPE...]
"""

import math
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import transformers
from msgspec.structs import replace
from recipes import runs

import knowlink
from knowlink.encode.export import ENGLISH, model_folder
from knowlink.inject import Example, Recipe, course
from knowlink.inject.batches import Batches
from knowlink.inject.recipes import BUILT_IN

WIKIPEDIA = "pretraining/wikipedia-en.jsonl.gz"
UNTIMED = 2


def timed_run(**arguments: object) -> tuple[list[float], list[float], list[list[Example]]]:
    """Pre-train, and return the seconds of each step, those of building its batch, and the batch.

    A step is timed from the start of its batch to the start of the next, so the last one is left out.
    """
    starts, building, batches, build = [], [], [], Batches.train

    def recorded(self: Batches, number: int, seed: int) -> list[Example]:
        started = time.perf_counter()
        examples = build(self, number, seed)
        if number < arguments["steps"]:
            starts.append(started)
            building.append(time.perf_counter() - started)
            batches.append(examples)
        return examples

    with patch.object(Batches, "train", recorded), tempfile.TemporaryDirectory() as scratch:
        knowlink.pretrain(Path(scratch, "out"), dev_batches=1, precision="fp32", **arguments)
    return np.diff(starts).tolist(), building[:-1], batches[:-1]


def trainer_rate(name: str, batches: list[list[Example]], dropout: bool) -> float:
    """Train on the same passages in the same batches, tokenised beforehand, and return the real tokens a second."""
    folder, ends = model_folder(name), []
    none = {} if dropout else {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as scratch:
        transformers.Trainer(
            transformers.AutoModelForMaskedLM.from_pretrained(folder, **none),
            transformers.TrainingArguments(
                scratch,
                per_device_train_batch_size=len(batches[0]),
                num_train_epochs=1,
                train_sampling_strategy="sequential",
                save_strategy="no",
                disable_tqdm=True,
                dataloader_pin_memory=False,
            ),
            transformers.DataCollatorForLanguageModeling(transformers.AutoTokenizer.from_pretrained(folder)),
            [{"input_ids": example.original.tolist()} for batch in batches for example in batch],
            callbacks=[Clock],
        ).train()
    return tokens(batches[UNTIMED:]) / (ends[-1] - ends[UNTIMED - 1])


def tokens(batches: list[list[Example]]) -> int:
    """Count the tokens that are not padding."""
    return sum(len(example) for batch in batches for example in batch)


def trainer(data: Path, name: str = ENGLISH, steps: str = "20") -> None:
    """Print both sides' tokens a second, without dropout and with it."""
    corpus = list(islice(knowlink.read_documents(data / WIKIPEDIA), 200))
    for dropout in (False, True):
        seconds, _, batches = timed_run(
            recipe=Recipe([["masked_words"]]),
            encoder=name,
            corpus=corpus,
            steps=int(steps) + UNTIMED + 1,
            dropout=dropout,
        )
        ours, theirs = tokens(batches[UNTIMED:]) / sum(seconds[UNTIMED:]), trainer_rate(name, batches, dropout)
        print(f"{name}, dropout {dropout}: knowlink {ours:.0f}, Trainer {theirs:.0f} tokens a second", flush=True)


def building(data: Path) -> None:
    """Print the share of a step that builds its examples: the median step's, and the worst's."""
    for name in BUILT_IN:
        arguments = runs(data, Path())[name]
        arguments = {
            key: value for key, value in arguments.items() if key not in ("vectors", "batch_tokens", "encoder")
        }
        seconds, built, _ = timed_run(encoder=ENGLISH, **arguments | {"steps": 14 if name == "ernie-2" else 7})
        shares = np.divide(built, seconds)
        print(f"{name}: {np.median(shares):.1%} of a step, {shares.max():.1%} at most", flush=True)


def peak(data: Path, recipe: str, copies: int) -> tuple[int, float]:
    """Train briefly on some differing copies of the corpus, all of them prepared; return peak megabytes and seconds."""
    started, course._FEWEST_CHARACTERS = time.perf_counter(), math.inf
    documents = (each for _ in range(copies) for each in knowlink.read_documents(data / WIKIPEDIA))
    timed_run(
        recipe=recipe,
        encoder=ENGLISH,
        corpus=(replace(each, text=f"{each.text} {n}") for n, each in enumerate(documents)),
        steps=3,
    )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, round(time.perf_counter() - started)


def memory(data: Path, *recipes: str) -> None:
    """Print the peak memory of a new process at one and at ten times the corpus."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for recipe in recipes or ["bert"]:
            for copies in (1, 10):
                print(
                    f"{recipe}, {copies} times: {{}} MB, {{}} s".format(
                        *pool.submit(peak, data, recipe, copies).result()
                    ),
                    flush=True,
                )


if __name__ == "__main__":
    {"trainer": trainer, "building": building, "memory": memory}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
