"""Time the steps of training alone, in knowlink and in transformers: no loading, scoring or saving."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import transformers

from knowlink.train.loop import Loop
from rows import timed

NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


@contextmanager
def step_seconds() -> Iterator[list[float]]:
    """Record the seconds of each of knowlink's steps, which include building its batch."""
    seconds, step = [], Loop._step
    with patch.object(Loop, "_step", lambda loop: seconds.append(timed(lambda: step(loop)))):
        yield seconds


class _Clock(transformers.TrainerCallback):
    seconds = 0.0

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.seconds -= time.perf_counter()

    def on_step_end(self, *_: object, **__: object) -> None:
        self.seconds += time.perf_counter()


def trainer_seconds(model: Any, collator: Any, examples: list[dict], batch: int, scratch: Path) -> float:
    """Time an epoch of `Trainer` at its best: in batches of like length, whose building is not counted."""
    arguments = transformers.TrainingArguments(
        scratch / "trainer",
        per_device_train_batch_size=batch,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        save_strategy="no",
        disable_tqdm=True,
        dataloader_pin_memory=False,
        use_cpu=True,
    )
    ordered = sorted(examples, key=lambda each: len(each["input_ids"]))
    trainer = transformers.Trainer(model, arguments, collator, ordered, callbacks=[clock := _Clock()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return clock.seconds
