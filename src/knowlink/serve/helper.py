"""A further process that links for the service, since one process's Python can use only one core.

It reads batches from its standard input, and so ends when the service does, however that ends.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from knowlink.data.documents import Document
from knowlink.link.linker import Linker
from knowlink.link.pipeline import Options


def linked_json(linker: Linker, documents: list[Document], options: Options, snippets: bool) -> list[bytes]:
    """Return each document's answer."""
    return [document.to_json(snippets) for document in linker.link_many(documents, **options._asdict())]


def _send(stream: IO[bytes], value: object) -> None:
    stream.write(len(data := msgspec.msgpack.encode(value)).to_bytes(8) + data)
    stream.flush()


def _receive(stream: IO[bytes]) -> bytes:
    return stream.read(int.from_bytes(stream.read(8)))


class Helper:
    """Starts the process, and speaks for it."""

    def __init__(self, index: Path) -> None:
        # What it might print of a fault could quote a document.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen([sys.executable, "-P", "-m", __name__, index], **streams)  # type: ignore[call-overload]

    def wait_until_ready(self) -> None:
        """Return once it has opened the index, or has failed to."""
        self.link([Document.of_name("warm")], Options(), False)

    @property
    def is_alive(self) -> bool:
        """Whether it can be asked."""
        return self._process.poll() is None

    def link(self, documents: list[Document], options: Options, snippets: bool) -> list[bytes] | None:
        """Return what `linked_json` does, or None if that fails for any reason."""
        with suppress(OSError, msgspec.DecodeError):
            _send(self._process.stdin, ([document.to_json() for document in documents], options, snippets))
            return msgspec.msgpack.decode(_receive(self._process.stdout))
        return None


def _main() -> None:
    with Linker.open(sys.argv[1]) as linker:
        while batch := _receive(sys.stdin.buffer):
            records, options, snippets = msgspec.msgpack.decode(batch, type=tuple[list[bytes], Options, bool])
            answers = None
            # The service then links the batch itself, and meets the error there.
            with suppress(Exception):
                documents = [Document.from_dict(msgspec.json.decode(record)) for record in records]
                answers = linked_json(linker, documents, options, snippets)
            _send(sys.stdout.buffer, answers)


if __name__ == "__main__":
    _main()
