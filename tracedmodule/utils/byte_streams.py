"""Paths, streams and bytes as one thing to read from, and errors that name it."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tracedmodule.errors import CorruptFileError, FormatError, TracedModuleError
from tracedmodule.utils.mapped_file import MappedFile, Read, can_map
from tracedmodule.utils.streams import stream_errors
from tracedmodule.utils.text import printable

File: TypeAlias = str | os.PathLike[str] | BinaryIO
MAP_ABOVE = 16 * 2**20  # bytes
_PIECE = 2**20


def is_path(f: object, method: str) -> bool:
    """Whether `f` is a path. Otherwise it must be a binary stream with this method."""
    if isinstance(f, str | os.PathLike):
        return True
    if isinstance(f, io.TextIOBase) or hasattr(f, "encoding"):
        raise FormatError(f"the stream is in text mode; open it with '{method[0]}b'")
    if not hasattr(f, method):
        hint = "; tm.loads reads bytes" if isinstance(f, bytes | bytearray | memoryview) else ""
        raise TypeError(f"expected a path or a binary stream, not a {type(f).__name__}{hint}")
    return False


def _can_seek(stream: Any) -> bool:
    try:
        return bool(stream.seekable())
    except AttributeError:  # a member of a streamed tar archive has the method, but it raises this too
        return False


class Source:
    """The rest of a stream, from where it stands. One that cannot seek is read into memory, as far as is needed."""

    def __init__(self, stream: Any, path: str | None) -> None:
        self._unread = None if _can_seek(stream) else stream
        self._stream: BinaryIO = stream if self._unread is None else io.BytesIO()
        self._path = path if self._unread is None else None
        self.position: int = self._stream.tell()
        self.is_mapped = False

    def _fetch(self, end: float) -> None:
        """Have the first `end` bytes of a stream that cannot seek, or all if it has fewer."""
        while self._unread is not None and (fetched := self._stream.seek(0, io.SEEK_END)) < end:
            if not self._stream.write(self._unread.read(int(min(end - fetched, _PIECE))) or b""):
                self._unread = None

    @cached_property
    def size(self) -> int:
        """This takes a pass over a stream that is compressed or cannot seek."""
        with stream_errors():
            self._fetch(math.inf)
            self._stream.seek(0, io.SEEK_END)
            return max(0, int(self._stream.tell()) - self.position)

    def _pieces(self, offset: int, length: int) -> Iterator[bytes]:
        with stream_errors():
            self._fetch(offset + length)
            self._stream.seek(self.position + offset)
            while length > 0 and (piece := self._stream.read(min(length, _PIECE))):
                length -= len(piece)
                yield piece

    def read(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes."""
        gathered = io.BytesIO()
        gathered.writelines(self._pieces(offset, length))
        return gathered.getvalue()

    def fill(self, buffer: memoryview, offset: int) -> None:
        for piece in self._pieces(offset, len(buffer)):
            buffer[: len(piece)] = piece
            buffer = buffer[len(piece) :]
        if buffer:
            raise CorruptFileError("it was cut short while it was being read")

    def data(self, offset: int, length: int, mmap: bool, is_intact: Callable[[Read], bool]) -> memoryview:
        """Writable, aligned memory with these bytes: the file's own pages if it is large and `mmap` allows."""
        if mmap and self._path is not None and self.size > MAP_ABOVE and can_map():
            mapped = MappedFile.of(self._stream.fileno(), printable(self._path), is_intact)
            if len(mapped) != self.size:
                raise CorruptFileError("it changed while it was being read")
            self.is_mapped = True
            return memoryview(mapped)[offset : offset + length]
        buffer = np.empty(length, np.uint8).data
        self.fill(buffer, offset)
        return buffer

    def finish(self) -> None:
        with stream_errors():
            self._stream.seek(self.position + self.size)

    def rewind(self) -> None:
        with suppress(Exception):  # the error that led here says more
            self._stream.seek(self.position)


@contextmanager
def naming(name: str, action: str) -> Iterator[None]:
    """Put the file's name in front of our errors."""
    try:
        yield
    except TracedModuleError as error:
        error.args = (f"cannot {action} {printable(name)}: {error}",)
        raise


def name_of(f: object) -> str:
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "the stream"


@contextmanager
def opened(f: File) -> Iterator[Source]:
    """Read from a path or a stream. A stream is left open: at its end, or after an error where it stood."""
    with naming(name_of(f), "load"), ExitStack() as stack:
        path = name_of(f) if is_path(f, "read") else None
        source = Source(f if path is None else stack.enter_context(open(path, "rb")), path)
        try:
            yield source
        except BaseException:
            source.rewind()
            raise
        source.finish()
