"""Keep BLAS's own threads out of the way."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import numpy  # noqa: F401  (its BLAS must be loaded before it can be found)
from threadpoolctl import ThreadpoolController


class _SerialBlas:
    """Our matrices are too narrow for BLAS threads to help, and between calls they spin on the encoder's cores.

    The limit is the whole process's, so it holds from the first thread that enters to the last that leaves.
    """

    def __init__(self) -> None:
        self._controller, self._lock = ThreadpoolController(), Lock()
        self._limit, self._users = ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


serial_blas = _SerialBlas()


def _after_fork() -> None:
    """OpenMP's threads, which FAISS uses, do not survive a fork, and the child would wait for them for ever."""
    serial_blas.__init__()  # type: ignore[misc]
    if faiss := sys.modules.get("faiss"):
        faiss.omp_set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
