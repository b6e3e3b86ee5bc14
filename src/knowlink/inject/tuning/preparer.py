"""Turn examples into items: tokenise them, mark their spans, and attach what is known of them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.documents import Document, fingerprint
from knowlink.data.ids import Ids
from knowlink.formats.frames import Frame
from knowlink.inject.examples import NO_ENTITY
from knowlink.inject.items import BRANCH, Item, Words
from knowlink.inject.models.encoder import KnowledgeEncoder
from knowlink.inject.models.kbert import Growth
from knowlink.inject.models.sembert import frame_tags
from knowlink.inject.tasks.base import Case, Task
from knowlink.inject.texts import Span
from knowlink.inject.tuning.settings import Settings
from knowlink.inject.tuning.sources import Sources
from knowlink.inject.tuning.windows import Segment, windows
from knowlink.link.pipeline import batched

_LENGTH = 256
_PHRASES_KEPT = 2**16
_DIGITS_OR_NOT = re.compile(r"\d+|\D+")
_CHARACTERS_AT_ONCE, _DOCUMENT_OVERHEAD = 2**17, 50


class Preparer:
    """Lays a task's examples out for an encoder.

    Args:
        roles: For SemBERT, those that have tags of their own.
    """

    def __init__(
        self,
        encoder: KnowledgeEncoder,
        task: type[Task],
        settings: Settings,
        sources: Sources,
        roles: Sequence[str] = (),
    ) -> None:
        self.task, self.settings, self.sources = task, settings, sources
        self.roles = {role: number for number, role in enumerate(roles)}
        self._markers, is_kbert = encoder.add_markers(task.markers), settings.inject == "kbert"
        # Branches may double a window.
        self.layout = encoder.layout(settings.length, min(_LENGTH, encoder.positions // (1 + is_kbert)))
        self._most = min(encoder.positions, 2 * self.layout.length)
        self._facts = sources.facts(settings) if is_kbert else {}
        self._keyed: Mapping[str, Any] = encoder.fusion.rows if encoder.fusion else self._facts
        self._ids_known = Ids(self._keyed.__contains__, lambda _: ((id, None) for id in self._keyed))
        self._branches = lru_cache(_PHRASES_KEPT)(self._tokenised_facts)
        self._ids = lru_cache(_PHRASES_KEPT)(
            lambda text: self.layout.tokenizer.encode(text, add_special_tokens=False).ids
        )

    def batches(self, documents: Iterable[Document], learn_roles: bool = False) -> Iterator[list[Item]]:
        """Prepare a stream, in order. To `learn_roles` is to give SemBERT a tag for each new role."""
        for batch in batched(documents, _size, _CHARACTERS_AT_ONCE):
            cases = [self.task.case(document) for document in batch]
            parts = [part for case in cases for part in case.parts]
            texts = [part.text for part in parts]
            # The tokenizer needs no GIL, so it works while the mentions are found.
            with ThreadPoolExecutor(1) as pool:
                pieces = pool.submit(self.layout.pieces, texts)
                known = iter(self._known(parts, learn_roles))
            tables = map(self._with_unknowns_split, texts, pieces.result(), strict=True)
            yield [
                self._item(document, case, list(islice(tables, len(case.parts))), list(islice(known, len(case.parts))))
                for document, case in zip(batch, cases, strict=True)
            ]

    def _known(self, parts: list[Document], learn_roles: bool) -> Sequence[Any]:
        """Find each text's frames or its mentions, whichever the injection reads."""
        if not self.settings.inject:
            return [()] * len(parts)
        if self.settings.inject != "sembert":
            return self.sources.mentions(parts, self.settings.min_probability, self.task.finds_mentions)
        frames = self.sources.frames(parts)
        for role in (role for own in frames for frame in own for role in frame.roles) if learn_roles else ():
            self.roles.setdefault(role.role, len(self.roles))
        return frames

    def _with_unknowns_split(self, text: str, table: Array) -> Array:
        """Read an unknown word's digits apart from its letters: as one piece, "BP120" could not be tagged "BP"."""
        if self.layout.unknown not in table[:, 0].tolist():
            return table
        rows = []
        for id, start, end, opens in table.tolist():
            if id == self.layout.unknown and len(runs := list(_DIGITS_OR_NOT.finditer(text, start, end))) > 1:
                for run in runs:
                    rows += [(each, *run.span(), not place) for place, each in enumerate(self._ids(run[0]) or [id])]
            else:
                rows.append((id, start, end, opens))
        return np.array(rows)

    def _item(self, document: Document, case: Case, tables: list[Array], known: list[Any]) -> Item:
        markers: list[list[int]] = []
        if case.marked:
            tables[case.main], markers = _with_markers(tables[case.main], case.marked, self._markers)
        segments = list(map(self._segment, case.parts, tables, known, strict=True))
        made, places = windows(self.layout, segments, self._most)
        table = np.concatenate(tables) if len(tables) > 1 else tables[0]
        bounds = np.concatenate([table[:, 3].nonzero()[0], [len(table)]])
        firsts, stops = bounds[:-1], bounds[1:]
        words, texts = Words(firsts, stops - firsts, table[:, 1][firsts], table[:, 2][stops - 1]), [range(len(firsts))]
        if len(tables) > 1:
            texts = [range(second := int(firsts.searchsorted(len(tables[0])))), range(second, len(firsts))]
        marked = [range(firsts.searchsorted(first), firsts.searchsorted(last) + 1) for first, last in markers]
        grown = any(each.growths for each in segments) and any(np.count_nonzero(each[:, BRANCH]) for each in made)
        informed = grown or any(each.entities is not None for each in segments)
        item = Item(document, made, places, words, texts, texts[case.main], marked, informed)
        if self.settings.inject == "sembert":
            parts = zip(case.parts, map(words.part, texts), known, strict=True)
            item.tags = np.concatenate([self._tags(*each) for each in parts])
            item.informed = bool(item.tags.any())
        return item

    def _segment(self, part: Document, table: Array, mentions: Sequence[Span]) -> Segment:
        if not mentions or self.settings.inject == "sembert":
            return Segment(table[:, 0].tolist())
        ids, starts, ends = table[:, :3].T.tolist()
        known, sites, reached = self._keyed, [], 0
        for start, end, entity in mentions:
            # Where names are the ids, as in a file of triples, a mention is known by its text too.
            if (key := (entity and self._ids_known.match(entity)) or part.text[start:end]) in known:
                first, stop = bisect_right(ends, start), bisect_left(starts, end)
                if reached <= first < stop:
                    sites.append((first, reached := stop, key))
        if known is self._facts:
            return Segment(ids, [Growth(first, stop, self._branches(key)) for first, stop, key in sites])
        entities = np.full(len(ids), NO_ENTITY)
        entities[[first for first, _, _ in sites]] = [known[key] for _, _, key in sites]
        return Segment(ids, (), entities if sites else None)

    def _tokenised_facts(self, entity: str) -> list[list[int]]:
        # After a space, as a word is in the middle of a text.
        tokenised = (self._ids(" " + fact) for fact in self._facts[entity])
        return [ids[: self.settings.branch_tokens] for ids in tokenised if ids]

    def _tags(self, part: Document, words: Words, frames: Sequence[Frame]) -> Array:
        tags = frame_tags(part.text, words, frames, self.roles, self.settings.frames)
        if self.settings.shuffled:
            return np.random.default_rng([self.settings.seed, fingerprint(part.text)]).permutation(tags)
        return tags


def _size(document: Document) -> int:
    return len(document.text) + _DOCUMENT_OVERHEAD


def _with_markers(table: Array, spans: Sequence[tuple[int, int]], ids: Sequence[int]) -> tuple[Array, list[list[int]]]:
    """Put a marker on both sides of each span, as a word of no characters, and say where each pair is."""
    _, starts, ends, _ = table.T.tolist()
    pairs = [(first := bisect_right(ends, start), max(first, bisect_left(starts, end))) for start, end in spans]
    # Where two spans meet, the one closes before the other opens.
    sides = sorted(
        (place, not closes or pair[0] == place, number, closes)
        for number, pair in enumerate(pairs)
        for closes, place in enumerate(pair)
    )
    places, rows, found = [place for place, *_ in sides], [], np.zeros((len(spans), 2), np.int64)
    for before, (place, _, number, closes) in enumerate(sides):
        offset, found[number, closes] = ends[place - 1] if place else 0, place + before
        rows.append((ids[number], offset, offset, True))
    table = table.copy()
    table[[place for place in places if place < len(table)], -1] = True
    return np.insert(table, places, rows, axis=0), found.tolist()
