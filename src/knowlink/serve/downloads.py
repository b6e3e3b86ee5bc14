"""Send documents as a file."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Literal

from fastapi.responses import StreamingResponse

from knowlink.data.documents import Document
from knowlink.formats import write_documents
from knowlink.formats.files import BUFFER

Format = Literal["jsonl", "csv", "pubtator", "bioc"]


def download(documents: Iterable[Document], stem: str, format: Format) -> StreamingResponse:
    """Write documents, and answer from a copy that has no name, so that a dropped download leaves no text behind."""
    name = f"{stem}.{'xml' if format == 'bioc' else format}"
    with tempfile.TemporaryDirectory() as scratch:
        write_documents(path := Path(scratch, name), documents, format=format)
        with path.open("rb") as written:
            shutil.copyfileobj(written, copy := tempfile.TemporaryFile())  # noqa: SIM115  (`_chunks` closes it)
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(_chunks(copy), headers=headers, media_type="application/octet-stream")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(BUFFER), b"")
