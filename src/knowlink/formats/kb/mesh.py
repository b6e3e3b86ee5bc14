"""MeSH's XML: descriptors, supplementary records and qualifiers."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from lxml import etree

from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats.kb.terms import Term, untagged
from knowlink.formats.markup import elements
from knowlink.formats.source import Source

_RECORDS = {
    "DescriptorRecord": "Descriptor",
    "SupplementalRecord": "SupplementalRecord",
    "QualifierRecord": "Qualifier",
}
_CATEGORIES = {
    "A": "anatomy",
    "B": "organism",
    "C": "disease",
    "D": "chemical",
    "E": "technique",
    "F": "psychology",
    "G": "phenomenon",
    "H": "discipline",
    "I": "society",
    "J": "technology",
    "K": "humanities",
    "L": "information",
    "M": "group of people",
    "N": "health care",
    "V": "publication",
    "Z": "place",
}
_CLASSES = {"1": "chemical", "2": "protocol", "3": "disease", "4": "organism", "5": "group of people", "6": "anatomy"}
_RELATIONS = {
    "broader": "HeadingMappedToList/*/DescriptorReferredTo/DescriptorUI",
    "pharmacological action": "descendant::PharmacologicalAction/DescriptorReferredTo/DescriptorUI",
    "related": "SeeRelatedList/*/DescriptorReferredTo/DescriptorUI",
}
_compiled = cache(etree.XPath)


def read(source: Source) -> Iterator[Entity]:
    """Read each record. A descriptor's parents and types follow from its tree numbers."""
    owners: dict[str, str] = {}
    waiting: list[tuple[Term, list[str]]] = []
    for record in elements(source, *_RECORDS):
        term = _term(record, f"{source.name}:{record.sourceline}")
        numbers = _texts(record, "TreeNumberList/TreeNumber")
        owners |= dict.fromkeys(numbers, term.id)
        if record.tag == "SupplementalRecord":
            yield term.entity(source)
        else:
            waiting.append((term, numbers))
    for term, numbers in waiting:
        term.types = [_CATEGORIES[number[0]] for number in numbers if number[0] in _CATEGORIES]
        term.relations[:0] = [("broader", id) for number in numbers if (id := owners.get(number.rpartition(".")[0]))]
        yield term.entity(source)


def _term(record: Any, origin: str) -> Term:
    if not (ids := _texts(record, f"{_RECORDS.get(record.tag)}UI")):
        raise InputError("the record has no id", origin)
    names, aliases = (
        _texts(record, path) for path in (f"{_RECORDS[record.tag]}Name/String", "descendant::Term/String")
    )
    notes = _texts(record, "ConceptList/Concept[@PreferredConceptYN='Y']/ScopeNote") + _texts(record, "Note")
    term = Term(ids[0], origin, untagged(names), untagged(aliases), untagged(notes))
    term.types = [_CLASSES[kind]] if (kind := record.get("SCRClass")) in _CLASSES else []
    term.relations = [(name, id.lstrip("*")) for name, path in _RELATIONS.items() for id in _texts(record, path)]
    return term


def _texts(record: Any, path: str) -> list[str]:
    return [text for each in _compiled(path)(record) if (text := (each.text or "").strip())]
