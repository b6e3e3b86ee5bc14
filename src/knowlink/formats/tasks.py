"""A task's examples: JSON lines, SQuAD's JSON, a spreadsheet's rows, or plain text."""

import csv
import re
from collections.abc import Iterator, Mapping
from io import BufferedReader
from itertools import chain, dropwhile
from typing import Any

import msgspec

from knowlink.data.documents import Document, DocumentLike, as_document
from knowlink.data.errors import InputError
from knowlink.formats import DocumentSource, format_of, jsonl, text
from knowlink.formats.files import (
    MAX_LINE_BYTES,
    PathLike,
    bare_suffix,
    decode,
    display_name,
    is_path,
    items_of,
    numbered_lines,
    reading,
)

_INDENTED = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*\n")
_TEXT_HEADING = re.compile(r'(^|[\t;,|])[" ]*text[" ]*(?=[\t;,|]|\s*$)', re.IGNORECASE)


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[dict[str, Any]]


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]


def as_example(value: DocumentLike, origin: str = "") -> Document:
    """Check an example. Unlike a document, it needs no id, and its text may be given as `context` or as `words`."""
    if not isinstance(value, Mapping):
        return as_document(value) if isinstance(value, str | Document) else Document.from_dict(value, origin)
    record = dict(value)
    if record.get("text") is None:
        if "context" in record:
            record["text"] = record.pop("context")
        elif isinstance(words := record.get("words"), list):
            record["text"] = " ".join(map(str, words))
    if (id := record.get("id")) in (None, ""):
        record["id"] = origin or Document.from_text(str(record.get("text"))).id
    elif isinstance(id, int):
        record["id"] = str(id)
    return Document.from_dict(record, origin)


def examples_in(source: DocumentSource | None, format: str | None = None) -> Iterator[Document]:
    """Stream the examples of a file, or of any mix of files, documents and JSON objects.

    `format` is `jsonl`, `table`, `text` or `lines`. By default it follows from a file's name or its first bytes.
    """
    if format is not None and format not in _READERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(_READERS)}")
    for item in items_of(source, (Mapping, Document)):
        if is_path(item):
            with reading(item) as stream:
                yield from _READERS[format or _format_of(item, stream)](stream, display_name(item))
        else:
            yield as_example(item)


def _format_of(path: PathLike, stream: BufferedReader) -> str:
    return "table" if bare_suffix(path) in (".csv", ".tsv") else format_of(path, stream)


def _read_json(stream: BufferedReader, name: str) -> Iterator[Document]:
    records = _whole(stream, name) if _INDENTED.match(stream.peek(64)) else jsonl.records(stream, name)
    for record, origin in records:
        if isinstance(record, dict) and "data" in record and not record.keys() & {"text", "context", "words"}:
            yield from _squad(record["data"], origin)
        else:
            yield as_example(record if isinstance(record, dict) else [record], origin)  # type: ignore[arg-type]


def _whole(stream: BufferedReader, name: str) -> Iterator[tuple[object, str]]:
    if len(data := stream.read(MAX_LINE_BYTES + 1)) > MAX_LINE_BYTES:
        raise InputError(f"one JSON object may have {MAX_LINE_BYTES:,} bytes; write one example a line", name)
    try:
        yield msgspec.json.decode(decode(data, name)), name
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"expected SQuAD's JSON, or one JSON object a line: {error}", name) from None


def _squad(data: object, origin: str) -> Iterator[Document]:
    try:
        articles = msgspec.convert(data, list[_Article])
    except msgspec.ValidationError as error:
        raise InputError(f"this is not SQuAD's JSON: {error}", origin) from None
    asked = (
        (paragraph.context, each) for article in articles for paragraph in article.paragraphs for each in paragraph.qas
    )
    for number, (context, question) in enumerate(asked, 1):
        yield as_example({"id": number} | question | {"text": context}, origin)


def _read_table(stream: BufferedReader, name: str) -> Iterator[Document]:
    """Read the rows under the first one that has a heading `text`; those above it are a title."""
    lines = dropwhile(lambda each: not _TEXT_HEADING.search(each[1]), numbered_lines(stream, name))
    if not (first := next(lines, None)):
        raise InputError('expected a heading row with a column "text"', name)
    separator = max("\t;,|", key=first[1].count)
    rows = csv.reader((line for _, line in chain([first], lines)), delimiter=separator, strict=True)
    line = first[0]
    try:
        keys = [cell.strip().lower() for cell in next(rows)]
        if twice := [key for key in keys if key and keys.count(key) > 1]:
            raise csv.Error(f"two columns are named {twice[0]!r}")
        line += 1
        for cells in rows:
            if any(cell.strip() for cell in cells[len(keys) :]):
                raise csv.Error(f"it has {len(cells)} cells, but there are {len(keys)} headings")
            if any(map(str.strip, cells)) and [cell.strip().lower() for cell in cells] != keys:
                filled = {key: cell for key, cell in zip(keys, cells, strict=False) if key and cell}
                yield as_example({"text": ""} | filled, f"{name}:{line}")
            line = first[0] + rows.line_num
    except csv.Error as error:
        raise InputError(f"cannot read the row: {error}", f"{name}:{line}") from None


_READERS = {"jsonl": _read_json, "table": _read_table, "text": text.read_whole, "lines": text.read_lines}
