"""Pre-train an encoder by a recipe."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from knowlink.data import progress, taught
from knowlink.data.arrays import Array
from knowlink.encode import export
from knowlink.encode.pretrained import quiet_transformers
from knowlink.formats import DocumentSource
from knowlink.formats.files import PathLike
from knowlink.inject import scoring
from knowlink.inject.course import Course
from knowlink.inject.lesson import Pretraining
from knowlink.inject.models.encoder import ADDITIONS, TASK
from knowlink.inject.recipes import Recipe
from knowlink.inject.texts import Passage
from knowlink.train import output
from knowlink.train.checkpoints import Standing
from knowlink.train.loop import Loop, new_accelerator

logger = logging.getLogger(__name__)


def pretrain(
    path: PathLike,
    recipe: PathLike | Recipe,
    encoder: PathLike,
    corpus: DocumentSource,
    *,
    without: Iterable[str] = (),
    overwrite: bool = False,
    **given: Any,
) -> dict[str, Any]:
    """Pre-train an encoder, save it as a Hugging Face model, and return the report that is saved with it.

    If a run is interrupted, the same call goes on from its last checkpoint.

    Args:
        path: The folder to save it in.
        recipe: `bert`, `spanbert`, `wklm`, `ernie`, `ernie-2`, `libert` or `ernie-thu`; a TOML file; or a `Recipe`.
        encoder: The Hugging Face model to start from.
        corpus: Documents, labelled or not. A twentieth is held out to score on.
        without: Objectives to leave out.
        overwrite: Replace a pre-trained model, or an unfinished run with other settings.
        **given: Further data, any of `knowlink.inject.settings.Settings`, and options as `objective={...}`.
            The data are `kb`; `index`, a `Linker` or its folder, to link unlabelled text; `vectors`, from `embed`;
            `pairs` of words and their `word_vectors`; `dialogues`; and labelled `discourse` and `relevance` pairs.
    """
    started, target, accelerator = time.monotonic(), Path(path).expanduser().resolve(), new_accelerator()
    output.check_target(target, ADDITIONS, overwrite, unless=TASK)
    with ExitStack() as stack:
        stack.enter_context(quiet_transformers())
        course = Course(recipe, encoder, without, given | {"corpus": corpus}, accelerator.device.type)
        lesson, settings = Pretraining(course), course.settings
        if accelerator.is_main_process:
            stack.enter_context(output.drafting(target, course.identity(), ADDITIONS, overwrite))
        accelerator.wait_for_everyone()
        draft, deadline = output.draft_of(target), time.monotonic() + 60 * settings.minutes
        standing = Loop(lesson, settings, accelerator, draft / output.CHECKPOINT, deadline).run()
        report = _report(lesson, standing)
        if accelerator.is_main_process:
            with progress.task("Saving"):
                _save(lesson, standing.total, draft / output.RESULT)
            output.write_report(draft / output.RESULT / output.REPORT, report, started)
            if unreached := [name for name, each in report["details"].items() if not each["steps"]]:
                logger.warning("there were too few steps to train %s", ", ".join(unreached))
    accelerator.wait_for_everyone()
    return report


def _save(lesson: Pretraining, steps: int, folder: Path) -> None:
    course, model = lesson.course, lesson.model
    lesson.finish()
    english = export.is_english_only(course.encoder, course.material.folder) and not course.settings.from_scratch
    setattr(model.whole.config, export.ENGLISH_ONLY, english and not course.material.corpus.foreign)
    model.save_pretrained(folder)
    taught.write(folder, *_taught(lesson, steps))


def _taught(lesson: Pretraining, steps: int) -> Iterator[Array]:
    """Key what the model has been trained on, now or before: entities that shared a sentence, pairs and triples."""
    course, passages = lesson.course, lesson.course.material.corpus.items
    if not course.settings.from_scratch:
        yield taught.read(course.material.folder)
    yield from (keys for objective in course.objectives.values() for keys in objective.taught())
    read = np.zeros(len(passages), bool)
    for step, kind in enumerate(lesson.plan(steps).kinds):
        items = course.kinds[kind].items(step, course.settings.seed)
        read[[item.number for item in items if isinstance(item, Passage)]] = True
    yield taught.keys("fact", (pair for n in np.flatnonzero(read) for pair in passages[int(n)].mentioned_together()))


def _report(lesson: Pretraining, standing: Standing) -> dict[str, Any]:
    course, plan = lesson.course, lesson.plan(standing.total)
    figures = {each.step: each.figures for each in standing.evaluations}
    stages, details = [figures[end] if end else {} for end in plan.ends], {}
    for name in course.objectives:
        kinds = [number for number, weights in enumerate(course.weights) if name in dict(weights)]
        details[name] = scoring.details(name, figures[0], stages) | {"steps": int(np.isin(plan.kinds, kinds).sum())}
    return {
        "recipe": course.recipe.name,
        "encoder": course.encoder,
        "steps": standing.total,
        "tokens": int(lesson.memory["tokens"]),
        "objectives": {name: each["after"] for name, each in details.items()},
        "details": details,
        "left_out": course.left_out,
        "notes": course.material.notes,
        "settings": msgspec.to_builtins(course.settings) | msgspec.to_builtins(course.options),
    }
