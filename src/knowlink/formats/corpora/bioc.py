"""BioC, as XML or JSON."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
from lxml import etree

from knowlink.data.documents import MACHINE, Document, Mention
from knowlink.data.errors import InputError
from knowlink.formats import jsonl
from knowlink.formats.files import PathLike, writing
from knowlink.formats.labels import entity_of
from knowlink.formats.markup import elements
from knowlink.formats.quotes import PARTS, Claim, parts_of, placed
from knowlink.formats.source import Source

_ID_KEYS = [
    "identifier",
    "cui",
    "mesh",
    "concept_id",
    "conceptid",
    "ncbi gene",
    "normalized_id",
    "entity",
    "id",
    "omim",
]
_WIDEST_GAP = 1000
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class _Location(msgspec.Struct, gc=False):
    offset: int
    length: int


class _Annotation(msgspec.Struct, gc=False):
    id: str | int | None = None
    infons: dict[str, Any] = {}
    text: str | None = None
    locations: list[_Location] = []
    line: int = 0


class _Part(msgspec.Struct):
    """A document, a passage or a sentence."""

    id: str | int | None = None
    infons: dict[str, Any] = {}
    offset: int = 0
    text: str | None = None
    passages: list[_Part] = []
    sentences: list[_Part] = []
    annotations: list[_Annotation] = []
    relations: list[Any] = []

    def within(self) -> Iterator[_Part]:
        yield self
        for part in self.passages + self.sentences:
            yield from part.within()


def read(source: Source) -> Iterator[Document]:
    """Read each document, with its passages at their offsets. Relations are left out."""
    for record, origin in _records(source):
        try:
            part = msgspec.convert(record, _Part, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"this is no BioC document: {error}", origin) from None
        yield _document(part, origin, source)


def _records(source: Source) -> Iterator[tuple[Any, str]]:
    if source.head.lstrip().startswith("<"):
        yield from ((_as_json(each), f"{source.name}:{each.sourceline}") for each in elements(source, "document"))
        return
    for record, origin in jsonl.records(source):
        listed = record.get("documents", record.get("PubTator3")) if isinstance(record, dict) else None
        yield from (
            ((each, f"{origin}[{n}]") for n, each in enumerate(listed))
            if isinstance(listed, list)
            else [(record, origin)]
        )


def _as_json(element: Any) -> dict[str, Any]:
    infons: dict[str, str | None] = {}
    record: dict[str, Any] = dict(element.items(), infons=infons, line=element.sourceline)
    for child in element:
        if (tag := child.tag)[0] == "{":
            tag = tag.rpartition("}")[2]
        if tag == "infon":
            infons[child.get("key", "")] = child.text
        elif tag == "text":
            record[tag] = child.text or ""
        elif tag in ("id", "offset"):
            record[tag] = (child.text or "").strip()
        else:
            record.setdefault(f"{tag}s", []).append(_as_json(child))
    return record


def _document(whole: _Part, origin: str, source: Source) -> Document:
    # Some files count offsets as if one space joined the passages, whatever those say of their own.
    text, claims = _laid_out(whole, origin, source.name, as_stated=True)
    if not all(each.holds(text) for each in claims):
        joined, others = _laid_out(whole, origin, source.name, as_stated=False)
        if sum(each.holds(joined) for each in others) > sum(each.holds(text) for each in claims):
            source.note("documents whose passages are joined by one space, since their offsets are wrong", origin)
            text, claims = joined, others
    for part in whole.within():
        for _ in part.relations:
            source.note("relations left out")
        for _ in (each for each in part.annotations if not each.locations):
            source.note("annotations skipped, which have no location", origin)
    # Of two labels on one span the later counts, and that should be the composite and not its part.
    mentions = sorted(placed(text, claims, source), key=lambda each: (each.start, each.end, PARTS not in each.extra))
    title = next((each.text for each in whole.passages if str(each.infons.get("type")).lower() == "title"), None)
    lang = lang if isinstance(lang := whole.infons.get("lang"), str) else None
    complete = False if len(mentions) < len(claims) or whole.infons.get("complete") == "false" else None
    id = origin if whole.id in (None, "") else str(whole.id)
    return Document(
        id, text, mentions if claims else None, lang, title and title.strip(), complete, origin=origin
    ).checked()


def _laid_out(whole: _Part, origin: str, name: str, as_stated: bool) -> tuple[str, list[Claim]]:
    texts, length, shift, stated = [], 0, 0, list[tuple[_Annotation, int]]()
    for part in whole.within():
        if part.text and not (part.sentences and part.sentences[0].text):
            gap = part.offset + shift - length
            gap = gap if as_stated and 0 <= gap <= _WIDEST_GAP else int(length > 0)
            texts.append(" " * gap + part.text)
            shift, length = length + gap - part.offset if as_stated else 0, length + gap + len(part.text)
        for each in (each for each in part.annotations if each.locations):
            # One that would end before its passage starts is counted from that.
            is_relative = as_stated and max([at.offset + at.length for at in each.locations]) <= part.offset
            stated.append((each, shift + part.offset * is_relative))
    return "".join(texts), [_claim(each, by, f"{name}:{each.line}" if each.line else origin) for each, by in stated]


def _claim(annotation: _Annotation, shift: int, origin: str) -> Claim:
    infons = {key.lower(): str(value) for key, value in annotation.infons.items() if value is not None}
    entity = entity_of(infons.get(_id_key(tuple(infons))))
    parts = [(each.offset + shift, each.offset + shift + each.length) for each in annotation.locations]
    machine = MACHINE if infons.get("annotator") == MACHINE else None
    return Claim.of_parts(parts, annotation.text or None, origin, entity, infons.get("type"), machine)


@lru_cache(256)
def _id_key(keys: tuple[str, ...]) -> Any:
    """Say which of an annotation's infons holds its id, if any does."""
    found = [key for key in _ID_KEYS if key in keys] or [key for key in keys if re.search(r"^ncbi|id$", key)]
    return found[0] if found else None


