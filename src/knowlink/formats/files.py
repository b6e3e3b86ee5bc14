"""Open files and standard streams, compressed or not."""

import bz2
import gzip
import io
import lzma
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from knowlink.data.errors import InputError

PathLike = str | os.PathLike[str]
STANDARD_STREAM = "-"
MAX_LINE_BYTES = 2**28

_COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_path(value: object) -> bool:
    """Say whether a value names a file."""
    return isinstance(value, str | os.PathLike)


def items_of(source: Any, records: tuple[type, ...] = ()) -> Iterable[Any]:
    """List what a source holds. A file or one of the `records` is a single item, and None is none."""
    return [source] if is_path(source) or isinstance(source, records) else () if source is None else source


def display_name(path: PathLike) -> str:
    """Return what messages call this file."""
    return "<stdin>" if path == STANDARD_STREAM else os.fspath(path)


def bare_suffix(path: PathLike) -> str:
    """Return the suffix that tells the format, which is not that of the compression."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSORS else name.suffix


@contextmanager
def reading(path: PathLike) -> Iterator[io.BufferedReader]:
    """Open a file, or `-` for standard input, and turn a failure to read it into an error that names it."""
    try:
        if path == STANDARD_STREAM:
            yield cast(io.BufferedReader, sys.stdin.buffer)
        else:
            with _COMPRESSORS.get(Path(path).suffix.lower(), open)(path, "rb") as stream:
                yield stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or str(error), display_name(path)) from None


def decode(data: bytes, name: str, first_line: int = 1) -> str:
    """Read UTF-8, with or without a byte-order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise InputError("this is not UTF-8 text; save the file as UTF-8", f"{name}:{line}") from None


def numbered_lines(stream: IO[bytes], name: str) -> Iterator[tuple[int, str]]:
    """Yield the lines, with their ends, counting from 1."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES + 1), b""), 1):
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes", f"{name}:{number}")
        yield number, decode(line, name, number)


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """Open `-` for standard output, or a file that appears only once the block has finished."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    # A device or a named pipe cannot be replaced, and holds nothing to lose.
    direct = Path(path).exists() and not Path(path).is_file()
    target = Path(path) if direct else Path(path).resolve()
    draft = target if direct else target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    with ExitStack() as cleanup:
        try:
            file = cleanup.enter_context(draft.open("wb"))
        except OSError as error:
            raise InputError(f"cannot write here: {error.strerror}", os.fspath(path)) from None
        if not direct:
            cleanup.callback(draft.unlink, missing_ok=True)
            if target.exists():
                shutil.copymode(target, draft)
        compressor = _COMPRESSORS.get(Path(path).suffix.lower())
        with file, compressor(file, "wb") if compressor else file as stream:
            yield stream
        if not direct:
            draft.replace(target)
