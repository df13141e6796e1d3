"""A file mapped into memory, which can tell whether it was written over."""

from __future__ import annotations

import mmap
import os
import sys
import time
from collections.abc import Callable

from tracedmodule.errors import CorruptFileError

Read = Callable[[int, int], bytes]  # from an offset and a length
_Status = tuple[int, int, int]
_SECOND = 10**9


def can_map() -> bool:
    """Windows cannot replace or delete a mapped file, so a model could not be saved over the file that it came from."""
    return sys.platform != "win32"


def _status(descriptor: int) -> _Status | None:
    """What any write changes. No program can set the last part, as `cp -p` sets the time of modification.

    None while the file system's clock, if it counts whole seconds, may not have moved since the last write.
    """
    status = os.fstat(descriptor)
    if status.st_ctime_ns % _SECOND == 0 and abs(time.time_ns() - status.st_ctime_ns) < 2 * _SECOND:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class MappedFile(mmap.mmap):
    """A file mapped copy-on-write. Writing over it would change the weights, or crash whatever reads them."""

    _name: str
    _descriptor: int
    _is_intact: Callable[[Read], bool]
    _verdict: tuple[_Status | None, bool]  # the latest status, and whether the file was intact then

    @classmethod
    def of(cls, descriptor: int, name: str, is_intact: Callable[[Read], bool]) -> MappedFile:
        """`is_intact(read)` says whether the file still has the bytes that matter."""
        status = _status(descriptor)
        mapped = cls(descriptor, 0, access=mmap.ACCESS_COPY)
        mapped._name, mapped._is_intact, mapped._verdict = name, is_intact, (status, True)
        mapped._descriptor = os.dup(descriptor)
        return mapped

    def check(self) -> None:
        """One system call, unless the status changed. Then the content decides, since `touch` and `chmod` do that."""
        status, (seen, intact) = _status(self._descriptor), self._verdict
        if status is None or status != seen:
            intact = self._is_intact(self._read)
            self._verdict = status, intact
        if not intact:
            raise CorruptFileError(
                f"{self._name} was overwritten while its weights were mapped. Load it again; to avoid this, "
                "replace such a file by renaming, as tm.save does, or load it with mmap=False"
            )

    def _read(self, offset: int, length: int) -> bytes:
        """From the file and not the map, which has the process's own writes and faults past a shortened file's end."""
        return os.pread(self._descriptor, length, offset)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "_descriptor"):
            close(self._descriptor)
