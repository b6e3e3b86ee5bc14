"""WKLM's entity replacement."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
from numpy.random import Generator
from torch import Tensor, nn

from knowlink.inject.examples import Draft, Example, Targets
from knowlink.inject.objectives.base import NEEDS_MENTIONS, Asked, InputObjective, LackingError
from knowlink.inject.settings import Share
from knowlink.inject.texts import Passage, Span, Text
from knowlink.link.text.names import is_acronym

_MOST_WORDINGS = 8
_ENOUGH_PEERS = 5
_TRIES = 8


class ReplacedEntities(InputObjective):
    """Tells the mentions that were replaced by another entity of their type from those that were kept.

    Replacements are entities and wordings that the corpus uses, where it has enough: a knowledge base's rare
    entities and inverted names would give themselves away.
    """

    name, short, reads, inputs = "replaced_entities", "wklm", 2, frozenset({"mentions", "kb"})
    classes = ("replaced", "kept")

    class Options(msgspec.Struct):
        """`rate` is the chance that an eligible mention is replaced, and `copies` how often a batch has a passage."""

        rate: Share = 0.5
        copies: Annotated[int, msgspec.Meta(ge=1, le=100)] = 1

    def prepare(self) -> None:
        """Group the entities by type, or by parent where they have none."""
        corpus, kb = self.material.corpus, self.material.kb
        self._wordings: dict[str, list[str]] = {}
        for passage in corpus.items.read(corpus.train):
            for start, end, entity in passage.mentions:
                wordings = self._wordings.setdefault(entity, [])
                if len(wordings) < _MOST_WORDINGS and passage.text[start:end] not in wordings:
                    wordings.append(passage.text[start:end])
        self._wordings.pop("", None)
        if not self._wordings:
            raise LackingError(NEEDS_MENTIONS)
        self._untyped: list[str] = []
        if not any(map(self._kinds, self._wordings)):
            self._untyped = [""]
            self.material.notes.append(
                f"{self.name} takes all entities as one type: no mentioned entity has a type or a parent"
            )
        everyone, mentioned = self._by_kind(kb.keys() | self._wordings.keys()), self._by_kind(self._wordings)
        self._peers = {
            kind: mentioned[kind] if len(mentioned[kind]) >= _ENOUGH_PEERS else all_ for kind, all_ in everyone.items()
        }
        self.source = corpus.where(lambda passage: any(self._choices(span.entity) for span in passage.mentions))
        if not self.source:
            raise LackingError("needs several passages with an entity that shares a type or a parent with another")

    def new_head(self) -> nn.Module:
        """Make one score, for binary cross-entropy."""
        return nn.Linear(self.reads * self.material.model.width, 1)

    def drafts(self, items: Sequence[Passage], rng: Generator) -> list[Draft]:
        """Make each passage's copies."""
        return [self.draft(item, rng) for item in items for _ in range(self.options.copies)]

    def draft(self, item: Passage, rng: Generator) -> Draft:
        """Replace mentions from left to right, but never two in a row. The label holds what each one replaced."""
        text, mentions, originals, done, may = "", [], {}, 0, True
        for start, end, entity in item.mentions:
            text, wording = text + item.text[done:start], item.text[start:end]
            swap = self._replacement(entity, wording, rng) if may and rng.random() < self.options.rate else None
            entity, written = swap or (entity, wording)
            mentions.append(Span(len(text), len(text) + len(written), entity))
            originals[mentions[-1]] = wording if swap else ""
            text, done, may = text + written, end, not swap
        return Draft([Text(text + item.text[done:], mentions)], originals)

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Ask of the pieces on both sides of each linked mention whether it was kept."""
        sites = [site for site in example.sites() if site.whole and site.span.entity]
        labels = [int(not example.label[site.span]) for site in sites]
        return Targets([(site.first - 1, site.stop) for site in sites], labels)

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Set the score against zero, which makes the softmax a sigmoid."""
        return nn.functional.pad(self.head(asked.states), (1, 0)), asked.labels

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Show what became of each mention."""
        for site in example.sites():
            if site.whole and site.span.entity:
                wording, original = example.piece(site.first, site.stop), example.label[site.span]
                yield f"{original} → {wording}" if original else f"{wording} (kept)"

    def _kinds(self, entity: str) -> list[str]:
        kb = self.material.kb
        return (
            list(dict.fromkeys((entity in kb and kb[entity].types) or kb.parents(entity) or self._untyped))
            if entity
            else []
        )

    def _by_kind(self, entities: Iterable[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for entity in sorted(entities):
            for kind in self._kinds(entity):
                groups[kind].append(entity)
        return groups

    def _choices(self, entity: str) -> list[list[str]]:
        return [peers for kind in self._kinds(entity) if (peers := self._peers.get(kind)) and peers != [entity]]

    def _replacement(self, entity: str, wording: str, rng: Generator) -> tuple[str, str] | None:
        """Draw a type, another entity of it, and a name that is none of this entity's."""
        kb, choices = self.material.kb, self._choices(entity)
        own = {name.casefold() for name in (wording, *kb.names(entity), *self._wordings.get(entity, ()))}
        for _ in range(_TRIES if choices else 0):
            other = _one(_one(choices, rng), rng)
            name = _one(self._wordings.get(other) or kb.names(other), rng)
            if other != entity and (name := " ".join(name.split())) and name.casefold() not in own:
                return other, cased_like(name, wording)
        return None


def cased_like(name: str, wording: str) -> str:
    """Give a name the letter case of the wording that it replaces. Acronyms keep theirs."""
    if is_acronym(wording) or wording.upper() == wording.lower():
        return name
    if wording.isupper():
        return name.upper()
    words = [word if is_acronym(word) else word.lower() if wording.islower() else word for word in name.split()]
    if wording.istitle() and " " in wording:
        words = [word if is_acronym(word) else word[0].upper() + word[1:] for word in words]
    elif not is_acronym(words[0]):
        words[0] = (words[0][0].upper() if wording[0].isupper() else words[0][0].lower()) + words[0][1:]
    return " ".join(words)


def _one[T](choices: Sequence[T], rng: Generator) -> T:
    return choices[int(rng.integers(len(choices)))]
