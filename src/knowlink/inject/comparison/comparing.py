"""Run methods against their controls, and say whether the knowledge helped."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from knowlink.data import progress
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.encode.pretrained import quiet_transformers
from knowlink.formats import DocumentSource
from knowlink.formats.files import PathLike, items_of, writing
from knowlink.formats.tables import RowSource
from knowlink.inject.comparison import arms, tables
from knowlink.inject.comparison.arms import Arm, Method
from knowlink.inject.comparison.plots import plot_comparison
from knowlink.inject.comparison.runner import RUNS, Result, Runner
from knowlink.inject.comparison.statistics import Sample, verdict
from knowlink.inject.recipes import Recipe
from knowlink.inject.tasks import task_named
from knowlink.inject.tuning.gold import read_splits
from knowlink.inject.tuning.model import open_tagger
from knowlink.inject.tuning.run import check_pairing
from knowlink.inject.tuning.sources import Given, Sources
from knowlink.link.store.folder import only_job
from knowlink.train.loop import new_accelerator

REPORT, TABLE, PLOT = "comparison.json", "comparison.md", "comparison.svg"

_MARK = "comparison.lock"
_MOST_SEEDS, _FEWEST_EXAMPLES = 100, 20

logger = logging.getLogger(__name__)


def compare(
    path: PathLike,
    task: str,
    encoder: PathLike,
    train: DocumentSource,
    test: DocumentSource,
    *,
    dev: DocumentSource | None = None,
    inject: str | Iterable[str] = (),
    recipes: PathLike | Recipe | Iterable[PathLike | Recipe] = (),
    seeds: int = 3,
    sizes: int | Iterable[int] | None = None,
    corpus: DocumentSource | None = None,
    pairs: RowSource | None = None,
    pretraining_steps: int = 200,
    **given: Any,
) -> dict[str, Any]:
    """Train each method and its controls at equal compute, write a table and a plot, and return the report.

    Each finished run is kept, so the same call goes on after an interruption, and a wider one runs only what is new.

    Args:
        path: The folder to write in.
        task: As for `finetune`, like `encoder`, `train` and `dev`.
        encoder: The model that every run starts from.
        train: Each seed draws its own examples from these.
        test: What every run is scored on.
        dev: Examples that choose each run's checkpoint.
        inject: `kbert`, `ernie-thu` or `sembert`, each perhaps with settings of its own: `kbert:branches=1`.
        recipes: What to pre-train by before fine-tuning, as for `pretrain`.
        seeds: How many runs of each, counted from the setting `seed`.
        sizes: How many training examples to use. By default a tenth, and all.
        corpus: What the recipes train on. By default the training texts, without their labels.
        pairs: For the recipe `libert`.
        pretraining_steps: How long each recipe trains.
        **given: The sources of knowledge and the settings of `finetune`, for every run.
    """
    inputs = Given.taken_from(given)
    kind, (plain, methods) = task_named(task), arms.methods(items_of(inject), items_of(recipes, (Recipe,)), given)
    for method in methods:
        check_pairing(kind, method.arm.settings.inject)
    if not 2 <= seeds <= _MOST_SEEDS:
        raise InputError(f"seeds must be from 2 to {_MOST_SEEDS}, not {seeds}: one run cannot show what is luck")
    if new_accelerator().num_processes > 1:
        raise KnowlinkError("compare runs in one process; start it without a launcher")
    splits, folder = read_splits(kind, train, dev, test), Path(path).expanduser()
    chosen, numbers = _sizes(sizes, len(splits["train"])), range(plain.settings.seed, plain.settings.seed + seeds)
    with ExitStack() as stack:
        stack.enter_context(quiet_transformers())
        sources = stack.enter_context(Sources(inputs._replace(roles=open_tagger(inputs.roles)), remember=True))
        pretraining = {"corpus": corpus, "pairs": pairs, "steps": pretraining_steps}
        runner = Runner(folder, kind, encoder, splits, sources, pretraining)
        for method in methods:
            runner.check(method.arm)
        _claim(folder)
        stack.enter_context(only_job(folder / RUNS, f"{folder}: another comparison is running here"))
        results = _run(runner, plain, methods, chosen, numbers)
        # Of notes that differ only in their figures and examples, one is enough.
        every = (note for each in results.values() for result in each for note in result.notes)
        notes = {re.sub(r"\d[\d,]*|'.*'", "", note): note for note in every}.values()
        readers = [each.arm.settings.inject or ("ernie-thu" if each.arm.recipe else None) for each in methods]
        rows = [row for size in chosen for row in _rows(size, plain, methods, results)]
        report = {
            "task": task,
            "metric": kind.metric,
            "encoder": os.fspath(encoder),
            "seeds": list(numbers),
            "test_examples": len(splits["test"]),
            "results": rows,
            "notes": list(dict.fromkeys([*inputs.notes(readers), *notes, *_cautions(rows)])),
        }
        with writing(folder / REPORT) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(report)))
        with writing(folder / TABLE) as stream:
            stream.write(tables.markdown(report).encode())
        plot_comparison(report, folder / PLOT)
        runner.forget_encoders()
    return tables.Comparison(report)


def _cautions(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Say where a difference of exactly nothing is no finding."""
    if not any(any(row["by_seed"]) for row in rows):
        yield "every run scored 0, so nothing can be compared; give more examples or epochs"
    for row in rows:
        if any(row["by_seed"]) and row.get("shuffled") and not any(row["over_shuffled"].values()):
            yield f"{row['method']} answers exactly as its shuffled control does, as when all entities have one type"


