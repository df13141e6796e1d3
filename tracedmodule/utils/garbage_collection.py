"""Keeping the garbage collector out of work on a whole model."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes objects by the Expr and no cycles to free, where each collection would walk them all."""
    if not gc.isenabled():  # perhaps by another thread, which may enable it at any moment
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
