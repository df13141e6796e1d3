"""Tensors that share memory, in a graph whose values never change. The NumPy tracer and ATen both use this model.

A `Memory` is one tensor and the views of it that are views for every input. A write through any of them gives the
tensor a new value in the graph, from which the others are computed again when they are next used.

Whether `reshape` and a few others copy depends on the input's sizes and layout. Each such result starts a Memory of
its own in the same `Family`, and a write to one Memory leaves the rest of the family unusable.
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

    __slots__ = ("constant", "frozen", "serial", "writes", "written_at")

    def __init__(self, *, constant: bool = False, frozen: str | None = None, serial: int | None = None) -> None:
        self.constant = constant
        self.serial = next(_serials) if serial is None else serial  # a younger Family has a higher one; a weight's is 0
        self.frozen = frozen  # why no traced value may be written here
        self.writes, self.written_at = 0, ""  # how many so far, and the user's line of the last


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

    __slots__ = ("crossed", "family", "pending", "whole", "writes")

    def __init__(self, family: Family, whole: Any) -> None:
        self.family, self.whole = family, whole
        self.writes = family.writes  # falls behind when another Memory of the family is written
        self.pending: list[tuple[View, Any]] = []  # writes through views, which nothing has needed yet
        self.crossed: list[Any] = []  # the scopes of the calls that both took and returned it

    def write(self, view: View | None, new: Any) -> None:
        self.writes = self.family.writes = self.family.writes + 1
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
