"""Fine-tuning, as a lesson for the one training loop."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from knowlink.data.arrays import Array
from knowlink.data.errors import InputError
from knowlink.inject.items import ID, Item
from knowlink.inject.tasks import metrics
from knowlink.inject.tuning.model import TaskModel
from knowlink.link.pipeline import batched
from knowlink.train.loop import Lesson, Step
from knowlink.train.tower import WORD_RATE, SeenWords, default_rate

_EPOCHS, _MOST_EPOCHS, _ENOUGH_STEPS = 5, 30, 300
_EXAMPLES_A_BATCH, _MOST_TOKENS, _MOST_TAGGED_TOKENS, _FEWEST_BATCHES = 16, 4096, 512, 4
_HEAD_RATE = 1e-3
# Batches hold examples of like length, but not always the same ones.
_JITTER = 0.05
_DEV_TOKENS = 20_000
_READING_COST = 0.3


class Finetuning(Lesson):
    """Trains a task model. With `dev`, it keeps the weights that score best on a sample of it.

    Args:
        scored: How many tokens are scored after training, for which time is kept.

    Attributes:
        tokens: How many an epoch reads, in so many `batches`.
    """

    def __init__(self, model: TaskModel, train: Sequence[Item], dev: Sequence[Item], scored: int) -> None:
        super().__init__()
        self.model, settings = model, model.settings
        self._lessons = [lesson for item in train for lesson in model.task.lessons(item)]
        if not self._lessons:
            raise InputError("no training example has any text to learn from")
        self._sizes = np.array([item.size for item, _ in self._lessons])
        self.tokens = int(self._sizes.sum())
        most = _MOST_TAGGED_TOKENS if model.task.by_word else _MOST_TOKENS
        usual = min(most, _EXAMPLES_A_BATCH * self._sizes.mean(), self.tokens / _FEWEST_BATCHES)
        self.batch_tokens = settings.batch_tokens or max(16, int(usual))
        self.batches = min(len(self._lessons), max(1, round(self.tokens / self.batch_tokens)))
        epochs = settings.epochs or min(_MOST_EPOCHS, max(_EPOCHS, math.ceil(_ENOUGH_STEPS / self.batches)))
        self.enough_steps = math.ceil(epochs * self.batches)

        shuffled = (dev[n] for n in np.random.default_rng(0).permutation(len(dev)).tolist())
        self._dev = next(batched(shuffled, lambda item: item.size, _DEV_TOKENS), [])
        self.keeps_best = bool(dev)
        scored += len(self.milestones(self.enough_steps)) * sum(item.size for item in self._dev)
        self.scoring_steps = _READING_COST * scored * self.batches / self.tokens
        seen = np.unique(np.concatenate([window[:, ID] for item in train for window in item.windows]))
        self.words = SeenWords(model.encoder.words, seen)
        self._epoch = lru_cache(1)(self._batches)
        for layer in model.encoder.modules() if settings.dropout else ():
            if isinstance(layer, nn.Dropout):
                layer.register_forward_hook(self._drop)

    def train(self, mode: bool = True) -> Finetuning:
        """Leave the encoder's own dropout off, since `_drop` stands in for it."""
        super().train(mode)
        self.model.encoder.eval()
        return self

    def _drop(self, layer: nn.Dropout, _inputs: Any, states: Tensor) -> Tensor:
        """Draw a byte for each state, eight at a time: torch's own dropout costs a quarter of a step on a CPU."""
        if not self.training or not (least := min(255, round(256 * layer.p))):
            return states
        draws = torch.empty(-(-states.numel() // 8), dtype=torch.int64, device=states.device).random_(-(2**63), None)
        kept = draws.view(torch.uint8)[: states.numel()].view(states.shape) >= least
        return states * kept.view(torch.uint8).to(states.dtype).mul_(256 / (256 - least))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Give the encoder its rate, and the words and everything new a higher one."""
        rate = self.model.settings.learning_rate or default_rate(self.model.encoder.width)
        old = {id(weight) for weight in self.model.encoder.whole.parameters()}
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        return [
            {"params": [weight for weight in trained if id(weight) in old], "lr": rate},
            {"params": [self.words.changes], "lr": WORD_RATE * rate},
            {"params": [weight for weight in trained if id(weight) not in old], "lr": max(rate, _HEAD_RATE)},
        ]

    def milestones(self, total: int) -> set[int]:
        """Evaluate only if there is dev data, and not in the first half, whose weights are seldom the best."""
        return {step for step in super().milestones(total) if 2 * step >= total} if self._dev else set()

    def forward(self, step: Step) -> Tensor:
        """Return the loss of the step's batch, in which an example counts the same whatever the batch's size."""
        epoch, number = divmod(step.number, self.batches)
        items, targets = zip(*(self._lessons[n] for n in self._epoch(step.seed, epoch)[number]), strict=True)
        loss = self.model.task.loss(self.model.read(items, self.words), targets)
        return loss if self.model.task.by_word else loss * len(items) * self.batches / len(self._lessons)

    def evaluate(self) -> dict[str, float]:
        """Score the sample of dev."""
        return {"score": metrics.figures(self.model.tallies(self._dev, self.words))[self.model.task.metric]}

    def finish(self) -> None:
        """Ready the model for use."""
        self.words.fold_into(self.model.encoder.words)
        self.eval()

    def _batches(self, seed: int, epoch: int) -> list[Array]:
        rng = np.random.default_rng([seed, epoch, 1])
        order = np.argsort(self._sizes * rng.uniform(1 - _JITTER, 1 + _JITTER, len(self._sizes)))
        numbers = np.arange(1, self.batches)
        cuts = np.cumsum(self._sizes[order]).searchsorted(numbers * self.tokens / self.batches)
        # Every batch has an example, even beside one that is longer than a batch.
        spare = np.clip(np.maximum.accumulate(cuts - numbers), 0, len(order) - self.batches)
        batches = np.split(order, spare + numbers)
        return [batches[n] for n in rng.permutation(self.batches)]
