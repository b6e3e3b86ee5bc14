"""A task's examples: documents in any format, JSON lines that lack ids, or SQuAD's JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from knowlink.data.documents import Document, DocumentLike, as_document
from knowlink.data.errors import InputError
from knowlink.formats import DocumentSource, format_of, jsonl, records_of
from knowlink.formats.files import is_path, items_of
from knowlink.formats.source import File, Source

# In these, an example with no annotation has no mention.
_ANNOTATED = {"pubtator", "bioc", "brat", "rdf", "folder"}


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[dict[str, Any]]


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]


def as_example(value: DocumentLike, origin: str = "") -> Document:
    """Check an example. Unlike a document, it needs no id, and its text may be given as `context` or as `words`."""
    if not isinstance(value, Mapping):
        return as_document(value)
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
    """Stream the examples of a file, or of any mix of files, documents and JSON objects."""
    for item in items_of(source, (Mapping, Document)):
        if is_path(item):
            with Source.open(File(item, format)) as file:
                read_as = format_of(file, "documents")
                for document in _read_json(file) if read_as == "jsonl" else records_of(file, "documents"):
                    if document.mentions is None and read_as in _ANNOTATED:
                        document.mentions = []
                    yield document
        else:
            yield as_example(item)


def _read_json(source: Source) -> Iterator[Document]:
    for record, origin in jsonl.records(source):
        if not isinstance(record, dict):
            raise InputError("expected a JSON object for each example", origin)
        if "data" in record and not record.keys() & {"text", "context", "words"}:
            yield from _squad(record["data"], origin)
        else:
            yield jsonl.requoted(as_example(record, origin), source)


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
