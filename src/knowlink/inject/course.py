"""Turn a recipe and a user's data into the model, the objectives and the batches of one run."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from hashlib import blake2b
from typing import Any

import msgspec
import torch

from knowlink.data import progress
from knowlink.data.errors import InputError
from knowlink.encode.export import model_folder
from knowlink.formats import documents_in, entities_in
from knowlink.formats.files import PathLike
from knowlink.inject import schedule
from knowlink.inject.batches import Batches
from knowlink.inject.corpus import Corpus
from knowlink.inject.examples import Layout
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.material import Inputs, Material
from knowlink.inject.mentions import Finder
from knowlink.inject.models import encoder as models
from knowlink.inject.objectives.base import LackingError, Objective
from knowlink.inject.recipes import Recipe
from knowlink.link.editing import named
from knowlink.link.linker import Linker

_LENGTH = 128
_BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
# Well over what a run can read. Linking is slower than reading, so it gets less room.
_CHARACTERS_A_TOKEN, _CHARACTERS_A_MINUTE, _FEWEST_CHARACTERS = 50, {"cpu": 10e6, "cuda": 100e6}, 30e6
_LINKED_SHARE = 0.1

logger = logging.getLogger(__name__)


class Course:
    """All of a run that is settled before its first step.

    Attributes:
        kinds: The distinct kinds of batch, which `stages` refer to by number.
        left_out: Why each objective that the data cannot serve is not in the run.
    """

    def __init__(
        self,
        recipe: Recipe,
        encoder: PathLike,
        inputs: Inputs,
        without: Iterable[str],
        given: Mapping[str, Any],
        device: str,
    ) -> None:
        self.recipe, self.encoder = recipe, os.fspath(encoder)
        self.settings, self.options = recipe.configured(given)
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
            self.material = self._material(inputs, uses, device)
            for name, kind in progress.tracked(wanted.items(), "Preparing the objectives", len(wanted)):
                try:
                    self.objectives[name] = kind(self.material, self.options[name])
                except LackingError as error:
                    if not kind.optional:
                        raise self._lacking(name, error) from None
                    self.left_out[name] = f"it {error}"
        self._arrange(dropped | self.left_out.keys())
        for note in (*(f"left out {name}: {why}" for name, why in self.left_out.items()), *self.material.notes):
            logger.warning("%s", note)

    def _lacking(self, name: str, error: LackingError) -> InputError:
        corpus = self.material.corpus
        found = f"the corpus gave {len(corpus.items):,} passages with {corpus.mentions:,} mentions"
        return InputError(
            f"{name} {error} ({'; '.join([found, *self.material.notes])}); --without {name} leaves it out"
        )

    def _material(self, inputs: Inputs, uses: Collection[str], device: str) -> Material:
        settings, folder = self.settings, model_folder(self.encoder, weights=not self.settings.from_scratch)
        if inputs.corpus is None:
            raise InputError("nothing to train on: give a corpus")
        uses = {"corpus", *uses, *(("kb", "index") if "mentions" in uses or "kb" in uses else ())}
        unused = [name for name, value in inputs._asdict().items() if value is not None and name not in uses]
        notes = [f"no objective of this run uses --{name.replace('_', '-')}" for name in unused]
        inputs = inputs._replace(**dict.fromkeys(unused))
        model = models.load(folder, settings.from_scratch)
        if model.fusion and "vectors" not in uses:
            model.fusion = None
            notes.append("the encoder's entity layers are dropped, since this run would not keep them in step")
        if settings.length and settings.length > model.positions:
            raise InputError(f"length cannot be {settings.length}: the encoder reads at most {model.positions} tokens")
        layout = Layout(model.tokenizer, settings.length or min(_LENGTH, model.positions))
        with ExitStack() as stack:
            linker = inputs.index
            if linker is not None and not isinstance(linker, Linker):
                linker = stack.enter_context(Linker.open(linker))
            entities = linker.entities() if linker and inputs.kb is None else entities_in(inputs.kb)
            kb = Knowledge(progress.tracked(entities, "Reading entities"))
            names, linker = (kb, linker) if "mentions" in uses else (Knowledge(()), None)
            finder = Finder(names, linker, settings.min_probability, settings.match_aliases)
            most = self._most_characters(device) * (_LINKED_SHARE if linker else 1)
            corpus = Corpus(documents_in(inputs.corpus), layout, finder, most, named(inputs.corpus))
        if linker:
            notes.append(
                f"the index linked {finder.linked:,} mentions with a probability of {settings.min_probability} or more"
            )
        if finder.matched:
            notes.append(
                f"{finder.matched:,} mentions are plain matches of the knowledge base's names; --index is more exact"
            )
        if names and corpus.mentions and not finder.known:
            notes.append("no mention's entity is in the knowledge base: are their ids of the same kind?")
        if corpus.kept < corpus.documents:
            notes.append(f"a random {corpus.kept:,} of the {corpus.documents:,} documents are used: ample for this run")
        return Material(settings, inputs, folder, model, layout, kb, corpus, notes)

    def _most_characters(self, device: str) -> float:
        steps, minutes = self.settings.steps, self.settings.minutes
        return max(
            _FEWEST_CHARACTERS,
            steps * self.batch_tokens * _CHARACTERS_A_TOKEN if steps else minutes * _CHARACTERS_A_MINUTE[device],
        )

    def _arrange(self, absent: Collection[str]) -> None:
        """Number the kinds of batch, and make sure that each objective has something to learn from."""
        try:
            stages = self.recipe.without(absent)
        except InputError as error:
            raise InputError(
                "; ".join([str(error), *(f"{name}: {why}" for name, why in self.left_out.items())])
            ) from None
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
        files = sorted([*material.folder.glob("*.safetensors"), material.folder / "config.json"])
        weights = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        vectors = material.model.fusion and blake2b(material.model.fusion.vectors.cpu().numpy()).hexdigest()
        data = [material.corpus.items.digest, material.kb.digest, *(kind.source.items.digest for kind in self.kinds)]
        chosen = [self.settings, self.options, self.weights, self.stages, self.batch_tokens]
        return msgspec.json.encode([chosen, self.encoder, weights, vectors, named(material.inputs.word_vectors), data])
