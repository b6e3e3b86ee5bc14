"""A file or a folder that is being read: how the user wants it read, and what was left out of it or put right."""

import codecs
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import Any, Self

from knowlink.data.errors import InputError
from knowlink.formats.files import BUFFER, STANDARD_STREAM, PathLike, as_path, display_name, numbered_lines, reading

_PLACES_SHOWN = 5

logger = logging.getLogger(__name__)


class File(str):
    """A path with the way to read it. It can stand wherever a path can.

    Args:
        path: A file or a folder.
        format: The format's name, if it is not to follow from the file.
        columns: For a table, the heading or the number of some columns, by what they hold: `{"id": "Code"}`.
        lang: For a knowledge base, the one language to keep; for documents that name none, theirs.
        qids: For a MediaWiki dump, its `page_props` table or a Wikidata dump.
    """

    read_as: str | None
    columns: Mapping[str, str]
    lang: str | None
    qids: PathLike | None

    def __new__(  # noqa: D102
        cls,
        path: PathLike,
        format: str | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        lang: str | None = None,
        qids: PathLike | None = None,
    ) -> Self:
        file = super().__new__(cls, os.fspath(path))
        # A path that has options of its own keeps them.
        for name, value in {"read_as": format, "columns": columns or {}, "lang": lang, "qids": qids}.items():
            setattr(file, name, getattr(path, name, None) or value)
        return file


class Source:
    """An open file, or a folder. Its notes are logged once it has been read."""

    def __init__(self, file: File, path: Path, stream: BufferedReader | None, parent: Source | None) -> None:
        self.file, self.name, self.path, self._stream = file, display_name(file), path, stream
        # What a reader that only looked at the opening leaves for the one that reads on.
        self.resumed: Iterator[Any] | None = None
        self._counts: Counter[str] = parent._counts if parent else Counter()
        self._places: dict[str, list[str]] = parent._places if parent else defaultdict(list)

    @classmethod
    @contextmanager
    def open(cls, path: PathLike, parent: Source | None = None) -> Iterator[Self]:
        """Open a file, a folder or `-`. The notes of a file that is a part of a `parent` go to that."""
        file = File(path, columns=parent.file.columns, lang=parent.file.lang) if parent else File(path)
        place = as_path(path)
        with nullcontext() if file != STANDARD_STREAM and place.is_dir() else reading(path) as stream:
            yield (source := cls(file, place, stream, parent))
        for what, count in () if parent else source._counts.items():
            places = [each for each in source._places[what] if each]
            where = f" ({', '.join(places)}{', ...' * (count > len(places))})" if places else ""
            logger.warning("%s: %s: %s%s", source.name, what, f"{count:,}", where)

    @property
    def is_folder(self) -> bool:
        """Whether there is no stream."""
        return self._stream is None

    @property
    def stream(self) -> BufferedReader:
        """The bytes, no longer compressed."""
        if not self._stream:
            raise self.error("this is a folder, but its format is that of one file")
        return self._stream

    @cached_property
    def head(self) -> str:
        """The opening text, to judge the format by, with line feeds. XML may be in UTF-16."""
        data = self.stream.peek(BUFFER)[:BUFFER]
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig", "ignore")
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number, and the line without its end."""
        return numbered_lines(self.stream, self.name, ends=False)

    def at(self, line: int) -> str:
        """Name the file and one of its lines."""
        return f"{self.name}:{line}"

    def note(self, what: str, origin: str = "") -> None:
        """Count one more of the things that were left out or put right."""
        self._counts[what] += 1
        if self._counts[what] <= _PLACES_SHOWN:
            self._places[what].append(origin.replace(f"{self.name}:", "line ", 1) if origin[-1:].isdigit() else origin)

    def error(self, cause: str, line: int = 0) -> InputError:
        """Make an error that names the file, and the line if there is one."""
        return InputError(cause, self.at(line) if line else self.name)
