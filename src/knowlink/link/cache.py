"""A bounded cache of vectors, and of what is found for them."""

from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from threading import Lock
from typing import Generic, TypeVar

import numpy as np

from knowlink.data.arrays import Array

K = TypeVar("K", bound=Hashable)


class Cache(Generic[K]):
    """Keeps the newest arrays, all of one shape, up to a limit."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, Lock()
        self._codes: dict[K, Array] = {}

    def through(self, keys: Sequence[K], make: Callable[[list[K]], Array]) -> Array:
        """Stack the keys' arrays, making only those that are not kept."""
        found = {key: code for key in keys if (code := self._codes.get(key)) is not None}
        missing = [key for key in dict.fromkeys(keys) if key not in found]
        codes = make(missing)
        with self._lock:
            # Copies, so that one cached code does not keep its whole batch alive.
            self._codes.update(zip(missing[-self._limit :], map(np.copy, codes[-self._limit :]), strict=True))
            for key in list(islice(self._codes, max(0, len(self._codes) - self._limit))):
                del self._codes[key]
        if len(missing) == len(keys):
            return codes
        found.update(zip(missing, codes, strict=True))
        return np.array([found[key] for key in keys])
