"""A connection to Ray, and a way to run pieces of work on it."""

import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from knowlink.data.errors import KnowlinkError
from knowlink.data.extras import needing

LOCAL = "local"

# Ray reads these as it is imported.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
# The first keeps a node on loopback. Without the second, any user of the machine could run code on it.
_LOCALLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}


class Connection:
    """Joins the cluster at an address, or starts a `local` one. A program's own connection is used as it is."""

    def __init__(self, address: str) -> None:
        os.environ.update(_ALWAYS | dict(os.environ))
        if address == LOCAL and "ray" not in sys.modules:
            os.environ.update(_LOCALLY | {"RAY_AUTH_TOKEN": secrets.token_hex(32)})
        with needing("ray"):
            import ray
            import ray.data
        self._owned, self._scratch = not ray.is_initialized(), None
        if self._owned:
            options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
            if address == LOCAL:
                if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
                    raise KnowlinkError(
                        "Ray was imported already, too early to keep it on loopback; call ray.init first"
                    )
                # Ray spills the text that it carries to this folder.
                self._scratch = tempfile.mkdtemp(prefix="ray-")
                options |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": self._scratch}
            try:
                ray.init(address, **options)
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise KnowlinkError(f"cannot join Ray at {address}: {str(error).strip().splitlines()[0]}") from None
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)

    @staticmethod
    def count(resource: str) -> int:
        """Count the cluster's `CPU`s or `GPU`s, of which there must be one."""
        import ray

        if not (count := int(ray.cluster_resources().get(resource, 0))):
            raise KnowlinkError(f"the Ray cluster has no {resource}")
        return count

    @staticmethod
    def map(work: Callable[[bytes], bytes], pieces: list[bytes], resource: str) -> Iterator[bytes]:
        """Run a function on each piece through Ray Data, and yield each result once, in order."""
        import ray.data

        def run(row: dict[str, Any]) -> dict[str, Any]:
            return {"place": row["place"], "data": work(row["data"])}

        if not pieces:
            return
        rows = [{"place": place, "data": piece} for place, piece in enumerate(pieces)]
        blocks = ray.data.from_items(rows, override_num_blocks=len(rows))
        early, due = dict[int, bytes](), 0
        with failing():
            for row in blocks.map(run, num_gpus=int(resource == "GPU") or None).iter_rows():
                early[row["place"]] = row["data"]
                while due in early:
                    yield early.pop(due)
                    due += 1
        if due != len(pieces) or early:
            raise KnowlinkError(f"Ray returned {due:,} of {len(pieces):,} pieces of work")

    def close(self) -> None:
        """Leave the cluster, and stop a local one."""
        import ray

        if self._owned:
            ray.shutdown()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        self._owned = False


@contextmanager
def failing() -> Iterator[None]:
    """Turn a failure that Ray could not mend into one line."""
    import ray.exceptions

    try:
        yield
    except ray.exceptions.RayError as error:
        lines = [line for line in str(error).strip().splitlines() if line.strip()] or [type(error).__name__]
        cause = lines[-1 if isinstance(error, ray.exceptions.RayTaskError) else 0]
        raise KnowlinkError(f"the work on Ray failed: {cause}") from None
