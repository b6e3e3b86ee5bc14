"""Put the service together."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from knowlink.data.errors import InputError, KnowlinkError
from knowlink.formats import DocumentSource, documents_in
from knowlink.link.linker import Linker
from knowlink.serve import api, bodies
from knowlink.serve.desk import Desk
from knowlink.serve.guards import OPENREFINE, Guard, Policy, refusal
from knowlink.serve.reconciliation import reconciling
from knowlink.serve.review import reviewing

SHORTEST_TOKEN = 16

_PAGE = Path(__file__).with_name("page")


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = InputError("; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    if not isinstance(error, HTTPException):
        # Any other error of ours says that the index cannot be used just now, as when its disk is full.
        error = HTTPException(422 if isinstance(error, InputError) else 503, str(error))
    return refusal(error)


def _origin(address: str) -> str:
    if not (origin := re.fullmatch(r"(https?://[\w.:\[\]-]+)/?", address.lower(), re.ASCII)):
        raise InputError(f"{address!r} is no origin; write it like http://refine.example.org:3333")
    return origin[1]


def create_app(
    linker: Linker,
    *,
    corpus: DocumentSource | None = None,
    read_only: bool = False,
    token: str | None = None,
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
    max_mb: int = 16,
    workers: int = 1,
) -> FastAPI:
    """Return the service as an ASGI application.

    Args:
        linker: The index to serve.
        corpus: Documents for the review page to open with. They are held in memory.
        read_only: Refuse every edit.
        token: What clients must send as `Authorization: Bearer TOKEN`.
        hosts: Names by which clients reach the service, besides those of loopback.
        origins: The addresses of further OpenRefines, besides one on port 3333 of the user's machine.
        max_mb: The largest request, in MiB.
        workers: How many processes link requests that come at once. Each has the index open.
    """
    if token is not None and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise InputError(f"a token needs at least {SHORTEST_TOKEN} characters, all ASCII and none a space")
    names, sites = frozenset(host.lower() for host in hosts), OPENREFINE.union(map(_origin, origins))
    policy, desk = Policy(token, names, sites, read_only, max_mb * 2**20), Desk(linker, read_only, workers)
    summary = "Link text to a knowledge base, and correct the links. Offsets count code points."
    app = FastAPIOffline(title="knowlink", summary=summary, version=version("knowlink"), redoc_url=None)
    app.state.policy = policy
    review = reviewing(desk, policy, list(documents_in(corpus)))
    for routes in api.linking(desk), api.editing(desk), reconciling(desk, policy), review:
        app.include_router(routes)
    app.add_api_route("/", lambda: FileResponse(_PAGE / "index.html"), include_in_schema=False)
    app.mount("/page", StaticFiles(directory=_PAGE))
    for kind in HTTPException, RequestValidationError, KnowlinkError:
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, policy)
    _complete_schema(app.openapi(), bool(token))
    return app


def _complete_schema(schema: dict[str, Any], has_token: bool) -> None:
    """Add what FastAPI cannot see to the schema, which the application keeps."""
    schema["components"] = {"schemas": bodies.components()}
    if has_token:
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
