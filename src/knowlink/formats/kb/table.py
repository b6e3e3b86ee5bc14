"""A knowledge base as a table, with a row for each entity or for each name."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from knowlink.data.entities import ALT_IDS, KEYS, Entity
from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike
from knowlink.formats.grid import write_rows
from knowlink.formats.headings import Column, Role, Sheet, numbered, sheet
from knowlink.formats.kb import triples
from knowlink.formats.kb.terms import IS_A, Term, live
from knowlink.formats.source import Source
from knowlink.formats.tables import TRIPLES, table_rows

ROLES = {
    "aliases": Role(
        "alias synonym altlabel variant abbreviation acronym aka alsoknownas symbol asciiname",
        r".*\b(synonyms?|alias(es)?|symbols?)|(\w+ )?(alt\w*|other|short|former|variant|alias) (names?|labels?|terms?)",
        several=True,
    ),
    "alt_ids": Role("altid", r"(alt\w*|other|old|secondary) .*\bids?", several=True),
    "parents": Role(
        "parent parentid broader isa subclassof", r"(parent|broader) (\w+ )?(ids?|codes?|uris?)", several=True
    ),
    "types": Role("type typeid tui sty category categories semantictype entitytype class kind", several=True),
    "id": Role(
        "id identifier classid conceptid entityid cui qid curie uri iri code accession key entity item",
        r"(\w+ ){1,2}(id|code|uri)|\w{4,}id",
    ),
    "name": Role(
        "preflabel preferredlabel preferredname preferredterm canonicalname fullname name label term str title concept",
        r"(\w+ ){1,2}(name|label|term)",
    ),
    "description": Role("description definition desc def scopenote", r"\w+ (description|definition)"),
    "relations": Role("relation"),
    "lang": Role("lang language languagecode"),
    "preferred": Role("preferred ispreferred ispref namestatus"),
    "obsolete": Role("obsolete isobsolete deprecated isdeprecated inactive suppress suppressed"),
    "active": Role("active isactive"),
    "status": Role("status"),
}
_YES, _NO = {"true", "yes", "y", "1", "x", "p", "o", "e"}, {"false", "no", "n", "0"}
_EMPTY = {"-", "NA", "N/A", "#N/A", "nan", "NaN", "NULL", "null", "None", "\\N"}
_GONE = {"obsolete", "deprecated", "inactive", "retired", "withdrawn", "suppressed"}
_ID = re.compile(r"<?\w+://\S+|[\w.:/-]*\d[\w.:/-]*")
_LISTED = re.compile(r"""\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*+"|'[^']*')\s*,?""")
# A semicolon inside brackets, as in t(9;22), is a part of the name.
_SEMICOLON = re.compile(r";(?![^()\[\]]{0,100}[)\]])|\n")
_BETWEEN_IDS = re.compile(r"[,\s]+")
_OTHER_NAMES = {"synonym", "alias"}

logger = logging.getLogger(__name__)


def read(source: Source) -> Iterator[Entity]:
    """Read a table by its headings. With none it may be names, ids and names, those and descriptions, or triples."""
    table = sheet(source, ROLES, {"name", "aliases", "description"})
    if not source.file.columns and _holds_triples(table):
        heading = [([each.heading for each in table.columns], source.name)] if table.columns else []
        return triples.of_rows(table_rows(chain(heading, table.opening, table.rest), TRIPLES, source.name))
    table = table._replace(columns=_settled(table.columns) or _unheaded(table, source))
    key = next((each for role in ("id", "name") for each in table.columns if each.role == role), Column("name"))
    if not any(column.role in ("name", "aliases") for column in table.columns):
        raise source.error("no column holds the names; say which does, as in --column name=2")
    if not (has_ids := any(column.role == "id" for column in table.columns)) and len(table.columns) > 1:
        logger.warning("%s: no column is known to hold ids, so the names do; or give --column id=HEADING", source.name)
    barred = {number for cells, _ in table.opening for number, cell in enumerate(cells) if "|" in cell}
    barred_columns = {column for number, column in enumerate(table.columns) if number in barred}
    terms, blank = dict[str, Term](), {column.role: "" for column in table.columns}
    firsts: dict[str, object] = {}
    has_flags = not blank.keys().isdisjoint(("obsolete", "active", "status"))
    for cells, origin in table.rows():
        row = blank | {column.role: cell.strip() for column, cell in reversed(cells)}
        if not (id := row.get("id" if has_ids else "name", "")):
            raise InputError(f"the row has no {key.role or 'name'} in the column {key.heading!r}", origin)
        # Only a column that is known to hold ids can say that two unlike rows are one entity.
        if key.guessed or not has_ids:
            unlike = row.get("name", "") if key.guessed else [c for o, c in cells if o.role != "aliases"]
            if firsts.setdefault(id, unlike) != unlike:
                advice = "say which column holds the ids, as in --column id=HEADING"
                raise InputError(f"an earlier, different row has {id!r} under {key.heading!r} too; {advice}", origin)
        id = id[1:-1] if id[0] + id[-1] == "<>" else id
        term = terms.get(id) or terms.setdefault(id, Term(id, origin, obsolete=True))
        if not (has_flags and _is_gone(row)):
            term.obsolete = False
            _fill(term, cells, row, barred_columns, source, origin)
    for term in [each for each in terms.values() if not (each.names or each.aliases or each.obsolete)]:
        source.note("rows skipped, which have no name", terms.pop(term.id).origin)
    return live(terms, source)


