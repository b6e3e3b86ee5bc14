"""Plain text, as one document or as one a line."""

from collections.abc import Iterator

from knowlink.data.documents import MAX_CHARACTERS, Document
from knowlink.data.errors import InputError
from knowlink.formats.files import STANDARD_STREAM, decode
from knowlink.formats.source import Source

_MAX_BYTES = 4 * MAX_CHARACTERS


def _document(text: str, origin: str, source: Source) -> Document:
    if "\0" in text:
        raise InputError("this is not UTF-8 text: it holds NUL bytes", origin)
    # Standard input has no name, and one fixed id would clash as soon as two of its texts were labelled.
    document = Document.from_text(text) if source.file == STANDARD_STREAM else Document(origin, text)
    document.origin = origin
    return document.checked()


def read_whole(source: Source) -> Iterator[Document]:
    """Read the file as one document, line ends and all."""
    data, name = source.stream.read(_MAX_BYTES + 1), source.name
    if len(data) > _MAX_BYTES or len(text := decode(data, name)) > MAX_CHARACTERS:
        raise InputError(
            f"a document may have {MAX_CHARACTERS:,} characters; split it, or use the format 'lines'", name
        )
    yield _document(text, name, source)


def read_lines(source: Source) -> Iterator[Document]:
    """Read each line as a document, blank ones too, so that the output lines up with the input."""
    for number, line in source.lines():
        yield _document(line, source.at(number), source)
