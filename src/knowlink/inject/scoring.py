"""Score objectives on held-out batches. The loop stores flat figures: `name`, `name/detail` and `name/part/detail`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from knowlink.inject.examples import Example
from knowlink.inject.objectives.base import Objective

Figures = Mapping[str, float]


def score(objectives: Sequence[Objective], batches: Iterable[tuple[Sequence[Example], Tensor]]) -> dict[str, float]:
    """Give each objective's and each part's accuracy in percent, loss, majority level and number of targets."""
    outcomes: dict[str, list[Sequence[float]]] = defaultdict(list)
    for examples, states in batches:
        for objective in objectives:
            if asked := objective.asked(examples, states):
                logits, labels = objective.logits(asked)
                losses = functional.cross_entropy(logits.float(), labels, reduction="none")
                rows = list(zip(labels.tolist(), (logits.argmax(1) == labels).tolist(), losses.tolist(), strict=True))
                targets = (example.targets[objective.name] for example in examples)
                parts = chain.from_iterable(each.parts or [""] * len(each.labels) for each in targets)
                outcomes[objective.name] += rows
                for part, row in zip(parts, rows, strict=True):
                    if part:
                        outcomes[f"{objective.name}/{part}"].append(row)
    figures: dict[str, float] = {}
    for key, own in outcomes.items():
        labels, right, losses = np.array(own).T
        figures[key], figures[f"{key}/loss"] = float(100 * right.mean()), float(losses.mean())
        figures[f"{key}/majority"] = float(100 * np.bincount(labels.astype(np.int64)).max() / len(own))
        figures[f"{key}/targets"] = len(own)
    return figures


def details(name: str, before: Figures, stages: Sequence[Figures]) -> dict[str, Any]:
    """Gather an objective's figures from before training and from the end of each stage."""
    keys = (key.removesuffix("/targets") for key in sorted(before) if key.endswith("/targets"))
    parts = {key.partition("/")[2]: _change(key, before, stages[-1]) for key in keys if key.startswith(f"{name}/")}
    return _change(name, before, stages[-1]) | {"by_stage": [_rounded(each, name) for each in stages], "parts": parts}


def _change(key: str, before: Figures, after: Figures) -> dict[str, Any]:
    return {
        "targets": int(before.get(f"{key}/targets", 0)),
        "majority": _rounded(before, f"{key}/majority"),
        "before": _rounded(before, key),
        "after": _rounded(after, key),
        "loss_before": _rounded(before, f"{key}/loss"),
        "loss_after": _rounded(after, f"{key}/loss"),
    }


def _rounded(figures: Figures, key: str) -> float | None:
    return round(figures[key], 2) if key in figures else None
