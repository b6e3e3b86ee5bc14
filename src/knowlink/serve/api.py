"""The routes that link, look up and edit."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from knowlink.data.documents import Candidate, Document, Evidence, Mention
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.link.pipeline import Options
from knowlink.link.store.records import Changes
from knowlink.serve import bodies
from knowlink.serve.bodies import described, document_of, documents_of, parsed, reply
from knowlink.serve.desk import MOST_CANDIDATES, Desk
from knowlink.serve.downloads import Format, download

Count = Annotated[int, Query(ge=1, le=MOST_CANDIDATES)]
Types = Annotated[list[str] | None, Query(alias="type", description="Only entities of this type. Repeatable.")]
Snippets = Annotated[bool, Query(description="Quote labelled text.")]

_LINK_OPTIONS = "detect", "exhaustive", "type", "candidates", "snippets"


def linking(desk: Desk) -> APIRouter:
    """Return the routes that only read."""
    routes, linker = APIRouter(tags=["Link and look up"]), desk.linker

    @routes.post("/link", **described(bodies.Documents, bodies.Documents))
    async def link(
        request: Request,
        detect: bool = False,
        exhaustive: bool = False,
        types: Types = None,
        candidates: Count = 10,
        snippets: Snippets = False,
    ) -> Response:
        """Link a document, or an array of them. The mentions of one without `mentions` are detected."""
        if unknown := request.query_params.keys() - _LINK_OPTIONS:
            raise InputError(f"there is no option {min(unknown)!r}; choose from {', '.join(_LINK_OPTIONS)}")
        body = await parsed(request, bodies.Documents)
        documents = documents_of(body) if isinstance(body, list) else [document_of(body)]
        options = Options(detect, exhaustive, tuple(types or ()), candidates)
        records = list(map(msgspec.Raw, await desk.link_to_json(documents, options, snippets)))
        return reply(records if isinstance(body, list) else records[0])

    @routes.get("/entities", **described(gives=list[bodies.EntityJson]))
    def search(q: Annotated[str, Query(max_length=1000)], types: Types = None, limit: Count = 10) -> Response:
        """Find entities by their id, the start of a name, or a like name."""
        return reply([entity.to_dict() for entity in linker.search(q, types=types, count=limit)])

    @routes.get("/entities/{id:path}", **described(gives=bodies.Shown))
    def entity(
        id: str, limit: Count = 20, skip: Annotated[int, Query(ge=0, lt=2**31)] = 0, snippets: Snippets = False
    ) -> Response:
        """Show an entity with its labelled mentions, the newest first."""
        mentions = linker.mentions(id, count=limit, skip=skip)
        return reply(bodies.Shown(known(desk, id).to_dict(), [m if snippets else m.unquoted() for m in mentions]))

    def named(document: Document) -> Document:
        """Give labels their entities' names, which a spreadsheet takes from the candidates."""
        names = {e.id: e.name for e in linker.entities(id for m in document.mentions or () for id in m.ids)}
        for mention in document.mentions or ():
            mention.candidates = [Candidate(id, names[id], 1, Evidence("name")) for id in mention.ids if id in names]
        return document

    @routes.get("/labels", response_class=StreamingResponse, **described())
    async def labels(format: Format = "jsonl") -> Response:
        """Download the labelled documents, as a corpus or a spreadsheet."""
        documents = linker.documents()
        return await desk.work(download, map(named, documents) if format == "csv" else documents, "labels", format)

    @routes.get("/info", **described())
    def info() -> Response:
        """Show the index's settings and sizes."""
        return reply(linker.info())

    @routes.get("/health", **described())
    def health() -> Response:
        """Say that the index can be read. This needs no token."""
        return reply({"status": "ok", "generation": linker.generation})

    return routes


def editing(desk: Desk) -> APIRouter:
    """Return the routes that edit."""
    routes, linker = APIRouter(tags=["Edit"]), desk.linker

    @routes.post("/label", **described(bodies.Label, Changes))
    async def label(request: Request) -> Response:
        """Say which of the index's entities a span refers to."""
        body = await parsed(request, bodies.Label)
        document = document_of(body.document)

        def label_known() -> Changes:
            for id in Mention(body.start, body.end, body.entity).ids:
                known(desk, id)
            return linker.label(document, body.start, body.end, body.entity)

        return reply(await desk.edit(label_known))

    @routes.post("/unlabel", **described(bodies.Retraction, Changes))
    async def unlabel(request: Request) -> Response:
        """Take back a span's label, and bring back the one that it replaced."""
        body = await parsed(request, bodies.Retraction)
        document = document_of(body.document)

        def unlabel_expected() -> Changes:
            for each in linker.labels(document) if body.entity is not msgspec.UNSET else ():
                if (each.start, each.end) == (body.start, body.end) and each.entity != body.entity:
                    raise HTTPException(409, "someone has labelled that span again since, so its label stays")
            return linker.unlabel(document, body.start, body.end)

        return reply(await desk.edit(unlabel_expected))

    @routes.post("/add", **described(bodies.Addition, Changes))
    async def add(request: Request) -> Response:
        """Add entities and labelled documents, all or none. An entity replaces the one with its id."""
        body = await parsed(request, bodies.Addition)
        entities = [Entity.from_dict(record, f"entities[{place}]") for place, record in enumerate(body.entities)]
        documents = documents_of(body.documents)
        return reply(await desk.edit(linker.add, entities, documents, replace=body.replace, new_ids=body.new_ids))

    @routes.post("/remove", **described(bodies.Removal, Changes))
    async def remove(request: Request) -> Response:
        """Remove entities and documents, each with its labels."""
        body = await parsed(request, bodies.Removal)
        return reply(await desk.edit(linker.remove, body.entities, body.documents))

    @routes.post("/entities", **described(bodies.EntityJson, Changes))
    async def create(request: Request) -> Response:
        """Add an entity, unless its id is taken."""
        entity = Entity.from_dict(await parsed(request, bodies.EntityJson))

        def add_new() -> Changes:
            for other in linker.entities(entity.id):
                raise HTTPException(409, f"the id {entity.id!r} is that of {other.name!r}; choose another")
            return linker.add([entity])

        return reply(await desk.edit(add_new))

    return routes


def known(desk: Desk, id: str) -> Entity:
    """Return an entity, or refuse with 404."""
    if not (found := desk.linker.entities(id)):
        raise HTTPException(404, f"the index has no entity {id!r}")
    return found[0]
