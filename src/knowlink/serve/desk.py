"""Run requests on threads, and link those that wait together as one batch, which is several times as fast."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException

from knowlink.data.documents import Document
from knowlink.link.linker import Linker
from knowlink.link.pipeline import Options

T = TypeVar("T")

MOST_CANDIDATES = 100

_MOST_CANDIDATES_A_REPLY = 5_000_000
_CHARACTERS_A_FOUND_MENTION = 40
_BATCHES_AT_ONCE = 2
# A request that costs more than this goes alone, so that it holds up no small one.
_SMALL = 20_000
_REQUESTS_A_BATCH = 64


class _Request(NamedTuple):
    documents: list[Document]
    options: Options
    answer: asyncio.Future[list[Document]]


def _cost(documents: list[Document], options: Options) -> int:
    """Estimate how many candidates the answer will list. Reading the text costs as if it were full of mentions."""
    found = sum(len(each.text) // _CHARACTERS_A_FOUND_MENTION + len(each.mentions or ()) + 1 for each in documents)
    return found * max(options.candidates, Options().candidates)


class Desk:
    """A linker for an event loop. Edits, long jobs, small batches and look-ups each have threads of their own."""

    def __init__(self, linker: Linker, read_only: bool) -> None:
        self.linker, self._read_only = linker, read_only
        self._writer, self._long, self._short = (ThreadPoolExecutor(n) for n in (1, 1, _BATCHES_AT_ONCE))
        self._waiting: list[_Request] = []
        self._workers: set[asyncio.Task[None]] = set()

    async def edit(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Make an edit, which is on disk when this returns."""
        if self._read_only:
            raise HTTPException(403, "this service is read-only")
        return await asyncio.wrap_future(self._writer.submit(call, *arguments, **options))

    async def work(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Run a long job, after those before it."""
        return await asyncio.wrap_future(self._long.submit(call, *arguments, **options))

    async def link(self, documents: list[Document], options: Options) -> list[Document]:
        """Link documents against the index as it is now, or later."""
        if (cost := _cost(documents, options)) > _MOST_CANDIDATES_A_REPLY:
            raise HTTPException(413, "the answer would be too large; send less at once, or ask for fewer candidates")
        if cost > _SMALL or (options.exhaustive and len(documents) > 1):
            return await self.work(self._link, documents, options)
        self._waiting.append(request := _Request(documents, options, asyncio.get_running_loop().create_future()))
        if len(self._workers) < _BATCHES_AT_ONCE:
            self._workers.add(asyncio.create_task(self._serve()))
        return await request.answer

    def _link(self, documents: list[Document], options: Options) -> list[Document]:
        return list(self.linker.link_many(documents, **options._asdict()))

    async def _serve(self) -> None:
        try:
            while self._waiting:
                options = self._waiting[0].options
                batch = list(islice((each for each in self._waiting if each.options == options), _REQUESTS_A_BATCH))
                taken = set(map(id, batch))
                self._waiting = [each for each in self._waiting if id(each) not in taken]
                await self._answer(batch)
        finally:
            self._workers.discard(asyncio.current_task())

    async def _answer(self, batch: list[_Request]) -> None:
        documents = [document for request in batch for document in request.documents]
        try:
            linked = iter(await asyncio.wrap_future(self._short.submit(self._link, documents, batch[0].options)))
            outcomes = [partial(r.answer.set_result, list(islice(linked, len(r.documents)))) for r in batch]
        except Exception as error:
            if len(batch) > 1:
                # One request's fault must not fail the others.
                for request in batch:
                    await self._answer([request])
                return
            outcomes = [partial(batch[0].answer.set_exception, error)]
        for request, settle in zip(batch, outcomes, strict=True):
            if not request.answer.cancelled():
                settle()
