"""Find the heading row of a user's own table, and what each of its columns holds."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from knowlink.data.errors import InputError
from knowlink.formats.grid import Cells, grid
from knowlink.formats.source import Source

_ROWS_TO_LOOK_AT = 100
_UNSURE = 1000
_LANGUAGE = re.compile(r"(.+?)(?:[\s_.:-]+|\s*[@(\[])((?!id|ID|Id|no|No)[a-zA-Z]{2}(?:-[A-Za-z]{2,4})?)[)\]]?")


class Role(NamedTuple):
    """What a column may hold, and the headings that say so.

    Attributes:
        names: Headings without case, spaces or a plural. Of two columns, the one with the earlier name wins.
        pattern: Less sure headings, such as `DiseaseName`, as words in lower case.
        several: Whether more than one column may hold it.
    """

    names: str
    pattern: str = "(?!)"
    several: bool = False


class Column(NamedTuple):
    """A column's heading, what it holds if that is known, in which language, and whether that is only a guess."""

    heading: str
    role: str = ""
    lang: str = ""
    guessed: bool = False


class Sheet(NamedTuple):
    """A table's `columns`, which are empty if it has no heading row, and its `opening` rows followed by the `rest`."""

    columns: list[Column]
    opening: list[Cells]
    rest: Iterator[Cells]

    def rows(self) -> Iterator[tuple[list[tuple[Column, str]], str]]:
        """Yield each row's cells that are not empty, with their columns."""
        headings = [each.heading.lower() for each in self.columns]
        for cells, origin in chain(self.opening, self.rest):
            if cells[0].startswith("#") and (len(cells) == 1 < len(headings) or cells[0].strip() == "#"):
                continue
            if len(cells) > len(headings):
                raise InputError(f"the row has {len(cells)} cells, but there are {len(headings)} columns", origin)
            # Files that were joined repeat their heading.
            if _heading(cells[0]).lower() != headings[0] or [_heading(cell).lower() for cell in cells] != headings:
                yield [pair for pair in zip(self.columns, cells, strict=False) if pair[1].strip()], origin


def sheet(source: Source, roles: Mapping[str, Role], needed: Collection[str]) -> Sheet:
    """Take for the heading the first row that names one of the `needed` roles. The rows above it are a title."""
    rest = source.resumed or grid(source)
    opening = list(islice(rest, _ROWS_TO_LOOK_AT))
    source.resumed = chain(opening, rest)
    chosen = {role: str(name).strip() for role, name in source.file.columns.items() if role in roles}
    width = max((len(cells) for cells, _ in opening if not cells[0].startswith("#")), default=0)
    is_first = True
    for number, (cells, origin) in enumerate(opening):
        # A title may be such a word too, but it stands alone.
        later = (row for row, _ in opening[number + 1 : number + 6])
        is_title = len(cells) == 1 < width and any(_is_heading(row, roles) for row in later)
        if not is_title and _is_heading(cells, roles, chosen.values(), is_first):
            # R writes no heading over its rows' names.
            unnamed = [""] * (
                {len(row) for row, _ in opening[number + 1 :]} == {len(cells) + 1}
                and _is_counted(opening[number + 1 :])
            )
            columns = _columns([*unnamed, *map(_heading, cells)], roles, chosen, origin)
            if any(column.role in needed for column in columns):
                _check_numbers(chosen, len(columns), origin)
                return Sheet(columns, opening[number + 1 :], rest)
        is_first &= len(cells) < width or cells[0].startswith("#")
    if named := [name for name in chosen.values() if not name.isdigit()]:
        raise source.error(f"no heading row has the column {named[0]!r} and one for the {min(needed)}")
    opening = [row for row in opening if not row[0][0].startswith("#")]
    while opening and len(opening[0][0]) == 1 < width and not chosen:
        opening.pop(0)
    # A first row with no digit where all the others have one is a heading, in whatever language.
    digits = [[bool(re.search(r"\d", cell)) for cell in cells] for cells, _ in opening]
    if chosen and len(digits) > 1 and not any(digits[0]) and any(map(all, zip(*digits[1:], strict=False))):
        source.note("first rows taken for a heading", opening.pop(0)[1])
    _check_numbers(chosen, width, source.name)
    return Sheet(numbered(width, chosen) if chosen else [], opening, rest)


