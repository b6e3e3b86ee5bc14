"""What an edit adds to the searchable part of an index, before it is laid out as a segment.

Entities, documents, labels and each version of an entity's record take their numbers from one counter.
An entry is dead once any number that it carries has a tombstone.
"""

from collections.abc import Iterable
from enum import IntEnum

import msgspec

from knowlink.link.text.names import Name

NIL = 0  # The entity of a label that says "no entity", and the document of a knowledge base's row.


class Kind(IntEnum):
    """Where a name comes from."""

    PREFERRED = 0
    ALIAS = 1
    LABEL = 2
    SHORT_FORM = 3  # A label's own text, where its document defines what that stands for.
    GUESS = 4  # One of the linker's own answers, fed back in.


class EntityEntry(msgspec.Struct, array_like=True, gc=False):
    """What answers show of an entity, and how many names the knowledge base has for it."""

    entity: int
    id: str
    name: str
    types: tuple[str, ...]
    names: int


class Row(msgspec.Struct, array_like=True, gc=False):
    """One use of a name for an entity. A label with several ids shares its `weight` among them."""

    source: int
    entity: int
    document: int
    kind: Kind
    weight: float
    name: Name


class Context(msgspec.Struct, array_like=True, gc=False):
    """A labelled mention in its sentence, or, with no document, a description."""

    source: int
    entity: int
    document: int
    bag: int
    text: str
    sentence: str = ""
    document_id: str = ""
    start: int = 0
    end: int = 0
    gold: bool = False
    correction: bool = False


class Pin(msgspec.Struct, array_like=True, gc=False):
    """A person's label, which is the answer wherever that very text comes again."""

    source: int
    entity: int
    document: int
    fingerprint: int
    start: int
    end: int
    document_id: str


class Sighting(msgspec.Struct, array_like=True, gc=False):
    """How often a name was, and was not, marked as a mention in one document."""

    source: int
    document: int
    form: int
    marked: int
    unmarked: int


class Entries(msgspec.Struct):
    """A set of entries. The vectors are int8 codes, one for each of `bags` or `contexts`."""

    entities: list[EntityEntry] = []
    rows: list[Row] = []
    contexts: list[Context] = []
    pins: list[Pin] = []
    sightings: list[Sighting] = []
    bags: list[str] = []
    name_vectors: bytearray = msgspec.field(default_factory=bytearray)
    cheap_vectors: bytearray = msgspec.field(default_factory=bytearray)
    full_vectors: bytearray = msgspec.field(default_factory=bytearray)

    def __len__(self) -> int:
        return len(self.rows) + len(self.entities) + len(self.pins) + len(self.sightings)

    @classmethod
    def joined(cls, parts: Iterable[Entries]) -> Entries:
        """Put several sets together, in order."""
        whole = cls()
        for part in parts:
            for field in cls.__struct_fields__:
                getattr(whole, field).extend(getattr(part, field))
        return whole
