"""Word what a knowledge base says of each entity, as K-BERT's branches."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest

import numpy as np

from knowlink.data.entities import Entity
from knowlink.inject.knowledge import Knowledge, spoken
from knowlink.inject.tuning.settings import Settings

_CHARACTERS_A_TOKEN = 20
_DIGIT = re.compile(r"\d")
# Wikidata gives its types as items.
_ITEM = re.compile(r"Q\d+")


def worded_facts(kb: Knowledge, wordings: Mapping[str, str], settings: Settings) -> dict[str, list[str]]:
    """Give each entity that has facts its first few, in a fixed order. `wordings` puts relations into words."""
    kinds, longest = re.findall(r"\w+", settings.facts), _CHARACTERS_A_TOKEN * settings.branch_tokens

    def types(entity: Entity) -> Iterator[str]:
        names = (kb[kind].name if _ITEM.fullmatch(kind) and kind in kb else kind for kind in entity.types)
        return (name for name in names if not _ITEM.fullmatch(name))

    def relations(entity: Entity) -> Iterator[str]:
        for relation, other in entity.relations:
            name = kb[other].name if other in kb else other
            # A bare id says nothing, unless names are the ids here.
            if name != other or entity.name == entity.id or not _DIGIT.search(name):
                words = wordings.get(relation) or spoken(relation) if settings.relation_text else ""
                yield f"{words} {name}"

    def first_few(entity: Entity) -> list[str]:
        each = {"types": types(entity), "relations": relations(entity), "description": [entity.description]}
        in_turn = chain.from_iterable(zip_longest(*(islice(each[kind], settings.branches) for kind in kinds)))
        return list(dict.fromkeys(words for fact in in_turn if (words := (fact or "").strip()[:longest])))

    return {id: own[: settings.branches] for id, entity in kb.items() if (own := first_few(entity))}


def dealt_anew[T](owned: Mapping[str, T], seed: int) -> dict[str, T]:
    """Deal the values out among the keys at random. The values keep their order."""
    keys = list(owned)
    return dict(zip((keys[n] for n in np.random.default_rng(seed).permutation(len(keys))), owned.values(), strict=True))
