"""Parts of knowlink that need an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from knowlink.data.errors import KnowlinkError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f"pip install '.[{extra}]'"
        raise KnowlinkError(f"this needs {error.name}; in knowlink's source folder, run: {command}") from None
