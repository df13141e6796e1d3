"""Letting the current interpreter see which weights a module's code reads."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracedmodule.graph.module_base import Owner
from tracedmodule.ops import dispatch
from tracedmodule.utils.threads import after_fork, fork_safe_lock

_HOLDERS = (np.ndarray, list, tuple, dict)
_lock = fork_safe_lock()
_listeners: list[int] = []  # a thread for each open context


def _read(module: Owner, name: str) -> Any:
    value = object.__getattribute__(module, name)
    if isinstance(value, _HOLDERS) and object.__getattribute__(module, "__dict__").get(name) is value:
        return dispatch.current().read_member(module, name, value)
    return value


@contextmanager
def member_reads() -> Iterator[None]:
    """A context in which `Interpreter.read_member` is called. It slows every access, so it is not always on."""
    with _lock:
        if not _listeners:
            Owner.__getattribute__ = _read  # type: ignore[method-assign, assignment]
        _listeners.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(threading.get_ident())
            _unhook_if_unused()


def _unhook_if_unused() -> None:
    if not _listeners and "__getattribute__" in vars(Owner):
        del Owner.__getattribute__


def _forget_other_threads() -> None:
    _listeners[:] = [thread for thread in _listeners if thread == threading.get_ident()]
    _unhook_if_unused()


after_fork(_forget_other_threads)
