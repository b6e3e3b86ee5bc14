"""The one training loop: any lesson, on a CPU or on GPUs, in one process or several, resumable to the bit."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast_object_list

from knowlink.data import progress
from knowlink.data.errors import KnowlinkError
from knowlink.train import checkpoints, devices
from knowlink.train.checkpoints import Evaluation, Standing, Tensors
from knowlink.train.settings import Schedule

TIMED_STEPS = 12

_UNTIMED_STEPS = 2
_LEAST_WARM_UP, _WARM_UP_SHARE = 20, 0.03
_MOST_EVALUATIONS, _STEPS_AN_EVALUATION = 4, 150
_TIME_MARGIN = 0.92
_SECONDS_TO_SAVE = 12
_SECONDS_A_CHECKPOINT, _SECONDS_A_REPORT = 120, 30
_LARGEST_GRADIENT = 1.0

logger = logging.getLogger(__name__)


class Step(NamedTuple):
    """All that a batch may depend on. `total` is 0 while the first steps are being timed."""

    number: int
    total: int
    seed: int

    @property
    def rng(self) -> np.random.Generator:
        """A new generator that belongs to this step."""
        return np.random.default_rng([self.seed, self.number])


class Lesson(torch.nn.Module):  # type: ignore[misc]
    """A model with its batches and its loss, which `forward(step)` returns.

    Every process must return a loss whose gradients, averaged over the processes, are those of the whole batch.

    Attributes:
        memory: What training remembers besides the weights. It is saved with each checkpoint.
        enough_steps: After how many steps there is nothing more to gain from the data.
        slowdown: What the average step costs, as a multiple of what the first ones do.
        keeps_best: Whether the result is the checkpoint with the highest `score` on dev, or the last one.
        slack: How far a later checkpoint's score may fall short of the highest, for it to be kept instead.
        scoring_steps: What all its scoring costs, in steps. If None, it is scored before training, and that is timed.
        decay: Over what share of the steps, at the end, the learning rate falls to nothing.
    """

    keeps_best, slack, decay = True, 0.0, 1.0
    scoring_steps: float | None = None

    def __init__(self) -> None:
        super().__init__()
        self.memory: Tensors = {}
        self.enough_steps, self.slowdown = 1, 1.0

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's groups, each with its peak rate as `lr`."""
        raise NotImplementedError

    def begin(self) -> None:
        """Fill the memory of a new run."""

    def prepare(self, step: Step) -> None:
        """Do, without gradients, whatever must come before a step."""

    def evaluate(self) -> dict[str, float]:
        """Score the model on held-out data. A figure with a slash in its name is a detail, and is not logged."""
        raise NotImplementedError

    def milestones(self, total: int) -> set[int]:
        """Say after how many steps, of so many in all, to evaluate."""
        count = min(_MOST_EVALUATIONS, math.ceil(total / _STEPS_AN_EVALUATION))
        return {total * part // count for part in range(1, count + 1)}


def new_accelerator() -> Accelerator:
    """Use CUDA if there is any, and the other processes if a launcher started some."""
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)
    return Accelerator(cpu=devices.best_device() == "cpu", kwargs_handlers=[unused])


