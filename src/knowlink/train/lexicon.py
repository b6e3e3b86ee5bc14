"""The distinct names of the training material, each with the entity that it most often means."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from knowlink.data import progress
from knowlink.data.arrays import Array, Runs, matching
from knowlink.link.columns import Column
from knowlink.link.pipeline import batched
from knowlink.link.search.ngrams import build_ngrams, search_ngrams
from knowlink.link.text.names import Name, read_name
from knowlink.train.material import Material

_PREFERRED_VOTE, _ALIAS_VOTE = 0.6, 0.5
_CHARACTERS_AT_ONCE = 2**16


class Lexicon:
    """Names sorted by entity, one for each bag of words. `labelled` marks those that the corpus uses."""

    def __init__(self, material: Material) -> None:
        forms: dict[str, Name] = {}
        votes: dict[tuple[str, int], float] = {}
        for number, entity in enumerate(progress.tracked(material.entities[: material.listed], "Reading names")):
            for place, name in enumerate(map(read_name, filter(str.strip, [entity.name, *entity.aliases]))):
                if name.bag not in forms or "," in forms[name.bag].text:
                    forms[name.bag] = name
                votes.setdefault((name.bag, number), _ALIAS_VOTE if place else _PREFERRED_VOTE)
        used = set()
        for (text, number), times in Counter((e.site.wording.name, e.entity) for e in material.examples).items():
            bag = forms.setdefault((name := read_name(text)).bag, name).bag
            votes[bag, number] = votes.get((bag, number), 0) + times
            used.add(bag)
        self.meanings = dict(sorted(votes, key=votes.__getitem__))
        bags = sorted(self.meanings, key=self.meanings.__getitem__)
        self.names = [forms[bag] for bag in bags]
        self.entity: Array = np.array([self.meanings[bag] for bag in bags], np.int64)
        self.labelled: Array = np.array([bag in used for bag in bags], bool)

    def names_of(self, entities: Array, most: int, rng: np.random.Generator) -> Array:
        """Return up to `most` names of each of some entities, the labelled ones first."""
        names = matching(self.entity, np.unique(entities))[1]
        names = names[np.lexsort((rng.random(len(names)), ~self.labelled[names], self.entity[names]))]
        return np.sort(names[Runs(self.entity[names]).places() < most])

    def spelled_like(self, names: Sequence[Name], count: int) -> Array:
        """Return the names that are spelled most like any of these: rivals that no encoder has had a say in."""
        parts = batched((name.bag for name in names), len, _CHARACTERS_AT_ONCE)
        found = [search_ngrams(self._ngrams, bags, count)[1] for bags in parts]
        return np.unique(np.concatenate([np.empty(0, np.int64), *found]))

    @cached_property
    def _ngrams(self) -> dict[str, Column]:
        return {name: Column(array) for name, array in build_ngrams([[name.bag for name in self.names]]).items()}
