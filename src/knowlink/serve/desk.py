"""Run requests on threads, and link those that wait together as one batch, which is several times as fast."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from knowlink.data.documents import Document
from knowlink.link.linker import Linker
from knowlink.link.pipeline import Options
from knowlink.serve.helper import Helper, linked_json

MOST_CANDIDATES = 100

_MOST_CANDIDATES_A_REPLY = 5_000_000
_CHARACTERS_A_FOUND_MENTION = 40
# A request that costs more than this goes alone, so that it holds up no small one.
_SMALL = 20_000
_REQUESTS_A_BATCH = 64
_SECONDS_TO_LINGER = 0.002


class _Request(NamedTuple):
    documents: list[Document]
    manner: tuple[Options, bool]
    answer: asyncio.Future[list[bytes]]


def _is_long(documents: list[Document], options: Options) -> bool:
    """Judge by how many candidates the answer will list. Reading the text costs as if it were full of mentions."""
    found = sum(len(each.text) // _CHARACTERS_A_FOUND_MENTION + len(each.mentions or ()) + 1 for each in documents)
    if (cost := found * max(options.candidates, Options().candidates)) > _MOST_CANDIDATES_A_REPLY:
        raise HTTPException(413, "the answer would be too large; send less at once, or ask for fewer candidates")
    return cost > _SMALL or (options.exhaustive and len(documents) > 1)


class Desk:
    """A linker for an event loop. Edits, long jobs, small batches and look-ups each have threads of their own."""

    def __init__(self, linker: Linker, read_only: bool, workers: int) -> None:
        self.linker, self._read_only, self._workers = linker, read_only, workers
        self._writer, self._long, self._short = (ThreadPoolExecutor(n) for n in (1, 1, workers))
        helpers = [Helper(linker.path.resolve()) for _ in range(workers - 1)]
        for helper in helpers:
            helper.wait_until_ready()
        # None stands for this process, which is taken first.
        self._idle: list[Helper | None] = [*helpers, None]
        self._waiting: list[_Request] = []
        self._under_way = 0
        self._tasks: set[asyncio.Task[None]] = set()

    async def edit[T](self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Make an edit, which is on disk when this returns."""
        if self._read_only:
            raise HTTPException(403, "this service is read-only")
        return await asyncio.wrap_future(self._writer.submit(call, *arguments, **options))

    async def work[T](self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Run a long job, after those before it."""
        return await asyncio.wrap_future(self._long.submit(call, *arguments, **options))

    async def link(self, documents: list[Document], options: Options) -> list[Document]:
        """Link documents against the index as it is now, or later."""
        run = self.work if _is_long(documents, options) else run_in_threadpool
        return await run(lambda: list(self.linker.link_many(documents, **options._asdict())))

    async def link_to_json(self, documents: list[Document], options: Options, snippets: bool) -> list[bytes]:
        """Do the same together with other requests, and return each document's JSON."""
        if _is_long(documents, options):
            return await self.work(linked_json, self.linker, documents, options, snippets)
        request = _Request(documents, (options, snippets), asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._idle:
            self._tasks.add(task := asyncio.create_task(self._serve(self._idle.pop())))
            task.add_done_callback(self._tasks.discard)
        return await request.answer

    async def _serve(self, helper: Helper | None) -> None:
        try:
            while batch := self._next_batch():
                self._under_way += len(batch)
                outcomes = await asyncio.wrap_future(self._short.submit(self._outcomes, helper, batch))
                self._under_way -= len(batch)
                for request, outcome in zip(batch, outcomes, strict=True):
                    if not request.answer.cancelled():
                        failed = isinstance(outcome, Exception)
                        (request.answer.set_exception if failed else request.answer.set_result)(outcome)
                # Clients that have just been answered are about to ask again, and a fuller batch is cheaper.
                waiting = -1
                while len(batch) > 1 and waiting < len(self._waiting) < len(batch):
                    waiting = len(self._waiting)
                    await asyncio.sleep(_SECONDS_TO_LINGER)
        finally:
            if helper is None:
                self._idle.append(helper)
            elif helper.is_alive:
                self._idle.insert(0, helper)

    def _next_batch(self) -> list[_Request]:
        """Take the oldest request, and those like it up to one worker's share of all."""
        share = min(_REQUESTS_A_BATCH, -(-(len(self._waiting) + self._under_way) // self._workers))
        batch = list(islice((each for each in self._waiting if each.manner == self._waiting[0].manner), share))
        taken = set(map(id, batch))
        self._waiting = [each for each in self._waiting if id(each) not in taken]
        return batch

    def _outcomes(self, helper: Helper | None, batch: list[_Request]) -> list[Any]:
        """Return each request's answers, or its error."""
        given = [document for request in batch for document in request.documents], *batch[0].manner
        try:
            linked = iter((helper and helper.link(*given)) or linked_json(self.linker, *given))
        except Exception as error:
            # One request's fault must not fail the others.
            return [self._outcomes(None, [request])[0] for request in batch] if len(batch) > 1 else [error]
        return [list(islice(linked, len(request.documents))) for request in batch]
