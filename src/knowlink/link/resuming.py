"""Link into a file, as a job that can be run again from where it stopped."""

import logging
import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import msgspec
from xxhash import xxh3_128

from knowlink.data import progress
from knowlink.data.documents import Document
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.formats import write_documents
from knowlink.formats.files import is_compressed
from knowlink.link.pipeline import Link
from knowlink.link.store.database import NO_ROOM
from knowlink.link.store.edit import delete
from knowlink.link.store.folder import only_job

# A job that stops sooner than this leaves nothing behind.
SECONDS_BETWEEN_MARKS = 1.0

logger = logging.getLogger(__name__)


class _Refusal(KnowlinkError):
    """An interrupted job cannot be resumed."""


class _Mark(msgspec.Struct):
    """How far a job has come: so many documents, with this hash, whose answers take so many bytes, with that hash."""

    index: int
    options: str
    documents: int
    input: str
    size: int
    output: str


def link_into(
    output: Path,
    format: str,
    snippets: bool,
    documents: Iterator[Document],
    link: Link,
    job: tuple[int, str],
    restart: bool,
) -> int:
    """Write the answers, and return how many. `job` is a hash of the index, and the options."""
    work = (target := output.resolve()).with_name(f".{target.name}.unfinished")
    if not target.parent.is_dir():
        raise InputError("cannot write here: there is no such folder", str(output))
    with only_job(work, f"{output}: another job is writing this"):
        if restart or not (work / "mark").exists():
            delete(work)
        work.mkdir(mode=0o700, exist_ok=True)
        try:
            with (work / "answers").open("a+b") as answers:
                count = _Job(work, answers, output, job).run(documents, link, snippets)
        except BaseException as error:
            if not (work / "mark").exists():
                delete(work)
            elif not isinstance(error, _Refusal):
                logger.warning("the finished answers are kept in %s; the same command goes on from there", work)
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise KnowlinkError(f"{output}: {error.strerror}") from None
            raise
        if format == "jsonl" and not is_compressed(output):
            if target.exists():
                shutil.copymode(target, work / "answers")
            (work / "answers").replace(target)
        else:
            with (work / "answers").open("rb") as lines:
                write_documents(output, (Document.from_dict(msgspec.json.decode(x)) for x in lines), snippets, format)
        delete(work)
    return count


class _Job:
    def __init__(self, work: Path, answers: IO[bytes], output: Path, job: tuple[int, str]) -> None:
        self._work, self._answers, self._name, self._job = work, answers, output, job
        self._input, self._output, self._count, self._size = xxh3_128(), xxh3_128(), 0, 0

    def run(self, documents: Iterator[Document], link: Link, snippets: bool) -> int:
        marked = self._resume(documents)
        asked: deque[bytes] = deque()

        def noted() -> Iterator[Document]:
            for document in documents:
                asked.append(document.to_json())
                yield document

        due = time.monotonic() + SECONDS_BETWEEN_MARKS
        try:
            for linked in progress.tracked(link(noted()), "Linking"):
                self._answers.write(line := linked.to_json(snippets) + b"\n")
                self._input.update(asked.popleft())
                self._output.update(line)
                self._count, self._size = self._count + 1, self._size + len(line)
                if time.monotonic() >= due:
                    self._mark()
                    marked, due = True, time.monotonic() + SECONDS_BETWEEN_MARKS
        except InputError:
            if marked:
                self._mark()
            raise
        self._sync()
        return self._count

    def _resume(self, documents: Iterator[Document]) -> bool:
        """Pass over what an earlier run has finished, which must be as it was then."""
        if not (self._work / "mark").exists():
            return False
        try:
            mark = msgspec.json.decode((self._work / "mark").read_bytes(), type=_Mark)
        except msgspec.DecodeError:
            raise self._refusal("its notes are damaged") from None
        if mark.index != self._job[0]:
            raise self._refusal("the index has changed since")
        if mark.options != self._job[1]:
            raise self._refusal(f"it had other options: {mark.options}")
        for document in progress.tracked(islice(documents, mark.documents), "Resuming", mark.documents):
            self._input.update(document.to_json())
        if self._input.hexdigest() != mark.input:
            raise self._refusal(f"the input's first {mark.documents:,} documents have changed since")
        self._answers.truncate(mark.size)
        self._answers.seek(0)
        for line in self._answers:
            self._output.update(line)
        if self._output.hexdigest() != mark.output:
            raise self._refusal("its answers are damaged")
        logger.warning("resuming after %s documents", f"{mark.documents:,}")
        self._count, self._size = mark.documents, mark.size
        return True

    def _refusal(self, cause: str) -> KnowlinkError:
        return _Refusal(f"{self._name}: an earlier job was interrupted, but {cause}; --overwrite starts anew")

    def _sync(self) -> None:
        self._answers.flush()
        os.fsync(self._answers.fileno())

    def _mark(self) -> None:
        self._sync()
        mark = _Mark(*self._job, self._count, self._input.hexdigest(), self._size, self._output.hexdigest())
        (self._work / "next").write_bytes(msgspec.json.encode(mark))
        (self._work / "next").replace(self._work / "mark")
