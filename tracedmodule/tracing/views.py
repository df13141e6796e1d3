"""Arrays that share memory, in a graph whose values never change.

A `Memory` is one array and the views that NumPy makes of it for every input. A write through any of them gives the
array a new value in the graph, from which the others are computed again when they are next used.

Whether `reshape` and a few others copy depends on the input's sizes and layout. Each such result starts a Memory of
its own in the same `Family`, and a write to one Memory leaves the rest of the family unusable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import numpy_api, sizes
from tracedmodule.ops.numpy_api.values import steps

BARE_ARRAY = (
    "the model writes a traced value into an array that the trace cannot follow. Compute a new value "
    "(`y = y + x`, not `y += x`), or make the array inside the model, with np.zeros or np.array"
)
# The functions, methods and attributes whose result is a view for every input if it is one for the example.
_ALWAYS_VIEWS = (
    "__getitem__ T mT transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip flipud fliplr "
    "rot90 atleast_1d atleast_2d atleast_3d split array_split vsplit hsplit dsplit unstack diagonal diag broadcast_to "
    "sliding_window_view"
)
ALWAYS_VIEWS = frozenset(_ALWAYS_VIEWS.split())
RESHAPES = frozenset({"reshape", "ravel"})
VIEW_OP = "an op whose kernel is free to copy or not"
_MAY_COPY = RESHAPES | {VIEW_OP, "ascontiguousarray", "asfortranarray", "broadcast_arrays"}
_C_ORDER = frozenset({"zeros", "ones", "empty", "full", "arange", "flatten", "ndarray.copy"})


def method_label(name: str) -> str:
    """What an array's method is called here. `x.copy()` gives C order, where `np.copy` keeps the layout."""
    return "ndarray.copy" if name == "copy" else name


def may_copy(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether this call copies its array for some inputs and not for others."""
    if name in ("asarray", "asanyarray") or (name in ("array", "astype") and not kwargs.get("copy", True)):
        return "order" in kwargs or len(args) > 2
    return name in _MAY_COPY


def leaves_order_alone(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call takes its default memory order."""
    return "order" not in kwargs and not any(type(arg) is str and arg in "FAK" for arg in args)


def makes_c_order(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether this call's new array is in C order for every input."""
    return name in _C_ORDER and leaves_order_alone(args, kwargs)


def owner(array: Any) -> Any:
    """The object whose memory an array lies in."""
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


class Family:
    """The Memories that may overlap. A `constant` one holds nothing traced yet, so its real values are the truth."""

    __slots__ = ("constant", "frozen", "writes", "written_at")

    def __init__(self, *, constant: bool = False, frozen: str | None = None) -> None:
        self.constant = constant
        self.frozen = frozen  # why no traced value may be written here
        self.writes, self.written_at = 0, ""  # how many so far, and the user's line of the last


class View(NamedTuple):
    """How to get a view from the view `parent`, or from the whole array. `key` is that of an indexing."""

    parent: View | None
    get: Callable[[Any], Any]
    key: tuple[Any, ...] | None = None

    def put(self, base: Any, new: Any) -> Any:
        """`base` after `new` is written to this view of it."""
        if self.key is not None:
            return numpy_api.updated(base, self.key[0], new)
        shape = sizes.shape_of(base)
        places = self.get(F.reshape(steps(sizes.product(shape)), shape))
        return F.reshape(F.index_put(F.reshape(base, -1), [places], new), shape)


def _lineage(view: View | None) -> list[View]:
    """The views that lead from the whole array to this one."""
    views = []
    while view is not None:
        views.append(view)
        view = view.parent
    return views[::-1]


class Memory:
    """One array. `whole` stands for all of it, but for the writes still `pending`, which nothing has needed yet."""

    __slots__ = ("c_order", "crossed", "family", "pending", "value", "whole", "writes")

    def __init__(self, family: Family, value: np.ndarray[Any, Any], whole: Any, *, c_order: bool = False) -> None:
        self.family, self.value, self.whole, self.c_order = family, value, whole, c_order
        self.writes = family.writes  # falls behind when another Memory of the family is written
        self.pending: list[tuple[View, Any]] = []
        self.crossed: list[Any] = []  # the scopes of the calls that both took and returned it

    def write(self, view: View | None, new: Any) -> None:
        self.writes = self.family.writes = self.family.writes + 1
        if view is None:
            self.whole, self.pending = new, []
        else:
            self.pending.append((view, new))

    def _with_example(self) -> Any:
        """`whole`, with the real array's sizes at hand for a view that guards them, as `squeeze` does."""
        self.whole._value = self.value
        return self.whole

    def read(self, view: View | None) -> Any:
        """What a view holds now. This records ops."""
        pending, self.pending = self.pending, []
        for written, new in pending:
            views, bases = _lineage(written), [self._with_example()]
            for step in views[:-1]:
                bases.append(step.get(bases[-1]))
            for step, base in zip(reversed(views), reversed(bases), strict=True):
                new = step.put(base, new)
            self.whole = new
        value = self._with_example()
        for step in _lineage(view):
            value = step.get(value)
        return value
