"""A run's whole state, as one safetensors file that is replaced whole."""

from collections import defaultdict
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from knowlink.data.errors import KnowlinkError

Tensors = dict[str, torch.Tensor]


class Evaluation(msgspec.Struct):
    """The figures on dev after some steps, and how long they took to get."""

    step: int
    figures: dict[str, float]
    seconds: float


class Standing(msgspec.Struct):
    """How far a run has come. `loss` is a running mean, and `slack` the lesson's."""

    step: int = 0
    total: int = 0
    loss: float = 0.0
    evaluations: list[Evaluation] = []
    slack: float = 0.0

    @property
    def best(self) -> Evaluation:
        """The latest evaluation that beats the first and is within `slack` of the highest; or the earliest highest."""
        highest = max(self.evaluations, key=lambda evaluation: evaluation.figures["score"])
        floor = max(highest.figures["score"] - self.slack, self.evaluations[0].figures["score"])
        return next((each for each in reversed(self.evaluations) if each.figures["score"] > floor), highest)


def save(path: Path, standing: Standing, parts: dict[str, Tensors]) -> None:
    """Write a checkpoint."""
    flat = {f"{part}/{name}": value.detach().contiguous() for part in parts for name, value in parts[part].items()}
    draft = path.with_suffix(".part")
    try:
        save_file(flat, draft, {"standing": msgspec.json.encode(standing).decode()})
    except SafetensorError as error:
        raise KnowlinkError(f"{path}: cannot write the checkpoint: {error}") from None
    draft.replace(path)


def load(path: Path) -> tuple[Standing, dict[str, Tensors]]:
    """Read a checkpoint."""
    parts: dict[str, Tensors] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118  (it is no mapping)
                part, _, name = key.partition("/")
                parts[part][name] = file.get_tensor(key).clone()
            return msgspec.json.decode(file.metadata()["standing"], type=Standing), parts
    except SafetensorError as error:
        raise KnowlinkError(f"{path}: the checkpoint is damaged ({error}); delete it to start again") from None
