"""BEAR's folder of factual questions (Wiland et al., 2024)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from knowlink.data.errors import InputError
from knowlink.formats.examples import records_in
from knowlink.formats.files import MAX_LINE_BYTES, PathLike, decode, reading

SUBJECT, OBJECT = "[X]", "[Y]"

_METADATA = "metadata_relations.json"


class Question(NamedTuple):
    """Which of some options completes the statements about a subject. `ids` are the subject's and the answer's."""

    relation: str
    templates: list[str]
    subject: str
    options: list[str]
    answer: int
    ids: tuple[str, str]


class _Relation(msgspec.Struct):
    templates: Annotated[list[str], msgspec.Meta(min_length=1)]
    answer_space_labels: Annotated[list[Annotated[str, msgspec.Meta(pattern=r"\S")]], msgspec.Meta(min_length=2)]


class _Fact(msgspec.Struct):
    sub_label: str
    answer_idx: Annotated[int, msgspec.Meta(ge=0)]
    sub_id: str = ""
    obj_id: str = ""


def checked_template(template: str, origin: str) -> str:
    """Refuse a template that cannot be filled."""
    if SUBJECT not in template or template.count(OBJECT) != 1:
        raise InputError(
            f"the template {template!r} needs {SUBJECT} for the subject, and one {OBJECT} for the answer", origin
        )
    return template


def read_questions(path: PathLike) -> Iterator[Question]:
    """Read a folder with `metadata_relations.json` and a file of JSON lines for some or all of its relations."""
    files = {
        file.name.partition(".json")[0]: file for file in sorted(Path(path).expanduser().glob("*.json*"), reverse=True)
    }
    if not (metadata := files.get(Path(_METADATA).stem)):
        raise InputError(f"expected a folder in BEAR's format, with {_METADATA}", str(path))
    with reading(metadata) as stream:
        text = decode(stream.read(MAX_LINE_BYTES), str(metadata))
    try:
        relations = msgspec.json.decode(text, type=dict[str, _Relation])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"bad relations: {error}", str(metadata)) from None
    for name in filter(files.__contains__, relations):
        templates = [checked_template(each, str(metadata)) for each in relations[name].templates]
        options = relations[name].answer_space_labels
        for fact in records_in(files[name], _Fact):
            if fact.answer_idx >= len(options):
                raise InputError(
                    f"{fact.sub_label!r} has the answer_idx {fact.answer_idx}, but there are {len(options)} answers",
                    str(files[name]),
                )
            yield Question(name, templates, fact.sub_label, options, fact.answer_idx, (fact.sub_id, fact.obj_id))
