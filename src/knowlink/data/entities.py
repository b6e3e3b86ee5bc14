"""An entry of a knowledge base."""

from collections import Counter
from typing import Any, Self

import msgspec

from knowlink.data.errors import InputError
from knowlink.data.records import Id, parse

ALT_IDS = "alt_ids"
KEYS = frozenset({"id", "name", "aliases", "description", "types", "relations"})


class Entity(msgspec.Struct):
    """Something that a mention can be linked to. `extra` holds the keys that knowlink does not know."""

    id: Id
    name: str
    aliases: list[str] = []
    description: str = ""
    types: list[str] = []
    relations: list[tuple[str, str]] = []
    extra: dict[str, Any] = {}
    origin: str = ""

    @classmethod
    def from_dict(cls, record: object, origin: str = "") -> Self:
        """Check a JSON object. `origin` names its file and line in errors."""
        entity = parse(record, cls, KEYS, origin)
        entity.origin = origin
        if entity.types:
            entity.types = list(map(str.strip, entity.types))
        if not entity.name.strip():
            raise InputError(f"entity {entity.id!r} has an empty name", origin)
        return entity

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object."""
        record: dict[str, Any] = {"id": self.id, "name": self.name}
        if self.aliases:
            record["aliases"] = self.aliases
        if self.description:
            record["description"] = self.description
        if self.types:
            record["types"] = self.types
        if self.relations:
            record["relations"] = self.relations
        return record | self.extra if self.extra else record

    def merged(self, other: Entity) -> Entity:
        """Combine two records of one id, losing no name; this one's name and description stay."""
        names = dict.fromkeys([self.name, *self.aliases, other.name, *other.aliases])
        return Entity(
            self.id,
            self.name,
            list(names)[1:],
            self.description or other.description,
            list(dict.fromkeys(self.types + other.types)),
            list(dict.fromkeys(self.relations + other.relations)),
            _joined(self.extra, other.extra),
        )


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    joined = second | first
    for key in first.keys() & second.keys() & {ALT_IDS, "descriptions", "names"}:
        match first[key], second[key]:
            case list(a), list(b):
                joined[key] = a + [each for each in b if each not in a]
            case dict(a), dict(b):
                joined[key] = b | a
    return joined


def by_language(descriptions: object) -> dict[str, str]:
    """Read the optional key `descriptions`, a text for each language. In any other shape it only passes through."""
    items = descriptions.items() if isinstance(descriptions, dict) else ()
    return {lang: text for lang, text in items if isinstance(text, str) and text.strip()}


def chosen_description(descriptions: dict[str, str], own: Counter[str], overall: Counter[str]) -> str:
    """Choose the description in the language that mentions the entity most, or else that has the most mentions."""
    return descriptions[max(descriptions, key=lambda lang: (own[lang], overall[lang]))] if descriptions else ""
