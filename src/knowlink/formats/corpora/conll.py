"""CoNLL: a token a line, with a BIO tag; or in AIDA's style, with B or I, the mention and its entity."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from knowlink.data.documents import Document
from knowlink.data.errors import InputError
from knowlink.formats.corpora.tokens import Tokens
from knowlink.formats.quotes import entity_of
from knowlink.formats.source import Source

_START = "-DOCSTART-"
_TAG = re.compile(r"O|[BI]|[BIESLU]-\S+")
_ESCAPE = re.compile(r"\\u([\da-fA-F]{4})")


def read(source: Source) -> Iterator[Document]:
    """Read the documents that -DOCSTART- divides; in a file that has none, each sentence is one."""
    whole, tokens = _START in source.head, None
    is_aida = bool(re.search(rf"^{_START} \(|^[^\t\n]+\tB\t[^\t\n]+\t", source.head, re.MULTILINE))
    is_numbered = bool(re.search(r"^1[ \t]\S+[ \t].*\n2[ \t]\S+[ \t]", source.head, re.MULTILINE)) and not is_aida
    for line, origin in source.lines():
        cells = [cell.strip() for cell in line.rstrip().split("\t")] if "\t" in line.strip() else line.split()
        if line.startswith(_START) or (not cells and not whole):
            yield from tokens.documents() if tokens else ()
            named = re.search(r"\((.+)\)", line)
            tokens = Tokens(named[1], origin) if named else None
        elif not cells:
            if tokens:
                tokens.end_sentence()
        elif not (line.startswith("# ") and not _TAG.fullmatch(cells[-1])):
            tokens = tokens or Tokens(origin, origin)
            tokens.add(*_aida(cells, origin) if is_aida else _tagged(cells[is_numbered:], origin))
    yield from tokens.documents() if tokens else ()


def _aida(cells: list[str], origin: str) -> tuple[str, str, Any]:
    if len(cells) == 1:
        return cells[0], "O", UNSET
    if len(cells) < 4 or cells[1] not in ("B", "I"):
        raise InputError("expected a token alone, or with B or I, its mention and its entity", origin)
    id = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), cells[3])
    return (
        cells[0],
        cells[1],
        None if id == "--NME--" else id.encode("utf-16", "surrogatepass").decode("utf-16", "replace"),
    )


def _tagged(cells: list[str], origin: str) -> tuple[str, str, Any]:
    """Take the tag from the last column, or from the one before an id."""
    if len(cells) > 1 and _TAG.fullmatch(cells[-1]):
        return cells[0], cells[-1], UNSET
    if len(cells) > 2 and _TAG.fullmatch(cells[-2]):
        return cells[0], cells[-2], entity_of(cells[-1])
    raise InputError(f"expected a token and last its tag, such as O or B-PER, not {cells!r:.100}", origin)
