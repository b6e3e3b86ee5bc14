"""Where torch computes, and how."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from knowlink.train.settings import Precision


def best_device() -> str:
    """Choose CUDA if torch has it."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def autocast(precision: Precision, device: torch.device) -> AbstractContextManager[None]:
    """Compute in this precision. `auto` is bf16 unless that is only emulated, and so slower than fp32."""
    return torch.autocast(
        device.type, torch.bfloat16, _has_bf16(device) if precision == "auto" else precision == "bf16"
    )


@contextmanager
def reproducibly(device: torch.device) -> Iterator[None]:
    """Have a GPU add in a fixed order where it can, and warn where it cannot. A program's own such choice stands."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
