"""The Reconciliation Service API 0.2, by which OpenRefine matches a column against the index."""

import asyncio
from collections import defaultdict
from html import escape
from typing import Annotated, Any
from urllib.parse import parse_qs

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from knowlink.data.documents import Document, Mention
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.link.pipeline import Options
from knowlink.serve.api import known
from knowlink.serve.bodies import described, reply
from knowlink.serve.desk import MOST_CANDIDATES, Desk
from knowlink.serve.guards import RECONCILE, Policy

SURE = 0.9
MOST_QUERIES = 1000

_SUGGESTIONS = 10
_DEFAULT_TYPES = 50
_ALIASES_SHOWN = 12
_PREVIEW = """<!doctype html><meta charset="utf-8"><title>{name}</title>
<body style="font: 13px/1.4 system-ui, sans-serif; margin: 8px">
<b dir="auto">{name}</b> <small style="color: #555">{id} {types}</small>
<p dir="auto">{description}</p><p dir="auto" style="color: #555">{aliases}</p>"""
_FORM = {"type": "object", "properties": {"queries": {"type": "string"}}}

Prefix = Annotated[str, Query(max_length=1000)]
Cursor = Annotated[int, Query(ge=0, le=MOST_CANDIDATES)]


class _Property(msgspec.Struct):
    v: Any = None


class _Query(msgspec.Struct):
    """One cell. Clients send a number as it is, and an empty cell as null."""

    query: str | int | float | None = None
    type: str | list[str] | None = None
    type_strict: str | None = None
    limit: Annotated[float, msgspec.Meta(ge=0)] | None = None
    properties: list[_Property] | None = None

    @property
    def name(self) -> str:
        return "" if self.query is None else str(self.query).strip()

    @property
    def types(self) -> set[str]:
        return set([self.type] if isinstance(self.type, str) else self.type or ()) - {""}

    @property
    def count(self) -> int:
        return Options().candidates if self.limit is None else int(min(self.limit, MOST_CANDIDATES))

    def document(self) -> Document:
        """Make the row's other cells the name's context."""
        values = (v for each in self.properties or () for v in (each.v if isinstance(each.v, list) else [each.v]))
        texts = (value.get("name") if isinstance(value, dict) else value for value in values)
        return Document.of_name(self.name, ", ".join(str(text) for text in texts if text))

    def admits(self, entity: Entity) -> bool:
        holds = all if self.type_strict == "all" else any
        return not self.types or holds(kind in entity.types for kind in self.types)


def _type(name: str) -> dict[str, str]:
    return {"id": name, "name": name}


def _summary(entity: Entity, types_as: str) -> dict[str, Any]:
    summary = {"id": entity.id, "name": entity.name, types_as: [_type(kind) for kind in entity.types]}
    return summary | ({"description": entity.description} if entity.description else {})


def _match(query: _Query, mention: Mention, entities: dict[str, Entity]) -> object:
    """Return the linker's answer if it needs no person: it is sure, or has that very name and no rival."""
    cell, candidates = query.name.casefold(), (entities.get(each.entity) for each in mention.candidates)
    named = [each.id for each in candidates if each and cell in map(str.casefold, [each.name, *each.aliases])]
    # Among namesakes and with no context, the linker can only go by which is commoner.
    sure = (mention.probability or 0) >= SURE and (len(named) < 2 or bool(query.properties))
    unrivalled = named == [mention.entity] and all(each.score < 1 - SURE for each in mention.candidates[1:])
    return mention.entity if sure or unrivalled else None


def _result(query: _Query, mention: Mention | None, entities: dict[str, Entity]) -> list[dict[str, Any]]:
    """List a query's candidates with scores out of 100. A cell that holds an id offers that entity too."""
    scores = {candidate.entity: candidate.score for candidate in mention.candidates} if mention else {}
    sure = mention and _match(query, mention, entities)
    # A year or a count may be an id by accident, so only a name is ever matched without a person.
    if query.name in entities and not sure:
        scores = {query.name: 1.0} | {id: score for id, score in scores.items() if id != query.name}
    return [
        _summary(entities[id], "type") | {"score": round(100 * score, 3), "match": id == sure}
        for id, score in scores.items()
        if id in entities and query.admits(entities[id])
    ][: query.count]


