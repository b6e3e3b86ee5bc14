"""Parts of knowlink that need an extra."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from knowlink.data.errors import KnowlinkError


def install_command(extra: str) -> str:
    """Say how to add an extra. This very Python's pip finds knowlink installed, and fetches only what that needs."""
    return f'{sys.executable} -m pip install "knowlink[{extra}]"'


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise KnowlinkError(f"this needs {error.name}; run: {install_command(extra)}") from None