def numbered(width: int, chosen: Mapping[str, str]) -> list[Column]:
    """Make the columns of a table with no headings, given the numbers of some."""
    roles = {number: role for role, number in chosen.items()}
    return [Column(f"column {n}", roles.get(str(n), "")) for n in range(1, width + 1)]


def _check_numbers(chosen: Mapping[str, str], width: int, origin: str) -> None:
    for role, name in chosen.items():
        if width and name.isdecimal() and not 1 <= int(name) <= width:
            raise InputError(f"there is no column {name} for the {role}: they are numbered from 1 to {width}", origin)


def _is_counted(rows: list[Cells]) -> bool:
    return len(rows) > 1 and all(cells[0] == str(number) for number, (cells, _) in enumerate(rows, 1))


def _heading(cell: str) -> str:
    return cell.strip().removeprefix("#").strip()


def _key(heading: str) -> str:
    return re.sub(r"(?<=ias)es$|(?<![su])s$", "", re.sub(r"\(s\)|^\w+:|[\W_]", "", heading.lower()))


@cache
def _keys(names: str) -> list[str]:
    return list(map(_key, names.split()))


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", heading)).lower()


def _is_heading(cells: list[str], roles: Mapping[str, Role], chosen: Iterable[str] = (), is_first: bool = True) -> bool:
    """Ask for two known headings; or for one in the first full row, unless it is the predicate of a triple."""
    if named := {name.lower() for name in chosen if not name.isdigit()}:
        return named <= {_heading(cell).lower() for cell in cells}
    matches = [_match(_heading(cell), roles) for cell in cells]
    if len(found := [each for each in matches if each]) != 1:
        return bool(found)
    is_triple = len(cells) == 3 and bool(matches[1]) and bool(re.search(r"\d", cells[0]))
    return is_first and not is_triple and found[0][1] < _UNSURE


def _match(heading: str, roles: Mapping[str, Role]) -> tuple[str, int, str] | None:
    """Return a heading's role, how unsure that is, and its language."""
    if len(heading) > 60:
        return None
    readings = [(heading, ""), *([m.groups()] if (m := _LANGUAGE.fullmatch(heading)) else [])]
    for text, lang in readings:
        key = _key(text).rstrip("0123456789")
        for name, role in roles.items():
            if key in (names := _keys(role.names)):
                return name, names.index(key), lang.lower()
    for text, lang in readings:
        for name, role in roles.items():
            if re.fullmatch(role.pattern, _words(text)):
                return name, _UNSURE, lang.lower()
    return None


def _columns(headings: list[str], roles: Mapping[str, Role], chosen: Mapping[str, str], origin: str) -> list[Column]:
    lowered = [each.lower() for each in headings]
    given = {int(name) - 1 if name.isdigit() else lowered.index(name.lower()): role for role, name in chosen.items()}
    matches = [_match(each, roles) for each in headings]
    matches = [(given[n], -1, m[2] if m else "") if n in given else m for n, m in enumerate(matches)]
    columns = []
    for heading, match in zip(headings, matches, strict=True):
        if match and not roles[match[0]].several:
            rivals = [(m[1], h) for h, m in zip(headings, matches, strict=True) if m and m[::2] == match[::2]]
            if len(best := [h for rank, h in rivals if rank == min(rivals)[0]]) > 1:
                advice = f"name one, as in --column {match[0]}=HEADING or ={headings.index(best[0]) + 1}"
                raise InputError(f"{best[0]!r} and {best[1]!r} could both be the {match[0]}; {advice}", origin)
            match = match if match[1] == min(rivals)[0] else None
        columns.append(Column(heading, match[0], match[2], match[1] == _UNSURE) if match else Column(heading))
    if twice := [
        each.heading for each in columns if not each.role and each.heading and lowered.count(each.heading.lower()) > 1
    ]:
        raise InputError(f"two columns are named {twice[0]!r}", origin)
    return columns
