"""Read and write files of documents and entities."""

import re
from collections.abc import Iterable, Iterator, Mapping
from io import BufferedReader
from typing import Any

import msgspec

from knowlink.data.documents import Document, DocumentLike, as_document
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats import jsonl, text
from knowlink.formats.files import PathLike, bare_suffix, display_name, is_path, items_of, reading, writing

DocumentSource = PathLike | Iterable[PathLike | Document | Mapping[str, Any]]
EntitySource = PathLike | Iterable[PathLike | Entity | Mapping[str, Any]]

_RECORDS = Mapping, Document, Entity
_READERS = {"jsonl": jsonl.read_documents, "text": text.read_whole, "lines": text.read_lines}
_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".txt": "text", ".md": "text"}
_OPENS_LIKE_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?(\{\s*("|\Z)|\Z)')


def read_documents(path: PathLike, format: str | None = None) -> Iterator[Document]:
    """Stream the documents of a file, or of standard input for `-`.

    Args:
        path: The file, which may be compressed (.gz, .bz2, .xz).
        format: `jsonl`, `text` (one document) or `lines` (one a line). By default it follows from the
            file's name, or else from its first bytes.
    """
    if format is not None and format not in _READERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(_READERS)}")
    with reading(path) as stream:
        yield from _READERS[format or format_of(path, stream)](stream, display_name(path))


def format_of(path: PathLike, stream: BufferedReader) -> str:
    """Tell `jsonl` from `text`, by a file's name or else by its first bytes."""
    return _SUFFIXES.get(bare_suffix(path)) or ("jsonl" if _OPENS_LIKE_JSON.match(stream.peek(64)) else "text")


def is_named_json(path: PathLike) -> bool:
    """Say whether a file's name says that it holds JSON."""
    return _SUFFIXES.get(bare_suffix(path)) == "jsonl"


def read_entities(path: PathLike) -> Iterator[Entity]:
    """Stream the entities of a knowledge base in JSON lines, which must hold at least one."""
    with reading(path) as stream:
        entities = jsonl.read_entities(stream, display_name(path))
        if (first := next(entities, None)) is None:
            raise InputError("the knowledge base is empty", display_name(path))
        yield first
        yield from entities


def write_documents(path: PathLike, documents: Iterable[DocumentLike], snippets: bool = False) -> int:
    """Write JSON lines, to standard output for `-`, and return how many. A file appears whole or not at all.

    Evidence quotes labelled text only with `snippets`.
    """
    count = 0
    with writing(path) as stream:
        for document in documents:
            stream.write(as_document(document).to_json(snippets) + b"\n")
            count += 1
    return count


def write_entities(path: PathLike, entities: Iterable[Entity]) -> None:
    """Write a knowledge base as JSON lines, to standard output for `-`. A file appears whole or not at all."""
    with writing(path) as stream:
        stream.writelines(msgspec.json.encode(entity.to_dict()) + b"\n" for entity in entities)


def documents_in(source: DocumentSource | None) -> Iterator[Document]:
    """Stream the documents of a file, or of any mix of files, documents and their JSON objects."""
    for item in items_of(source, _RECORDS):
        yield from read_documents(item) if is_path(item) else [as_document(item)]


def entities_in(source: EntitySource | None) -> Iterator[Entity]:
    """Stream the entities of a file, or of any mix of files, entities and their JSON objects."""
    for item in items_of(source, _RECORDS):
        if is_path(item):
            yield from read_entities(item)
        else:
            yield Entity.from_dict(item.to_dict(), item.origin) if isinstance(item, Entity) else Entity.from_dict(item)
