"""All that the objectives are given."""

from collections.abc import Set
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.ids import Ids
from knowlink.encode.export import model_folder
from knowlink.formats import DocumentSource, EntitySource, documents_in, entities_in
from knowlink.formats.examples import RecordSource
from knowlink.formats.files import PathLike, is_path
from knowlink.formats.tables import RowSource
from knowlink.inject.corpus import Corpus
from knowlink.inject.examples import Layout
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.mentions import Finder, Names, ShuffledFinder
from knowlink.inject.models.encoder import KnowledgeEncoder, load
from knowlink.inject.phrases import Phrases
from knowlink.inject.settings import Settings
from knowlink.link.editing import named
from knowlink.link.linker import Linker

_LENGTH = 128
# Linking is slower than reading, so less text is kept for it.
_LINKED_SHARE = 0.1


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


def gather(encoder: str, inputs: Inputs, uses: Set[str], settings: Settings, characters: float) -> Material:
    """Load the model, and read the inputs that the objectives have a use for: of the corpus, so many characters."""
    folder = model_folder(encoder, weights=not settings.from_scratch)
    uses = {"corpus", *uses, *(("kb", "index") if uses & {"mentions", "kb"} else ())}
    unused = [name for name, value in inputs._asdict().items() if value is not None and name not in uses]
    notes = [f"no objective of this run uses --{name.replace('_', '-')}" for name in unused]
    inputs, model = inputs._replace(**dict.fromkeys(unused)), load(folder, settings.from_scratch)
    if model.fusion and "vectors" not in uses:
        model.fusion = None
        notes.append("the encoder's entity layers are dropped, since this run would not keep them in step")
    layout = model.layout(settings.length, _LENGTH)
    with Linker.open(inputs.index) if is_path(inputs.index) else nullcontext(inputs.index) as linker:
        entities = linker.entities() if linker and inputs.kb is None else entities_in(inputs.kb)
        kb = Knowledge(progress.tracked(entities, "Reading entities"))
        known, linker = (kb, linker) if "mentions" in uses else (Knowledge(()), None)
        finder = (ShuffledFinder if settings.shuffled else Finder)(
            known, Names(known.named()) if known else None, linker, settings.min_probability, settings.match_aliases
        )
        characters *= _LINKED_SHARE if linker else 1
        corpus = Corpus(
            Ids.of(kb).matched(documents_in(inputs.corpus)), layout, finder, characters, named(inputs.corpus)
        )
    notes += finder.notes()
    if corpus.kept < corpus.documents:
        notes.append(f"a random {corpus.kept:,} of the {corpus.documents:,} documents are used: ample for this run")
    return Material(settings, inputs, folder, model, layout, kb, corpus, notes)
