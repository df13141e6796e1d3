"""Writing a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_SYNC_EVERY = 0.01  # seconds


@contextmanager
def _syncing(descriptor: int) -> Iterator[None]:
    """Keep the disk busy while the block writes, so that little is left for the last sync."""
    done = threading.Event()
    errors: list[OSError] = []  # the system reports a failed write once, so the last sync would not see it

    def sync() -> None:
        try:
            while not done.wait(_SYNC_EVERY):
                os.fsync(descriptor)
        except OSError as error:
            errors.append(error)

    thread = threading.Thread(target=sync)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    for error in errors:
        raise error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes replace the file at `path` when the block ends without an error.

    A symlink is followed, an existing file keeps its mode, and a new one obeys the umask.
    """
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    # A pipe or a device must not be renamed over, and `open` refuses a folder, whether or not it exists.
    if not os.path.basename(path) or (old and not stat.S_ISREG(old.st_mode)):
        with open(path, "wb") as stream:
            yield stream
        return
    target = os.path.realpath(os.fsdecode(path))
    temporary = os.path.join(os.path.dirname(target), f".tracedmodule-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if old:
                os.chmod(temporary, stat.S_IMODE(old.st_mode))
            with _syncing(stream.fileno()):
                yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = os.fspath(path)
        raise
