"""The default method: MOLEMAN's objective on spans, on names alone, and a detector, in one encoder.

A mention is paired with every other at once. The columns of its softmax come from a memory of each mention's latest
vector, so one pass over a sentence trains all its mentions against their hardest negatives and nearest positives.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from knowlink.data.arrays import Array, expand, offsets
from knowlink.encode.layout import Excerpt, cut
from knowlink.encode.tags import OUTSIDE, TAGS, UNTAGGED
from knowlink.link.text.names import Name, spoken
from knowlink.train.encoder_lesson import FEWEST_STEPS, EncoderLesson, Setup, encode_all
from knowlink.train.lexicon import Lexicon
from knowlink.train.loop import Step
from knowlink.train.losses import Softmax, cosines, mean, unit
from knowlink.train.probe import dev_sample, mean_reciprocal_rank, name_probe, tag_f1
from knowlink.train.synonyms import Synonyms
from knowlink.train.tower import Tower, pool
from knowlink.train.windows import Passage, Window, description_passages, epoch_batches, passages, tokenised

_NAME_SHARE = 0.3
_DETECTOR_WEIGHT = 2.0
_NEAREST, _NEAREST_POSITIVES = 48, 4
_CHARACTERS_A_TOKEN = 4
_MOST_MENTIONS = 500_000
# Sentences with no mention to pair teach only the detector, so they get at most this share of the rest's time.
_BARE_SHARE, _LEAST_BARE_CHARACTERS = 0.3, 50_000
# A perfect detector is worth one point of rank, which is about the noise of dev, and so no real loss in linking.
_DETECTOR_IN_SCORE = 0.01


class Fast(EncoderLesson):
    """Trains the name view, the window view and the detector."""

    # The detector goes on learning after the ranks have levelled off, and so small a gap in them is noise.
    slack = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.settings)
        material, self._start, self._tokenizer = setup.material, setup.start, setup.tokenizer
        self.views, rng = dict(setup.start.manifest.views), np.random.default_rng(setup.settings.seed)
        lexicon, probe_size = Lexicon(material), int(np.clip(setup.tokens / 1500, 300, 1200))
        self._probe = name_probe(material, lexicon, probe_size, rng)
        self._probe_ids = self._name_ids([*self._probe.names, *(lexicon.names[n] for n in self._probe.pool)])
        self._pool_entities = lexicon.entity[self._probe.pool]
        self._synonyms = Synonyms(lexicon, self._probe.withheld, setup.tokens, rng)
        self._names = self._name_ids(self._synonyms.names)

        every = list(passages(material.texts, material.examples))
        every += description_passages(material) if setup.settings.descriptions else ()
        self._passages = _affordable(every, setup.tokens, rng)
        self._windows = list(tokenised(self._tokenizer, self.views["window"], self._passages))
        self._lengths = np.array([len(window.ids) for window in self._windows], np.int64)
        self._spans = np.array([len(window.spans) for window in self._windows], np.int64)
        self._first_span = offsets(self._spans)
        self._entities = np.array([entity for each in self._passages for *_, entity in each.linked], np.int64)
        self.register_buffer("row_entities", torch.as_tensor(self._entities))
        self.register_buffer("row_sources", torch.as_tensor(np.repeat([w.source for w in self._windows], self._spans)))
        self._detects = any(passage.marked for passage in self._passages)

        dev = list(passages(material.dev, dev_sample(material, self._entities, 2 * probe_size, rng)))
        bare = [passage for passage in dev if not passage.linked and self._detects]
        dev = [each for each in dev if each.linked] + [bare[n] for n in rng.permutation(len(bare))[: probe_size // 8]]
        self._dev = list(tokenised(self._tokenizer, self.views["window"], dev))
        self.can_be_scored = bool(self._probe.names) or any(len(window.spans) for window in self._dev)

        name_share = (_NAME_SHARE if self._windows else 1) * bool(len(self._synonyms.anchors))
        name_tokens = float(np.mean([len(ids) for ids in self._names])) if self._names else 1
        self._names_a_step = int(name_share * setup.batch_tokens / name_tokens)
        self._batches = math.ceil(self._lengths.sum() / (setup.batch_tokens * max(1 - name_share, 0.1)))
        self._epoch = lru_cache(1)(self._shuffled)
        epoch = self._batches or len(self._synonyms.anchors) / max(1, self._names_a_step)
        self.enough_steps = max(FEWEST_STEPS, math.ceil(setup.settings.epochs * epoch)) if epoch else 0

        used = {id for ids in (*self._names, *(window.ids for window in self._windows)) for id in ids}
        self.tower, self.entity_tower = Tower(setup.model(), np.array(sorted(used), np.int64)), None
        self.detector = torch.nn.Linear(self.tower.width, len(TAGS))
        with torch.no_grad():
            self.detector.weight.zero_()
            self.detector.bias.copy_(3.0 * (torch.tensor(TAGS) == OUTSIDE))
        self.span_softmax, self.name_softmax = Softmax(), Softmax()

    def heads(self) -> dict[str, Tensor]:
        """Return the detector, if any text had every mention marked."""
        return {"detector": self.detector.weight, "detector_bias": self.detector.bias} if self._detects else {}

    def begin(self) -> None:
        """Fill the memory from the starting encoder's int8 form, which is several times as fast."""
        texts = [spoken(name, self._start.cased) for name in self._synonyms.names]
        spans = [Excerpt(each.text, start, end) for each in self._passages for start, end, _ in each.linked]
        self.memory["names"] = unit(self.tensor(self._start.names(texts, "Encoding names")))
        self.memory["spans"] = unit(self.tensor(self._start.spans(spans, "Encoding labelled mentions")[:, 0]))

    def forward(self, step: Step) -> Tensor:
        """Return the sum of the three losses on one batch."""
        chosen = self._batch(step)
        windows = [self._windows[number] for number in chosen]
        names = self._synonyms.batch(self.memory["names"], self._names_a_step, step.rng)
        name_ids = [self._names[number] for number in names]
        states = self.tower([window.ids for window in windows] + name_ids)
        in_windows, in_names = states.split([int(self._lengths[chosen].sum()), sum(map(len, name_ids))])
        loss = self._name_loss(_pool_whole(in_names, name_ids), names)
        if windows:
            rows = self.tensor(expand(self._first_span[chosen], self._spans[chosen])[1])
            tags = self.tensor(np.concatenate([window.tags for window in windows])).long()
            tagged = functional.cross_entropy(self.detector(in_windows).float(), tags, reduction="none")
            loss = loss + self._span_loss(_pool_spans(in_windows, windows), rows)
            loss = loss + _DETECTOR_WEIGHT * mean(tagged[tags != UNTAGGED])
        return loss

    def evaluate(self) -> dict[str, float]:
        """Rank entities for dev's new names, and for its mentions against the memory; and tag its sentences."""
        figures = {}
        if asked := len(self._probe.names):
            vectors = encode_all(lambda ids: _pool_whole(self.tower(ids), ids), self._probe_ids)
            figures["names"] = mean_reciprocal_rank(
                vectors[:asked], self._probe.entities, vectors[asked:], self._pool_entities
            )
        tagging = {}
        if self._dev:
            states = encode_all(lambda windows: self.tower([window.ids for window in windows]), self._dev)
            if len(wanted := np.concatenate([window.spans[:, 2] for window in self._dev])):
                spans = _pool_spans(states, self._dev)
                figures["mentions"] = mean_reciprocal_rank(spans, wanted, self.memory["spans"], self._entities)
            tags = np.concatenate([window.tags for window in self._dev])
            if self._detects and (tags > OUTSIDE).any():
                tagging["tags"] = tag_f1(self.detector(states).argmax(dim=1).cpu().numpy(), tags)
        score = sum(figures.values()) / len(figures) + _DETECTOR_IN_SCORE * tagging.get("tags", 0)
        return {"score": round(score, 2)} | figures | tagging

    def _name_ids(self, names: Sequence[Name]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast([spoken(name, self._start.cased) for name in names])
        return [cut(encoding.ids, self.views["name"]) for encoding in encodings]

    def _batch(self, step: Step) -> Array:
        if not self._batches:
            return np.empty(0, np.int64)
        epoch, place = divmod(step.number, self._batches)
        return self._epoch(step.seed, epoch)[place]

    def _shuffled(self, seed: int, epoch: int) -> list[Array]:
        return epoch_batches(self._lengths, self._batches, np.random.default_rng([seed, epoch, 1]))

    def _name_loss(self, vectors: Tensor, names: Array) -> Tensor:
        """In-batch softmax among mined names."""
        self.memory["names"][self.tensor(names)] = vectors.detach()
        entities = self.tensor(self._synonyms.entity[names])
        itself = torch.eye(len(names), dtype=torch.bool, device=self.device)
        return self.name_softmax(cosines(vectors, vectors), entities[:, None] == entities, itself)

    def _span_loss(self, vectors: Tensor, rows: Tensor) -> Tensor:
        """Softmax over the nearest remembered mentions. Those of its own text would make it too easy."""
        memory, entities, sources = self.memory["spans"], self.row_entities, self.row_sources
        with torch.no_grad():
            scores = cosines(vectors, memory).masked_fill_(sources[rows, None] == sources, -2)
            nearest = scores.topk(min(_NEAREST, len(memory)), sorted=False).indices
            scores.masked_fill_(entities[rows, None] != entities, -2)
            positives = scores.topk(min(_NEAREST_POSITIVES, len(memory)), sorted=False).indices
            columns = torch.cat([nearest, positives], dim=1).unique()
        right, hidden = entities[rows, None] == entities[columns], sources[rows, None] == sources[columns]
        loss = self.span_softmax(cosines(vectors, memory[columns]), right, hidden)
        memory[rows] = vectors.detach()
        return loss


def _affordable(every: list[Passage], tokens: float, rng: np.random.Generator) -> list[Passage]:
    """Draw the passages that the run has time to read at least once."""
    drawn = [every[place] for place in rng.permutation(len(every))]
    sources = Counter(entity for _, entity in {(each.source, span[2]) for each in every for span in each.linked})
    paired = [any(sources[entity] > 1 for *_, entity in each.linked) for each in drawn]
    linked = list(compress(drawn, paired))
    bare = [each for each, pairs in zip(drawn, paired, strict=True) if not pairs and each.marked is not None]
    sizes, mentions = np.cumsum([[len(each.text), len(each.linked)] for each in linked] or [[0, 0]], axis=0).T
    linked = linked[: max(1, int(((sizes < tokens * _CHARACTERS_A_TOKEN) & (mentions < _MOST_MENTIONS)).sum()))]
    room = max(_LEAST_BARE_CHARACTERS, _BARE_SHARE * sum(len(each.text) for each in linked))
    return linked + bare[: np.searchsorted(np.cumsum([len(each.text) for each in bare]), room)]


def _pool_whole(states: Tensor, ids: Sequence[list[int]]) -> Tensor:
    lengths = np.array([len(each) for each in ids], np.int64)
    return unit(pool(states, offsets(lengths)[:-1], lengths))


def _pool_spans(states: Tensor, windows: Sequence[Window]) -> Tensor:
    spans = np.concatenate([window.spans for window in windows])
    starts = np.repeat(offsets(np.array([len(w.ids) for w in windows]))[:-1], [len(w.spans) for w in windows])
    return unit(pool(states, starts + spans[:, 0], spans[:, 1]))
