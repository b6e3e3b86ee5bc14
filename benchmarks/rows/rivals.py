"""Start the peers of `peer.py`, and ask them to work."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rows import Bench, timed


class Rival(NamedTuple):
    """A peer's function in `peer.py`, the environment that it runs in, and what it cannot start without."""

    name: str
    function: str
    environment: str
    imports: str

    def python(self, bench: Bench) -> Path:
        """Return its interpreter."""
        return bench.environments / self.environment / "bin" / "python"

    def importing(self, bench: Bench) -> float:
        """Return the seconds of its imports: the least that a command built on it would take to start."""
        return timed(lambda: subprocess.run([self.python(bench), "-c", f"import {self.imports}"], check=True))

    @contextmanager
    def running(self, bench: Bench, set_name: str, kept: Path | None = None) -> Iterator[Callable[..., float]]:
        """Give what sends it a job and returns the seconds. What it builds stays in `kept`, or the bench's folder."""
        kept = kept or bench.kept / f"{self.function}-{set_name}"
        given = [
            Path(__file__).with_name("peer.py"),
            self.function,
            bench.tools,
            bench.data / "linking" / set_name,
            kept,
        ]
        # A kept index must meet the names in the order that it was built in.
        options = {"env": os.environ | {"PYTHONHASHSEED": "0"}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            (log := bench.scratch / "peer.log").open("w") as errors,
            subprocess.Popen([self.python(bench), "-B", *given], stderr=errors, text=True, **options) as process,
        ):

            def reply() -> str:
                return process.stdout.readline() or sys.exit(f"{self.name} failed:\n{log.read_text()[-2000:]}")

            def ask(**job: object) -> float:
                print(json.dumps(job, default=str), file=process.stdin, flush=True)
                return float(reply())

            reply()
            yield ask


SCISPACY = Rival("scispaCy", "scispacy", "scispacy", "scispacy.abbreviation, scispacy.candidate_generation")
GILDA = Rival("Gilda", "gilda", "scispacy", "gilda")
GILDA_DETECTING = Rival("Gilda", "gilda_detecting", "scispacy", "gilda.ner")
MEDCAT = Rival("MedCAT", "medcat", "medcat", "medcat.cat")
DENSE = Rival("sentence-transformers", "sentence_transformers", "sentence-transformers", "sentence_transformers")
