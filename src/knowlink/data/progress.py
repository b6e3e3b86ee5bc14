"""Progress of long work. The library only reports it; whoever watches decides how to show it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol


class Advance(Protocol):
    """Moves a task on by some items, perhaps with a note on how it is going."""

    def __call__(self, count: int, note: str = "") -> None: ...  # noqa: D102


def unwatched(count: int, note: str = "") -> None:
    """Advance a task that nobody watches."""


Watcher = Callable[[str, int | None], AbstractContextManager[Advance]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(watcher: Watcher) -> Iterator[None]:
    """Report each task that starts in this block to `watcher`, with its description and total."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def task(description: str | None, total: int | None = None) -> AbstractContextManager[Advance]:
    """Open a task, and give the function that advances it. A task with no description is not reported."""
    watcher = _watcher.get()
    return watcher(description, total) if watcher and description else nullcontext(unwatched)


def tracked[T](items: Iterable[T], description: str | None, total: int | None = None) -> Iterator[T]:
    """Yield the items as a task."""
    with task(description, total) as advance:
        for item in items:
            yield item
            advance(1)
