"""The UMLS Metathesaurus in Rich Release Format: MRCONSO, and the files beside it."""

import re
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from knowlink.data.entities import Entity
from knowlink.formats.kb.terms import IS_A, LEFT_OUT, Term
from knowlink.formats.scratch import Groups
from knowlink.formats.source import Source

_COLUMNS = {
    "MRCONSO": "CUI,LAT,TS,LUI,STT,SUI,ISPREF,AUI,SAUI,SCUI,SDUI,SAB,TTY,CODE,STR,SRL,SUPPRESS,CVF",
    "MRSTY": "CUI,TUI,STN,STY,ATUI,CVF",
    "MRDEF": "CUI,AUI,ATUI,SATUI,SAB,DEF,SUPPRESS,CVF",
    "MRREL": "CUI1,AUI1,STYPE1,REL,CUI2,AUI2,STYPE2,RELA,RUI,SRUI,SAB,SL,RG,DIR,SUPPRESS,CVF",
    "MRCUI": "CUI1,VER,REL,RELA,MAPREASON,CUI2,MAPIN",
}
_CODES = """ARA ar BAQ eu CHI zh CZE cs DAN da DUT nl ENG en EST et FIN fi FRE fr GER de GRE el HEB he HUN hu ISL is
ITA it JPN ja KOR ko LAV lv LIT lt NOR no POL pl POR pt RUS ru SCR hr SPA es SWE sv TUR tr UKR uk"""
_LANGUAGES = dict(re.findall(r"(\w+) (\w+)", _CODES))
_SUPPRESSED = ("O", "E", "Y")


def read(source: Source) -> Iterator[Entity]:
    """Read each concept with its semantic types, definitions, parents, and the concepts that were merged into it."""
    names = _names_file(source)

    def rows(table: str, columns: str) -> Iterator[tuple[str, ...]]:
        # A large table comes in parts, such as MRREL.RRF.aa.gz; if it is there whole too, that is enough.
        files = sorted(names.parent.glob(f"{table}.RRF*"))
        files = [names] if table == "MRCONSO" and names not in files else files
        files = files[:1] if files and ".aa" not in files[0].name else files
        return chain.from_iterable(_rows(file, source, table, columns) for file in files)

    with Groups() as more:
        more.add((cui, ("type", name)) for cui, name in rows("MRSTY", "CUI STY"))
        more.add(
            (cui, ("def", text, sab))
            for cui, text, sab, no in rows("MRDEF", "CUI DEF SAB SUPPRESS")
            if no not in _SUPPRESSED
        )
        parents = rows("MRREL", "CUI1 REL CUI2 SUPPRESS")
        more.add(
            (a, ("parent", b))
            for a, relation, b, no in parents
            if relation == "PAR" and a != b and no not in _SUPPRESSED
        )
        more.add((new, ("merged", old)) for old, relation, new in rows("MRCUI", "CUI1 REL CUI2") if relation == "SY")
        for cui, atoms in groupby(rows("MRCONSO", "CUI LAT TS STT ISPREF STR SUPPRESS SAB"), itemgetter(0)):
            term, languages = Term(cui, str(names)), {}
            for _, lat, status, _, _, text, suppress, sab in sorted(
                atoms, key=lambda atom: atom[2:5] != ("P", "PF", "Y")
            ):
                languages[sab] = lang = _LANGUAGES.get(lat) or lat.lower()
                if suppress in _SUPPRESSED:
                    source.note(LEFT_OUT)
                else:
                    (term.names if status == "P" else term.aliases).append((lang, text))
            if term.names or term.aliases:
                yield _filled(term, more[cui], languages).entity(source)


def _names_file(source: Source) -> Path:
    """Find MRCONSO, given its folder or another table. A file of any other name is taken to be it."""
    if source.is_folder:
        return min(source.path.rglob("MRCONSO.RRF*"), default=source.path / "MRCONSO.RRF")
    if source.path.name.upper().partition(".")[0] in {*_COLUMNS, "MRFILES"} - {"MRCONSO"}:
        return min(source.path.parent.glob("MRCONSO.RRF*"), default=source.path.with_name("MRCONSO.RRF"))
    return source.path


def _filled(term: Term, more: list[list[str]], languages: dict[str, str]) -> Term:
    for kind, value, *vocabulary in more:
        if kind == "def":
            term.descriptions.append((languages.get(vocabulary[0], ""), value))
        elif kind == "parent":
            term.relations.append((IS_A, value))
        else:
            (term.types if kind == "type" else term.alt_ids).append(value)
    return term


def _rows(file: Path, parent: Source, table: str, wanted: str) -> Iterator[tuple[str, ...]]:
    columns = _COLUMNS[table].split(",")
    chosen = itemgetter(*map(columns.index, wanted.split()))
    with Source.open(file, parent) as source:
        for number, line in source.lines():
            if len(cells := line.split("|")) > len(columns):
                yield chosen(cells)
            elif line.strip():
                raise source.error(
                    f"expected {table}'s {len(columns)} columns, each ending in |; is it cut off?", number
                )
