"""A knowledge base given as rows of subject, predicate and object."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from knowlink.data.entities import Entity
from knowlink.formats.source import Source
from knowlink.formats.tables import TRIPLES, Row, rows_in, rows_of

_PREDICATE = re.compile(
    r"(?:\w+:)?(?:(?P<name>(?:pref_?)?label|name)|(?P<alias>alias|synonym|alt_?label)|(?P<description>description|definition))",
    re.IGNORECASE,
)


def read(source: Source) -> Iterator[Entity]:
    """Read a file of triples."""
    return of_rows(rows_of(source, TRIPLES))


def entities_of(triples: Sequence[Sequence[str]]) -> Iterator[Entity]:
    """Read triples that are given as tuples."""
    return of_rows(rows_in(triples, TRIPLES))


def of_rows(rows: Iterable[Row]) -> Iterator[Entity]:
    """Make an entity of each subject and object, named by its id unless a triple gives a name."""
    entities: dict[str, Entity] = {}
    for (subject, predicate, other), origin in rows:
        entity = entities.get(subject) or entities.setdefault(subject, Entity(subject, subject, origin=origin))
        if not (role := _role(predicate)):
            entity.relations.append((predicate, other))
            if other not in entities:
                entities[other] = Entity(other, other, origin=origin)
        elif role == "description":
            entity.description = entity.description or other
        elif role == "name" and entity.name == subject:
            entity.name = other
        else:
            entity.aliases.append(other)
    return iter(entities.values())


@lru_cache(1024)
def _role(predicate: str) -> str | None:
    return known.lastgroup if (known := _PREDICATE.fullmatch(predicate)) else None
