"""Writing a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tracedmodule.utils.threads import start_helpers

_SYNC_EVERY = 0.01  # seconds
_WAITS = (0.01, 0.03, 0.1, 0.3, 0.5, 1.0)  # seconds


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

    threads = start_helpers(sync)
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def _replace(temporary: str, target: str) -> None:
    """Windows refuses to replace a file that is open. A reader or a virus scanner soon closes it, so wait a little."""
    for wait in _WAITS if sys.platform == "win32" else ():
        try:
            return os.replace(temporary, target)
        except PermissionError:
            time.sleep(wait)
    try:
        os.replace(temporary, target)
    except PermissionError as error:
        error.add_note("The old file is unchanged. It may be read-only, or open in a program, which Windows forbids.")
        raise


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
        _replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = os.fspath(path)
        raise
