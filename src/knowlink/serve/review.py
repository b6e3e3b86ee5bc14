"""The routes that only the review page needs."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import get_ident
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from msgspec.structs import replace

from knowlink.data.documents import Document, Mention
from knowlink.data.errors import InputError
from knowlink.formats import read_documents
from knowlink.formats.files import reading
from knowlink.link.doubts import Doubt
from knowlink.link.pipeline import Options
from knowlink.serve import bodies
from knowlink.serve.bodies import described, document_of, documents_of, parsed, reply
from knowlink.serve.desk import Desk
from knowlink.serve.downloads import Format, download
from knowlink.serve.guards import Policy

_QUEUE = 200
_MENTIONS_A_PROPOSAL = 20


class _Notes(logging.Handler):
    """Keeps what one thread logs, such as a reader's notes on what it left out."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._thread = get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.lines.append(record.getMessage())


@contextmanager
def _noting() -> Iterator[list[str]]:
    logging.getLogger("knowlink.formats").addHandler(notes := _Notes())
    try:
        yield notes.lines
    finally:
        logging.getLogger("knowlink.formats").removeHandler(notes)


def _read(data: bytes, name: str, most_bytes: int) -> dict[str, Any]:
    """Read a file's documents, in any of the formats. Only the suffixes of its name reach the disk."""
    too_large = HTTPException(413, f"a file may unpack to {most_bytes:,} bytes; see --corpus and --max-mb")
    suffixes = re.search(r"(\.[A-Za-z0-9]{1,10}){0,3}\Z", name)
    with tempfile.TemporaryDirectory() as scratch, _noting() as notes:
        (path := Path(scratch, f"file{suffixes[0] if suffixes else ''}")).write_bytes(data)
        documents, size = [], 0
        try:
            with reading(path) as stream:
                if len(stream.read(most_bytes + 1)) > most_bytes:
                    raise too_large
            for document in read_documents(path):
                # A plain text is named after its path, and two people's notes.txt are seldom one text.
                if document.id.startswith(str(path)):
                    document = replace(document, id=Document.from_text(document.text).id, extra={"file": name})
                documents.append(msgspec.Raw(_unlinked(document).to_json()))
                if (size := size + len(documents[-1])) > most_bytes:
                    raise too_large
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from None
        return {"documents": documents, "notes": [line.replace(str(path), name) for line in notes]}


def _unlinked(document: Document) -> Document:
    """Drop the answers of an earlier run, which the page would only carry about."""
    spans = document.mentions and [Mention(m.start, m.end, type=m.type) for m in document.mentions]
    return replace(document, mentions=spans)


def reviewing(desk: Desk, policy: Policy, corpus: list[Document]) -> APIRouter:
    """Return the routes. `corpus` is what the page opens with."""
    routes, linker = APIRouter(prefix="/review", tags=["Review page"]), desk.linker
    corpus = [_unlinked(document) for document in corpus]

    async def chosen(request: Request) -> list[Document]:
        records = await parsed(request, list[bodies.DocumentJson] | None)
        return corpus if records is None else documents_of(records)

    @routes.get("/start", **described())
    def start() -> Response:
        """Give the index's name, and the documents of `--corpus`."""
        documents = [msgspec.Raw(document.to_json()) for document in corpus]
        return reply({"name": linker.path.resolve().name, "read_only": policy.read_only, "documents": documents})

    @routes.post("/read", **described())
    async def read(request: Request, name: Annotated[str, Query(max_length=255)]) -> Response:
        """Read the documents of the file that is the request's body."""
        return reply(await desk.work(_read, await request.body(), name, policy.most_bytes))

    def with_labelled_spans(document: Document) -> Document:
        """Add the spans that have been marked since. Detection finds them by itself."""
        if document.mentions is None:
            return document
        spans = {(m.start, m.end): m for m in [*linker.labels(document), *document.mentions]}
        return _unlinked(replace(document, mentions=[spans[span] for span in sorted(spans)])).checked()

    def prepared(document: Document) -> tuple[Document, set[tuple[int, int]]]:
        # Files often number their documents from 1.
        if any(other.text != document.text for other in linker.documents(document.id)):
            document = replace(document, id=f"{document.id}-{Document.from_text(document.text).id}")
        return with_labelled_spans(document), {(m.start, m.end) for m in linker.labels(document)}

    @routes.post("/link", **described(bodies.DocumentJson))
    async def link(request: Request) -> Response:
        """Link a document with its labelled spans, which get `"labelled": true`, under an id that is free for it."""
        document, labelled = await run_in_threadpool(prepared, document_of(await parsed(request, bodies.DocumentJson)))
        (linked,) = await desk.link([document], Options())
        for mention in linked.mentions or ():
            mention.extra["labelled"] = (mention.start, mention.end) in labelled
        return reply(msgspec.Raw(linked.to_json(snippets=True)))

    @routes.post("/links", response_class=StreamingResponse, **described(list[bodies.DocumentJson] | None))
    async def links(request: Request, format: Format = "jsonl") -> Response:
        """Download every link of some documents. `null` stands for those of `--corpus`."""
        linked = linker.link_many(map(with_labelled_spans, await chosen(request)))
        return await desk.work(download, linked, "links", format)

    @routes.post("/doubts", **described(list[bodies.DocumentJson] | None, list[Doubt]))
    async def doubts(request: Request) -> Response:
        """List the mentions that are most worth labelling. `null` stands for the documents of `--corpus`."""
        return reply(await desk.work(linker.doubts, await chosen(request), count=_QUEUE))

    @routes.post("/discover", **described(list[bodies.DocumentJson] | None, list[bodies.EntityJson]))
    async def discover(request: Request) -> Response:
        """Propose entities for the mentions that have none. `null` stands for the documents of `--corpus`."""
        proposed = (await desk.work(linker.discover, await chosen(request), snippets=True))[:_QUEUE]
        for entity in proposed:
            entity.extra["count"] = len(entity.extra["mentions"])
            del entity.extra["mentions"][_MENTIONS_A_PROPOSAL:]
        return reply([entity.to_dict() for entity in proposed])

    return routes
