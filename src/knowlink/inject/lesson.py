"""Pre-training, as a lesson for the one training loop."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowlink.data import progress
from knowlink.inject import schedule, scoring
from knowlink.inject.course import Course
from knowlink.inject.examples import Example
from knowlink.inject.objectives.base import Objective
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
        steps = math.ceil(self.settings.epochs * max(len(kind.source.train) / kind.size for kind in course.kinds))
        self.enough_steps = min(MOST_STEPS, max(_FEWEST_STEPS_A_KIND * len(course.kinds), steps))
        self.plan = cache(self._plan)
        self._new_head = bool(course.masking) and not self.model.has_head
        self._stage = len(course.stages) - 1

    def train(self, mode: bool = True) -> Pretraining:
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
        if self._new_head:
            frequencies = torch.as_tensor(self.course.material.log_frequencies)
            self.model.whole.get_output_embeddings().bias.copy_(frequencies)
            if not self.settings.from_scratch:
                self._warm_up(self.course.masking[0])

    def _warm_up(self, objective: Objective) -> None:
        kind = next(kind for kind in self.course.kinds if objective in kind.objectives)
        count = min(_WARM_UP_BATCHES, self.settings.steps or math.ceil(4 * self.settings.minutes))
        # No step has these numbers.
        numbers = progress.tracked(range(MOST_STEPS, MOST_STEPS + count), "Warming up the head", count)
        batches = (kind.train(number, self.settings.seed) for number in numbers)
        asked = [objective.asked(examples, self.model.encode(examples)) for examples in batches]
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
            if weight and (asked := objective.asked(examples, states)):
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
                figures |= scoring.score(objectives, self._dev(number))
        return figures

    def finish(self) -> None:
        """Ready the model for saving: fold the first task's embedding into the words."""
        self.model.has_head |= self._new_head
        if self.tasks is not None:
            with torch.no_grad():
                # A tied decoder's scores all move alike, to no effect.
                self.model.words.add_(self.tasks[0])

    def _encode(self, examples: Sequence[Example], kind: int) -> Tensor:
        return self.model.encode(examples, None if self.tasks is None else self.tasks[kind])

    def _dev(self, kind: int) -> Iterator[tuple[Sequence[Example], Tensor]]:
        """Encode held-out batches: as many as the settings say, or as suit the run's length."""
        length = self.settings.steps // 8 if self.settings.steps else round(self.settings.minutes)
        for number in range(self.settings.dev_batches or min(_MOST_DEV_BATCHES, max(2, length))):
            yield (examples := self.course.kinds[kind].dev(number)), self._encode(examples, kind)
