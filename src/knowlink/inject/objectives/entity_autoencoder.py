"""ERNIE-THU's denoising entity auto-encoder."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from knowlink.data.arrays import Array
from knowlink.inject.entity_vectors import NEEDS_VECTORS, entity_vectors
from knowlink.inject.examples import NO_ENTITY, Example, Targets
from knowlink.inject.objectives.base import NEEDS_MENTIONS, Asked, LackingError, Objective

FATES = {"swapped": 0.05, "hidden": 0.15, "kept": 0.8}


class EntityAutoencoder(Objective):
    """Feeds the model each mention's entity vector, at times hidden or swapped, and asks which entity it was."""

    name, short, inputs = "entity_autoencoder", "dea", frozenset({"mentions", "vectors", "kb"})

    def prepare(self) -> None:
        """Give the model its entity layers, unless it has them and no other vectors are named."""
        material, model = self.material, self.material.model
        if not any(
            span.entity for passage in material.corpus.items.read(material.corpus.train) for span in passage.mentions
        ):
            raise LackingError(NEEDS_MENTIONS)
        self._facts = np.empty(0, np.int64)
        if material.inputs.vectors is not None or not model.fusion:
            if not (vectors := entity_vectors(material.inputs.vectors, material.kb, material.notes)):
                raise LackingError(NEEDS_VECTORS)
            model.fuse(vectors)
            self._facts = vectors.facts
        assert model.fusion
        rows = model.fusion.rows
        self._ids = list(rows)
        self.source = material.corpus.where(lambda passage: any(span.entity in rows for span in passage.mentions))
        if not self.source:
            raise LackingError(
                f"needs several passages with an entity that has a vector; their ids look like {self._ids[0]!r}"
            )

    @property
    def _table(self) -> Tensor:
        assert self.material.model.fusion
        return self.material.model.fusion.vectors

    def new_head(self) -> nn.Module:
        """Map a token's state to the width of an entity's vector."""
        width = self._table.shape[1]
        return nn.Sequential(nn.Linear(self.material.model.width, width), nn.GELU(), nn.LayerNorm(width))

    def mark(self, example: Example, rng: Generator) -> Targets:
        """Align the entities, and corrupt some. The answer is in the input for the rest, so each is scored apart."""
        self.material.model.align(example)
        places = np.flatnonzero(example.entities != NO_ENTITY)
        labels, fates = example.entities[places], rng.choice(list(FATES), len(places), p=list(FATES.values()))
        random = (labels + rng.integers(1, max(2, len(self._ids)), len(places))) % len(self._ids)
        example.entities[places] = np.select([fates == "swapped", fates == "hidden"], [random, NO_ENTITY], labels)
        return Targets(places, labels, parts=fates.tolist())

    def logits(self, asked: Asked) -> tuple[Tensor, Tensor]:
        """Score the batch's entities. The commonest comes first, so that the majority level is each batch's own."""
        candidates, columns, counts = asked.labels.unique(return_inverse=True, return_counts=True)
        order = counts.argsort(descending=True, stable=True)
        return self.head(asked.states) @ self._table[candidates[order]].T, order.argsort()[columns]

    def explain(self, example: Example, targets: Targets) -> Iterable[str]:
        """Show each mention's entity, and what the model is given."""
        stops = {site.first: site.stop for site in example.sites()}
        for place, label, fate in zip(targets.places, targets.labels, targets.parts or (), strict=True):
            given = f"swapped for {self._ids[example.entities[place]]}" if fate == "swapped" else fate
            yield f"{example.piece(place, stops[place])} = {self._ids[label]} ({given})"

    def taught(self) -> Iterable[Array]:
        """Count the triples behind the vectors."""
        return [self._facts]
