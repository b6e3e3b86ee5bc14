"""Mine batches of names: synonyms that the encoder does not yet hold together, and the names that come between."""

import numpy as np
import torch
from torch import Tensor

from knowlink.data.arrays import Array
from knowlink.train.lexicon import Lexicon
from knowlink.train.losses import FIRST_SCALE, cosines

_MOST_NAMES = 80_000
_TOKENS_A_NAME = 20
_NAMES_AN_ENTITY = 12
_RIVALS_BY_SPELLING = 4
_NEGATIVES = 2
_DRAWN_FOR_EACH = 4
_LABELLED_SHARE = 0.5


class Synonyms:
    """As many of a lexicon's names as a run can use: labelled entities' first, then their rivals', then any."""

    def __init__(self, lexicon: Lexicon, withheld: Array, tokens: float, rng: np.random.Generator) -> None:
        labelled = np.flatnonzero(lexicon.labelled)
        asked = [lexicon.names[place] for place in rng.permutation(labelled)[:_MOST_NAMES]]
        rivals = lexicon.spelled_like(asked, _RIVALS_BY_SPELLING)
        turn = rng.random(lexicon.entity.max(initial=0) + 1)
        for favoured in (rivals, labelled):
            turn[lexicon.entity[favoured]] -= 1
        names = np.setdiff1d(np.union1d(labelled, lexicon.names_of(lexicon.entity, _NAMES_AN_ENTITY, rng)), withheld)
        names = names[np.argsort(turn[lexicon.entity[names]], kind="stable")]
        names = np.sort(names[: int(np.clip(tokens / _TOKENS_A_NAME, 2000, _MOST_NAMES))])

        self.names = [lexicon.names[place] for place in names]
        self.entity: Array = lexicon.entity[names]
        self.anchors: Array = np.flatnonzero(np.bincount(self.entity)[self.entity] > 1)
        # The corpus shows how names are really written, so its own are drawn about as often as all the others.
        in_corpus = lexicon.labelled[names][self.anchors]
        weights = np.where(
            in_corpus, _LABELLED_SHARE / max(1, in_corpus.sum()), (1 - _LABELLED_SHARE) / max(1, len(in_corpus))
        )
        self._chances = weights / weights.sum()

    def batch(self, memory: Tensor, size: int, rng: np.random.Generator) -> Array:
        """Choose about `size` names by their remembered vectors: anchors, each with a synonym and two negatives."""
        if not size:
            return np.empty(0, np.int64)
        count = max(1, size // (2 + _NEGATIVES))
        anchors = rng.choice(self.anchors, _DRAWN_FOR_EACH * count, p=self._chances)
        entity, rows = (torch.as_tensor(each, device=memory.device) for each in (self.entity, anchors))
        scores = cosines(memory[rows], memory)
        scores[torch.arange(len(rows)), rows] = -3
        same = entity[rows, None] == entity
        wrong, negatives = scores.masked_fill(same, -2).topk(min(_NEGATIVES, len(memory)))

        # Half are paired with their nearest synonym, as in linking, and half with any, which teaches more.
        first, last = (np.searchsorted(self.entity, self.entity[anchors], side) for side in ("left", "right"))
        any_other = first + (anchors - first + rng.integers(1, last - first)) % (last - first)
        nearest = scores.masked_fill(~same, -2.5).argmax(dim=1).cpu().numpy()
        positives = np.where(np.arange(len(anchors)) % 2, any_other, nearest)

        # A pair that already wins teaches nothing, and one that is hopeless is often a wrong label.
        right = scores[torch.arange(len(rows)), torch.as_tensor(positives)]
        won = torch.sigmoid(FIRST_SCALE * (right - wrong[:, 0])).double().cpu().numpy()
        worth = (won + 1e-4) ** 0.5 * (1 - won) + 1e-9
        kept = rng.choice(len(anchors), count, replace=False, p=worth / worth.sum())
        return np.unique(np.concatenate([anchors[kept], positives[kept], negatives.cpu().numpy()[kept].ravel()]))
