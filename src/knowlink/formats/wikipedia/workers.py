"""Parse batches of pages on every core, in order."""

import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import msgspec

from knowlink.data.errors import KnowlinkError
from knowlink.formats.wikipedia import wikitext
from knowlink.formats.wikipedia.wikitext import Article, Site

# One process unpacks and splits the dump, and cannot feed more.
_MOST_WORKERS = 6
_BATCHES_ALONE = 2


def parsed[T](batches: Iterable[tuple[T, list[str]]], site: Site) -> Iterator[tuple[T, list[Article]]]:
    """Parse each batch's texts. The workers are plain programs: `multiprocessing` would run the user's script again."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    batches, count, own = iter(batches), min(_MOST_WORKERS, cores), threading.local()
    for label, texts in islice(batches, _BATCHES_ALONE if count > 1 else None):
        yield label, [wikitext.parse(each, site) for each in texts]

    def ask(texts: list[str]) -> list[Article]:
        if not hasattr(own, "worker"):
            command = [sys.executable, "-P", wikitext.__file__]
            own.worker = workers.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            )
        own.worker.stdin.write(msgspec.json.encode([site, texts]) + b"\n")
        own.worker.stdin.flush()
        if not (answer := own.worker.stdout.readline()):
            raise KnowlinkError("a process that was reading the dump has stopped; is there enough memory?")
        return msgspec.json.decode(answer, type=list[Article])

    with ExitStack() as workers, ThreadPoolExecutor(count) as pool:
        waiting: deque[tuple[T, Future[list[Article]]]] = deque()
        for label, texts in batches:
            waiting.append((label, pool.submit(ask, texts)))
            if len(waiting) > 2 * count:
                yield waiting[0][0], waiting.popleft()[1].result()
        yield from ((label, future.result()) for label, future in waiting)