def write(path: PathLike, entities: Iterable[Entity]) -> None:
    """Write a row for each entity, which `read` takes back. Of the further keys, only alternative ids are kept."""

    def cell(values: list[str]) -> str:
        return json.dumps(values, ensure_ascii=False) if re.search(r"[|;\[\n]", "".join(values)) else "|".join(values)

    rows = (
        [
            e.id,
            cell([e.name]),
            cell(e.aliases),
            e.description,
            cell(e.types),
            cell(["=".join(r) for r in e.relations]),
            cell(e.extra.get(ALT_IDS, [])),
        ]
        for e in entities
    )
    write_rows(path, chain([["id", "name", "aliases", "description", "types", "relations", ALT_IDS]], rows))


def _settled(columns: list[Column]) -> list[Column]:
    """Weigh the columns against one another: `country code` is no id, but `DiseaseID` beside `DiseaseName` is."""
    roles, settled = {each.role for each in columns}, []
    first = next((each for each in columns if each.heading), None)
    stems = {each.heading[:4].lower() for each in columns if each.role == "name"}
    for column in columns:
        if column.role == "id" and column.guessed:
            is_kin = column.heading[:4].lower() in stems
            column = column._replace(guessed=not is_kin) if is_kin or column is first else Column(column.heading)
        elif column.role == "description" and "id" in roles and roles.isdisjoint(("name", "aliases")):
            column = column._replace(role="name")
        settled.append(column._replace(guessed=column.guessed and column.role == "id"))
    return settled


def _holds_triples(table: Sheet) -> bool:
    """Judge by the headings; or else by a middle column of predicates, which repeat or are not written as names are."""
    rows = [[cell.strip() for cell in cells] for cells, _ in table.opening]
    headings = {each.heading.lower() for each in table.columns} or {cell.lower() for row in rows[:1] for cell in row}
    if all(headings & set(column.split()) for column in TRIPLES.columns):
        return True
    if table.columns or not rows or any(len(row) != 3 for row in rows):
        return False
    predicates = {row[1] for row in rows}
    return 2 * len(predicates) <= len(rows) or all(
        re.fullmatch(r"\S*[_:/]\S*|P\d+|[a-z]+[A-Z]\w+", each) for each in predicates
    )


def _unheaded(table: Sheet, source: Source) -> list[Column]:
    if (width := max((len(cells) for cells, _ in table.opening), default=1)) == 1:
        return numbered(1, {"name": "1"})
    if width <= 3 and all(_ID.fullmatch(cells[0].strip()) for cells, _ in table.opening):
        return numbered(3, {"id": "1", "name": "2", "description": "3"})
    cells, origin = table.opening[0]
    advice = "name them, as in --column id=HEADING --column name=2, or give --format triples"
    raise InputError(f"cannot tell which columns hold the ids and the names in {cells!r:.200}; {advice}", origin)


def _is_gone(row: dict[str, str]) -> bool:
    flag, active, status = (row.get(role, "").lower() for role in ("obsolete", "active", "status"))
    return flag in _YES or active in _NO or not _GONE.isdisjoint(status.split())


def _fill(
    term: Term, cells: list[tuple[Column, str]], row: dict[str, str], barred: set[Column], source: Source, origin: str
) -> None:
    """Add a row's cells to a term. `barred` columns list their values with bars."""
    for column, cell in cells:
        heading, role, lang, _ = column
        lang = lang or row.get("lang", "")
        if role == "id":
            continue
        if role == "name":
            is_other = row.get("preferred", "y").lower() not in _YES or row.get("types", "").lower() in _OTHER_NAMES
            (term.aliases if is_other else term.names).extend(zip(repeat(lang), _values(cell, barred=True)))
        elif role and cell.strip() in _EMPTY:
            source.note("cells such as NA or - taken for empty", origin)
        elif role == "aliases":
            term.aliases += zip(repeat(lang), _values(cell, column in barred))
        elif role == "description":
            term.descriptions.append((lang, cell))
        elif role == "types":
            term.types += _values(cell, column in barred)
        elif role == "parents":
            term.relations += zip(repeat(IS_A), _ids(_values(cell, column in barred)))
        elif role == "alt_ids":
            term.alt_ids += _ids(_values(cell, column in barred))
        elif role == "relations" and "=" in cell:
            pairs = (each.partition("=") for each in _values(cell, barred=True))
            term.relations += [(name, id) for name, _, id in pairs if id]
        elif role in ("", "status", "relations") and heading:
            term.extra.setdefault(heading + "_" * (heading.lower() in KEYS), cell)


def _ids(values: list[str]) -> list[str]:
    """Split values at commas and spaces too, where each part is like an id."""
    ids: list[str] = []
    for value in values:
        parts = _BETWEEN_IDS.split(value)
        ids += parts if len(parts) > 1 and all(map(_ID.fullmatch, parts)) else [value]
    return [id.strip("<> ") for id in ids]


def _values(cell: str, barred: bool) -> list[str]:
    """Split a cell: a list as JSON or Python writes one, or at bars, or in a column with none at semicolons."""
    if (cell := cell.strip())[0] + cell[-1] == "[]" and not _LISTED.sub("", cell[1:-1]):
        return [
            json.loads(each, strict=False) if each[0] == '"' else each[1:-1] for each in _LISTED.findall(cell[1:-1])
        ]
    return [*filter(None, map(str.strip, cell.split("|") if barred or "|" in cell else _SEMICOLON.split(cell)))]
