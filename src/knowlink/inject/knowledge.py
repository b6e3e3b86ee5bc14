"""What the objectives ask of a knowledge base."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import blake2b

import msgspec

from knowlink.data.entities import Entity

# The relations that lead up a hierarchy, without their punctuation: those of OBO, SKOS, RDFS, Wikidata and WordNet.
_UPWARD = re.compile(r"(rdfs?|skos)?(isa|broader|subclassof|instanceof|type|(has)?parent|hypernym|p279|p31)")


class Knowledge(dict[str, Entity]):
    """Entities by id. Two records of one id are merged."""

    def __init__(self, entities: Iterable[Entity]) -> None:
        digest = blake2b(digest_size=16)
        for entity in entities:
            self[entity.id] = self[entity.id].merged(entity) if entity.id in self else entity
            digest.update(msgspec.json.encode(entity.to_dict()))
        self.digest = digest.hexdigest()

    def names(self, id: str) -> list[str]:
        """List an entity's name and aliases; none, if it is unknown."""
        return [name for name in (self[id].name, *self[id].aliases) if name.strip()] if id in self else []

    def named(self) -> Iterator[tuple[str, str]]:
        """Pair each name with its entity's id."""
        return ((name, id) for id in self for name in self.names(id))

    def parents(self, id: str) -> list[str]:
        """List the ids one step up the hierarchy."""
        return [other for relation, other in self[id].relations if _is_upward(relation)] if id in self else []


@cache
def spoken(relation: str) -> str:
    """Put a relation's name into words; none, if it is only an id."""
    name = re.split(r"[/#:]", relation)[-1]
    return "" if re.search(r"\d", name) else re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()


@cache
def _is_upward(relation: str) -> bool:
    return bool(_UPWARD.fullmatch(re.sub(r"[\W_]", "", relation.lower())))
