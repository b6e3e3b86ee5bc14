"""BERT's next sentence prediction."""

from bisect import bisect_left

from numpy.random import Generator
from safetensors import safe_open
from torch import nn

from knowlink.inject.examples import Draft
from knowlink.inject.objectives.base import LackingError, SentenceObjective
from knowlink.inject.texts import Passage

SHORT_INPUTS = 0.1

_TRAINED_HEAD = "cls.seq_relationship."


class NextSentence(SentenceObjective):
    """Tells a text's true continuation from a part of another document."""

    name, short = "next_sentence", "nsp"
    classes = ("continuation", "another document")

    def prepare(self) -> None:
        """Refuse a corpus in which one of the answers cannot occur."""
        corpus = self.material.corpus
        if not corpus.has_several_documents:
            raise LackingError("needs several documents (a text file is one, unless its format is given as 'lines')")
        if not any(passage.size > 1 for passage in corpus.items.read(corpus.train)):
            raise LackingError("needs documents of several sentences")

    def new_head(self) -> nn.Module:
        """Start from the checkpoint's own head, if it has one."""
        head = super().new_head()
        for path in () if self.material.settings.from_scratch else self.material.folder.glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                if f"{_TRAINED_HEAD}weight" in file.keys():  # noqa: SIM118  (it is no mapping)
                    head.load_state_dict({name: file.get_tensor(_TRAINED_HEAD + name) for name in ("weight", "bias")})
        return head

    def draft(self, item: Passage, rng: Generator) -> Draft:
        """Cut a passage between two sentences, and half the time replace what follows."""
        corpus, length = self.material.corpus, self.material.layout.length
        limit = int(rng.integers(2, length + 1)) if rng.random() < SHORT_INPUTS else None
        stop = min(item.size, max(2, bisect_left(item.bounds, limit * corpus.density))) if limit else item.size
        cut = int(rng.integers(1, stop)) if stop > 1 else 1
        if stop > 1 and rng.random() < 0.5:
            return Draft([item.sentences(0, cut), item.sentences(cut, stop)], 0, limit=limit)
        # As many sentences as the true continuation has, so that length gives nothing away.
        other = corpus.other(item, rng)
        return Draft(
            [item.sentences(0, cut), other.sentences(max(0, other.size - max(1, stop - cut)), other.size)],
            1,
            limit=limit,
        )
