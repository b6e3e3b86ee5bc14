"""Fine-tune an encoder for a task, and save it."""

import logging
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from knowlink.data import progress, taught
from knowlink.data.documents import is_english
from knowlink.encode.export import ENGLISH_ONLY, is_english_only, model_folder
from knowlink.encode.pretrained import quiet_transformers
from knowlink.formats import DocumentSource, EntitySource
from knowlink.formats.files import PathLike
from knowlink.formats.tables import RowSource
from knowlink.inject.models.encoder import TASK
from knowlink.inject.tasks import task_named
from knowlink.inject.tuning.gold import read_splits
from knowlink.inject.tuning.model import TaskModel, open_tagger
from knowlink.inject.tuning.run import Run, check_pairing, identity
from knowlink.inject.tuning.settings import Settings
from knowlink.inject.tuning.sources import Given, Sources
from knowlink.train import output
from knowlink.train.loop import new_accelerator

logger = logging.getLogger(__name__)


def finetune(
    path: PathLike,
    task: str,
    encoder: PathLike,
    train: DocumentSource,
    *,
    dev: DocumentSource | None = None,
    test: DocumentSource | None = None,
    inject: str | None = None,
    kb: EntitySource | None = None,
    index: Any = None,
    vectors: PathLike | None = None,
    relations: RowSource | None = None,
    roles: PathLike | TaskModel | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Fine-tune an encoder, save it for `predict`, and return the report that is saved with it.

    If a run is interrupted, the same call goes on from its last checkpoint.

    Args:
        path: The folder to save it in.
        task: `classify`, `ner`, `typing`, `relation`, `qa` or `srl`.
        encoder: A Hugging Face model, or a result of `pretrain`.
        train: Labelled examples: a file, or any mix of files, documents and JSON objects.
        dev: Examples that choose which checkpoint to keep. Without them it is the last.
        test: Examples that are only scored.
        inject: `kbert`, `ernie-thu` or `sembert`, perhaps with settings of its own: `kbert:branches=1`.
        kb: A knowledge base, or triples of subject, predicate and object. Mentions are found by its names.
        index: A `Linker` or its folder, which finds the mentions instead, and is the default `kb`.
        vectors: For ERNIE-THU, the result of `embed`.
        relations: For K-BERT, rows of a relation's id and its wording.
        roles: For SemBERT, a model for the task `srl`, which finds the frames that examples lack.
        overwrite: Replace a fine-tuned model, or an unfinished run with other settings.
        **settings: Any of `knowlink.inject.tuning.settings.Settings`.
    """
    started, target, accelerator = time.monotonic(), Path(path).expanduser().resolve(), new_accelerator()
    kind, chosen = task_named(task), Settings.parse(settings | {"inject": inject})
    check_pairing(kind, chosen.inject)
    output.check_target(target, TASK, overwrite)
    splits, folder = read_splits(kind, train, dev, test), model_folder(encoder)
    with ExitStack() as stack:
        stack.enter_context(quiet_transformers())
        sources = stack.enter_context(Sources(Given(kb, index, vectors, relations, open_tagger(roles))))
        run = Run(kind, folder, splits, sources, chosen)
        run.notes += sources.given.notes([chosen.inject])
        said = _say(run.notes)
        if accelerator.is_main_process:
            without_test = {name: each for name, each in splits.items() if name != "test"}
            stack.enter_context(
                output.drafting(target, identity(kind, folder, without_test, sources, chosen), TASK, overwrite)
            )
        accelerator.wait_for_everyone()
        draft = output.draft_of(target)
        report: dict[str, Any] = {"encoder": os.fspath(encoder)} | run.train(accelerator, draft / output.CHECKPOINT)
        if not chosen.steps and report["steps"] < run.lesson.enough_steps:
            planned = run.lesson.enough_steps / run.lesson.batches
            run.notes.append(f"time ran out after {report['epochs']:g} of {planned:.3g} epochs; --minutes gives more")
        _say(run.notes[said:])
        if accelerator.is_main_process:
            english = is_english_only(os.fspath(encoder), folder)
            english &= all(is_english(each.lang or "en") for each in splits["train"])
            setattr(run.model.encoder.whole.config, ENGLISH_ONLY, english)
            with progress.task("Saving"):
                run.model.save(draft / output.RESULT)
                taught.write(draft / output.RESULT, taught.read(folder))
            output.write_report(draft / output.RESULT / output.REPORT, report, started)
    accelerator.wait_for_everyone()
    return report


def _say(notes: list[str]) -> int:
    for note in notes:
        logger.warning("%s", note)
    return len(notes)
