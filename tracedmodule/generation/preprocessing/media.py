"""What reading images and reading sounds have in common."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tracedmodule.graph.printer import printable


def is_file(source: object) -> bool:
    """Whether this is a file's path, its bytes or a binary stream."""
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(source, "read")


def name_of(source: object, otherwise: str) -> str:
    return printable(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else otherwise


@contextmanager
def opened(source: Any) -> Iterator[IO[bytes]]:
    """A stream that can seek. A string is always a path, and never an address to fetch."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb", buffering=0) as raw, io.BufferedReader(raw) as stream:
            raw.name = ""  # so that a library tells the format by the content alone
            yield stream if stream.seekable() else io.BytesIO(stream.read())
    else:
        yield io.BytesIO(source.read() if hasattr(source, "read") else source)
