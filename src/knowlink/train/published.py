"""MOLEMAN (FitzGerald et al. 2021) and Model F (Botha et al. 2020), which give each mention a pass of its own.

An item is a number: first come the labelled mentions, and then each entity's description.
"""

import math
from functools import lru_cache, partial
from itertools import chain, pairwise, starmap

import numpy as np
import torch
from torch import Tensor

from knowlink.data.arrays import Array, Runs, offsets
from knowlink.data.entities import by_language
from knowlink.encode.layout import MARKERS, MarkedLayout, Tokens
from knowlink.encode.manifest import View
from knowlink.link.text.names import read_name
from knowlink.train.encoder_lesson import FEWEST_STEPS, EncoderLesson, Setup, encode_all, vocabulary
from knowlink.train.lexicon import Lexicon
from knowlink.train.loop import Step
from knowlink.train.losses import Auxiliary, Softmax, unit
from knowlink.train.pairs import NONE, balanced, mine, sample_pairs
from knowlink.train.probe import dev_sample, mean_reciprocal_rank
from knowlink.train.tower import Tower, pool

SIZE, TOKENS = 300, 64

_FIRST_ROUND = 2 / 3
# A later step also encodes a negative for each pair, and has its pairs encoded once more to mine them.
_LATER_STEP_COST = 1.85
_PROJECTION_GAIN = 20


class _Projection(torch.nn.Module):  # type: ignore[misc]
    """A linear map that starts orthogonal, so that it keeps the encoder's cosines, and that learns slowly."""

    def __init__(self, width: int, seed: int) -> None:
        super().__init__()
        weight = torch.nn.init.orthogonal_(torch.empty(SIZE, width), generator=torch.Generator().manual_seed(seed))
        self.weight = torch.nn.Parameter(_PROJECTION_GAIN * weight)

    def forward(self, states: Tensor) -> Tensor:
        return unit(states @ self.weight.T)


