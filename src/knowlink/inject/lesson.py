"""Pre-training, as a lesson for the one training loop."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data import progress
from knowlink.data.arrays import offsets
from knowlink.inject import schedule
from knowlink.inject.batches import Batches
from knowlink.inject.course import Course
from knowlink.inject.examples import Example
from knowlink.inject.objectives.base import Asked, Objective
from knowlink.inject.objectives.masking import Masking
from knowlink.inject.settings import MOST_STEPS
from knowlink.train.loop import TIMED_STEPS, Lesson, Step
from knowlink.train.tower import default_rate

_HEAD_RATE, _SCRATCH_RATE = 1e-3, 5
_FEWEST_STEPS_A_KIND = 40
_WARM_UP_BATCHES, _WARM_UP_PASSES, _WARM_UP_RATE = 24, 2, 2e-3
_MOST_DEV_BATCHES = 12


class Pretraining(Lesson):
    """Trains a course's model on its objectives, and keeps the last weights."""

    # The rate stays high until near the end, so that a late stage can still learn.
    keeps_best, decay = False, 0.25

    def __init__(self, course: Course) -> None:
        super().__init__()
        self.course, self.settings, self.model = course, course.settings, course.material.model
        self.objectives = nn.ModuleList(course.objectives.values())
        tasks = torch.zeros(len(course.kinds), self.model.words.shape[1])
        self.tasks = nn.Parameter(tasks) if self.settings.task_embeddings else None
        epoch = max(len(kind.source.train) / kind.size for kind in course.kinds)
        self.enough_steps = min(
            MOST_STEPS, max(_FEWEST_STEPS_A_KIND * len(course.kinds), math.ceil(self.settings.epochs * epoch))
        )
        self.plan = cache(self._plan)
        self._stage = len(course.stages) - 1

    def train(self, mode: bool = True) -> "Pretraining":
        """Keep the encoder's dropout off unless it is asked for: it costs a quarter of a step on a CPU."""
        super().train(mode)
        self.model.train(mode and self.settings.dropout)
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Give the encoder its rate, and everything new a higher one."""
        usual = default_rate(self.model.width) * (_SCRATCH_RATE if self.settings.from_scratch else 1)
        rate = self.settings.learning_rate or min(_HEAD_RATE, usual)
        old = self.model.whole if self.model.has_head or self.settings.from_scratch else self.model.encoder
        inside = {id(weight) for weight in old.parameters()}
        new = [weight for weight in self.parameters() if id(weight) not in inside]
        return [
            {"params": list(old.parameters()), "lr": rate},
            {"params": new, "lr": max(rate, _HEAD_RATE), "weight_decay": 0},
        ]

    def milestones(self, total: int) -> set[int]:
        """Evaluate at the end of each stage."""
        return set(self.plan(total).ends) - {0}

    def _plan(self, total: int) -> schedule.Plan:
        """Plan the steps. Those that are timed before the total is known go to the first stage."""
        timed = 0 if self.settings.steps else min(TIMED_STEPS, max(0, total - 1)) if total else TIMED_STEPS
        opening = np.resize([kind for kind, _ in self.course.stages[0]], timed)
        rest = schedule.plan(self.course.stages, max(0, total - timed))
        return schedule.Plan(np.concatenate([opening, rest.kinds]).astype(np.int64), [timed + end for end in rest.ends])

    def begin(self) -> None:
        """Give a checkpoint that has no masked-word head a start on one, with the encoder frozen."""
        self.memory["tokens"] = torch.zeros((), dtype=torch.long, device=self.model.words.device)
        masking = next(
            ((kind, each) for kind in self.course.kinds for each in kind.objectives if isinstance(each, Masking)), None
        )
        if self.model.has_head or not masking:
            return
        kind, objective = masking
        self.model.whole.get_output_embeddings().bias.copy_(torch.as_tensor(self.course.material.log_frequencies))
        if self.settings.from_scratch:
            return
        count = min(_WARM_UP_BATCHES, self.settings.steps or math.ceil(4 * self.settings.minutes))
        batches = (
            kind.train(MOST_STEPS + n, self.settings.seed)
            for n in progress.tracked(range(count), "Warming up the head", count)
        )
        asked = [self._asked(objective, examples, self.model.encode(examples)) for examples in batches]
        frozen = {id(weight) for weight in self.model.encoder.parameters()}
        head = [weight for weight in self.model.whole.parameters() if id(weight) not in frozen]
        optimiser = torch.optim.Adam(head, _WARM_UP_RATE)
        # Autocast would go on using its first copy of each weight.
        with torch.enable_grad(), torch.autocast(self.model.words.device.type, enabled=False):
            for each in [each for each in asked if each] * _WARM_UP_PASSES:
                functional.cross_entropy(*objective.logits(each)).backward(inputs=head)
                optimiser.step()
                optimiser.zero_grad()

    def prepare(self, step: Step) -> None:
        """Note which stage this step ends, if it ends any, for the evaluation after it."""
        self._stage = int(np.searchsorted(self.plan(step.total).ends, step.number + 1, "right")) - 1

    def forward(self, step: Step) -> Tensor:
        """Return the weighted sum of the losses of the step's batch. One with no targets is 0."""
        number = int(self.plan(step.total).kinds[step.number])
        kind = self.course.kinds[number]
        states = self._encode(examples := kind.train(step.number, step.seed), number)
        self.memory["tokens"] += len(states)
        loss = 0 * states[0, 0]
        for objective, weight in kind.weighted:
            if weight and (asked := self._asked(objective, examples, states)):
                loss = loss + weight * functional.cross_entropy(*objective.logits(asked))
        return loss

    def evaluate(self) -> dict[str, float]:
        """Score each objective that has been brought in, in the first kind of batch that has it."""
        reached = {kind for stage in self.course.stages[: self._stage + 1] for kind, _ in stage}
        figures: dict[str, float] = {}
        scored: set[str] = set()
        for number, kind in enumerate(self.course.kinds):
            if number in reached and (objectives := [each for each in kind.objectives if each.name not in scored]):
                scored |= {each.name for each in objectives}
                figures |= self._score(kind, number, objectives)
        return figures

    def finish(self) -> None:
        """Fold the first task's embedding into the words. A tied decoder's scores all move alike, to no effect."""
        if self.tasks is not None:
            with torch.no_grad():
                self.model.words.add_(self.tasks[0])
                self.tasks.sub_(self.tasks[0].clone())

    def _encode(self, examples: Sequence[Example], kind: int) -> Tensor:
        return self.model.encode(examples, None if self.tasks is None else self.tasks[kind])

    def _asked(self, objective: Objective, examples: Sequence[Example], states: Tensor) -> Asked | None:
        starts = offsets(np.array([len(each) for each in examples]))
        targets = [(start, each.targets[objective.name]) for start, each in zip(starts, examples, strict=False)]
        if not (targets := [(start, each) for start, each in targets if len(each.labels)]):
            return None
        places, labels, extra = (
            torch.as_tensor(np.concatenate(column), dtype=torch.long, device=states.device)
            for column in (
                [start + np.reshape(each.places, (len(each.labels), objective.reads)) for start, each in targets],
                [each.labels for _, each in targets],
                [np.zeros(len(each.labels)) if each.extra is None else each.extra for _, each in targets],
            )
        )
        return Asked(functional.embedding(places, states).flatten(1), labels, extra)

    def _score(self, kind: Batches, number: int, objectives: Sequence[Objective]) -> dict[str, float]:
        """Give the accuracy under each objective's name, and the details under `name/detail` and `name/part/detail`."""
        outcomes: dict[str, list[tuple[int, bool, float]]] = defaultdict(list)
        length = self.settings.steps // 8 if self.settings.steps else round(self.settings.minutes)
        for batch in range(self.settings.dev_batches or min(_MOST_DEV_BATCHES, max(2, length))):
            states = self._encode(examples := kind.dev(batch), number)
            for objective in objectives:
                if asked := self._asked(objective, examples, states):
                    logits, labels = objective.logits(asked)
                    columns = (
                        labels,
                        logits.argmax(1) == labels,
                        functional.cross_entropy(logits.float(), labels, reduction="none"),
                    )
                    for part, *outcome in zip(
                        _parts(objective, examples), *(each.tolist() for each in columns), strict=True
                    ):
                        for key in [objective.name] + [f"{objective.name}/{part}"] * bool(part):
                            outcomes[key].append(tuple(outcome))
        figures: dict[str, float] = {}
        for key, rows in outcomes.items():
            labels, right, losses = np.array(rows).T
            majority = np.bincount(labels.astype(np.int64)).max() / len(rows)
            figures |= {
                key: 100 * right.mean(),
                f"{key}/loss": losses.mean(),
                f"{key}/majority": 100 * majority,
                f"{key}/targets": len(rows),
            }
        return {key: float(value) for key, value in figures.items()}


def _parts(objective: Objective, examples: Sequence[Example]) -> Iterator[str]:
    targets = (example.targets[objective.name] for example in examples)
    return chain.from_iterable(each.parts or [""] * len(each.labels) for each in targets)
