"""Locks that a fork does not leave held, and helper threads for a process that may have none to spare."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

_MOST_READERS = 8  # more would only wait for the memory
_locks: WeakSet[threading.RLock] = WeakSet()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock. In a forked child it is free, unless the thread that forked holds it."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_locks() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:  # its holder does not exist in this process
            lock._at_fork_reinit()  # type: ignore[attr-defined]


def after_fork(callback: Callable[[], None]) -> None:
    """Run `callback` in every forked child."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=callback)


after_fork(_free_locks)


def cpu_count() -> int:
    """The machine's cores, whether or not this process may use them all."""
    return os.cpu_count() or 1


def usable_cores() -> int:
    """How many threads may compute at once, by the process's CPU affinity and `OMP_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # a list is for nested levels
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def start_helpers(work: Callable[[], None], count: int = 1) -> list[threading.Thread]:
    """Up to `count` running threads. There are none in Pyodide, at a limit on processes, or while Python exits."""
    threads = []
    for _ in range(count):
        thread = threading.Thread(target=work, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            break
        threads.append(thread)
    return threads


@contextmanager
def started_meanwhile(work: Callable[[], None], count: int) -> Iterator[None]:
    """Other cores start on `work` while the block runs, and this thread then joins them.

    `work` takes items from one shared iterator, which has `count` of them.
    """
    threads = start_helpers(work, min(count, usable_cores(), _MOST_READERS) - 1)
    try:
        yield
    finally:
        work()
        for thread in threads:
            thread.join()
