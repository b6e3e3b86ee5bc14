"""A knowledge base that may be given as rows of subject, predicate and object."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from knowlink.data.entities import Entity
from knowlink.formats import EntitySource, entities_in, format_of
from knowlink.formats.files import is_path, items_of, reading
from knowlink.formats.tables import TRIPLES, rows_in

FactSource = EntitySource | Iterable[Sequence[str]]


def knowledge_in(source: FactSource | None) -> Iterator[Entity]:
    """Stream the entities of any mix of knowledge bases and triples. A subject is both an id and a name."""
    triples = []
    for item in items_of(source, (dict, Entity)):
        if _holds_triples(item):
            triples.append(item)
        else:
            yield from entities_in([item])
    relations = defaultdict(list)
    for (subject, predicate, other), _ in rows_in(triples, TRIPLES):
        relations[subject].append((predicate, other))
    yield from (Entity(subject, subject, relations=own) for subject, own in relations.items())


def _holds_triples(item: Any) -> bool:
    if not is_path(item):
        return isinstance(item, Sequence)
    # A pipe cannot be looked into and then read again.
    if not Path(item).is_file():
        return False
    with reading(item) as stream:
        return format_of(item, stream) != "jsonl"
