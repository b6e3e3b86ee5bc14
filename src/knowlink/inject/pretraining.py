"""Pre-train an encoder by a recipe."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from knowlink.data import progress, taught
from knowlink.data.arrays import Array
from knowlink.encode import export
from knowlink.formats import DocumentSource
from knowlink.formats.files import PathLike
from knowlink.inject.course import Course
from knowlink.inject.examples import Example, Layout
from knowlink.inject.lesson import Pretraining
from knowlink.inject.material import Inputs
from knowlink.inject.models.encoder import ADDITIONS
from knowlink.inject.objectives.masking import Masking
from knowlink.inject.recipes import Recipe
from knowlink.inject.texts import Passage
from knowlink.train import output
from knowlink.train.checkpoints import Standing
from knowlink.train.loop import Loop, new_accelerator
from knowlink.train.tower import quiet_transformers

logger = logging.getLogger(__name__)


class Preview(NamedTuple):
    """An example as the model reads it, with each changed piece in ⟦⟧, and each objective's targets in words."""

    text: str
    targets: dict[str, list[str]]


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
    output.check_target(target, ADDITIONS, overwrite)
    with ExitStack() as stack:
        stack.enter_context(quiet_transformers())
        course = _course(recipe, encoder, corpus, without, given, accelerator.device.type)
        lesson, settings, model = Pretraining(course), course.settings, course.material.model
        trains_head = any(isinstance(each, Masking) for each in course.objectives.values())
        if trains_head and not model.has_head and not settings.from_scratch:
            course.material.notes.append(note := "the encoder has no masked-word head, so a new one is warmed up first")
            logger.warning(note)
        if accelerator.is_main_process:
            stack.enter_context(output.drafting(target, course.identity(), ADDITIONS, overwrite))
        accelerator.wait_for_everyone()
        draft, deadline = output.draft_of(target), time.monotonic() + 60 * settings.minutes
        standing = Loop(lesson, settings, accelerator, draft / output.CHECKPOINT, deadline).run()
        report = _report(lesson, standing)
        if accelerator.is_main_process:
            with progress.task("Saving"):
                lesson.finish()
                model.has_head |= trains_head
                english = export.is_english_only(course.encoder, course.material.folder) and not settings.from_scratch
                setattr(model.whole.config, export.ENGLISH_ONLY, english and not course.material.corpus.foreign)
                model.save_pretrained(draft / output.RESULT)
                taught.write(draft / output.RESULT, *_taught(lesson, standing.total))
            output.write_report(draft / output.RESULT / output.REPORT, report, started)
            if unreached := [name for name, each in report["details"].items() if not each["steps"]]:
                logger.warning("there were too few steps to train %s", ", ".join(unreached))
    accelerator.wait_for_everyone()
    return report


def preview(
    recipe: PathLike | Recipe,
    encoder: PathLike,
    corpus: DocumentSource,
    *,
    without: Iterable[str] = (),
    count: int = 3,
    **given: Any,
) -> list[Preview]:
    """Build `count` examples of each kind of batch that `pretrain` would train on, with the same arguments."""
    with quiet_transformers():
        course = _course(recipe, encoder, corpus, without, given, "cpu")
    shown = []
    for kind in course.kinds:
        for example in kind.train(0, course.settings.seed)[:count]:
            targets = {each: example.targets[each.name] for each in kind.objectives}
            words = {
                each.name: list(each.explain(example, its)) if len(its.labels) else [] for each, its in targets.items()
            }
            text = _as_read(example, course.material.layout, [each.shown for each in kind.objectives])
            shown.append(Preview(text, words))
    return shown


def _course(
    recipe: PathLike | Recipe,
    encoder: PathLike,
    corpus: DocumentSource,
    without: Iterable[str],
    given: dict[str, Any],
    device: str,
) -> Course:
    inputs = Inputs(corpus, **{name: value for name, value in given.items() if name in Inputs._fields})
    settings = {name: value for name, value in given.items() if name not in Inputs._fields}
    return Course(
        recipe if isinstance(recipe, Recipe) else Recipe.read(recipe), encoder, inputs, without, settings, device
    )


def _as_read(example: Example, layout: Layout, changes: list[Any]) -> str:
    words, reached = [], (-1, 0)
    for place, (id, segment, start, end) in enumerate(
        zip(example.ids, example.segments, example.starts, example.ends, strict=True)
    ):
        follows = segment >= 0 and reached[0] == segment
        text = example.texts[segment].text[max(start, reached[1]) if follows else start : end] if segment >= 0 else ""
        for change in changes:
            text = change(text)
        if segment < 0 or example.masked[place]:
            token = layout.tokenizer.id_to_token(id)
            text = token if segment < 0 else f"⟦{text if id == example.original[place] else token}⟧"
        words.append(text if follows and start <= reached[1] else " " + text)
        reached = segment, end
    return " ".join("".join(words).split())


def _taught(lesson: Pretraining, total: int) -> Iterator[Array]:
    """Key what the model has been trained on, now or before: entities that shared a sentence, pairs and triples."""
    course = lesson.course
    yield np.empty(0, np.int64) if course.settings.from_scratch else taught.read(course.material.folder)
    yield from (keys for objective in course.objectives.values() for keys in objective.taught())
    read = np.zeros(len(course.material.corpus.items), bool)
    for step, kind in enumerate(lesson.plan(total).kinds):
        read[
            [item.number for item in course.kinds[kind].items(step, course.settings.seed) if isinstance(item, Passage)]
        ] = True
    passages = (course.material.corpus.items[number] for number in map(int, np.flatnonzero(read)))
    yield taught.keys("fact", (pair for passage in passages for pair in passage.mentioned_together()))


def _report(lesson: Pretraining, standing: Standing) -> dict[str, Any]:
    course, plan = lesson.course, lesson.plan(standing.total)
    first, last = standing.evaluations[0].figures, standing.evaluations[-1].figures
    at = {each.step: each.figures for each in standing.evaluations}

    def scores(key: str) -> dict[str, Any]:
        figures = {"majority": first.get(f"{key}/majority"), "before": first.get(key), "after": last.get(key)}
        figures |= {"loss_before": first.get(f"{key}/loss"), "loss_after": last.get(f"{key}/loss")}
        return {name: _rounded(value) for name, value in figures.items()} | {
            "targets": int(first.get(f"{key}/targets", 0))
        }

    details = {}
    for name in course.objectives:
        kinds = [number for number, weights in enumerate(course.weights) if name in dict(weights)]
        parts = sorted(
            key.split("/")[1]
            for key in first
            if key.startswith(f"{name}/") and key.count("/") == 2 and key.endswith("/targets")
        )
        details[name] = scores(name) | {
            "steps": int(np.isin(plan.kinds, kinds).sum()),
            "by_stage": [_rounded(at[end].get(name)) if end else None for end in plan.ends],
            "parts": {part: scores(f"{name}/{part}") for part in parts},
        }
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


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)
