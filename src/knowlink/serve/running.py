"""Run the service."""

import gc
import logging
import socket
from collections.abc import Iterable
from typing import Any

import uvicorn

from knowlink.data.errors import KnowlinkError
from knowlink.encode.encoder import THREADS
from knowlink.formats.files import PathLike
from knowlink.link.linker import Linker
from knowlink.serve.app import create_app
from knowlink.serve.guards import RECONCILE, is_loopback

_SECONDS_TO_FINISH = 30
_MOST_WORKERS = 4
_LARGE_BYTES = 2**31

logger = logging.getLogger(__name__)


def run_service(
    index: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    hosts: Iterable[str] = (),
    workers: int | None = None,
    **options: Any,
) -> None:
    """Serve an index until the process is told to stop. The other options are those of `create_app`.

    Any address but loopback needs a `token`, and so does a further name in `hosts`, since that means a proxy.
    By default there is a worker for each core, up to four; but only one for a large index, to spare memory.
    """
    hosts, local = list(hosts), is_loopback(host)
    if not token and not (local and all(map(is_loopback, hosts))):
        raise KnowlinkError("other machines could read and edit this index; set KNOWLINK_TOKEN to a long secret")
    own = [] if local else [host, socket.gethostname()]
    with Linker.open(index) as linker:
        is_large = sum(file.stat().st_size for file in linker.path.glob("rows-*")) > _LARGE_BYTES
        workers = workers or (1 if is_large else min(THREADS, _MOST_WORKERS))
        app = create_app(linker, token=token or None, hosts=[*hosts, *own], workers=workers, **options)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise KnowlinkError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        # From here on, the library's notes would be about what clients send, and may quote it.
        for handler in logging.getLogger().handlers:
            handler.addFilter(lambda record: not record.name.startswith(("knowlink.formats", "knowlink.data")))
        # What is made on first use would otherwise slow the first request, and every collection of garbage.
        linker.search("warm")
        gc.freeze()
        shown = socket.gethostname() if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
        address, key = f"http://{shown}:{listener.getsockname()[1]}", f"?key={app.state.policy.key}" if token else ""
        logger.info("the review page is at %s/", address)
        logger.info("the API is described at %s/docs", address)
        logger.info("OpenRefine takes %s%s%s", address, RECONCILE, key)
        # Uvicorn's own log would hold each query.
        settings = uvicorn.Config(
            app, access_log=False, log_config=None, server_header=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH
        )
        with listener:
            uvicorn.Server(settings).run([listener])
