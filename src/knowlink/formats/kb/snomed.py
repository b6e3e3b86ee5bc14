"""SNOMED CT in Release Format 2: a release's folder, or one of its terminology files."""

import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from knowlink.data.entities import Entity
from knowlink.formats.kb.terms import IS_A, LEFT_OUT, Term
from knowlink.formats.scratch import Groups
from knowlink.formats.source import Source

# For each kind of file: its name, the column of the concept that a row is about, and the others that are used.
_FILES = {
    "concept": ("sct2_Concept_*", "id"),
    "description": ("sct2_Description_*", "conceptId typeId languageCode term"),
    "definition": ("sct2_TextDefinition_*", "conceptId languageCode term"),
    "relation": ("sct2_Relationship_*", "sourceId typeId destinationId"),
    "association": ("der2_cRefset_Association*", "targetComponentId refsetId referencedComponentId"),
}
_VERSION = "id", "effectiveTime", "active"
_FULL_NAME, _IS_A = "900000000000003001", "116680003"
_REPLACED_BY, _SAME_AS = "900000000000526001", "900000000000527005"
_SEMANTIC_TAG = re.compile(r"(.*) \(([^()]+)\)")


def read(source: Source) -> Iterator[Entity]:
    """Read the active concepts. A fully specified name gives the name, and its semantic tag the type."""
    root = source.path if source.is_folder else source.path.resolve().parent
    root = root.parent if root.name == "Terminology" else root
    with Groups() as rows:
        for kind, (pattern, columns) in _FILES.items():
            files = sorted(root.rglob(pattern))
            # A release holds the same rows three times: as they are now, with their history, and those that are new.
            files = [each for each in files if "Snapshot" in each.name] or [
                each for each in files if "Delta" not in each.name
            ]
            if not files and kind in ("concept", "description"):
                raise source.error(f"SNOMED CT needs a Snapshot or Full file {pattern} too")
            for file in files:
                rows.add(_rows(file, source, kind, columns.split()))
        for id, own in rows.items():
            newest = {(row[0], row[-3]): row for row in sorted(own, key=itemgetter(-2))}
            active = [row[:-3] for row in newest.values() if row[-1] == "1"]
            if ["concept"] in active:
                yield _term(id, active).entity(source)
            elif ("concept", id) in newest:
                source.note(LEFT_OUT)


def _term(id: str, rows: list[list[str]]) -> Term:
    term = Term(id)
    for row in rows:
        match row:
            case ["description", kind, lang, text] if kind == _FULL_NAME:
                name, *tag = tagged.groups() if (tagged := _SEMANTIC_TAG.fullmatch(text)) else [text]
                term.names.append((lang, name))
                term.types += tag
            case ["description", _, lang, text]:
                term.aliases.append((lang, text))
            case ["definition", lang, text]:
                term.descriptions.append((lang, text))
            case ["relation", kind, other]:
                term.relations.append((IS_A if kind == _IS_A else kind, other))
            case ["association", kind, old] if kind in (_REPLACED_BY, _SAME_AS):
                term.alt_ids.append(old)
    return term


def _rows(file: Path, parent: Source, kind: str, wanted: list[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the first wanted cell with a row: its kind, the others, and its own id, date and whether it is active."""
    with Source.open(file, parent) as source:
        lines = source.lines()
        number, headings = next(((number, line.split("\t")) for number, line in lines if line.strip()), (0, []))
        if missing := [name for name in (*_VERSION, *wanted) if name not in headings]:
            raise source.error(f"expected RF2's heading row, with the column {missing[0]}", number)
        key, *places = map(headings.index, (*wanted, *_VERSION))
        chosen = itemgetter(*places)
        for number, line in lines:
            if not line.strip():
                continue
            if len(cells := line.split("\t")) != len(headings):
                raise source.error(f"expected {len(headings)} columns, but found {len(cells)}; is it cut off?", number)
            yield cells[key], (kind, *chosen(cells))
