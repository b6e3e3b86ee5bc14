"""CoNLL: a token a line, with a BIO tag; or in AIDA's style, with B or I, the mention and its entity."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import UNSET

from knowlink.data.documents import Document
from knowlink.formats.corpora.tokens import Tokens
from knowlink.formats.labels import entity_of
from knowlink.formats.source import Source

_START = "-DOCSTART-"
_TAG = re.compile(r"O|[BI]|[BIESLU]-\S+")
_NO_ID = {"O", "_", "-", "", "NIL", "--NME--"}
_LINES = 2000
_ESCAPE = re.compile(r"\\u([\da-fA-F]{4})")


class _Layout(NamedTuple):
    """The columns of the token, of its tag, of any further layers of tags, and of the id if there is one."""

    token: int
    tag: int
    layers: list[int]
    id: int | None

    @classmethod
    def of(cls, head: str) -> _Layout:
        """Take the first column of tags that are not those of syntactic chunks."""
        rows = [
            row for row in map(_cells, head.split("\n")[:_LINES]) if row and row[0] != _START and not _is_comment(row)
        ]
        columns = [[row[n] for row in rows if n < len(row)] for n in range(max(map(len, rows), default=0))]
        tagged = [
            n for n, each in enumerate(columns) if n and sum(bool(_TAG.fullmatch(c)) for c in each) > 0.9 * len(each)
        ]
        tag, *layers = [n for n in tagged if "B-NP" not in columns[n] and "I-NP" not in columns[n]] or tagged or [1]
        after = [(row[tag], row[tag + 1]) for row in rows if len(row) > tag + 1]
        # A token outside any mention has no id, but it would have a part of speech or a score.
        has_ids = not layers and all(cell in _NO_ID for kind, cell in after if kind == "O")
        has_ids &= not any(re.fullmatch(r"[01]\.\d+", cell) for _, cell in after)
        is_numbered = tag > 1 and all(map(str.isdecimal, columns[0]))
        return cls(int(is_numbered), tag, layers, tag + 1 if has_ids else None)

    def read(self, cells: list[str], line: int, source: Source) -> tuple[str, str, Any]:
        """Return a line's token, tag and entity."""
        token, column, layers, id = self
        if (tag := cells[column] if column < len(cells) else "") != "O" and not _TAG.fullmatch(tag):
            wanted = f"a token, and in column {column + 1} a tag such as O or B-PER"
            raise source.error(f"expected {wanted}, not {cells!r:.100}", line)
        for layer in layers:
            if layer < len(cells) and cells[layer][:1] in "BSU":
                source.note("mentions of a further column of tags left out")
        return cells[token], tag, entity_of(cells[id]) if tag != "O" and id and id < len(cells) else UNSET


def read(source: Source) -> Iterator[Document]:
    """Read the documents that -DOCSTART- divides; in a file that has none, each sentence is one."""
    whole, tokens = _START in source.head, None
    is_aida = bool(re.search(rf"^{_START} \(|^[^\t\n]+\tB\t[^\t\n]+\t", source.head, re.MULTILINE))
    token_of = _aida if is_aida else _Layout.of(source.head).read
    for number, line in source.lines():
        cells = _cells(line)
        if line.startswith(_START) or (not cells and not whole):
            yield from tokens.documents() if tokens else ()
            named = re.search(r"\((.+)\)", line)
            tokens = Tokens(named[1], source.at(number)) if named else None
        elif not cells:
            if tokens:
                tokens.end_sentence()
        elif not _is_comment(cells) or (is_aida and len(cells) == 1):
            tokens = tokens or Tokens(source.at(number), source.at(number))
            token, tag, entity = token_of(cells, number, source)
            tokens.add(token, tag, entity)
    yield from tokens.documents() if tokens else ()


def _aida(cells: list[str], line: int, source: Source) -> tuple[str, str, Any]:
    if len(cells) == 1:
        return cells[0], "O", UNSET
    if len(cells) < 4 or cells[1] not in ("B", "I"):
        raise source.error("expected a token alone, or with B or I, its mention and its entity", line)
    # A character beyond the basic plane is written as two escapes.
    units = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), cells[3]).encode("utf-16", "surrogatepass")
    if not (id := units.decode("utf-16", "replace")):
        raise source.error("the mention's entity is empty", line)
    return cells[0], cells[1], None if id == "--NME--" else id


def _cells(line: str) -> list[str]:
    return [*map(str.strip, line.rstrip().split("\t"))] if "\t" in line.strip() else line.split()


def _is_comment(cells: list[str]) -> bool:
    return cells[0][:2] in ("#", "# ") and not any(map(_TAG.fullmatch, cells[1:]))
