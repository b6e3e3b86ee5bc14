"""A bounded cache that is asked for many keys at once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from threading import Lock

import numpy as np

from knowlink.data.arrays import Array


class Cache[K: Hashable, V]:
    """Keeps the newest values, up to a limit."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, Lock()
        self._values: dict[K, V] = {}

    def through(self, keys: Sequence[K], make: Callable[[list[K]], Iterable[V]]) -> list[V]:
        """Return the keys' values, making only those that are not kept, each once."""
        values = list(map(self._values.get, keys))
        missing = list(dict.fromkeys([key for key, value in zip(keys, values, strict=True) if value is None]))
        made = dict(zip(missing, make(missing), strict=True)) if missing else {}
        with self._lock:
            self._values.update(made)
            for key in list(islice(self._values, max(0, len(self._values) - self._limit))):
                del self._values[key]
        return [made[key] if value is None else value for key, value in zip(keys, values, strict=True)]


def stacked[K: Hashable](cache: Cache[K, Array], keys: Sequence[K], make: Callable[[list[K]], Array]) -> Array:
    """Stack the keys' arrays, all of one shape."""
    # Copies, so that one cached array does not keep its whole batch alive.
    return np.array(cache.through(keys, lambda new: map(np.copy, make(new)))) if keys else make([])
