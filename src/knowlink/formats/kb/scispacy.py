"""scispaCy's knowledge bases, as one array or as JSON lines."""

from collections.abc import Iterator

from knowlink.data.entities import Entity
from knowlink.formats.jsonl import records
from knowlink.formats.source import Source

_KEYS = {"concept_id": "id", "canonical_name": "name", "definition": "description"}


def read(source: Source) -> Iterator[Entity]:
    """Read each concept."""
    for record, origin in records(source):
        renamed = {_KEYS.get(key, key): value for key, value in record.items()} if isinstance(record, dict) else record
        yield Entity.from_dict(renamed, origin)