def write_json(path: PathLike, documents: Iterable[Document]) -> None:
    """Write a collection, with one passage for each document."""
    with writing(path) as stream:
        stream.write(b'{"source":"knowlink","date":"","key":"","infons":{},"documents":[')
        for number, document in enumerate(documents):
            stream.write((b",\n" if number else b"\n") + msgspec.json.encode(_written(document)))
        stream.write(b"\n]}\n")


def write_xml(path: PathLike, documents: Iterable[Document]) -> None:
    """Write a collection, with one passage for each document. A character that XML forbids becomes a space."""
    with writing(path) as stream:
        stream.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE collection SYSTEM "BioC.dtd">\n')
        stream.write(b"<collection>\n<source>knowlink</source><date/><key/>\n")
        for document in documents:
            element = _as_xml(etree.Element("document"), _written(document))
            stream.write(etree.tostring(element, encoding="utf-8", pretty_print=True))
        stream.write(b"</collection>\n")


def _written(document: Document) -> dict[str, Any]:
    def annotation(number: int, m: Mention) -> dict[str, Any]:
        infons = {"type": m.type or "Entity", "identifier": "-1" if m.entity is None else "|".join(m.ids)}
        infons |= {"annotator": m.source or "", "probability": "" if m.probability is None else str(m.probability)}
        parts = parts_of(m)
        locations = [{"offset": start, "length": end - start} for start, end in parts]
        text = " ".join([document.text[start:end] for start, end in parts])
        return {"id": str(number), "infons": _filled(infons), "locations": locations, "text": text}

    annotations = [annotation(*each) for each in enumerate(document.mentions or ())]
    passage = {
        "infons": {},
        "offset": 0,
        "text": document.text,
        "sentences": [],
        "annotations": annotations,
        "relations": [],
    }
    infons = _filled({"lang": document.lang or "", "complete": "false" if document.complete is False else ""})
    return {"id": document.id, "infons": infons, "passages": [passage], "annotations": [], "relations": []}


def _filled(infons: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in infons.items() if value}


def _as_xml(element: Any, record: dict[str, Any]) -> Any:
    tag = element.tag
    for key, value in record.items():
        if key == "infons":
            for name, text in value.items():
                etree.SubElement(element, "infon", key=name).text = _legal(text)
        elif isinstance(value, list):
            for each in value:
                _as_xml(etree.SubElement(element, key[:-1]), each)
        elif tag == "location" or (tag == "annotation" and key == "id"):
            element.set(key, str(value))
        else:
            etree.SubElement(element, key).text = _legal(str(value))
    return element


def _legal(text: str) -> str:
    return text if text.isprintable() else _NOT_XML.sub(" ", text)
