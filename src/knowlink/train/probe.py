"""Score an encoder on dev by where it ranks the right entity, without indexing everything again."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from knowlink.data.arrays import Array, Runs
from knowlink.encode.tags import OUTSIDE, UNTAGGED
from knowlink.link.text.names import Name, read_name
from knowlink.train.lexicon import Lexicon
from knowlink.train.losses import cosines_in_parts
from knowlink.train.material import Example, Material

_ENOUGH_NAMES = 200
_RIVALS, _OWN_NAMES = 6, 6


class NameProbe(NamedTuple):
    """Names that training never sees, their entities, and the lexicon's names to rank for them.

    They are dev's new names and, where those are few, aliases: `withheld` are the lexicon's that must not be trained.
    """

    names: list[Name]
    entities: Array
    pool: Array
    withheld: Array


def name_probe(material: Material, lexicon: Lexicon, size: int, rng: np.random.Generator) -> NameProbe:
    """Draw up to `size` names."""
    named = ((read_name(example.site.wording.name), example.entity) for example in material.dev_examples)
    new = list({name.bag: (name, entity) for name, entity in named if name.bag not in lexicon.meanings}.values())
    asked = [new[place] for place in rng.permutation(len(new))[:size]]
    withheld = np.empty(0, np.int64)
    if len(asked) < _ENOUGH_NAMES:
        aliases = np.flatnonzero((Runs(lexicon.entity).places() > 0) & ~lexicon.labelled)
        withheld = rng.permutation(aliases)[
            : min((_ENOUGH_NAMES if asked else size) - len(asked), (len(aliases) + 9) // 10)
        ]
        asked += [(lexicon.names[place], lexicon.entity[place]) for place in withheld]
    names, entities = [name for name, _ in asked], np.array([entity for _, entity in asked], np.int64)
    pool = np.union1d(lexicon.names_of(entities, _OWN_NAMES, rng), lexicon.spelled_like(names, _RIVALS))
    return NameProbe(names, entities, np.setdiff1d(pool, withheld), withheld)


def dev_sample(material: Material, known: Array, size: int, rng: np.random.Generator) -> list[Example]:
    """Draw dev mentions of the `known` entities, passing over a text's repeats."""
    wanted = set(known.tolist())
    distinct = {(e.text, e.site.surface, e.entity): e for e in material.dev_examples if e.entity in wanted}
    examples = list(distinct.values())
    return [examples[place] for place in np.sort(rng.permutation(len(examples))[:size])]


def mean_reciprocal_rank(queries: Tensor, wanted: Array, rows: Tensor, entities: Array) -> float:
    """Rank entities by their nearest row, and average 100 / the right one's rank. Ties count against it.

    `queries` and `rows` are unit vectors (items, width), whose entities are `wanted` and `entities`.
    """
    distinct, groups = np.unique(np.concatenate([wanted, entities]), return_inverse=True)
    gold, groups = torch.as_tensor(groups, device=rows.device).split([len(wanted), len(entities)])
    total = 0.0
    for part, scores in cosines_in_parts(queries, rows):
        best = scores.new_full((len(scores), len(distinct)), -2)
        best.scatter_reduce_(1, groups.expand_as(scores), scores, "amax")
        total += float((1 / (best >= best.gather(1, gold[part, None])).sum(dim=1)).sum())
    return round(100 * total / len(wanted), 2)


def tag_f1(found: Array, tags: Array) -> float:
    """Return the F1, as a percentage, of the tags other than OUTSIDE."""
    claimed, due = (found != OUTSIDE) & (tags != UNTAGGED), (tags != OUTSIDE) & (tags != UNTAGGED)
    return round(float(200 * (due & (found == tags)).sum() / max(1, int(claimed.sum() + due.sum()))), 2)
