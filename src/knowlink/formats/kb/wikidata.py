"""Wikidata's JSON dumps: an array with one entity a line."""

from collections.abc import Iterator
from typing import Any

import msgspec

from knowlink.data.entities import Entity
from knowlink.formats.kb.terms import Term
from knowlink.formats.source import Source

_INSTANCE_OF = "P31"
# Wikimedia's disambiguation pages, categories and templates.
_NO_THING = frozenset({"Q4167410", "Q4167836", "Q11266439"})


class _Text(msgspec.Struct, gc=False):
    value: str


class _Value(msgspec.Struct, gc=False):
    value: Any


class _Snak(msgspec.Struct, gc=False):
    datavalue: _Value | None = None


class _Statement(msgspec.Struct, gc=False):
    mainsnak: _Snak
    rank: str = "normal"


class _Sitelink(msgspec.Struct, gc=False):
    title: str


# Older dumps write an empty object as [].
class _Item(msgspec.Struct, gc=False):
    id: str
    labels: dict[str, _Text] | tuple[()] = ()
    aliases: dict[str, list[_Text]] | tuple[()] = ()
    descriptions: dict[str, _Text] | tuple[()] = ()
    claims: dict[str, list[_Statement]] | tuple[()] = ()


class _Linked(msgspec.Struct, gc=False):
    id: str
    sitelinks: dict[str, _Sitelink] | tuple[()] = ()


def read(source: Source) -> Iterator[Entity]:
    """Read each item. Its relations are the statements whose value is an item, and its types those of P31."""
    for item, origin in _records(source, _Item):
        term = Term(item.id, origin)
        for name, statements in dict(item.claims).items():
            values = (each.mainsnak.datavalue for each in statements if each.rank != "deprecated")
            term.relations += [(name, id) for each in values if each and (id := _item_id(each.value))]
        term.types = [other for name, other in term.relations if name == _INSTANCE_OF]
        if not item.id.startswith("Q") or not _NO_THING.isdisjoint(term.types):
            source.note("properties, and Wikimedia's disambiguation pages, categories and templates, left out")
            continue
        term.names, term.descriptions = (
            [(lang, text.value) for lang, text in dict(each).items()] for each in (item.labels, item.descriptions)
        )
        term.aliases = [(lang, text.value) for lang, texts in dict(item.aliases).items() for text in texts]
        yield term.entity(source)


def titles(source: Source, wiki: str) -> Iterator[tuple[str, str]]:
    """Pair the titles of a wiki, such as `enwiki`, with their items' ids."""
    return ((link.title, item.id) for item, _ in _records(source, _Linked) if (link := dict(item.sitelinks).get(wiki)))


def _item_id(value: Any) -> str:
    is_item = isinstance(value, dict) and value.get("entity-type") == "item"
    return str(value.get("id") or f"Q{value.get('numeric-id')}") if is_item else ""


def _records[R: msgspec.Struct](source: Source, kind: type[R]) -> Iterator[tuple[R, str]]:
    decoder, is_open, number = msgspec.json.Decoder(kind), False, 0
    for number, line in source.lines():
        if (line := line.strip()) in ("[", "]"):
            is_open = line == "["
        elif line:
            try:
                yield decoder.decode(line.removesuffix(",")), source.at(number)
            except (msgspec.DecodeError, RecursionError) as error:
                raise source.error(f"expected one Wikidata entity a line: {error}", number) from None
    if is_open:
        raise source.error("the dump is cut off: it lacks its closing ]", number)
