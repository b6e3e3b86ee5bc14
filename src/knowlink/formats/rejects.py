"""Set bad records aside in a file, instead of stopping a long job at the first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike

logger = logging.getLogger(__name__)


@dataclass
class Rejects:
    """Where bad records go, and how many have."""

    stream: IO[bytes]
    count: int = 0


_current: ContextVar[Rejects | None] = ContextVar("rejects", default=None)


@contextmanager
def rejecting(path: PathLike) -> Iterator[Rejects]:
    """Within the block, skip bad records, and write each to a file as a line of JSON: its `error` and the `record`."""
    # It is written as it goes, since it may hold the reason why the job then fails.
    with Path(path).open("wb", buffering=0) as stream:
        token = _current.set(rejects := Rejects(stream))
        try:
            yield rejects
        finally:
            _current.reset(token)
            logger.warning("records rejected: %s, which are in %s", f"{rejects.count:,}", path)


def reject(error: InputError, record: object) -> None:
    """Set a record aside, as it was written or as it was parsed; or raise its error if none may be."""
    if not (rejects := _current.get()):
        raise error
    line = record if isinstance(record, bytes) else msgspec.json.encode(record)
    text = line.decode(errors="backslashreplace").rstrip("\r\n")
    rejects.stream.write(msgspec.json.encode({"error": str(error), "record": text}) + b"\n")
    rejects.count += 1
