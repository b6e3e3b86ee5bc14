"""What stands between the network and the routes: who may ask, for how much, and what is logged."""

import asyncio
import hmac
import ipaddress
import logging
import time
import traceback
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

RECONCILE = "/reconcile"
OPENREFINE = frozenset({"http://127.0.0.1:3333", "http://localhost:3333"})
MOST_REQUESTS = 256

_LARGEST_BODIES_AT_ONCE = 4
_SECONDS_TO_SEND = 60
# These hold nothing of the index.
_PUBLIC = "/", "/health", "/docs", "/openapi.json"
_PUBLIC_FOLDERS = "/page/", "/static-offline-docs/"
_HEADERS = {
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
}
# Swagger UI needs inline code.
_DOCS_POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"

logger = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    """Say whether a name or an address stands for this machine alone."""
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def refusal(error: HTTPException) -> Response:
    """Give every error one shape."""
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


@dataclass(frozen=True)
class Policy:
    """Who may ask for what. `hosts` are names besides loopback's, and `origins` the sites that may reconcile."""

    token: str | None
    hosts: frozenset[str]
    origins: frozenset[str]
    read_only: bool
    most_bytes: int

    @property
    def key(self) -> str:
        """What stands for the token in OpenRefine, which keeps it in addresses. It opens only reconciliation."""
        return hmac.new(self.token.encode(), b"reconcile", "sha256").hexdigest()[:32] if self.token else ""

    def check(self, scope: Scope, headers: Headers) -> None:
        """Refuse a foreign name, another site's request, or a stranger."""
        path, host, origin = scope["path"], headers.get("host", ""), headers.get("origin")
        if not self._knows(host):
            raise HTTPException(403, "this service does not go by that name; see --allow-host")
        reconciling = path == RECONCILE or path.startswith(f"{RECONCILE}/")
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        foreign |= origin is not None and origin.partition("://")[2] != host
        opens_page = scope["method"] == "GET" and headers.get("sec-fetch-mode") == "navigate"
        if foreign and not opens_page and not (reconciling and origin in self.origins):
            raise HTTPException(403, "requests from other sites are refused; for OpenRefine, see --allow-origin")
        if not self.token or path in _PUBLIC or path.startswith(_PUBLIC_FOLDERS):
            return
        if reconciling and _same(QueryParams(scope["query_string"]).get("key", ""), self.key):
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not _same(token.strip(), self.token):
            raise HTTPException(401, "send the header 'Authorization: Bearer TOKEN'", {"www-authenticate": "Bearer"})

    def _knows(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        # Another site can point a name of its own here, but it cannot pass for an address.
        return is_loopback(name) or name in self.hosts or bool(self.token and _address(name))


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())


class Guard:
    """Applies a policy, sheds load, and logs each request without anything that its sender wrote."""

    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app, self._policy = app, policy
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, headers = time.perf_counter(), 0, Headers(scope=scope)

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, given = message["status"], MutableHeaders(scope=message)
                if scope["path"] == "/docs":
                    given["content-security-policy"] = _DOCS_POLICY
                for name, value in _HEADERS.items():
                    given.setdefault(name, value)
                if scope["path"].startswith(RECONCILE) and headers.get("origin") in self._policy.origins:
                    given["access-control-allow-origin"] = headers["origin"]
            await send(message)

        try:
            self._policy.check(scope, headers)
            await self._admit(scope, headers, receive, marked)
        except HTTPException as error:
            await refusal(error)(scope, receive, marked)
        except Exception as error:
            # An error's own message may quote a document.
            logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            if not status:
                await refusal(HTTPException(500, "the service failed; its log says where"))(scope, receive, marked)
        route, elapsed = getattr(scope.get("route"), "path", "-"), 1000 * (time.perf_counter() - started)
        level = logging.DEBUG if status == 200 and route in ("-", "/health") else logging.INFO
        return logger.log(level, "%s %s %d %.0f ms", scope["method"], route, status, elapsed)

    async def _admit(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        most = self._policy.most_bytes
        too_large = HTTPException(413, f"a request may have {most:,} bytes; send less at once, or see --max-mb")
        busy = HTTPException(503, "the service is busy; try again", {"retry-after": "1"})
        if int(headers.get("content-length", 0)) > most:
            raise too_large
        if self._requests >= MOST_REQUESTS and scope["path"] != "/health":
            raise busy
        body, more = bytearray(), True
        self._requests += 1
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND):
                while more:
                    if (message := await receive())["type"] == "http.disconnect":
                        return
                    body += (part := message.get("body", b""))
                    self._bytes += len(part)
                    more = message.get("more_body", False)
                    if len(body) > most:
                        raise too_large
                    if part and self._bytes > _LARGEST_BODIES_AT_ONCE * most:
                        raise busy
            unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, send)
        except TimeoutError:
            raise HTTPException(408, f"a request must arrive within {_SECONDS_TO_SEND} seconds") from None
        finally:
            self._requests -= 1
            self._bytes -= len(body)
