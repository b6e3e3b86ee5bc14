"""What the linker's encoder learns from, and what is held out to judge it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.documents import Document, fingerprint
from knowlink.data.entities import Entity, by_language, chosen_description
from knowlink.link.editing import labelled
from knowlink.link.text.sites import Reading, Site

_DEV_SHARE = 0.1
_MOST_DEV_LABELS = 5000


class Text(NamedTuple):
    """A document with a person's labels alone, and a site for each."""

    document: Document
    reading: Reading
    sites: list[Site]


class Example(NamedTuple):
    """A mention of one entity, by its number, in the text of that number."""

    site: Site
    entity: int
    text: int


class Material:
    """Entities by number, and labelled texts. Without `dev`, a tenth of the corpus is held out in its place.

    An entity that only the corpus knows is named after its commonest mention, and has no `listed` record.
    """

    def __init__(self, kb: Iterable[Entity], corpus: Iterable[Document], dev: Iterable[Document] | None) -> None:
        records: dict[str, Entity] = {}
        for entity in progress.tracked(kb, "Reading entities"):
            records[entity.id] = records[entity.id].merged(entity) if entity.id in records else entity
        training = _merged(progress.tracked(labelled(corpus), "Reading documents"))
        held_out = _hold_out(training) if dev is None else _merged(labelled(dev))
        # A dev text that is trained on would flatter every checkpoint.
        self.dev = [_read(document) for key, document in held_out.items() if key not in training]
        self.texts = [_read(document) for document in training.values()]
        self.fingerprints = list(training)

        surfaces: dict[str, Counter[str]] = defaultdict(Counter)
        for mention in (mention for text in self.texts for mention in text.document.mentions or ()):
            for id in mention.ids:
                surfaces[id][mention.text] += 1
        unlisted = [Entity(id, names.most_common(1)[0][0]) for id, names in surfaces.items() if id not in records]
        self.listed, self.entities = len(records), [*records.values(), *unlisted]
        self.numbers = {entity.id: number for number, entity in enumerate(self.entities)}
        self.examples, self.dev_examples = self._examples(self.texts), self._examples(self.dev)
        self.example_entities: Array = np.array([example.entity for example in self.examples], np.int64)

    @property
    def documents(self) -> list[Document]:
        """The training and the dev documents."""
        return [text.document for text in self.texts + self.dev]

    def described(self, entity: int) -> tuple[str, str]:
        """Return an entity's name, and the description that an index would hold."""
        record, (own, overall) = self.entities[entity], self._languages
        translations = by_language(record.extra.get("descriptions"))
        return record.name, record.description.strip() or chosen_description(translations, own[entity], overall)

    def digest(self) -> str:
        """Fingerprint all of it, so that a run is never resumed on other data."""
        state = blake2b(digest_size=16)
        for entity in self.entities:
            state.update(msgspec.json.encode(entity.to_dict()))
        for document in self.documents:
            state.update(document.to_json())
        return f"{state.hexdigest()}-{len(self.texts)}"

    @cached_property
    def _languages(self) -> tuple[dict[int, Counter[str]], Counter[str]]:
        own: dict[int, Counter[str]] = defaultdict(Counter)
        overall: Counter[str] = Counter()
        for example in self.examples:
            lang = self.texts[example.text].document.lang or ""
            own[example.entity][lang] += 1
            overall[lang] += 1
        return own, overall

    def _examples(self, texts: list[Text]) -> list[Example]:
        """List the mentions of one known entity. A label with several ids would draw unlike entities together."""
        return [
            Example(site, self.numbers[mention.ids[0]], number)
            for number, text in enumerate(texts)
            for mention, site in zip(text.document.mentions or (), text.sites, strict=True)
            if len(mention.ids) == 1 and mention.ids[0] in self.numbers
        ]


def _merged(documents: Iterable[Document]) -> dict[int, Document]:
    """Join the documents that have one text; a span's last label wins. The linker's own answers are dropped."""
    merged: dict[int, Document] = {}
    for document in documents:
        gold = [mention for mention in document.mentions or () if mention.is_gold]
        complete = document.complete is not False and gold == document.mentions
        if earlier := merged.get(key := fingerprint(document.text)):
            gold, complete = [*(earlier.mentions or ()), *gold], complete or bool(earlier.complete)
        if gold or complete:
            by_span = {(mention.start, mention.end): mention for mention in gold}
            merged[key] = replace(document, mentions=[by_span[span] for span in sorted(by_span)], complete=complete)
    return merged


def _hold_out(documents: dict[int, Document]) -> dict[int, Document]:
    """Take some documents out, by their fingerprints, so that the choice is the same in any order."""
    held, labels = {}, 0
    for key in sorted(documents)[: min(len(documents) - 1, round(_DEV_SHARE * len(documents) + 0.5))]:
        if labels < _MOST_DEV_LABELS:
            held[key] = documents.pop(key)
            labels += len(held[key].mentions or ())
    return held


def _read(document: Document) -> Text:
    reading = Reading(document.text, document.title)
    return Text(document, reading, reading.sites((m.start, m.end, m.type) for m in document.mentions or ()))