def _sizes(given: int | Iterable[int] | None, total: int) -> list[int]:
    if not (sizes := sorted({given} if isinstance(given, int) else set(given or ()))):
        return [total // 10, total] if total // 10 >= _FEWEST_EXAMPLES else [total]
    if not 1 <= sizes[0] <= sizes[-1] <= total:
        raise InputError(f"a size must be from 1 to the {total:,} training examples")
    return sizes


def _claim(folder: Path) -> None:
    """Mark a new or an empty folder as a comparison's."""
    if folder.exists() and not (folder / _MARK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise KnowlinkError(f"{folder}: this exists and is no comparison; choose a new or an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    # Checkpoints can give away the text that they were trained on.
    (folder / RUNS).mkdir(mode=0o700, exist_ok=True)


def _run(
    runner: Runner, plain: Arm, methods: Sequence[Method], sizes: Sequence[int], seeds: range
) -> dict[tuple[str, int], list[Result]]:
    """Run every arm. The plain one goes first, since it settles the batches and the tokens of the others."""
    every = {arm.name: arm for method in methods for arm in (plain, *method) if arm}
    results: dict[tuple[str, int], list[Result]] = {(name, size): [] for name in every for size in sizes}
    runs = [(size, seed, arm) for size in sizes for seed in seeds for arm in every.values()]
    for number, (size, seed, arm) in enumerate(progress.tracked(runs, "Comparing", len(runs)), 1):
        like = None if arm is plain else results[plain.name, size][-1]
        results[arm.name, size].append(runner.result(arm, size, seed, like))
        logger.info("run %d of %d is done: %s, %d examples, seed %d", number, len(runs), arm.name, size, seed)
    return results


def _rows(
    size: int, plain: Arm, methods: Sequence[Method], results: dict[tuple[str, int], list[Result]]
) -> Iterator[dict[str, Any]]:
    def sample(arm: Arm) -> Sample:
        return Sample.of(np.array([each.tallies for each in results[arm.name, size]]))

    def row(arm: Arm) -> dict[str, Any]:
        own = results[arm.name, size]
        return {
            "method": arm.name,
            "size": size,
            "score": sample(arm).interval()._asdict(),
            "by_seed": sample(arm).figures.round(2).tolist(),
            "with_knowledge": round(float(np.mean([each.with_knowledge for each in own])), 2),
            "tokens": round(np.mean([each.tokens + each.pretraining_tokens for each in own])),
            "seconds": round(float(np.mean([each.seconds for each in own])), 1),
        }

    yield from map(row, {arm.name: arm for method in methods for arm in (plain, method.none)}.values())
    for arm, none, shuffled in methods:
        over_none = sample(arm).minus(sample(none)).interval()
        over_shuffled = sample(arm).minus(sample(shuffled)).interval() if shuffled else None
        yield row(arm) | {
            "control": none.name,
            "over_none": over_none._asdict(),
            "shuffled": row(shuffled) if shuffled else None,
            "over_shuffled": over_shuffled._asdict() if over_shuffled else None,
            "verdict": verdict(over_none, over_shuffled),
        }
