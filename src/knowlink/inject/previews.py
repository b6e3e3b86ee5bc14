"""Show built examples as a person can read them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from knowlink.encode.pretrained import quiet_transformers
from knowlink.formats import DocumentSource
from knowlink.formats.files import PathLike
from knowlink.inject.batches import Batches
from knowlink.inject.course import Course
from knowlink.inject.examples import Example, Layout
from knowlink.inject.recipes import Recipe


class Preview(NamedTuple):
    """An example as the model reads it, with each chosen piece in ⟦⟧, and each objective's targets in words."""

    text: str
    targets: dict[str, list[str]]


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
        course = Course(recipe, encoder, without, given | {"corpus": corpus}, "cpu")
    return [
        Preview(_as_read(example, kind, course.material.layout), _targets(example, kind))
        for kind in course.kinds
        for example in kind.train(0, course.settings.seed)[:count]
    ]


def _targets(example: Example, kind: Batches) -> dict[str, list[str]]:
    asked = ((objective, example.targets[objective.name]) for objective in kind.objectives)
    return {each.name: list(each.explain(example, its)) if len(its.labels) else [] for each, its in asked}


def _as_read(example: Example, kind: Batches, layout: Layout) -> str:
    """Rebuild the input from the user's own text, which reads better than a tokenizer's pieces do."""
    shown, last_segment, reached = "", -1, 0
    for place, (id, segment) in enumerate(zip(example.ids, example.segments, strict=True)):
        start, end, token = example.starts[place], example.ends[place], layout.tokenizer.id_to_token(id)
        joined = 0 <= segment == last_segment and start <= reached
        # Several byte-level pieces may share one character.
        text = token if segment < 0 else kind.shown(example.texts[segment].text[reached if joined else start : end])
        if example.masked[place]:
            text = f"⟦{text if id == example.original[place] else token}⟧"
        shown, last_segment, reached = shown + ("" if joined else " ") + text, segment, end
    return " ".join(shown.split())
