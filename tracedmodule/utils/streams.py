"""Errors of streams that unpack or download what they give."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tracedmodule.errors import CorruptFileError, TracedModuleError


@contextmanager
def stream_errors() -> Iterator[None]:
    """gzip, lzma, zipfile, tarfile and http.client each have their own errors for data that is cut or damaged."""
    try:
        yield
    except (TracedModuleError, OSError, MemoryError, ValueError):  # the last is for a closed stream
        raise
    except Exception as error:
        raise CorruptFileError(f"its stream is cut short or damaged ({type(error).__name__}: {error})") from error
