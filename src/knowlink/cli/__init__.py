"""The `knowlink` command."""

import gc
import io
import logging
import os
import signal
import sys

from knowlink.cli.commands import app
from knowlink.data.errors import KnowlinkError

_OBJECTS_A_COLLECTION = 50_000


def main() -> None:
    """Run the command. A failure that the user can put right is one line, and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    logging.basicConfig(format="knowlink: %(message)s")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Unwinding, as on Ctrl-C, removes unfinished files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Records are made by the million and form no cycles, so frequent collection only costs time.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        app()
    except (KnowlinkError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        sys.exit(f"knowlink: error: {' '.join(cause.splitlines())}")
