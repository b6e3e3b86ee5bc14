"""Read and write files of documents and entities, in any of the formats."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from knowlink.data.documents import Document, DocumentLike, as_document
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats.detection import Kind, detected
from knowlink.formats.files import PathLike, bare_suffix, is_path, items_of
from knowlink.formats.source import File, Source

DocumentSource = PathLike | Iterable[PathLike | Document | Mapping[str, Any]]
EntitySource = PathLike | Iterable[PathLike | Entity | Mapping[str, Any] | tuple[str, str, str]]

# Each format's function, whose module is imported only when it is needed.
READERS: dict[Kind, dict[str, str]] = {
    "documents": {
        "jsonl": "jsonl.read_documents",
        "text": "text.read_whole",
        "lines": "text.read_lines",
        "folder": "corpora.folder.read",
        "table": "corpora.table.read",
        "pubtator": "corpora.pubtator.read",
        "bioc": "corpora.bioc.read",
        "brat": "corpora.brat.read",
        "rdf": "corpora.nif.read",
        "conll": "corpora.conll.read",
        "hipe": "corpora.hipe.read",
        "mewsli": "corpora.mewsli.read",
        "prodigy": "corpora.prodigy.read",
        "mediawiki": "wikipedia.dump.read_documents",
    },
    "entities": {
        "jsonl": "jsonl.read_entities",
        "table": "kb.table.read",
        "triples": "kb.triples.read",
        "wikidata": "kb.wikidata.read",
        "obo": "kb.obo.read",
        "rdf": "kb.ontology.read",
        "mesh": "kb.mesh.read",
        "umls": "kb.umls.read",
        "snomed": "kb.snomed.read",
        "scispacy": "kb.scispacy.read",
        "mediawiki": "wikipedia.dump.read_entities",
    },
}
_WRITERS: dict[Kind, dict[str, str]] = {
    "documents": {
        "jsonl": "jsonl.write_documents",
        "pubtator": "corpora.pubtator.write",
        "bioc": "corpora.bioc.write_xml",
        "bioc-json": "corpora.bioc.write_json",
        "brat": "corpora.brat.write",
        "csv": "corpora.table.write",
    },
    "entities": {"jsonl": "jsonl.write_entities", "csv": "kb.table.write"},
}
_OTHER_NAMES = {"csv": "table", "tsv": "table", "xlsx": "table", "nif": "rdf", "owl": "rdf", "skos": "rdf"}
_OTHER_NAMES |= {"json": "jsonl", "aida": "conll", "rrf": "umls", "rf2": "snomed", "wikipedia": "mediawiki"}
_OUTPUTS = {".pubtator": "pubtator", ".xml": "bioc", ".bioc": "bioc", ".ann": "brat", ".brat": "brat"}
_OUTPUTS |= {".csv": "csv", ".tsv": "csv", ".xlsx": "xlsx"}
RECORDS = Mapping, Document, Entity
_NOUNS = {"documents": "documents", "entities": "a knowledge base"}


def read_documents(path: PathLike, format: str | None = None, **options: Any) -> Iterator[Document]:
    """Stream the documents of a file or a folder, or of standard input for `-`.

    By default the format follows from the file's name and its first bytes. `options` are those of `File`.
    """
    with Source.open(File(path, format, **options)) as source:
        yield from records_of(source, "documents")


def read_entities(path: PathLike, format: str | None = None, **options: Any) -> Iterator[Entity]:
    """Stream the entities of a knowledge base, which must hold at least one. The arguments are `read_documents`'s."""
    with Source.open(File(path, format, **options)) as source:
        yield from records_of(source, "entities")


def format_named(name: str) -> str:
    """Check the name of a format to read."""
    known = dict.fromkeys(format for formats in READERS.values() for format in formats)
    if (format := _OTHER_NAMES.get(name.lower(), name.lower())) not in known:
        raise InputError(f"unknown format {name!r}; choose from {', '.join(known)}")
    return format


def format_of(source: Source, kind: Kind | None) -> str:
    """Name the format that a source is read in."""
    return format_named(source.file.read_as) if source.file.read_as else detected(source, kind)


def records_of(source: Source, kind: Kind) -> Iterator[Any]:
    """Stream an open source's documents or entities."""
    if (format := format_of(source, kind)) not in READERS[kind]:
        raise source.error(f"expected {_NOUNS[kind]}, which the format {format} does not hold")
    record = None
    for record in _function(READERS[kind][format])(source):
        if not record.id:
            raise InputError("the id is empty", record.origin or source.name)
        if source.file.lang and kind == "documents":
            record.lang = record.lang or source.file.lang
        yield record
    if record is None and kind == "entities":
        raise source.error("the knowledge base is empty")


def write_documents(
    path: PathLike, documents: Iterable[DocumentLike], snippets: bool = False, format: str | None = None
) -> int:
    """Write documents, to standard output for `-`, and return how many. A file appears whole or not at all.

    Args:
        path: The file, or for brat a folder.
        documents: What to write.
        snippets: In JSON lines, let evidence quote labelled text.
        format: `jsonl`, `pubtator`, `bioc`, `bioc-json`, `brat` or `csv`. By default it follows from the name.
    """
    format = output_format(path, format, "documents")
    options = {"snippets": snippets} if format == "jsonl" else {}
    return _write(_WRITERS["documents"][format], path, map(as_document, documents), **options)


def write_entities(path: PathLike, entities: Iterable[Entity], format: str | None = None) -> int:
    """Write a knowledge base as `jsonl` or `csv`, as `write_documents` does documents."""
    return _write(_WRITERS["entities"][output_format(path, format, "entities")], path, entities)


def output_format(path: PathLike, format: str | None, kind: Kind) -> str:
    """Check the format to write in, or tell it from a file's name."""
    if format is None and (double := re.search(r"\.(pubtator)\.txt\b|\.bioc\.json\b", Path(path).name.lower())):
        format = double[1] or "bioc-json"
    if (format := (format or _OUTPUTS.get(bare_suffix(path), "jsonl")).lower()) not in _WRITERS[kind]:
        raise InputError(f"{kind} cannot be written as {format!r}; choose from {', '.join(_WRITERS[kind])}")
    return format


def documents_in(source: DocumentSource | None) -> Iterator[Document]:
    """Stream the documents of a file, or of any mix of files, documents and their JSON objects."""
    for item in items_of(source, RECORDS):
        yield from read_documents(item) if is_path(item) else [as_document(item)]


def entities_in(source: EntitySource | None) -> Iterator[Entity]:
    """Stream the entities of a file, or of any mix of files, entities, their JSON objects and triples."""
    triples = []
    for item in items_of(source, RECORDS):
        if is_path(item):
            yield from read_entities(item)
        elif isinstance(item, tuple):
            triples.append(item)
        else:
            yield Entity.from_dict(item.to_dict(), item.origin) if isinstance(item, Entity) else Entity.from_dict(item)
    if triples:
        yield from _function("kb.triples.entities_of")(triples)


@cache
def _function(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"{__name__}.{module}"), function)


def _write(writer: str, path: PathLike, records: Iterable[Any], **options: Any) -> int:
    count = 0

    def counted() -> Iterator[Any]:
        nonlocal count
        for count, record in enumerate(records, 1):  # noqa: B007
            yield record

    _function(writer)(path, counted(), **options)
    return count
