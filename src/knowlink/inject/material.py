"""All that the objectives are given."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knowlink.data.arrays import Array
from knowlink.formats import DocumentSource, EntitySource
from knowlink.formats.examples import RecordSource
from knowlink.formats.files import PathLike
from knowlink.formats.tables import RowSource
from knowlink.inject.corpus import Corpus
from knowlink.inject.examples import Layout
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.models.encoder import KnowledgeEncoder
from knowlink.inject.phrases import Phrases
from knowlink.inject.settings import Settings


class Inputs(NamedTuple):
    """A user's data, unread. `pretrain` says what each one is."""

    corpus: DocumentSource | None = None
    kb: EntitySource | None = None
    index: Any = None
    vectors: PathLike | None = None
    pairs: RowSource | None = None
    word_vectors: PathLike | None = None
    dialogues: RecordSource | None = None
    discourse: RecordSource | None = None
    relevance: RecordSource | None = None


@dataclass
class Material:
    """The model, the data that several objectives share, and the `notes` that the run gives at its start."""

    settings: Settings
    inputs: Inputs
    folder: Path
    model: KnowledgeEncoder
    layout: Layout
    kb: Knowledge
    corpus: Corpus
    notes: list[str]

    @cached_property
    def frequencies(self) -> Array:
        """Each piece's share of a sample of the corpus."""
        ids = np.fromiter(chain.from_iterable(self.layout.ids(self.corpus.sample())), np.int64)
        counts = np.bincount(ids[self.layout.ordinary[ids]], minlength=len(self.model.words))
        return counts / counts.sum()

    @property
    def log_frequencies(self) -> Array:
        """Where the bias of a new head over the vocabulary starts. Unseen pieces share a twentieth."""
        return np.log(self.frequencies + 0.05 / len(self.frequencies)).astype(np.float32)

    @cached_property
    def phrases(self) -> Phrases:
        """The collocations of a sample of the corpus."""
        return Phrases(self.corpus.sample())
