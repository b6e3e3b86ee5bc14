"""Open files and standard streams, compressed or not."""

import bz2
import errno
import gzip
import io
import lzma
import os
import re
import secrets
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, cast

from knowlink.data.errors import InputError

PathLike = str | os.PathLike[str]
STANDARD_STREAM = "-"
MAX_LINE_BYTES = 2**28
FREELY_UNPACKED, MAX_RATIO = 2**25, 500

BUFFER = 2**16
# What reading a file that is damaged or cut off may raise.
DAMAGE = OSError, EOFError, lzma.LZMAError, zlib.error
# These come from what is done with a file's content while it is open.
_FAILURES_TO_WRITE = errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_SIGNATURE = re.compile(rb"(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh\d(?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)")
_AFTER_LONE_RETURN = re.compile(rb"(?<=\r)(?!\n|\Z)")
_COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_path(value: object) -> bool:
    """Say whether a value names a file."""
    return isinstance(value, str | os.PathLike)


def as_path(path: PathLike) -> Path:
    """Make a `Path`, unless this is one: in a folder of short files, that takes as long as reading them."""
    return path if isinstance(path, Path) else Path(path)


def items_of(source: Any, records: tuple[type, ...] = ()) -> Iterable[Any]:
    """List what a source holds. A file or one of the `records` is a single item, and None is none."""
    return [source] if is_path(source) or isinstance(source, records) else () if source is None else source


def display_name(path: PathLike) -> str:
    """Return what messages and ids call this file, as a plain string even for a `File`."""
    return "<stdin>" if path == STANDARD_STREAM else str(os.fspath(path))


def bare_suffix(path: PathLike) -> str:
    """Return the suffix that tells the format, which is not that of the compression."""
    name = as_path(path)
    return (Path(name.stem).suffix if name.suffix.lower() in _COMPRESSORS else name.suffix).lower()


def is_compressed(path: PathLike) -> bool:
    """Say whether a file of this name is written compressed."""
    return Path(path).suffix.lower() in _COMPRESSORS


def is_replaceable(path: PathLike) -> bool:
    """Say whether a name stands for an ordinary file, or for none yet; not for a stream, a device or a folder."""
    return path != STANDARD_STREAM and (Path(path).is_file() or not Path(path).exists())


class _Unpacked(io.RawIOBase):
    """A compressed stream's content, which may be only so many times as large as what has been read of it."""

    def __init__(self, packed: IO[bytes], unpack: Callable[..., Any]) -> None:
        self._packed, self._taken, self._given = packed, 0, 0
        self._content = unpack(SimpleNamespace(read=self._take), "rb")

    def _take(self, size: int) -> bytes:
        self._taken += len(data := self._packed.read(size))
        return data

    def readinto(self, buffer: Any) -> int:
        self._given += (size := self._content.readinto(buffer))
        if self._given > FREELY_UNPACKED + MAX_RATIO * self._taken:
            raise OSError(f"it unpacks to over {MAX_RATIO} times its size, which is the limit; unpack it first")
        return size

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._packed.fileno()


@contextmanager
def reading(path: PathLike) -> Iterator[io.BufferedReader]:
    """Open a file, or `-` for standard input, unpacked if it is compressed. A failure to read it names it."""
    try:
        with ExitStack() as stack:
            opened = (
                sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(as_path(path).open("rb", BUFFER))
            )
            stream = cast(io.BufferedReader, opened)
            if packed := _SIGNATURE.match(stream.peek(10)):
                unpacked = _Unpacked(stream, _COMPRESSORS[f".{packed.lastgroup}"])
                stream = stack.enter_context(io.BufferedReader(unpacked, BUFFER))
            yield stream
    except DAMAGE as error:
        if getattr(error, "errno", None) in _FAILURES_TO_WRITE:
            raise
        raise InputError(getattr(error, "strerror", None) or str(error), display_name(path)) from None


def share_read(stream: IO[bytes]) -> float:
    """Say how much of a file has been read, as it lies on the disk; 0, for a pipe."""
    size = os.fstat(number := stream.fileno()).st_size
    return os.lseek(number, 0, os.SEEK_CUR) / size if size else 0


def decode(data: bytes, name: str, first_line: int = 1, errors: str = "strict") -> str:
    """Read UTF-8, with or without a byte-order mark."""
    try:
        return data.decode(errors=errors).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise InputError("this is not UTF-8 text; save the file as UTF-8", f"{name}:{line}") from None


def numbered_lines(
    stream: io.BufferedReader, name: str, errors: str = "strict", ends: bool = True
) -> Iterator[tuple[int, str]]:
    """Yield the lines, counting from 1, with or without their `ends`, which may be of any kind."""
    return chain.from_iterable(
        enumerate(lines if ends else map(str.rstrip, lines, repeat("\r\n")), first)
        for first, lines in _decoded_runs(stream, name, errors)
    )


def numbered_bytes(stream: io.BufferedReader, name: str) -> Iterator[tuple[int, bytes]]:
    """Yield the lines with their ends, not decoded."""
    return chain.from_iterable(enumerate(lines, first) for first, lines in _runs(stream, name))


def _decoded_runs(stream: io.BufferedReader, name: str, errors: str) -> Iterator[tuple[int, Iterable[str]]]:
    for first, lines in _runs(stream, name):
        try:
            texts = list(map(bytes.decode, lines))
        except UnicodeDecodeError:
            # The lines before the bad one are still to be used.
            yield first, map(decode, lines, repeat(name), count(first), repeat(errors))
        else:
            yield first, map(str.removeprefix, texts, repeat("\ufeff"))


def _runs(stream: io.BufferedReader, name: str) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the whole lines that have arrived, with the first one's number. None waits for a later one."""
    number = 1
    try:
        while line := stream.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes", f"{name}:{number}")
            # Only a file with no line feed at all ends its lines with a return.
            has_returns = number == 1 and not line.endswith(b"\n") and b"\r" in line
            lines = _AFTER_LONE_RETURN.split(line) if has_returns else [line]
            yield number, lines
            number += len(lines)
            if not (arrived := stream.peek(1)):
                return
            if size := arrived.rfind(b"\n", 0, MAX_LINE_BYTES) + 1:
                yield number, (lines := io.BytesIO(stream.read(size)).readlines())
                number += len(lines)
    except DAMAGE as error:
        raise InputError(f"cannot read on from here: {error}", f"{name}:{number}") from None


def protect(output: PathLike | None, used: Iterable[PathLike]) -> None:
    """Refuse to write over a file that is being used, or over one in a folder that is."""
    if output is None or output == STANDARD_STREAM or not (target := Path(output)).exists():
        return
    for path in map(Path, used):
        if target.is_file() and path.is_file() and target.samefile(path):
            raise InputError("this is the input too, which would be lost; write to another file", str(output))
        if path.is_dir() and target.resolve().is_relative_to(path.resolve()):
            raise InputError(f"this is a part of {path}; write to another file", str(output))


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """Open `-` for standard output, or a file that appears only once the block has finished."""
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    # A device or a named pipe cannot be replaced, and holds nothing to lose.
    direct = not is_replaceable(path)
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
