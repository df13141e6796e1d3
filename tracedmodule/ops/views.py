"""Tensors that share memory, in a graph whose values never change. The NumPy tracer and ATen both use this model.

A `Memory` is one tensor and the views of it that are views for every input. A write through any of them gives the
tensor a new value in the graph, from which the others are computed again when they are next used.

Whether `reshape` and a few others copy depends on the input's sizes and layout. Each such result starts a Memory of
its own in the same `Family`, and a write to one Memory leaves the rest of the family unusable, unless guards can say
that it was a copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.shaping import iota

_serials = itertools.count(1)


class Family:
    """The Memories that may overlap. A `constant` one holds nothing traced yet, so its real values are the truth."""

    __slots__ = ("constant", "followers", "frozen", "serial", "writers", "writes", "written_at")

    def __init__(self, *, constant: bool = False, frozen: str | None = None, serial: int | None = None) -> None:
        self.constant = constant
        self.serial = next(_serials) if serial is None else serial  # a younger Family has a higher one; a weight's is 0
        self.frozen = frozen  # why no traced value may be written here
        self.writes, self.written_at = 0, ""  # how many so far, and the user's line of the last
        self.writers: list[Memory] = []  # of each write, unless one was to an unknown Memory
        self.followers: list[Family] = []  # of results of cond or of a loop, which for some inputs lie in this family

    def count_write(self) -> None:
        """Leave all of its Memories behind, and those of its followers."""
        families = [self]
        for family in families:
            family.writes += 1
            families += [follower for follower in family.followers if follower not in families]


class View(NamedTuple):
    """How to get a view from the view `parent`, or from the whole tensor.

    `update(base, new)` is a short way to `put`, for a view that has one.
    """

    parent: View | None
    get: Callable[[Any], Any]
    update: Callable[[Any, Any], Any] | None = None

    def put(self, base: Any, new: Any) -> Any:
        """`base` after `new` is written to this view of it."""
        if self.update is not None:
            return self.update(base, new)
        shape = sizes.shape_of(base)
        places = self.get(F.reshape(iota(sizes.product(shape)), shape))
        return F.reshape(F.index_put(F.reshape(base, -1), [places], new), shape)


def lineage(view: View | None) -> list[View]:
    """The views that lead from the whole tensor to this one."""
    views = []
    while view is not None:
        views.append(view)
        view = view.parent
    return views[::-1]


class Memory:
    """One tensor. `whole` is a proxy, a Node or an array for all of it, but for the writes that are still `pending`."""

    __slots__ = ("assume_copy", "crossed", "family", "pending", "source", "whole", "writes")

    def __init__(self, family: Family, whole: Any) -> None:
        self.family, self.whole = family, whole
        self.writes = family.writes  # falls behind when another Memory of the family is written
        self.pending: list[tuple[View, Any]] = []  # writes through views, which nothing has needed yet
        self.crossed: list[Callable[[], None]] = []  # each marks as bypassed a call that took and returned it
        self.source: Memory | None = None  # the one that it is a view or a copy of, if a tracer knows
        self.assume_copy: Callable[[], None] | None = None  # adds the guards under which it is a copy

    def _ancestry(self) -> list[Memory]:
        memories = [self]
        while memories[-1].source is not None:
            memories.append(memories[-1].source)
        return memories

    def catch_up(self) -> bool:
        """Make this usable after writes to others of its family, if guards can put a copy between it and each."""
        own, guards = self._ancestry(), []
        for writer in dict.fromkeys(self.family.writers[self.writes :]):
            other = writer._ancestry()
            between = [memory for memory in (*other, *own) if (memory in own) != (memory in other)]
            copies = [memory.assume_copy for memory in between if memory.assume_copy]
            if own[-1] is not other[-1] or not copies:
                return False
            guards.append(copies[0])
        if len(self.family.writers) != self.family.writes:
            return False
        self.writes = self.family.writes
        for assume in guards:
            assume()
        return True

    def write(self, view: View | None, new: Any) -> None:
        self.family.count_write()
        self.writes = self.family.writes
        self.family.writers.append(self)
        if view is None:
            self.whole, self.pending = new, []
        else:
            self.pending.append((view, new))

    def base(self) -> Any:
        """`whole`, as the views take it."""
        return self.whole

    def read(self, view: View | None) -> Any:
        """What a view holds now. This records ops."""
        pending, self.pending = self.pending, []
        for written, new in pending:
            views, bases = lineage(written), [self.base()]
            for step in views[:-1]:
                bases.append(step.get(bases[-1]))
            for step, base in zip(reversed(views), reversed(bases), strict=True):
                new = step.put(base, new)
            self.whole = new
        value = self.base()
        for step in lineage(view):
            value = step.get(value)
        return value