class Published(EncoderLesson):
    """In-batch softmax over pairs of items, and in later rounds an auxiliary loss on mined negatives."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(settings := setup.settings)
        material = self._material = setup.material
        view = View(SIZE, min(TOKENS, setup.start.manifest.views["description"].max_tokens), pooling=settings.pooling)
        self.views, self._layout = {"marked": view, "description": view}, MarkedLayout(setup.tokenizer, view)
        self._mentions, self._two_towers = len(material.examples), settings.method == "model-f"
        self._entity = np.concatenate([material.example_entities, np.arange(len(material.entities))])
        translations = (by_language(entity.extra.get("descriptions")) for entity in material.entities)
        self._translations = {n: list(texts.values()) for n, texts in enumerate(translations) if len(texts) > 1}

        self._size, self._epoch = setup.batch_tokens // (2 * TOKENS), lru_cache(1)(self._pairs)
        self._size = min(self._size, len(self._epoch(0)))
        self._batches = len(self._epoch(0)) // max(1, self._size)
        self.enough_steps = max(FEWEST_STEPS, math.ceil(settings.epochs * self._batches)) if self._batches else 0
        self.slowdown = _FIRST_ROUND + (1 - _FIRST_ROUND) * _LATER_STEP_COST if settings.rounds > 1 else 1
        self._choose_probe(int(np.clip(setup.tokens / 10_000, 100, 2000)))

        described = map(material.described, np.unique(material.example_entities).tolist())
        texts = chain(*described, *self._translations.values(), *((d.text, d.title or "") for d in material.documents))
        markers = [setup.tokenizer.token_to_id(marker) for marker in MARKERS]
        words = np.union1d(vocabulary(setup.tokenizer, texts), markers)
        self.tower = Tower(setup.model(), words)
        self.entity_tower = Tower(setup.model(), words) if self._two_towers else None
        self.projection = _Projection(self.tower.width, settings.seed)
        self.entity_projection = _Projection(self.tower.width, settings.seed) if self._two_towers else None
        self.softmax, self.auxiliary = Softmax(), Auxiliary()

    def heads(self) -> dict[str, Tensor]:
        """Return the projections and the token types."""
        heads = {"projection": self.projection.weight, "types": self.tower.types}
        if self.entity_tower and self.entity_projection:
            heads |= {"entity_projection": self.entity_projection.weight, "entity_types": self.entity_tower.types}
        return heads

    def prepare(self, step: Step) -> None:
        """At the start of a later round, retrieve with the model as it is, among the items that the round will use."""
        if (steps := self._round(step)) is None or int(self.memory.get("round", NONE)) == steps.start:
            return
        left, right = np.concatenate([self._batch(number) for number in steps]).T
        items, (queries, columns) = np.union1d(left, right), (np.unique(each) for each in (left, right))
        columns = columns if self._two_towers else items[items < self._mentions]
        vectors = encode_all(self._vectors, items, "Mining hard negatives")
        of_queries, of_columns = (vectors[np.searchsorted(items, each)] for each in (queries, columns))
        found = mine(of_queries, queries, self._entity[queries], of_columns, columns, self._entity[columns])
        wrong, nearest = (each[np.searchsorted(queries, left)] for each in found)
        negatives = balanced(wrong, self._entity[columns], self._entity[left], step.rng)
        if self.settings.nearest_positives:
            right = np.where(nearest == NONE, right, columns[nearest])
        triples = np.stack([left, right, np.where(negatives == NONE, NONE, columns[negatives])], axis=1)
        self.memory = {"round": torch.tensor(steps.start), "triples": torch.as_tensor(triples)}

    def forward(self, step: Step) -> Tensor:
        """Return the loss on one batch of pairs."""
        if (steps := self._round(step)) is None:
            (left, right), negatives = self._batch(step.number).T, np.full(self._size, NONE)
        else:
            first = (step.number - steps.start) * self._size
            left, right, negatives = self.memory["triples"][first : first + self._size].cpu().numpy().T
        mined = np.flatnonzero(negatives != NONE)
        vectors = self._vectors(np.concatenate([left, right, negatives[mined]]))
        rows, columns, wrong = vectors.split([len(left), len(right), len(mined)])
        loss = self.softmax.in_batch(rows, columns, self.tensor(self._entity[left]))
        if steps is not None:
            loss = loss + self.auxiliary((rows * columns).sum(dim=1), (rows[mined] * wrong).sum(dim=1))
        return loss + self._translation_loss(step.rng) if self._two_towers and self._translations else loss

    def evaluate(self) -> dict[str, float]:
        """Rank entities for a sample of dev's mentions."""
        queries = encode_all(lambda part: self._encode(self._layout.mentions(part), False), self._asked)
        rows = encode_all(self._vectors, self._pool)
        score = mean_reciprocal_rank(queries, self._wanted, rows, self._entity[self._pool])
        return {"score": score, "mentions": score}

    def _pairs(self, epoch: int) -> Array:
        """Return an epoch's (row, column) items."""
        rng, entities = np.random.default_rng([self.settings.seed, epoch, 1]), self._entity[: self._mentions]
        order = rng.permutation(self._mentions)
        if self._two_towers:
            return np.stack([order, self._mentions + entities[order]], axis=1)
        distinct, first = np.unique(entities[order], return_index=True)
        # An entity with neither a record nor a second mention has nothing to be paired with.
        described = (distinct < self._material.listed) & self.settings.descriptions
        pseudo = np.stack([self._mentions + distinct, order[first]], axis=1)[described]
        return rng.permutation(np.concatenate([sample_pairs(entities, self.settings.max_pairs, rng), pseudo]))

    def _batch(self, number: int) -> Array:
        epoch, place = divmod(number, self._batches)
        return self._epoch(epoch)[place * self._size : (place + 1) * self._size]

    def _round(self, step: Step) -> range | None:
        """Return the steps of the later round that this one is in."""
        first, later = math.ceil(_FIRST_ROUND * step.total), self.settings.rounds - 1
        bounds = [first + (step.total - first) * n // later for n in range(later + 1)] if later else []
        return next((steps for steps in starmap(range, pairwise(bounds)) if step.number in steps), None)

    def _vectors(self, items: Array) -> Tensor:
        """Encode items: (items, SIZE)."""
        material, mentions = self._material, items < self._mentions
        laid = self._layout.mentions([material.examples[item].site.surroundings for item in items[mentions]])
        described = self._layout.descriptions([material.described(n - self._mentions) for n in items[~mentions]])
        vectors = torch.cat([self._encode(laid, False), self._encode(described, self._two_towers)])
        return vectors[np.argsort(np.argsort(~mentions, kind="stable"))]

    def _encode(self, laid: list[Tokens], second: bool) -> Tensor:
        tower, projection = (self.entity_tower, self.entity_projection) if second else (self.tower, self.projection)
        if not laid or not tower or not projection:
            return torch.zeros(0, SIZE, device=self.device)
        states = tower([each.ids for each in laid], [each.types for each in laid])
        firsts = offsets(np.array([len(each.ids) for each in laid]))[:-1] + [each.pooled.start for each in laid]
        return projection(pool(states, firsts, np.array([len(each.pooled) for each in laid])))

    def _translation_loss(self, rng: np.random.Generator) -> Tensor:
        """Model F's auxiliary task: pair an entity's descriptions in two languages."""
        entities = rng.permutation(list(self._translations))[: self._size].tolist()
        drawn = [(self._material.entities[n].name, rng.permutation(np.array(self._translations[n]))) for n in entities]
        encode = partial(self._encode, second=True)
        rows, columns = (encode(self._layout.descriptions([(a, str(b[n])) for a, b in drawn])) for n in (0, 1))
        return self.softmax.in_batch(rows, columns, self.tensor(entities))

    def _choose_probe(self, size: int) -> None:
        """Draw dev mentions, and the items of their entities and of those that have a name spelled like theirs."""
        material, rng = self._material, np.random.default_rng(self.settings.seed)
        dev, lexicon = dev_sample(material, self._entity, size, rng), Lexicon(material)
        self._asked, self._wanted = [e.site.surroundings for e in dev], np.array([e.entity for e in dev], np.int64)
        rivals = lexicon.entity[lexicon.spelled_like([read_name(e.site.wording.name) for e in dev], 2)]
        items = np.flatnonzero(np.isin(self._entity, np.union1d(self._wanted, rivals)))
        described = items >= self._mentions
        mentions = rng.permutation(items[~described & (not self._two_towers)])
        mentions = mentions[np.argsort(self._entity[mentions], kind="stable")]
        descriptions = items[described & ((self._entity[items] < material.listed) | self._two_towers)]
        self._pool = np.concatenate([mentions[Runs(self._entity[mentions]).places() < 2], descriptions])
        self.can_be_scored = bool(dev)
