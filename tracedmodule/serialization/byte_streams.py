"""Paths, streams and bytes as one thing to read from, and errors that name it."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tracedmodule.errors import CorruptFileError, FormatError, TracedModuleError
from tracedmodule.graph.printer import printable
from tracedmodule.nn.weights import MappedFile
from tracedmodule.serialization import limits

File: TypeAlias = str | os.PathLike[str] | BinaryIO


def is_path(f: Any, method: str) -> bool:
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
    """The rest of a stream, from where it stands. One that cannot seek is read into memory."""

    def __init__(self, stream: Any, path: str | None) -> None:
        if not _can_seek(stream):
            stream, path = io.BytesIO(b"".join(iter(lambda s=stream: s.read(2**24), b""))), None  # type: ignore[misc]
        self._stream, self._path, self.position = stream, path, stream.tell()
        stream.seek(0, io.SEEK_END)
        self.size = max(0, stream.tell() - self.position)

    def _fill(self, buffer: memoryview, offset: int) -> None:
        self._stream.seek(self.position + offset)
        while buffer:
            piece = self._stream.read(min(len(buffer), 2**20))
            if not piece:
                raise CorruptFileError("it was cut short while it was being read")
            buffer[: len(piece)] = piece
            buffer = buffer[len(piece) :]

    def read(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes."""
        buffer = bytearray(max(0, min(length, self.size - offset)))
        self._fill(memoryview(buffer), offset)
        return bytes(buffer)

    def data(self, offset: int, length: int, mmap: bool) -> memoryview:
        """Writable, aligned memory with these bytes: the file's own pages if it is large and `mmap` allows."""
        if mmap and self._path is not None and self.size > limits.MAP_ABOVE:
            mapped = MappedFile.of(self._stream.fileno(), printable(self._path))
            if len(mapped) != self.size:
                raise CorruptFileError("it changed while it was being read")
            return memoryview(mapped)[offset : offset + length]
        buffer = np.empty(length, np.uint8).data
        self._fill(buffer, offset)
        return buffer

    def finish(self) -> None:
        self._stream.seek(0, io.SEEK_END)


@contextmanager
def naming(name: str, action: str) -> Iterator[None]:
    """Put the file's name in front of our errors."""
    try:
        yield
    except TracedModuleError as error:
        error.args = (f"cannot {action} {printable(name)}: {error}",)
        raise


def name_of(f: Any) -> str:
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "the stream"


@contextmanager
def opened(f: File) -> Iterator[Source]:
    """Read from a path or a stream. A stream is left open, at its end."""
    with naming(name_of(f), "load"), ExitStack() as stack:
        path = name_of(f) if is_path(f, "read") else None
        source = Source(f if path is None else stack.enter_context(open(path, "rb")), path)
        try:
            yield source
        finally:
            source.finish()
