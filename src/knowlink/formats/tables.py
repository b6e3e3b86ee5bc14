"""Tables with a fixed set of columns: triples, word pairs and the like."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike, is_path, items_of
from knowlink.formats.grid import Cells, grid
from knowlink.formats.headings import Role, sheet
from knowlink.formats.source import Source

RowSource = PathLike | Sequence[PathLike | Sequence[Any]]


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
            with Source.open(item) as file:
                yield from rows_of(file, table)
        else:
            cells = [str(cell).strip() for cell in item] if isinstance(item, Sequence) else []
            yield _row(cells, table, None, f"item {number}")


def rows_of(source: Source, table: Table) -> Iterator[Row]:
    """Stream the rows of an open file."""
    if re.match(r'\s*(\{\s*"|\[\s*[\[{"])', source.head):
        raise InputError(
            f"this looks like JSON; expected {table.wanted}, separated by tabs or commas", f"{source.name}:1"
        )
    roles = {headings.split()[0]: Role(headings) for headings in table.columns}
    if source.file.columns.keys() & roles.keys():
        return _named_rows(source, roles)
    return table_rows(grid(source, "\t;,| "), table, source.name)


def _named_rows(source: Source, roles: dict[str, Role]) -> Iterator[Row]:
    """Read a table of which the user has named some columns."""
    origin = None
    for cells, origin in sheet(source, roles, roles).rows():
        held = {column.role: cell.strip() for column, cell in cells}
        if lacking := [role for role in roles if not held.get(role)]:
            raise InputError(f"the row has no {lacking[0]}; --column {lacking[0]}=HEADING names it", origin)
        yield Row(tuple(held[role] for role in roles), origin)
    if origin is None:
        raise InputError("the file has no rows below its heading", source.name)


def table_rows(rows: Iterable[Cells], table: Table, name: str) -> Iterator[Row]:
    """Put rows' cells in the table's order. Comments, a title and a heading may come first."""
    order, heading, count, title = None, None, 0, None
    for written, origin in rows:
        # Files that were joined repeat their heading.
        if (cells := [*map(str.strip, written)]) == heading:
            continue
        if not count and not order:
            is_comment = cells[0] == "#" or cells[0].startswith("# ")
            order = None if is_comment and len(cells) != len(table.columns) else _heading(cells, table, origin)
            heading = cells if order else None
            if order or is_comment:
                continue
            if len(cells) == 1 and not title:
                title = cells, origin
                continue
        count += 1
        yield _row(cells, table, order, origin)
    if title and not count and not order:
        _row(title[0], table, None, title[1])
    if not count:
        raise InputError(f"the file has no rows; expected {table.wanted}", name)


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
    chosen = tuple([cells[place] if place < len(cells) else "" for place in order] if order else cells[:width])
    if "" in chosen:
        raise InputError(f"the {table.columns[chosen.index('')].split()[0]} is empty", origin)
    return Row(chosen, origin)
