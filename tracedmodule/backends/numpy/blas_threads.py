"""Keeps BLAS to one thread while our own threads call it, and gives the setting back afterwards.

The setting belongs to the whole process, and a product's last bits depend on it. So kernels that want one thread and
kernels that want BLAS's own threads take turns, and each gets the same bits whatever other threads are doing.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np

from tracedmodule.utils.threads import after_fork

P = ParamSpec("P")
T = TypeVar("T")

_OWN_THREADS = 1  # what `openblas_get_parallel` says of a build without OpenMP, whose setting holds for every thread
_HAS_TURN = ContextVar("has_turn", default=False)


class Setting(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], object]


@functools.cache
def setting() -> Setting | None:
    """The number of threads of NumPy's OpenBLAS. None for another BLAS, such as Accelerate or MKL."""
    # On Windows, a symbol is not found through the module that links to it.
    bundled = (Path(np.__file__).parents[1] / "numpy.libs").glob("*openblas*.dll")
    for path in (np._core._multiarray_umath.__file__, *bundled):  # type: ignore[attr-defined]
        library = ctypes.PyDLL(str(path))  # these calls are too short to repay releasing the GIL
        for prefix, suffix in itertools.product(("scipy_", ""), ("64_", "")):
            names = [
                f"{prefix}openblas_{name}{suffix}" for name in ("get_parallel", "get_num_threads", "set_num_threads")
            ]
            if hasattr(library, names[0]) and library[names[0]]() == _OWN_THREADS:
                return Setting(library[names[1]], library[names[2]])
    return None


class _Turns:
    """Lets any number of threads in together, if they want the same setting."""

    def __init__(self) -> None:
        self._original: int | None = None  # while it is not in force
        self.reset()

    def reset(self) -> None:
        self._queue, self._lock = threading.Lock(), threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self._inside: set[int] = set()
        self._single = False
        self._restore()

    def enter(self, single: bool) -> None:
        with self._queue, self._lock:  # one that waits holds the queue, so later ones cannot keep it out for ever
            while self._inside and self._single != single:
                self._emptied.wait()
            is_first = not self._inside
            self._inside.add(threading.get_ident())
            self._single = single
            if is_first and single and (blas := setting()) and (count := blas.get()) > 1:
                self._original = count
                blas.set(1)

    def leave(self) -> None:
        with self._lock:
            self._inside.discard(threading.get_ident())
            if self._original and not self._inside:
                self._restore()
            if self._queue.locked():
                self._emptied.notify()

    def _restore(self) -> None:
        if self._original and (blas := setting()):
            blas.set(self._original)
        self._original = None


_TURNS = _Turns()
after_fork(_TURNS.reset)


def has_turn() -> bool:
    """Whether this code runs inside one of the two functions below. The outermost one decides."""
    return _HAS_TURN.get()


def _in_turn(single: bool, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    if _HAS_TURN.get():
        return function(*args, **kwargs)
    token = _HAS_TURN.set(True)
    try:
        _TURNS.enter(single)
        return function(*args, **kwargs)
    finally:
        _TURNS.leave()
        _HAS_TURN.reset(token)


def on_one_thread(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, during which BLAS runs only on the thread that calls it."""
    return functools.partial(_in_turn, True, function)


def on_blas_threads(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, during which BLAS has the process's own setting."""
    return functools.partial(_in_turn, False, function)
