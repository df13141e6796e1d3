"""Helper threads that share one thread's work for a moment. The caller works too, so it needs none of them."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from tracedmodule.utils.threads import after_fork, start_helpers

T = TypeVar("T")
_IDLE = 2.0  # seconds after which a helper with nothing to do ends


class _Job(Generic[T]):
    """Items that any thread may take, each once."""

    def __init__(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        self.pending = deque((number, work, item) for number, item in enumerate(items))
        self.context = contextvars.copy_context()
        self.finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.errors: dict[int, Exception] = {}

    def work(self) -> None:
        while True:
            try:
                number, work, item = self.pending.popleft()
            except IndexError:
                return
            try:
                work(item)
            except Exception as error:
                self.errors[number] = error
            finally:
                del work, item  # the caller may free their arrays as soon as it hears
                self.finished.put(None)


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._invitations: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._helpers, self._counting = 0, threading.Lock()

    def invite(self, job: _Job[T], count: int) -> None:
        with self._counting:
            if self._helpers < count:
                self._helpers += len(start_helpers(self._help, count - self._helpers))
            for _ in range(min(count, self._helpers)):
                self._invitations.put(lambda: job.context.copy().run(job.work))

    def _help(self) -> None:
        while True:
            try:
                self._invitations.get(timeout=_IDLE)()
            except queue.Empty:
                with self._counting:
                    if self._invitations.empty():
                        self._helpers -= 1
                        return


_POOL = _Pool()
after_fork(_POOL.reset)


def for_each(work: Callable[[T], object], items: Sequence[T], threads: int) -> None:
    """Call `work` on each item, on at most this many threads, in the caller's context.

    If several items fail, the error is that of the earliest in `items`.
    """
    if min(threads, len(items)) < 2:
        for item in items:
            work(item)
        return
    job = _Job(work, items)
    try:
        _POOL.invite(job, min(threads, len(items)) - 1)
        job.work()
    finally:
        job.pending.clear()  # after Ctrl-C, the helpers stop too
    for _ in items:
        job.finished.get()
    if job.errors:
        raise job.errors[min(job.errors)]
