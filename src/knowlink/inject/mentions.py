"""Where a corpus's mentions come from: its labels, a linker, or the knowledge base's names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import marisa_trie
import msgspec
import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from knowlink.data.documents import MACHINE, Document, fingerprint
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.texts import Span, disjoint
from knowlink.link.linker import Linker
from knowlink.link.text.matching import find_names
from knowlink.link.text.names import find_words, is_acronym, read_name

_OWNERS, _TRIE = "names.json", "names.trie"
# A name of up to this many letters is too often an ordinary word to be matched in another case.
_SHORT_NAME = 4
# These are ordinary words, initials or figures in any case.
_TOO_SHORT = re.compile(r"[\x00-\x7f]|[A-Z]?[a-z]|[a-z]{2}|\d+")


class Names:
    """Finds names as whole words. A name that two entities share is found for neither."""

    def __init__(self, named: Iterable[tuple[str, str]]) -> None:
        self._named = named

    @cached_property
    def _owners(self) -> dict[str, str]:
        owners: dict[str, str] = {}
        for name, entity in self._named:
            if not _TOO_SHORT.fullmatch(name) and owners.setdefault(spelling := _spelling(name), entity) != entity:
                owners[spelling] = ""
        return owners

    @cached_property
    def _trie(self) -> marisa_trie.Trie:
        return marisa_trie.Trie([read_name(name).key + " " for name in self._owners])

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read what `write` saved."""
        names = cls(())
        names._owners = msgspec.json.decode((folder / _OWNERS).read_bytes(), type=dict[str, str])
        names._trie = marisa_trie.Trie().frombytes((folder / _TRIE).read_bytes())
        return names

    def write(self, folder: Path) -> None:
        """Save the names, ready to search."""
        (folder / _OWNERS).write_bytes(msgspec.json.encode(self._owners))
        (folder / _TRIE).write_bytes(self._trie.tobytes())

    def find(self, text: str) -> list[Span]:
        """Find the names in a text. The longest wins, even if it is a shared one."""
        found = [
            Span(start, end, owner)
            for start, end in find_names(text, [self._trie])
            if (owner := self._owners.get(_spelling(text[start:end]))) is not None
        ]
        return [span for span in (disjoint(found) if len(found) > 1 else found) if span.entity]


def _spelling(name: str) -> str:
    return name if len(name) <= _SHORT_NAME or is_acronym(name) else " ".join(name.lower().split())


class Finder:
    """Gives documents their mentions. A person's labels always win.

    Args:
        names: What unlabelled text is searched for, if there is no linker.
        linker: Links what is not labelled.
        least: The probability from which one of knowlink's own answers counts.
        aliases: Whether a linked entity's other names in `kb` are mentions too, in its document.
    """

    def __init__(
        self, kb: Knowledge, names: Names | None, linker: Linker | None, least: float, aliases: bool = False
    ) -> None:
        self._kb, self._names, self._linker, self._least, self._aliases = kb, names, linker, least, aliases
        self._found, self._known = 0, set[bool]()

    def mentions(self, documents: Sequence[Document], blind: bool = False) -> list[list[Span]]:
        """Find each document's mentions, in order and not overlapping. If `blind`, the index's own are not seen."""
        found: dict[int, list[Span]] = {}
        if linker := self._linker:
            asked = {n: each for n, document in enumerate(documents) if (each := _to_link(document))}
            linked = linker.link_unseen(asked.values()) if blind else linker.link_many(asked.values(), candidates=1)
            found = dict(zip(asked, map(self._linked, linked), strict=True))
        elif self._names:
            found = {n: self._names.find(each.text) for n, each in enumerate(documents) if _is_unlabelled(each)}
        mentions = [self._all(document, found.get(n, [])) for n, document in enumerate(documents)]
        self._found += sum(map(len, found.values()))
        self._known |= {span.entity in self._kb for spans in mentions for span in spans if span.entity}
        return mentions

    def notes(self) -> Iterator[str]:
        """Say how the mentions so far were found."""
        if self._linker:
            yield f"the index linked {self._found:,} mentions with a probability of {self._least} or more"
        elif self._found:
            yield f"{self._found:,} mentions are plain matches of the knowledge base's names; --index is more exact"
        if self._kb and self._known == {False}:
            yield "no mention's entity is in the knowledge base: are their ids of the same kind?"

    def _linked(self, document: Document) -> list[Span]:
        sure = (
            m
            for m in document.mentions or ()
            if m.source != MACHINE or m.probability is None or m.probability >= self._least
        )
        return [Span(mention.start, mention.end, mention.ids[0]) for mention in sure if mention.ids]

    def _all(self, document: Document, found: list[Span]) -> list[Span]:
        if not (given := document.mentions or []) and not self._aliases and not self._linker:
            return found
        gold = [Span(m.start, m.end, m.ids[0] if m.ids else "") for m in given if m.is_gold]
        unlinked = (Span(m.start, m.end) for m in given if m.entity is UNSET)
        spans = disjoint(gold, self._linked(document), found, unlinked)
        if not self._aliases:
            return spans
        named = {(document.text[span.start : span.end], span.entity) for span in spans if span.entity}
        named |= {(name, id) for id in {id for _, id in named} for name in self._kb.names(id)}
        return disjoint(spans, Names(named).find(document.text)) if named else spans


class ShuffledFinder(Finder):
    """The control: as many mentions, as long and of the same entities, but on random words."""

    def mentions(self, documents: Sequence[Document], blind: bool = False) -> list[list[Span]]:
        """Move each document's mentions."""
        return list(map(_moved, (each.text for each in documents), super().mentions(documents, blind), strict=True))


def _moved(text: str, mentions: list[Span]) -> list[Span]:
    words, rng = find_words(text), np.random.default_rng(fingerprint(text))
    sizes = [(size, each.entity) for each in mentions if (size := len(find_words(text[each.start : each.end])))]
    # Each other word is a block too, and the blocks are laid end to end in a random order.
    others, moved, reached = max(0, len(words) - sum(size for size, _ in sizes)), [], 0
    for block in rng.permutation(len(sizes) + others).tolist():
        size, entity = sizes[block] if block < len(sizes) else (1, None)
        if entity is not None and reached + size <= len(words):
            moved.append(Span(words[reached][0], words[reached + size - 1][1], entity))
        reached += size
    return moved


def _is_unlabelled(document: Document) -> bool:
    return not document.complete and all(mention.entity is UNSET for mention in document.mentions or ())


def _to_link(document: Document) -> Document | None:
    """Link the spans that a document marks; or find them, if it marks none or says that it is incomplete."""
    if any(mention.entity is UNSET for mention in document.mentions or ()):
        return document
    return replace(document, mentions=None) if document.complete is False or _is_unlabelled(document) else None
