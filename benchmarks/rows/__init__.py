"""The rows of the speed benchmark. Each module's `rows(bench)` times one part of knowlink beside its peers."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

REPEATS = 3


class Bench(NamedTuple):
    """Where things are.

    Attributes:
        data: Holds the folders `linking`, `formats`, `graphs`, `pretraining`, `probes` and `tasks`.
        tools: Holds `score.py` and `peers.py`.
        kept: Keeps indexes and models between runs.
        scratch: Is deleted after the run.
        environments: Holds a virtual environment for each peer that cannot share knowlink's.
    """

    data: Path
    tools: Path
    kept: Path
    scratch: Path
    environments: Path


class Row(NamedTuple):
    """The seconds that knowlink and a peer take for the same `amount` of work, in a `unit` such as "mentions".

    With no unit, the seconds themselves are shown. `quality` is knowlink's score and the peer's, where there is one.
    """

    feature: str
    interface: str
    input: str
    amount: float
    unit: str
    seconds: float
    peer: str
    peer_seconds: float
    quality: tuple[float, float] | None = None

    @property
    def ratio(self) -> float:
        """How many times as fast knowlink is."""
        return self.peer_seconds / self.seconds


def timed(work: Callable[[], object]) -> float:
    """Return the seconds that some work takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best_of(*sides: Callable[[], float], repeats: int = REPEATS) -> list[float]:
    """Let the sides take turns, each returning its seconds, and give each one's least."""
    return [min(each) for each in zip(*([side() for side in sides] for _ in range(repeats)), strict=True)]


def in_new_process(function: Callable, *arguments: Any) -> Any:
    """Call a function where nothing is cached, and from where a child inherits no large peak of memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
