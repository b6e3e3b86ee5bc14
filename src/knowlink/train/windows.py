"""The fast layout's training sequences: sentences, each with all its mentions and their tags."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from knowlink.data.arrays import Array
from knowlink.encode.layout import Excerpt, covering, cut
from knowlink.encode.manifest import View
from knowlink.encode.tags import UNTAGGED, tag
from knowlink.link.pipeline import batched
from knowlink.train.material import Example, Material, Text

NO_TEXT = -1

_PASSAGES_AT_ONCE = 4096


class Passage(NamedTuple):
    """Some sentences. `linked` holds (start, end, entity); `marked` all the mentions, or None if they are unknown."""

    text: str
    source: int
    linked: list[tuple[int, int, int]]
    marked: list[tuple[int, int]] | None


class Window(NamedTuple):
    """A passage as tokens. `spans` is (mentions, 3): the first token, the number of tokens and the entity."""

    ids: list[int]
    tags: Array
    spans: Array
    source: int


def passages(texts: Sequence[Text], examples: Sequence[Example]) -> Iterator[Passage]:
    """Yield each example's window once, and the other sentences of the texts that have every mention marked."""
    by_text: dict[int, dict[range, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for example in examples:
        by_text[example.text][example.site.sentences].append(example)
    for number, (document, reading, sites) in enumerate(texts):
        served, bounds = by_text[number], reading.bounds
        ranges = [range(n, n + 1) for n in range(len(bounds) - 1)] if document.complete else []
        starts, longest = [site.start for site in sites], max((site.end - site.start for site in sites), default=0)
        for sentences in dict.fromkeys([*served, *ranges]):
            first, last = bounds[sentences.start], bounds[sentences.stop]
            near = sites[bisect_left(starts, first - longest) : bisect_left(starts, last)]
            marked = [(site.start - first, site.end - first) for site in near if site.end > first]
            linked = [(e.site.start - first, e.site.end - first, e.entity) for e in served.get(sentences, ())]
            yield Passage(reading.sentences(sentences), number, linked, marked if document.complete else None)


def description_passages(material: Material) -> Iterator[Passage]:
    """Yield the descriptions of the entities that have mentions to be paired with."""
    for entity in np.unique(material.example_entities).tolist():
        name, description = material.described(entity)
        if description:
            text, start, end, _ = Excerpt.describing(name, description)
            yield Passage(text, NO_TEXT - entity, [(start, end, entity)], None)


def tokenised(tokenizer: Tokenizer, view: View, every: Sequence[Passage]) -> Iterator[Window]:
    """Tokenise each passage."""
    for part in batched(every, lambda _: 1, _PASSAGES_AT_ONCE):
        for passage, encoding in zip(part, tokenizer.encode_batch([each.text for each in part]), strict=True):
            ids = cut(encoding.ids, view)
            offsets = np.array(encoding.offsets[: len(ids)]).reshape(-1, 2)
            spans = []
            for start, end, entity in passage.linked:
                places = np.flatnonzero(covering(offsets, start, end))
                spans.append((places[0], len(places), entity) if len(places) else (0, len(ids), entity))
            known = passage.marked is not None
            tags = tag(offsets, passage.marked or (), len(passage.text)) if known else np.full(len(ids), UNTAGGED)
            yield Window(ids, tags.astype(np.int8), np.array(spans, np.int64).reshape(-1, 3), passage.source)


def epoch_batches(lengths: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Deal windows into `count` batches of like length and about as many tokens each, in random order."""
    order = np.argsort(lengths * rng.uniform(0.92, 1.08, len(lengths)))
    before = np.cumsum(lengths[order]) - lengths[order]
    batches = np.split(order, np.searchsorted(before, np.arange(1, count) * lengths.sum() / count))
    return [batches[place] for place in rng.permutation(count)]
