"""Show some examples as the encoder would read them, and train nothing."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from knowlink.data.errors import InputError
from knowlink.encode.export import model_folder
from knowlink.encode.pretrained import quiet_transformers
from knowlink.formats import DocumentSource
from knowlink.formats.files import PathLike
from knowlink.formats.tasks import examples_in
from knowlink.inject import bio
from knowlink.inject.items import ANCHOR, BRANCH, ENTITY, ID, POSITION, Item
from knowlink.inject.models import kbert
from knowlink.inject.models.encoder import KnowledgeEncoder
from knowlink.inject.tasks import task_named
from knowlink.inject.tuning.model import open_tagger
from knowlink.inject.tuning.preparer import Preparer
from knowlink.inject.tuning.run import check_pairing, set_up
from knowlink.inject.tuning.settings import Settings
from knowlink.inject.tuning.sources import Given, Sources
from knowlink.link.editing import named

_LOOKED_AT = 200


class Token(NamedTuple):
    """A token of a window.

    Attributes:
        position: The one that the encoder is given.
        branch: Which of K-BERT's branches it is in, or 0 in the trunk.
        knowledge: The id of the entity that is aligned to it, or its word's tag in each frame.
    """

    text: str
    position: int
    branch: int
    knowledge: str


class TaskPreview(NamedTuple):
    """One of an example's `windows`.

    Attributes:
        tree: Each mention that has branches, with their texts.
        visible: For K-BERT, which tokens each token sees.
    """

    id: str
    windows: int
    tokens: list[Token]
    tree: list[tuple[str, list[str]]]
    visible: list[list[bool]] | None


def preview_task(
    task: str, encoder: PathLike, examples: DocumentSource, *, count: int = 1, **given: Any
) -> list[TaskPreview]:
    """Lay out some of the first examples: the shortest of those that receive knowledge.

    `given` is `inject`, the sources of knowledge and the settings, as `finetune` takes them.
    """
    inputs = Given.taken_from(given)
    kind, settings = task_named(task), Settings.parse(given)
    check_pairing(kind, settings.inject)
    if not (documents := list(islice(examples_in(examples), max(count, _LOOKED_AT)))):
        raise InputError("there are no examples", named(examples))
    with quiet_transformers(), Sources(inputs._replace(roles=open_tagger(inputs.roles))) as sources:
        model, preparer = set_up(kind, model_folder(encoder), sources, settings, [])
        items = [item for batch in preparer.batches(documents, learn_roles=True) for item in batch]
    items.sort(key=lambda item: (not item.informed, item.size))
    return [_preview(item, model, preparer) for item in items[:count]]


def _preview(item: Item, model: KnowledgeEncoder, preparer: Preparer) -> TaskPreview:
    """Show the first window that has a branch or an entity, or else the first."""
    number = int(np.argmax([each[:, BRANCH].any() or (each[:, ENTITY] >= 0).any() for each in item.windows]))
    window, settings, tokenizer = item.windows[number], preparer.settings, model.tokenizer
    entities = list(model.fusion.rows) if model.fusion else []
    knowledge = [entities[row] if row >= 0 else "" for row in window[:, ENTITY]]
    if item.tags is not None:
        for place, tags in zip(item.places[item.words.firsts], item.tags, strict=True):
            if place < len(window):
                knowledge[place] = " ".join(bio.name(tag, list(preparer.roles)) for tag in tags)
    positions = window[:, POSITION].tolist() if settings.soft_positions else range(len(window))
    texts = tokenizer.convert_ids_to_tokens(window[:, ID].tolist())
    tree = []
    for anchor in np.unique(window[window[:, ANCHOR] > 0, ANCHOR]):
        own = window[window[:, ANCHOR] == anchor]
        mention, *branches = (tokenizer.decode(own[own[:, BRANCH] == n, ID]).strip() for n in np.unique(own[:, BRANCH]))
        tree.append((mention, branches))
    visible = (kbert.visible(window) | (not settings.visible_matrix)).tolist() if settings.inject == "kbert" else None
    tokens = list(map(Token, texts, positions, window[:, BRANCH].tolist(), knowledge, strict=True))
    return TaskPreview(item.document.id, len(item.windows), tokens, tree, visible)