class Loop:
    """Trains a lesson, from the checkpoint if there is one, and leaves the weights to keep in it.

    `deadline` is when the schedule's minutes end, by `time.monotonic`.
    """

    def __init__(
        self, lesson: Lesson, schedule: Schedule, accelerator: Accelerator, checkpoint: Path, deadline: float
    ) -> None:
        self._lesson, self._schedule, self._accelerator = lesson.to(accelerator.device), schedule, accelerator
        self._checkpoint, self._deadline = checkpoint, deadline
        self._optimiser = torch.optim.AdamW(lesson.parameter_groups(), betas=(0.9, 0.99), fused=True)
        self._peaks = [group["lr"] for group in self._optimiser.param_groups]
        self._model = accelerator.prepare_model(lesson)
        self._weights = {name: weight for name, weight in lesson.named_parameters() if weight.requires_grad}
        self._best: Tensors = {}
        self._standing = Standing(total=schedule.steps or 0, slack=lesson.slack)

    def run(self) -> Standing:
        """Train to the end, and return the record of the run."""
        with devices.reproducibly(self._accelerator.device):
            if self._checkpoint.exists():
                self._resume()
            else:
                self._begin()
            if not self._standing.total:
                self._time_first_steps()
            self._train()
        self._lesson.load_state_dict(self._best, strict=False)
        return self._standing

    def _begin(self) -> None:
        with self._inference():
            self._lesson.begin()
        if self._lesson.scoring_steps is None:
            self._evaluate()

    def _train(self) -> None:
        standing = self._standing
        due = self._lesson.milestones(standing.total)
        saved = reported = time.monotonic()
        with progress.task("Training", standing.total) as advance:
            advance(standing.step)
            while standing.step < standing.total:
                self._step()
                if standing.step in due:
                    self._evaluate()
                note = f"loss {standing.loss:.3f}"
                if self._lesson.keeps_best and standing.evaluations:
                    note += f", best on dev {standing.best.figures['score']:.1f}"
                advance(1, note)
                if (now := time.monotonic()) - reported > _SECONDS_A_REPORT:
                    reported = now
                    logger.info("step %d of %d: %s", standing.step, standing.total, note)
                if standing.step in due or now - saved > _SECONDS_A_CHECKPOINT:
                    saved = now
                    self._save()

    def _time_first_steps(self) -> None:
        """Turn the time that is left into a number of steps, which a resumed run then keeps to."""
        enough, seconds = self._lesson.enough_steps, []
        for _ in progress.tracked(range(min(TIMED_STEPS, enough - 1)), "Timing the first steps"):
            started = time.monotonic()
            self._step()
            seconds.append(time.monotonic() - started)
            if time.monotonic() > self._deadline and self._accelerator.num_processes == 1:
                break
        pace = float(np.mean(seconds[_UNTIMED_STEPS:] or seconds or [1])) * self._lesson.slowdown
        left = _TIME_MARGIN * (self._deadline - time.monotonic()) - _SECONDS_TO_SAVE
        if (scoring := self._lesson.scoring_steps) is None:
            evaluations = len(self._lesson.milestones(min(enough, max(1, int(left / pace)))))
            scoring = evaluations * self._standing.evaluations[0].seconds / pace
        steps = int(left / pace - scoring)
        (self._standing.total,) = broadcast_object_list([min(enough, len(seconds) + max(1, steps))])
        self._save()

    def _step(self) -> None:
        standing = self._standing
        step = Step(standing.step, standing.total, self._schedule.seed)
        torch.manual_seed(int(step.rng.integers(2**62)) + self._accelerator.process_index)
        for group, peak in zip(self._optimiser.param_groups, self._peaks, strict=True):
            group["lr"] = peak * _rate(step, self._lesson.decay)
        with self._inference():
            self._lesson.prepare(step)
        with devices.autocast(self._schedule.precision, self._accelerator.device):
            loss = self._model(step)
        if not math.isfinite(value := loss.item()):
            raise KnowlinkError(f"the loss is not a number at step {step.number + 1}; try a lower learning rate")
        self._accelerator.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._weights.values(), _LARGEST_GRADIENT)
        self._optimiser.step()
        self._optimiser.zero_grad()
        standing.step += 1
        standing.loss += (value - standing.loss) / min(standing.step, 50)

    def _evaluate(self) -> None:
        standing, started = self._standing, time.monotonic()
        with self._inference(), progress.task("Scoring on dev"):
            figures = self._lesson.evaluate()
        standing.evaluations.append(Evaluation(standing.step, figures, round(time.monotonic() - started, 2)))
        shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items() if "/" not in name)
        logger.info("step %d on dev: %s", standing.step, shown)
        if self._lesson.keeps_best and standing.best.step == standing.step:
            self._best = {name: weight.detach().to("cpu", copy=True) for name, weight in self._weights.items()}

    @contextmanager
    def _inference(self) -> Iterator[None]:
        self._lesson.eval()
        with torch.no_grad(), devices.autocast(self._schedule.precision, self._accelerator.device):
            yield
        self._lesson.train()

    def _save(self) -> None:
        if self._accelerator.is_main_process:
            moments = self._optimiser.state_dict()["state"]
            flat = {f"{number}.{name}": value for number, each in moments.items() for name, value in each.items()}
            parts = {"weights": self._weights, "best": self._best, "memory": self._lesson.memory, "optimiser": flat}
            checkpoints.save(self._checkpoint, self._standing, parts)

    def _resume(self) -> None:
        self._standing, parts = checkpoints.load(self._checkpoint)
        logger.info("resuming at step %d of %d", self._standing.step, self._standing.total)
        self._lesson.load_state_dict(parts["weights"], strict=False)
        self._best = parts["best"]
        self._lesson.memory = {name: value.to(self._accelerator.device) for name, value in parts["memory"].items()}
        moments: dict[int, Tensors] = {}
        for key, value in parts["optimiser"].items():
            number, _, name = key.partition(".")
            moments.setdefault(int(number), {})[name] = value
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})


def _rate(step: Step, decay: float) -> float:
    """Rise to 1, and then fall in a straight line. The first steps rise alike whether or not the total is known."""
    if not step.total or step.number < TIMED_STEPS:
        return (step.number + 1) / _LEAST_WARM_UP
    warm_up = max(_LEAST_WARM_UP, _WARM_UP_SHARE * step.total)
    falling = max(decay * (step.total - warm_up), _LEAST_WARM_UP)
    return min((step.number + 1) / warm_up, 1, (step.total - step.number) / falling)
