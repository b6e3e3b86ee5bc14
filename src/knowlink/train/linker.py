"""Train the linker's encoder."""

import logging
import os
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import msgspec
import torch
import transformers
from tokenizers import Tokenizer

from knowlink.data import progress, taught
from knowlink.data.documents import is_english
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.data.ids import Ids
from knowlink.encode import export
from knowlink.encode.encoder import Encoder
from knowlink.encode.layout import MARKERS, plain
from knowlink.encode.manifest import MANIFEST
from knowlink.encode.pretrained import load_encoder, quiet_transformers
from knowlink.formats import DocumentSource, EntitySource, documents_in
from knowlink.formats.files import PathLike
from knowlink.formats.together import reading_together
from knowlink.link.editing import FEWEST_IDS, named
from knowlink.train import output
from knowlink.train.checkpoints import Evaluation
from knowlink.train.encoder_lesson import EncoderLesson, Setup
from knowlink.train.fast import Fast
from knowlink.train.loop import Loop, new_accelerator
from knowlink.train.material import Material
from knowlink.train.published import Published
from knowlink.train.saving import save_encoder
from knowlink.train.settings import Settings

_LEAST_TAG_F1 = 20
_BATCH_TOKENS = {"cpu": {"fast": 1536, "published": 4096}, "cuda": {"fast": 8192, "published": 32768}}
_TOKENS_A_MINUTE = {"cpu": 100_000, "cuda": 3_000_000}

logger = logging.getLogger(__name__)


def train_encoder(
    path: PathLike,
    kb: EntitySource | None = None,
    corpus: DocumentSource | None = None,
    *,
    dev: DocumentSource | None = None,
    encoder: PathLike | None = None,
    lang: str | None = None,
    new_ids: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train an encoder for `Linker.build` or `Linker.reencode`, and return the report that is saved with it.

    If a run is interrupted, the same call goes on from its last checkpoint.

    Args:
        path: The folder to save it in.
        kb: The knowledge base. With `method="fast"`, its aliases alone are enough to train on.
        corpus: Labelled documents.
        dev: Labelled documents that choose the checkpoint. By default a tenth of the corpus is held out.
        encoder: The Hugging Face model to start from. The default is the one that `Linker.build` would choose.
        lang: The language of all the text, if it has only one.
        new_ids: Go on even if hardly any of the corpus's ids is in the knowledge base.
        overwrite: Replace a trained encoder, or an unfinished run with other settings.
        **settings: Any of `knowlink.train.settings.Settings`, such as `method`, `minutes`, `steps` and `seed`.
    """
    started, target = time.monotonic(), Path(path).expanduser().resolve()
    chosen = Settings.parse(settings)
    output.check_target(target, MANIFEST, overwrite)
    with reading_together(kb, corpus, lang) as (stream, documents):
        entities = list(stream)
        ids = Ids.of({each.id: each for each in entities})
        held_out = None if dev is None else ids.matched(documents_in(dev))
        material = Material(entities, ids.matched(documents, None if new_ids else FEWEST_IDS), held_out)
    if not material.entities:
        raise InputError("nothing to train on: give a knowledge base, or a corpus with labelled mentions")
    if dev is not None and not material.dev:
        raise InputError("dev has no labelled document that is not in the corpus too", named(dev))
    languages = {is_english(each.lang) if each.lang else None: each for each in material.documents}
    name = os.fspath(encoder or export.default_encoder(is_english(lang) if lang else languages.keys() == {True}))
    source, exported, accelerator = export.model_folder(name), export.encoder_folder(name), new_accelerator()

    with ExitStack() as stack:
        stack.enter_context(quiet_transformers())
        start = stack.enter_context(closing(Encoder(exported)))
        if start.manifest.english_only and False in languages:
            foreign = languages[False]
            raise foreign.error(f"its lang is {foreign.lang!r}, but the encoder is for English only; use --lang mul")
        lesson, tokenizer = _lesson(material, chosen, start, source, accelerator.device.type)
        if accelerator.is_main_process:
            identity = msgspec.json.encode(
                [chosen, name, accelerator.device.type, start.manifest.references, material.digest()]
            )
            stack.enter_context(output.drafting(target, identity, MANIFEST, overwrite))
        accelerator.wait_for_everyone()
        draft = output.draft_of(target)
        standing = Loop(lesson, chosen, accelerator, draft / output.CHECKPOINT, started + 60 * chosen.minutes).run()
        first, best = standing.evaluations[0], standing.best
        improved = best.step > 0
        # If the start is kept, the report shows how near training came.
        after = best if improved else max(standing.evaluations[1:], key=lambda each: each.figures["score"])
        report = {
            "method": chosen.method,
            "encoder": name,
            "improved": improved,
            "dev_labels": len(material.dev_examples),
            "steps": standing.total,
            "best_step": best.step,
            "before": first.figures,
            "after": after.figures,
            "evaluations": [{"step": each.step} | each.figures for each in standing.evaluations],
            "settings": msgspec.to_builtins(chosen),
        }
        if accelerator.is_main_process:
            with progress.task("Saving"):
                _save(lesson, tokenizer, start, source, exported, material, best, draft / output.RESULT)
            taught.write(draft / output.RESULT, taught.read(source))
            output.write_report(draft / output.RESULT / output.REPORT, report, started)
            if not improved:
                logger.warning("training did not beat the starting encoder on dev, so its weights are saved unchanged")
    accelerator.wait_for_everyone()
    return report


def _lesson(
    material: Material, settings: Settings, start: Encoder, source: Path, device: str
) -> tuple[EncoderLesson, Any]:
    """Set the method up, and return it with the tokenizer to save."""
    fast = settings.method == "fast"
    if "window" not in start.manifest.views:
        raise KnowlinkError(f"{source}: training cannot start from a {start.manifest.method} encoder")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not fast:
        tokenizer.add_tokens(list(MARKERS), special_tokens=True)

    def model() -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            loaded = load_encoder(source, settings.layers)
            if len(tokenizer) > (words := len(loaded.get_input_embeddings().weight)):
                table = loaded.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight.data
                table[words:] = table[:words].mean(dim=0) + 0.1 * table[words:]
            return loaded

    batch = settings.batch_tokens or _BATCH_TOKENS[device]["fast" if fast else "published"]
    tokens = settings.steps * batch if settings.steps else settings.minutes * _TOKENS_A_MINUTE[device]
    backend = plain(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))
    lesson = (Fast if fast else Published)(Setup(material, settings, start, model, backend, batch, tokens))
    if not lesson.enough_steps:
        needs = "an entity with two names, or labelled mentions" if fast else "labelled mentions that can be paired"
        raise InputError(f"nothing to train on: {settings.method} needs {needs}")
    if not lesson.can_be_scored:
        raise InputError("nothing to judge training by: give --dev, with other documents that mention known entities")
    return lesson, tokenizer


def _save(
    lesson: EncoderLesson,
    tokenizer: Any,
    start: Encoder,
    source: Path,
    exported: Path,
    material: Material,
    best: Evaluation,
    folder: Path,
) -> None:
    if best.step or not isinstance(lesson, Fast):
        # A detector that finds next to nothing would only make detection slow.
        detects = best.figures.get("tags", 100) >= _LEAST_TAG_F1
        save_encoder(lesson, tokenizer, start.manifest, {*start.seen, *material.fingerprints}, detects, folder)
        return
    load_encoder(source).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    for file in start.manifest.files():
        shutil.copyfile(exported / file, folder / file)
