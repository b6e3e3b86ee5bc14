"""Run an arm once, or find its result from before."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from knowlink.data.documents import Document
from knowlink.data.errors import InputError
from knowlink.encode.export import model_folder
from knowlink.formats import documents_in
from knowlink.formats.files import PathLike, items_of, writing
from knowlink.formats.tables import PAIRS, rows_in
from knowlink.inject.comparison.arms import Arm
from knowlink.inject.models.encoder import ADDITIONS
from knowlink.inject.pretraining import pretrain
from knowlink.inject.tasks.base import Task
from knowlink.inject.tuning.run import Run, Splits, digest, identity, set_up
from knowlink.inject.tuning.sources import Sources
from knowlink.train import output
from knowlink.train.loop import new_accelerator

RUNS = "runs"

_ENCODERS = "encoders"

logger = logging.getLogger(__name__)


class Result(msgspec.Struct):
    """What one run scored and cost, pre-training included. `tokens` are those of fine-tuning alone.

    Attributes:
        tallies: Each test example's numerator and denominator of the task's metric.
    """

    tallies: list[tuple[float, float]]
    with_knowledge: float
    tokens: int
    batch_tokens: int
    pretraining_tokens: int
    seconds: float
    notes: list[str]


class Runner:
    """Keeps each result in a file that is named for all it depends on, so any later comparison can use it.

    Args:
        pretraining: The `corpus`, `pairs` and `steps` of the recipes. With no corpus it is the training texts.
    """

    def __init__(
        self,
        folder: Path,
        task: type[Task],
        encoder: PathLike,
        splits: Splits,
        sources: Sources,
        pretraining: Mapping[str, Any],
    ) -> None:
        self._folder, self._task, self._splits, self._sources = folder, task, splits, sources
        self._encoder, self._model = encoder, model_folder(encoder)
        self._steps, corpus = pretraining["steps"], pretraining["corpus"]
        self._pairs = [row.cells for row in rows_in(pretraining["pairs"], PAIRS)]
        self._corpus = _texts(task, splits["train"]) if corpus is None else list(items_of(corpus, (Mapping, Document)))
        self._corpus_digest = digest(documents_in(self._corpus))

    def check(self, arm: Arm) -> None:
        """Find out now, and not after hours of other runs, whether an injection has what it needs."""
        if not arm.recipe:
            preparer = set_up(self._task, self._model, self._sources, arm.settings, [])[1]
            list(preparer.batches(each[0] for each in self._splits.values()))

    def result(self, arm: Arm, size: int, seed: int, like: Result | None) -> Result:
        """Train on `size` examples, on as many tokens and in as large batches as the run that it is `like`."""
        train, settings, tokens = self._splits["train"], replace(arm.settings, seed=seed), like.tokens if like else None
        settings = replace(settings, batch_tokens=like.batch_tokens) if like else settings
        chosen = np.sort(np.random.default_rng(seed).permutation(len(train))[:size])
        splits = {**self._splits, "train": [train[n] for n in chosen.tolist()]}
        taught = self._pretraining_key(arm, seed)
        key = _key(identity(self._task, self._model, splits, self._sources, settings), taught, tokens)
        file = self._folder / RUNS / f"{key}.json"
        if file.is_file():
            try:
                return msgspec.json.decode(file.read_bytes(), type=Result)
            except msgspec.DecodeError:
                logger.warning("%s is damaged, so that run is repeated", file)
        encoder, before = self._pretrained(arm, seed, taught) if taught else (self._model, {})
        run = Run(self._task, encoder, splits, self._sources, settings)
        report = run.train(new_accelerator(), checkpoint := file.with_suffix(".safetensors"), tokens)
        result = Result(
            [(float(a), float(b)) for a, b in (each[self._task.metric] for each in run.tallies["test"])],
            report["test"]["with_knowledge"],
            report["tokens"],
            report["batch_tokens"],
            before.get("tokens", 0),
            report["training_seconds"] + 60 * before.get("minutes", 0),
            [*before.get("notes", ()), *run.notes],
        )
        with writing(file) as stream:
            stream.write(msgspec.json.encode(result))
        checkpoint.unlink(missing_ok=True)
        return result

    def forget_encoders(self) -> None:
        """Remove the pre-trained encoders, which are large."""
        shutil.rmtree(self._folder / RUNS / _ENCODERS, ignore_errors=True)

    def _pretraining_key(self, arm: Arm, seed: int) -> str:
        if not (recipe := arm.recipe):
            return ""
        knowledge = bool(recipe.uses()) and [self._sources.identity("ernie-thu"), self._pairs]
        plan = [recipe.stages, recipe.configured({}), self._steps, arm.shuffled, seed, arm.settings.precision]
        return _key(output.stamp(self._model), self._corpus_digest, knowledge, plan)

    def _pretrained(self, arm: Arm, seed: int, key: str) -> tuple[Path, dict[str, Any]]:
        assert arm.recipe
        folder, sources, uses = self._folder / RUNS / _ENCODERS / key, self._sources, arm.recipe.uses()
        if not (folder / ADDITIONS).is_file():
            inputs: dict[str, Any] = {"vectors": sources.given.vectors, "pairs": self._pairs or None}
            inputs = {name: value for name, value in inputs.items() if name in uses}
            if uses & {"mentions", "kb"}:
                inputs |= {"kb": sources.kb.values(), "index": sources.linker}
            given = {"steps": self._steps, "seed": seed, "shuffled": arm.shuffled, "precision": arm.settings.precision}
            try:
                pretrain(folder, arm.recipe, self._encoder, self._corpus, dev_batches=1, **inputs, **given)
            except InputError as error:
                cause = str(error).partition("; --without")[0]
                raise InputError(f"{arm.name}: {cause}; give a --corpus, or a recipe file of your own") from None
        return folder, msgspec.json.decode((folder / output.REPORT).read_bytes())


def _texts(task: type[Task], documents: Sequence[Document]) -> list[Document]:
    """Take the examples' texts alone: their labels would reach runs that are to have only some of them."""
    return [Document(part.id, part.text, lang=part.lang) for each in documents for part in task.case(each).parts]


def _key(*parts: Any) -> str:
    return blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()
