"""Rows of cells, from delimited text as spreadsheets and scripts save it, or from a workbook."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from knowlink.data.errors import InputError
from knowlink.formats import workbook
from knowlink.formats.files import MAX_LINE_BYTES, PathLike, bare_suffix, numbered_lines, writing
from knowlink.formats.source import Source

Cells = tuple[list[str], str]
_Line = tuple[int, str]

_LINES_TO_JUDGE_BY = 100
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')
_INSIDE = r'(?:[^"\t]++|"")*+'
_OPENS, _GOES_ON, _CLOSES = map(re.compile, [rf'(^|\t)"{_INSIDE}\Z', rf"{_INSIDE}\Z", rf'{_INSIDE}"(?=[\t\r\n]|\Z)'])
_FORMULA = re.compile(r"'*[\s\u3000]*[=+\-@＝＋－＠]|'*[\t\r]")


def grid(source: Source, separators: str = "\t;,|") -> Iterator[Cells]:
    """Stream the rows that are not empty, each with its file and line, and without its last empty cells."""
    rows = workbook.rows(source) if source.head.startswith("PK\3\4") else _delimited(source, separators)
    for line, cells in rows:
        while cells and not cells[-1].strip():
            cells.pop()
        if "'" in "".join(cells):
            cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
        if cells:
            yield cells, f"{source.name}:{line}"


def write_rows(path: PathLike, rows: Iterable[Sequence[object]]) -> None:
    """Write CSV, or TSV if it is so named. A text that a spreadsheet would run gets an apostrophe before it."""
    with writing(path) as stream:
        # Without a byte-order mark, Excel does not take a file for UTF-8.
        text = io.TextIOWrapper(stream, "utf-8" if path == "-" else "utf-8-sig", newline="")
        try:
            # With every text quoted, no other separator can start a cell inside one.
            writer = csv.writer(
                text, delimiter="\t" if bare_suffix(path) == ".tsv" else ",", quoting=csv.QUOTE_NONNUMERIC
            )
            writer.writerows([f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in rows)
        finally:
            text.detach()


def _delimited(source: Source, separators: str) -> Iterator[tuple[int, list[str]]]:
    lines = _checked(source)
    opening = list(islice(lines, _LINES_TO_JUDGE_BY))
    if opening and (declared := re.fullmatch(r'"?sep=(.)"?\s*', opening[0][1])):
        separator, opening = declared[1], opening[1:]
    else:
        separator = _separator([line for _, line in opening if line.strip()], separators)
    lines = chain(opening, lines)
    yield from _tabbed(lines) if separator == "\t" else _quoted(lines, separator, source.name)


def _checked(source: Source) -> Iterator[_Line]:
    for number, line in numbered_lines(source.stream, source.name):
        if "\0" in line:
            raise source.error("this is not UTF-8 text; save the file as UTF-8", number)
        yield number, line


def _separator(lines: list[str], separators: str) -> str:
    """Choose what gives the most rows one width. Tabs are seldom inside a cell, and spaces often are."""
    lines = [line for line in lines if not line.startswith("#")] or lines
    rows = [row for row in _QUOTED.sub("q", "".join(lines)).splitlines() if row.strip()]
    held = [each for each in separators if 2 * sum(each in row for row in rows) >= len(rows)]
    if "\t" in held or not held:
        # A title may have more lines than a short table has rows.
        return "\t" if held else max(separators.strip(" "), key=lambda each: all(each in row for row in rows[-2:]))

    def regularity(separator: str) -> int:
        return max(Counter(row.count(separator) for row in rows if separator in row).values(), default=0)

    return max([each for each in held if each != " "] or held, key=regularity)


def _quoted(lines: Iterator[_Line], separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    for number, line in lines:
        if '"' not in line and separator != " ":
            yield number, line.rstrip("\r\n").split(separator)
            continue
        rest = (each for _, each in lines)
        reader = csv.reader(
            chain([line.lstrip()], rest), delimiter=separator, skipinitialspace=True, strict=line[0] != "#"
        )
        try:
            yield number, next(reader, [])
        except csv.Error as error:
            raise InputError(f"cannot split the row into cells: {error}", f"{name}:{number}") from None


def _tabbed(lines: Iterator[_Line]) -> Iterator[tuple[int, list[str]]]:
    """Most such files quote nothing, so a quotation mark is a part of its cell unless it is around all of it."""
    ahead: deque[_Line] = deque()
    while row := ahead.popleft() if ahead else next(lines, None):
        if '"' not in row[1]:
            yield row[0], row[1].rstrip("\r\n").split("\t")
            continue
        number, parts = row[0], [row[1]]
        while '"' in parts[-1] and _OPENS.search(parts[-1]) and not ahead:
            for following in lines:
                ahead.append(following)
                if not _GOES_ON.match(following[1]):
                    break
            if not ahead or not _CLOSES.match(ahead[-1][1]):
                break
            parts += [line for _, line in ahead]
            ahead.clear()
        cells = "".join(parts).rstrip("\r\n").split("\t")
        yield (
            number,
            [m[1].replace('""', '"') if '"' in c and (m := _QUOTED.fullmatch(c.strip())) else c for c in cells],
        )
