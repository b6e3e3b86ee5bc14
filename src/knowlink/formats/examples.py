"""The further inputs of pre-training: dialogues, labelled pairs of texts, and word vectors."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.errors import InputError
from knowlink.data.records import parse
from knowlink.formats import jsonl
from knowlink.formats.files import PathLike, display_name, is_path, items_of, numbered_lines, reading
from knowlink.formats.source import Source

RecordSource = PathLike | Iterable[PathLike | Mapping[str, Any]]

_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Turn(msgspec.Struct):
    """What one speaker says."""

    speaker: str | int
    text: str


class Dialogue(msgspec.Struct):
    """A conversation. Turns that are bare strings alternate between two speakers."""

    turns: list[Turn | str]


class LabelledPair(msgspec.Struct):
    """Two texts, and how they are related."""

    text: _Text
    text_pair: _Text
    label: str | int


def records_in[R: msgspec.Struct](source: RecordSource, kind: type[R]) -> Iterator[R]:
    """Stream the checked records of a file of JSON lines, or of any mix of files and JSON objects."""
    keys = frozenset(kind.__struct_fields__)
    for item in items_of(source, (Mapping,)):
        if is_path(item):
            with Source.open(item) as file:
                yield from (parse(record, kind, keys, origin) for record, origin in jsonl.records(file))
        else:
            yield parse(item, kind, keys, "")


def read_word_vectors(path: PathLike, wanted: Container[str]) -> dict[str, Array]:
    """Read the wanted words, by their lower case, from the text format of word2vec, fastText and GloVe."""
    vectors: dict[str, Array] = {}
    name, width = display_name(path), 0
    with reading(path) as stream:
        for number, line in numbered_lines(stream, name):
            # The optional first line gives the number of words and their width.
            if not (cells := line.split(maxsplit=1)) or (not width and len(line.split()) == 2):
                continue
            width = width or len(line.split()) - 1
            if (word := cells[0].lower()) in wanted and word not in vectors:
                try:
                    vectors[word] = np.array(line.split()[1:], np.float32).reshape(width)
                except ValueError:
                    raise InputError(f"expected a word and then {width or 'its'} numbers", f"{name}:{number}") from None
    return vectors
