"""Delimited text, as spreadsheets and scripts save it: triples, word pairs and the like."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike, display_name, is_path, items_of, numbered_lines, reading

RowSource = PathLike | Sequence[PathLike | Sequence[Any]]

_SEPARATORS = "\t;,| "
_LINES_TO_JUDGE_BY = 50
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Table(NamedTuple):
    """A kind of table: for each column, the headings that it goes by. `open_ended` ones may have further columns."""

    columns: tuple[str, ...]
    open_ended: bool = False

    @property
    def wanted(self) -> str:
        """What errors say a row must hold."""
        return f"{len(self.columns)} columns ({', '.join(column.split()[0] for column in self.columns)})"


TRIPLES = Table(
    ("head subject source from h s", "relation predicate property type label rel r p", "tail object target to t o")
)
PAIRS = Table(("word1 term1 word term hyponym first a", "word2 term2 synonym hypernym second b"))
SIMILARITIES = Table((*PAIRS.columns, "similarity score sim simlex999 humanmean"), open_ended=True)
TEMPLATES = Table(("relation predicate property id", "wording template label name"))


class Row(NamedTuple):
    """A row's cells, in the table's order, and its file and line."""

    cells: tuple[str, ...]
    origin: str

    def number(self, column: int) -> float:
        """Read a cell as a number, with a decimal point or comma."""
        try:
            if math.isfinite(value := float(self.cells[column].replace(",", "."))):
                return value
        except ValueError:
            pass
        raise InputError(f"expected a number in column {column + 1}, not {self.cells[column]!r}", self.origin)


def rows_in(source: RowSource | None, table: Table) -> Iterator[Row]:
    """Stream the rows of a file, or of any mix of files and tuples."""
    for number, item in enumerate(items_of(source), 1):
        if is_path(item):
            yield from _read(item, table)
        else:
            cells = [str(cell).strip() for cell in item] if isinstance(item, Sequence) else []
            yield _row(cells, table, None, f"item {number}")


def _read(path: PathLike, table: Table) -> Iterator[Row]:
    name, order, heading, rows = display_name(path), None, None, 0
    with reading(path) as stream:
        lines = ((f"{name}:{number}", line) for number, line in numbered_lines(stream, name) if line.strip())
        opening = list(islice(lines, _LINES_TO_JUDGE_BY))
        separator = _separator(opening, table)
        for origin, line in chain(opening, lines):
            # Files that were joined repeat their heading.
            if not (cells := _cells(line, separator, origin)) or cells == heading:
                continue
            if not rows and not order:
                order = (
                    None
                    if line.startswith("# ") and len(cells) != len(table.columns)
                    else _heading(cells, table, origin)
                )
                heading = cells if order else None
                is_title = len(cells) == 1 and origin == opening[0][0] and len(opening) > 1
                if order or is_title or line.startswith("# "):
                    continue
            rows += 1
            yield _row(cells, table, order, origin)
    if not rows:
        raise InputError(f"the file has no rows; expected {table.wanted}", name)


def _separator(lines: list[tuple[str, str]], table: Table) -> str:
    """Choose the first separator that most lines hold. Spaces come last, since cells may hold them too."""
    if lines and lines[0][1].lstrip().startswith(("{", "[")):
        raise InputError(f"this looks like JSON; expected {table.wanted}, separated by tabs or commas", lines[0][0])
    return next((each for each in _SEPARATORS if 2 * sum(each in line for _, line in lines) >= len(lines)), "\t")


def _cells(line: str, separator: str, origin: str) -> list[str]:
    if "\0" in line or "\r" in line.rstrip():
        raise InputError("save the file as UTF-8 text, with a line feed after each row", origin)
    if separator == "\t":
        # Most tab-separated files quote nothing, so a quotation mark inside a cell is a part of it.
        cells = [m[1].replace('""', '"') if (m := _QUOTED.fullmatch(c.strip())) else c for c in line.split("\t")]
    else:
        try:
            cells = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise InputError(f"cannot split the row into cells: {error}", origin) from None
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _heading(cells: list[str], table: Table, origin: str) -> list[int] | None:
    """If this row names the columns, say where each one is. A column's earlier headings are the surer ones."""
    names = [re.sub(r"[\W_]|(?<=[\W_])id$", "", cell.lower()) for cell in cells]
    found = [next((name for name in column.split() if name in names), "") for column in table.columns]
    if all(found):
        return [names.index(name) for name in found]
    if sum(len(name) > 1 for name in found) > 1:
        missing = table.columns[found.index("")].split()[0]
        raise InputError(f"this looks like a heading row, but no column is named {missing!r}", origin)
    return None


def _row(cells: list[str], table: Table, order: list[int] | None, origin: str) -> Row:
    width = len(table.columns)
    if not order and (len(cells) < width or (len(cells) > width and not table.open_ended)):
        raise InputError(f"expected {table.wanted}, but found {len(cells)}", origin)
    chosen = tuple(cells[place] if place < len(cells) else "" for place in order or range(width))
    if "" in chosen:
        raise InputError(f"the {table.columns[chosen.index('')].split()[0]} is empty", origin)
    return Row(chosen, origin)
