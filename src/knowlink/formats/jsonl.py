"""JSON lines: one document or entity a line. One array or one indented object is read too."""

import re
from collections.abc import Callable, Iterable, Iterator

import msgspec

from knowlink.data.documents import Document
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats.files import MAX_LINE_BYTES, PathLike, decode, numbered_bytes, writing
from knowlink.formats.quotes import Claim, placed
from knowlink.formats.rejects import reject
from knowlink.formats.source import Source

_DECODER = msgspec.json.Decoder()
_NOT_LINES = re.compile(r"\s*(\[\s*(\{|]|\Z)|\{[^\n]*+(?<=[\[{,])\n)")


def records(source: Source) -> Iterator[tuple[object, str]]:
    """Yield each record, with its file and line."""
    if _NOT_LINES.match(source.head):
        yield from _whole(source)
        return
    for number, line in numbered_bytes(source.stream, name := source.name):
        origin = f"{name}:{number}"
        try:
            record = _DECODER.decode(line)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            # The line may only be blank, or have a byte-order mark.
            try:
                if not (text := decode(line, name, number)).strip():
                    continue
                record = _parsed(text, origin)
            except InputError as error:
                reject(error, line)
                continue
        yield record, origin


def _parsed(line: str, origin: str) -> object:
    try:
        return msgspec.json.decode(line.rstrip("\r\n"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"expected one JSON object a line: {_cause(error)}", origin) from None


def _checked[T](source: Source, check: Callable[[object, str], T]) -> Iterator[T]:
    for record, origin in records(source):
        try:
            yield check(record, origin)
        except InputError as error:
            reject(error, record)


def _whole(source: Source) -> Iterator[tuple[object, str]]:
    if len(data := source.stream.read(MAX_LINE_BYTES + 1)) > MAX_LINE_BYTES:
        raise source.error(f"one JSON value may have {MAX_LINE_BYTES:,} bytes; write one object a line")
    try:
        value = msgspec.json.decode(decode(data, source.name))
    except (msgspec.DecodeError, RecursionError) as error:
        place = int(byte[1]) if (byte := re.search(r"\(byte (\d+)\)", str(error))) else len(data.rstrip())
        line = 1 + data.count(b"\n", 0, place)
        raise InputError(
            f"expected one JSON object a line, or one array: {_cause(error)}", f"{source.name}:{line}"
        ) from None
    if isinstance(value, list):
        yield from ((each, f"{source.name}[{number}]") for number, each in enumerate(value))
    else:
        yield value, source.name


def _cause(error: Exception) -> object:
    return "it is nested too deeply" if isinstance(error, RecursionError) else error


def read_documents(source: Source) -> Iterator[Document]:
    """Read a document from each record."""
    return _checked(source, lambda record, origin: requoted(Document.from_dict(record, origin), source))


def requoted(document: Document, source: Source) -> Document:
    """Hold mentions that quote their `text` to it."""
    mentions = document.mentions or []
    if [m for m in mentions if m.extra and isinstance(quote := m.extra.get("text"), str) and quote != m.text]:
        quotes = [quote if isinstance(quote := each.extra.get("text"), str) else None for each in mentions]
        claims = [Claim(each, quote, document.origin) for each, quote in zip(mentions, quotes, strict=True)]
        document.mentions = placed(document.text, claims, source)
    return document


def read_entities(source: Source) -> Iterator[Entity]:
    """Read an entity from each record."""
    return _checked(source, Entity.from_dict)


def write_documents(path: PathLike, documents: Iterable[Document], snippets: bool) -> None:
    """Write a line for each document."""
    with writing(path) as stream:
        for document in documents:
            stream.write(document.to_json(snippets) + b"\n")


def write_entities(path: PathLike, entities: Iterable[Entity]) -> None:
    """Write a line for each entity."""
    with writing(path) as stream:
        stream.writelines(msgspec.json.encode(entity.to_dict()) + b"\n" for entity in entities)
