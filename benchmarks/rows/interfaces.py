"""Link a file through each of knowlink's interfaces, with nothing cached, and return the seconds.

With `one_by_one`, each document waits for the answer to the last.
"""

import asyncio
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from knowlink import Linker, read_documents, write_documents
from rows import in_new_process, timed

COMMAND = [sys.executable, "-m", "knowlink"]
CLIENTS = 32


@contextmanager
def serving(index: Path) -> Iterator[tuple[subprocess.Popen, int]]:
    """Run the service, and give its process and port."""
    with tempfile.NamedTemporaryFile("r") as log, Path(log.name).open("w") as output:
        process = subprocess.Popen([*COMMAND, "serve", index, "--port", "0"], stderr=output)
        while not (port := re.search(r":(\d+)/reconcile", Path(log.name).read_text())):
            time.sleep(0.02)
        try:
            yield process, int(port[1])
        finally:
            process.kill()
            process.wait()


class Client:
    """One connection. A full HTTP library would take more of the machine than the service does."""

    def __init__(self, port: int) -> None:
        self._port, self._streams = port, None

    async def post(self, path: str, body: bytes) -> bytes:
        """Send a request, which must succeed."""
        reader, writer = self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(answer)
        return answer


async def post_all(port: int, path: str, bodies: Iterable[bytes], clients: int) -> None:
    """Share requests out among some clients."""

    async def post(client: Client, waiting: Iterator[bytes]) -> None:
        for body in waiting:
            await client.post(path, body)

    waiting = iter(bodies)
    await asyncio.gather(*(post(Client(port), waiting) for _ in range(clients)))


def as_doc(nlp: Any, record: dict) -> Any:
    """Make a spaCy document whose tokens end where the mentions do, if there are any."""
    from spacy.tokens import Doc

    if "mentions" not in record:
        return nlp.make_doc(record["text"])
    text, spans = record["text"], [(m["start"], m["end"]) for m in record["mentions"]]
    words = [text[a:b] for a, b in pairwise(sorted({0, len(text), *(edge for span in spans for edge in span)}))]
    doc = Doc(nlp.vocab, words, [False] * len(words))
    doc.spans["given"] = [doc.char_span(*span) for span in spans]
    return doc


def _python(index: Path, source: Path, target: Path, one_by_one: bool) -> float:
    with Linker.open(index) as linker:
        link = (lambda documents: map(linker.link, documents)) if one_by_one else linker.link_many
        return timed(lambda: write_documents(target, link(read_documents(source))))


def python(index: Path, source: Path, target: Path, one_by_one: bool = False) -> float:
    """From reading the file to writing the answers, in a new process that has the index open."""
    return in_new_process(_python, index, source, target, one_by_one)


def command(*arguments: object) -> float:
    """From the start of the process to its end."""
    return timed(lambda: subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True))


def http(index: Path, source: Path, one_by_one: bool = False) -> float:
    """A request for each document, to a new service, from clients on the same machine."""
    bodies = [document.to_json() for document in read_documents(source)]
    with serving(index) as (_, port):
        return timed(lambda: asyncio.run(post_all(port, "/link", bodies, 1 if one_by_one else CLIENTS)))


def _spacy(index: Path, source: Path, one_by_one: bool) -> float:
    import spacy

    nlp = spacy.blank("xx")
    nlp.max_length *= 10
    pipe = nlp.add_pipe("knowlink", config={"index": str(index), "spans_key": "given"})
    docs, _ = [as_doc(nlp, document.to_dict()) for document in read_documents(source)], pipe.linker
    return timed(lambda: deque(map(nlp, docs) if one_by_one else nlp.pipe(docs), 0))


def spacy(index: Path, source: Path, one_by_one: bool = False) -> float:
    """From tokenised documents to linked ones, in a new process that has the index open."""
    return in_new_process(_spacy, index, source, one_by_one)
