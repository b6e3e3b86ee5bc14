"""ERNIE-THU's denoising entity auto-encoder."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from knowlink.data.arrays import Array
from knowlink.graph import embedding, transe
from knowlink.graph.triples import Graph, triples_of
from knowlink.graph.vectors import Vectors
from knowlink.inject.examples import NO_ENTITY, Example, Targets
from knowlink.inject.models.fusion import Fusion
from knowlink.inject.objectives.base import NEEDS_MENTIONS, Asked, LackingError, Objective

FATES = {"swapped": 0.05, "hidden": 0.15, "kept": 0.8}

_QUICK_VECTORS = transe.Settings(dimensions=100, epochs=10)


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
            vectors = self._vectors()
            model.fusion, self._facts = (
                Fusion(model.encoder, vectors.entity_ids, torch.tensor(vectors.entities).float()),
                vectors.facts,
            )
        rows = model.fusion.rows
        self._ids = list(rows)
        self.source = material.corpus.where(lambda passage: any(span.entity in rows for span in passage.mentions))
        if not self.source:
            raise LackingError(
                f"needs several passages with an entity that has a vector; their ids look like {self._ids[0]!r}"
            )

    def _vectors(self) -> Vectors:
        if (path := self.material.inputs.vectors) is not None:
            return Vectors.read(path)
        graph = Graph(triples_of(self.material.kb.values()))
        if not len(graph.rows):
            raise LackingError("needs --vectors, or a --kb with relations or types")
        self.material.notes.append(
            "the entity vectors come from a short TransE run on the knowledge base; `embed` makes better ones"
        )
        # On a CPU, so that a resumed run and each process get the very same vectors.
        embedding.fit(model := embedding.new_model(graph, _QUICK_VECTORS, "cpu"), graph.rows)
        return model.vectors()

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