async def _reconcile(desk: Desk, text: str) -> dict[str, Any]:
    try:
        queries = msgspec.json.decode(text, type=dict[str, _Query])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"`queries` is not a batch of queries: {error}") from None
    if len(queries) > MOST_QUERIES:
        raise HTTPException(413, f"a batch may have {MOST_QUERIES:,} queries")
    types, groups = await run_in_threadpool(lambda: set(desk.linker.types)), defaultdict(list)
    for key, query in queries.items():
        if query.name and (not query.types or query.types & types):
            count = max(query.count, Options().candidates)
            groups[Options(types=tuple(sorted(query.types & types)), candidates=count)].append(key)
    linked = await asyncio.gather(*(desk.link([queries[k].document() for k in keys], o) for o, keys in groups.items()))
    mentions = {
        key: mention
        for keys, documents in zip(groups.values(), linked, strict=True)
        for key, document in zip(keys, documents, strict=True)
        for mention in document.mentions or ()
    }
    ids = [*(queries[key].name for key in mentions), *(c.entity for m in mentions.values() for c in m.candidates)]
    entities = {entity.id: entity for entity in await run_in_threadpool(desk.linker.entities, ids)}
    return {key: {"result": _result(query, mentions.get(key), entities)} for key, query in queries.items()}


def reconciling(desk: Desk, policy: Policy) -> APIRouter:
    """Return the routes. None of them quotes labelled text."""
    routes, linker = APIRouter(prefix=RECONCILE, tags=["Reconciliation"]), desk.linker

    def manifest(request: Request) -> dict[str, Any]:
        base, key = f"{str(request.base_url).rstrip('/')}{RECONCILE}", f"?key={policy.key}" if policy.token else ""
        page = f"{base}/preview{key}{'&' if key else '?'}id={{{{id}}}}"
        return {
            "versions": ["0.2"],
            "name": f"knowlink: {linker.path.resolve().name}",
            "identifierSpace": f"{base}/preview?id=",
            "schemaSpace": f"{base}/schema",
            "defaultTypes": [_type(kind) for kind in linker.types[:_DEFAULT_TYPES]],
            "view": {"url": page},
            "preview": {"url": page, "width": 420, "height": 140},
            "suggest": {
                kind: {"service_url": base, "service_path": f"/suggest/{kind}{key}"}
                for kind in ("entity", "type", "property")
            },
        }

    @routes.get("", **described())
    async def ask(request: Request, queries: str | None = None) -> Response:
        """Give the manifest, or answer a batch of queries."""
        return reply(await (run_in_threadpool(manifest, request) if queries is None else _reconcile(desk, queries)))

    form = {"requestBody": {"content": {"application/x-www-form-urlencoded": {"schema": _FORM}}}}

    @routes.post("", responses=described()["responses"], openapi_extra=form)
    async def post(request: Request) -> Response:
        """Answer the batch of queries in the form's field `queries`."""
        fields = parse_qs(body := (await request.body()).decode(errors="replace"))
        if body and "queries" not in fields:
            raise InputError("send a form with the field `queries`")
        return await ask(request, fields["queries"][0] if body else request.query_params.get("queries"))

    @routes.get("/suggest/entity", **described())
    def suggest_entity(prefix: Prefix, cursor: Cursor = 0) -> Response:
        """Complete the name of an entity."""
        found = linker.search(prefix, count=cursor + _SUGGESTIONS)[cursor:]
        return reply({"result": [_summary(entity, "notable") for entity in found]})

    @routes.get("/suggest/type", **described())
    def suggest_type(prefix: Prefix, cursor: Cursor = 0) -> Response:
        """Complete the name of a type."""
        found = [_type(kind) for kind in linker.types if prefix.strip().casefold() in kind.casefold()]
        return reply({"result": found[cursor : cursor + _SUGGESTIONS]})

    @routes.get("/suggest/property", **described())
    def suggest_property() -> Response:
        """Offer the one property, since any other column serves as context."""
        return reply({"result": [{"id": "context", "name": "context"}]})

    @routes.get("/preview", response_class=HTMLResponse, **described())
    def preview(id: str) -> Response:
        """Show an entity as a small page."""
        entity = known(desk, id)
        texts = {"id": entity.id, "name": entity.name, "description": entity.description}
        texts |= {"types": ", ".join(entity.types), "aliases": "; ".join(entity.aliases[:_ALIASES_SHOWN])}
        rules = f"default-src 'none'; style-src 'unsafe-inline'; frame-ancestors {' '.join(sorted(policy.origins))}"
        page = _PREVIEW.format_map({name: escape(text) for name, text in texts.items()})
        return HTMLResponse(page, headers={"content-security-policy": rules})

    return routes
