"""A fine-tuned model: how it reads, answers and is scored, and the folder that holds it."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.documents import Document, DocumentLike
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.encode.pretrained import loading, quiet_transformers
from knowlink.formats import DocumentSource
from knowlink.formats.files import PathLike
from knowlink.formats.tasks import as_example, examples_in
from knowlink.inject.examples import NO_ENTITY
from knowlink.inject.items import ENTITY, ID, TYPE, Item
from knowlink.inject.models import kbert
from knowlink.inject.models.encoder import TASK_WEIGHTS, KnowledgeEncoder, load
from knowlink.inject.models.int8 import Int8Encoder, can_quantise
from knowlink.inject.models.reading import Reading
from knowlink.inject.models.sembert import TAG_WIDTH, SemBert
from knowlink.inject.tasks import metrics, task_named
from knowlink.inject.tasks.base import Label
from knowlink.inject.tuning.gold import checked_gold, scores
from knowlink.inject.tuning.manifest import FORMAT, Manifest
from knowlink.inject.tuning.preparer import Preparer
from knowlink.inject.tuning.sources import ROLES, Given, Saved
from knowlink.link.pipeline import batched
from knowlink.train.devices import best_device
from knowlink.train.tower import SeenWords, encode_ragged

Precision = Literal["auto", "fp32"]

_KNOWLEDGE = "knowledge"
_TOKENS_AT_ONCE = {"cpu": 2048, "int8": 8192, "cuda": 32768}
# Of more than so many times that, training keeps no activations, and computes them again.
_MOST_KEPT = 4

logger = logging.getLogger(__name__)


class TaskModel(nn.Module):  # type: ignore[misc]
    """The result of `finetune`. It answers in the shape of its training data, with offsets into the given text."""

    def __init__(self, encoder: KnowledgeEncoder, preparer: Preparer, labels: Sequence[Label]) -> None:
        super().__init__()
        self.encoder, self.preparer, self.settings, self.path = encoder, preparer, preparer.settings, Path()
        self.sembert, settings = None, preparer.settings
        if settings.inject == "sembert":
            self.sembert = SemBert(encoder.width, len(preparer.roles), settings.frames, settings.tag_reader == "gru")
        width = encoder.width + (TAG_WIDTH if self.sembert else 0)
        self.task = preparer.task(labels, width, settings.pooling == "first")
        self._int8: Int8Encoder | None = None
        self._tree_inputs = None
        if settings.inject == "kbert":
            soft, masked = settings.soft_positions, settings.visible_matrix
            self._tree_inputs = partial(kbert.tree_inputs, encoder, soft=soft, masked=masked)

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        index: Any = None,
        roles: PathLike | TaskModel | None = None,
        precision: Precision = "auto",
    ) -> Self:
        """Load a model, onto a GPU if there is one.

        Args:
            path: The folder that `finetune` wrote.
            index: A `Linker` or its folder, to find mentions with instead of what the model was trained with.
            roles: For SemBERT, a role tagger to use instead of its own.
            precision: `auto` is int8 on a CPU, for the families that allow it. `fp32` is exactly what was trained.
        """
        if precision not in get_args(Precision):
            raise InputError(f"precision cannot be {precision!r}: choose from {', '.join(get_args(Precision))}")
        manifest = Manifest.read(folder := Path(path).expanduser())
        inject = manifest.settings.inject
        for name in Given(index=index, roles=roles).unused([inject]):
            raise InputError(f"this model has no use for --{name}", str(folder))
        if index is None and (index := manifest.index) and not Path(index).is_dir():
            raise KnowlinkError(f"{folder}: it finds mentions with the index {index}, which is missing; give --index")
        if roles is None and manifest.has_tagger:
            roles = folder / _KNOWLEDGE / ROLES
        given = Given(index=index, roles=open_tagger(roles))
        sources = Saved(folder / _KNOWLEDGE, given, manifest.has_names, inject == "kbert")
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            encoder = load(folder, head=False)
            preparer = Preparer(encoder, task_named(manifest.task), manifest.settings, sources, manifest.roles)
            model = cls(encoder, preparer, manifest.labels)
        with loading(folder):
            model.load_state_dict(encoder.state_dict(prefix="encoder.") | load_file(folder / TASK_WEIGHTS))
        model.path = folder
        model.to(device := best_device()).eval()
        if precision == "auto" and device == "cpu" and can_quantise(encoder):
            model._int8 = Int8Encoder(encoder, model._tree_inputs)
        return model

    def __repr__(self) -> str:
        return f"TaskModel({str(self.path)!r}, task={self.task.name!r}, inject={self.settings.inject!r})"

    def predict(self, example: DocumentLike) -> Document:
        """Answer a document, its JSON object or a bare text."""
        return next(self.predict_many([example]))

    def predict_many(self, examples: Iterable[DocumentLike]) -> Iterator[Document]:
        """Answer a stream lazily, in batches and in order."""
        if isinstance(examples, str | Mapping | Document | Path):
            raise InputError("predict_many takes many examples; use predict for one, or knowlink.predict for a file")
        return (each for items in self.preparer.batches(map(as_example, examples)) for each in self.answers(items))

    def evaluate(self, gold: DocumentSource) -> dict[str, Any]:
        """Answer labelled examples, and return the task's metrics as percentages."""
        documents = checked_gold(self.preparer.task, gold)
        items = [item for batch in self.preparer.batches(documents) for item in batch]
        figures = scores(items, self.tallies(items))
        for note in self.doubts(figures, "these examples"):
            logger.warning("%s", note)
        return figures

    def doubts(self, figures: Mapping[str, Any], name: str) -> Iterator[str]:
        """Say why some examples' figures may not mean what they seem to."""
        if unknown := figures.get("by_label", {}).keys() - self.task.numbers.keys():
            yield f"{len(unknown)} of the labels of {name}, such as {min(unknown)!r}, are not in train"
        if self.settings.inject and not figures["with_knowledge"]:
            hint = "they have no roles" if self.sembert else "do their mentions' ids and names match?"
            yield f"none of {name} received any knowledge: {hint}"

    def close(self) -> None:
        """Let go of the index, if the model opened one."""
        self.preparer.sources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, items: Sequence[Item], changes: SeenWords | None = None) -> Reading:
        """Encode a batch. While training, `changes` are added to the words."""
        windows, limit = [each for item in items for each in item.windows], self._tokens_at_once
        if self._int8 and not torch.is_grad_enabled():
            return Reading(items, self._int8(windows), self.sembert, self.settings.pooling)
        encode = partial(self._encode, changes=changes)
        if torch.is_grad_enabled() and sum(map(len, windows)) > _MOST_KEPT * limit:
            encode = partial(checkpoint, encode, use_reentrant=False)
        states = torch.cat([encode(group) for group in batched(windows, len, limit)])
        return Reading(items, states, self.sembert, self.settings.pooling)

    def answers(
        self, items: Sequence[Item], changes: SeenWords | None = None, description: str | None = None
    ) -> list[Document]:
        """Answer items, in batches of like length."""
        answers, order = dict[int, Document](), sorted(range(len(items)), key=lambda n: items[n].size)
        tracked = progress.tracked(order, description, len(order))
        with torch.no_grad():
            for batch in batched(tracked, lambda n: items[n].size, self._tokens_at_once):
                answers |= dict(
                    zip(batch, self.task.answers(self.read([items[n] for n in batch], changes)), strict=True)
                )
        return [answers[number] for number in range(len(items))]

    def tallies(self, items: Sequence[Item], changes: SeenWords | None = None) -> list[metrics.Tally]:
        """Score each item."""
        answers = self.answers(items, changes, "Scoring")
        return [self.task.tally(item.document, answer) for item, answer in zip(items, answers, strict=True)]

    def save(self, folder: Path) -> None:
        """Write a folder that `open` loads, and whose encoder `AutoModel` loads."""
        self.encoder.save_pretrained(folder)
        own = {name: value.contiguous() for name, value in self.state_dict().items() if not name.startswith("encoder.")}
        save_file(own, folder / TASK_WEIGHTS)
        sources, inject = self.preparer.sources, self.settings.inject
        sources.save(folder / _KNOWLEDGE, self.settings)
        links = inject in ("kbert", "ernie-thu")
        index = str(sources.linker.path.resolve()) if links and sources.linker else None
        has = links and bool(sources.names), inject == "sembert" and bool(sources.tagger)
        files = sorted(each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file())
        roles = list(self.preparer.roles)
        Manifest(FORMAT, self.task.name, self.task.labels, self.settings, roles, index, *has, files).write(folder)

    @property
    def _tokens_at_once(self) -> int:
        return _TOKENS_AT_ONCE["int8" if self._int8 else self.encoder.words.device.type]

    def _encode(self, windows: list[Array], changes: SeenWords | None) -> Tensor:
        """Return the states of the windows' tokens in a row: (tokens, width)."""
        encoder = self.encoder
        tokens = torch.as_tensor(np.concatenate(windows), device=encoder.words.device).long()
        embedded = encoder.whole.get_input_embeddings()(tokens[:, ID]) + (changes(tokens[:, ID]) if changes else 0)

        def encode(places: Tensor, real: Tensor) -> Tensor:
            own = tokens[places]
            mask, further = self._tree_inputs(own, real) if self._tree_inputs else (real.long(), {})
            entities = own[..., ENTITY].masked_fill(~real, NO_ENTITY)
            return encoder.states(functional.embedding(places, embedded), mask, own[..., TYPE], entities, **further)

        return encode_ragged(encode, np.array([len(each) for each in windows]), encoder.width, tokens.device)


def predict(
    model: PathLike,
    examples: DocumentSource,
    *,
    index: Any = None,
    roles: Any = None,
    precision: Precision = "auto",
    format: str | None = None,
) -> Iterator[Document]:
    """Stream a fine-tuned model's answers to a file, or to any mix of files, documents and JSON objects.

    `index`, `roles` and `precision` are those of `TaskModel.open`. By default `format` follows from each file.
    """
    opened = TaskModel.open(model, index=index, roles=roles, precision=precision)

    def answers() -> Iterator[Document]:
        with opened:
            yield from opened.predict_many(examples_in(examples, format))

    return answers()


def open_tagger(roles: PathLike | TaskModel | None) -> TaskModel | None:
    """Load a role tagger, if one is named."""
    tagger = roles if roles is None or isinstance(roles, TaskModel) else TaskModel.open(roles)
    if tagger and tagger.task.name != "srl":
        raise InputError(f"--roles needs a model for the task srl, not {tagger.task.name}", str(tagger.path))
    return tagger
