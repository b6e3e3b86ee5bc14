"""Turn a recipe and a user's data into the model, the objectives and the batches of one run."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from typing import Any

import msgspec
import torch

from knowlink.data import progress
from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike
from knowlink.inject import schedule
from knowlink.inject.batches import Batches
from knowlink.inject.material import Inputs, gather
from knowlink.inject.objectives.base import LackingError, Objective
from knowlink.inject.objectives.masking import Masking
from knowlink.inject.recipes import Recipe
from knowlink.link.editing import named
from knowlink.train.output import stamp

_BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
# Well over what a run can read.
_CHARACTERS_A_TOKEN, _CHARACTERS_A_MINUTE, _FEWEST_CHARACTERS = 50, {"cpu": 10e6, "cuda": 100e6}, 30e6

logger = logging.getLogger(__name__)


class Course:
    """All of a run that is settled before its first step.

    Attributes:
        kinds: The distinct kinds of batch, which `stages` refer to by number.
        left_out: Why each objective that the data cannot serve is not in the run.
        masking: The objectives that train the masked-word head.
    """

    def __init__(
        self,
        recipe: PathLike | Recipe,
        encoder: PathLike,
        without: Iterable[str],
        given: Mapping[str, Any],
        device: str,
    ) -> None:
        self.recipe = recipe = recipe if isinstance(recipe, Recipe) else Recipe.read(recipe)
        self.encoder = os.fspath(encoder)
        inputs = Inputs(**{name: value for name, value in given.items() if name in Inputs._fields})
        self.settings, self.options = recipe.configured({n: v for n, v in given.items() if n not in Inputs._fields})
        dropped = recipe.named([without] if isinstance(without, str) else without)
        wanted = {
            name: recipe.objectives[name]
            for stage in recipe.without(dropped)
            for entry in stage
            for name, _ in entry.weights
        }
        uses = {use for name, kind in wanted.items() for use in kind.uses(self.options[name])}
        self.batch_tokens = self.settings.batch_tokens or _BATCH_TOKENS[device]
        self.objectives: dict[str, Objective] = {}
        self.left_out: dict[str, str] = {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.settings.seed)
            self.material = gather(self.encoder, inputs, uses, self.settings, self._most_characters(device))
            for name, kind in progress.tracked(wanted.items(), "Preparing the objectives", len(wanted)):
                try:
                    self.objectives[name] = kind(self.material, self.options[name])
                except LackingError as error:
                    if not kind.optional:
                        raise self._lacking(name, error) from None
                    self.left_out[name] = f"it {error}"
        self._arrange(dropped | self.left_out.keys())
        self.masking = [each for each in self.objectives.values() if isinstance(each, Masking)]
        if self.masking and not self.material.model.has_head and not self.settings.from_scratch:
            self.material.notes.append("the encoder has no masked-word head, so a new one is warmed up first")
        for note in (*(f"left out {name}: {why}" for name, why in self.left_out.items()), *self.material.notes):
            logger.warning("%s", note)

    def _lacking(self, name: str, error: LackingError) -> InputError:
        corpus = self.material.corpus
        found = [
            f"the corpus gave {len(corpus.items):,} passages with {corpus.mentions:,} mentions",
            *self.material.notes,
        ]
        return InputError(f"{name} {error} ({'; '.join(found)}); --without {name} leaves it out")

    def _most_characters(self, device: str) -> float:
        if steps := self.settings.steps:
            return max(_FEWEST_CHARACTERS, steps * self.batch_tokens * _CHARACTERS_A_TOKEN)
        return max(_FEWEST_CHARACTERS, self.settings.minutes * _CHARACTERS_A_MINUTE[device])

    def _arrange(self, absent: Collection[str]) -> None:
        """Number the kinds of batch, and make sure that each objective has something to learn from."""
        try:
            stages = self.recipe.without(absent)
        except InputError as error:
            reasons = "".join(f"; {name}: {why}" for name, why in self.left_out.items())
            raise InputError(f"{error}{reasons}") from None
        self.weights = list(dict.fromkeys(entry.weights for stage in stages for entry in stage))
        self.objectives = {name: self.objectives[name] for each in self.weights for name, _ in each}
        self.kinds = [
            Batches([(self.objectives[name], weight) for name, weight in each], self.material, self.batch_tokens)
            for each in self.weights
        ]
        for kind in self.kinds:
            for objective in kind.idle:
                others = "".join(f", beside {each.name}" for each in kind.objectives if each is not objective)
                raise InputError(f"{objective.name} finds nothing to predict in this data{others}")
        self.stages: list[schedule.Stage] = [
            [(self.weights.index(each.weights), each.share) for each in stage] for stage in stages
        ]
        if self.settings.continual:
            if len(self.stages) > 1:
                raise InputError("continual makes the stages itself, so it is for a recipe of one stage")
            self.stages = schedule.continual(self.stages[0], self.settings.continual)

    def identity(self) -> bytes:
        """Describe all that the run depends on, so that only the same run resumes from a checkpoint."""
        material = self.material
        weights = stamp(material.folder)
        vectors = material.model.fusion and blake2b(material.model.fusion.vectors.cpu().numpy()).hexdigest()
        data = [material.corpus.items.digest, material.kb.digest, *(kind.source.items.digest for kind in self.kinds)]
        chosen = [self.settings, self.options, self.weights, self.stages, self.batch_tokens]
        return msgspec.json.encode([chosen, self.encoder, weights, vectors, named(material.inputs.word_vectors), data])
