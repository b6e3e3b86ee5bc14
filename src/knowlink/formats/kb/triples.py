"""A knowledge base given as rows of subject, predicate and object."""

import re
from collections.abc import Iterable, Iterator, Sequence

from knowlink.data.entities import Entity
from knowlink.formats.source import Source
from knowlink.formats.tables import TRIPLES, Row, rows_in, rows_of

_NAME, _ALIAS, _DESCRIPTION = (
    re.compile(rf"(\w+:)?({words})", re.IGNORECASE)
    for words in ("(pref_?)?label|name", "alias|synonym|alt_?label", "description|definition")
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
        if _NAME.fullmatch(predicate) and entity.name == subject:
            entity.name = other
        elif _NAME.fullmatch(predicate) or _ALIAS.fullmatch(predicate):
            entity.aliases.append(other)
        elif _DESCRIPTION.fullmatch(predicate):
            entity.description = entity.description or other
        else:
            entity.relations.append((predicate, other))
            entities.setdefault(other, Entity(other, other, origin=origin))
    return iter(entities.values())
