"""JSON lines: one document or entity a line."""

from collections.abc import Iterator
from typing import IO

import msgspec

from knowlink.data.documents import Document
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats.files import numbered_lines


def records(stream: IO[bytes], name: str) -> Iterator[tuple[object, str]]:
    """Yield the value of each line that is not blank, with its file and line."""
    for number, line in numbered_lines(stream, name):
        if not line.strip():
            continue
        origin = f"{name}:{number}"
        try:
            record = msgspec.json.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"expected one JSON object a line: {cause}", origin) from None
        if isinstance(record, list):
            raise InputError("expected one JSON object a line, not an array", origin)
        yield record, origin


def read_documents(stream: IO[bytes], name: str) -> Iterator[Document]:
    """Read a document from each line that is not blank."""
    return (Document.from_dict(record, origin) for record, origin in records(stream, name))


def read_entities(stream: IO[bytes], name: str) -> Iterator[Entity]:
    """Read an entity from each line that is not blank."""
    return (Entity.from_dict(record, origin) for record, origin in records(stream, name))
