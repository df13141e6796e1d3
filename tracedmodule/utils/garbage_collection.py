"""Keeping the garbage collector out of work on a whole model, and calling it when dropped models may pile up."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from tracedmodule.utils.threads import after_fork

COLLECT_ABOVE = 32 * 2**20  # bytes
_SMALL = 2**16  # a holder of less has so many objects for its bytes that the collector's own count does
_FEW, _MOST_UNSEEN = 5_000, 200_000  # objects

_pausing: set[int] = set()  # the threads that have disabled the collector
_uncollected: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()  # bytes, since the last collection
_unseen = (0, 0)  # a number of full collections, and how many objects `_skip_young_collections` has moved since then


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes objects by the Expr and no cycles to free, where each collection would walk them all."""
    if not gc.isenabled():  # perhaps by another thread, which may enable it at any moment
        yield
        return
    thread = threading.get_ident()
    _pausing.add(thread)
    try:
        gc.disable()
        yield
        _skip_young_collections()
    finally:
        gc.enable()
        _pausing.discard(thread)


def _skip_young_collections() -> None:
    """Move the new objects to the oldest generation at once. Two collections would walk them all only to do the same.

    The collector does not count them towards its next full collection, so no more go that way once many have.
    """
    global _unseen
    if (new := gc.get_count()[0]) < _FEW:
        return
    full = gc.get_stats()[-1]["collections"]
    earlier = _unseen[1] if _unseen[0] == full else 0
    if earlier < _MOST_UNSEEN and not gc.get_freeze_count():  # what the user has frozen must stay so
        _unseen = full, earlier + new
        gc.freeze()
        gc.unfreeze()


def _end_pauses_of_other_threads() -> None:
    if others := _pausing - {threading.get_ident()}:
        _pausing.difference_update(others)
        gc.enable()


after_fork(_end_pauses_of_other_threads)


def note_memory(holder: object, size: int) -> None:
    """Say that `holder`, which is part of a reference cycle, keeps `size` bytes alive."""
    if size >= _SMALL:
        _uncollected[holder] = size


def collect_if_worthwhile() -> None:
    """Call this before a large allocation. The collector counts objects, so it cannot know that a few are huge."""
    holders = [ref() for ref in _uncollected.keyrefs()]  # a snapshot, since other threads may be loading
    size = sum(_uncollected.get(holder, 0) for holder in holders if holder is not None)
    del holders
    if gc.isenabled() and size > COLLECT_ABOVE:
        _uncollected.clear()
        gc.collect()
