"""Which of NumPy's calls give a view of an array, for the model of memory in `ops.views`."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from tracedmodule.ops import numpy_api
from tracedmodule.ops.views import Family, Memory, View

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


@attrs.frozen(eq=False)
class UpdateAt:
    """The `update` of the view `base[key]`."""

    key: Any

    def __call__(self, base: Any, new: Any) -> Any:
        return numpy_api.updated(base, self.key, new)


def is_indexing(view: View, key: Any) -> bool:
    """Whether this very key made the view."""
    return isinstance(view.update, UpdateAt) and view.update.key is key


class ArrayMemory(Memory):
    """The Memory of a real array, `value`."""

    __slots__ = ("c_order", "value")

    def __init__(self, family: Family, value: np.ndarray[Any, Any], whole: Any, *, c_order: bool = False) -> None:
        super().__init__(family, whole)
        self.value, self.c_order = value, c_order

    def base(self) -> Any:
        """`whole`, with the real array's sizes at hand for a view that guards them, as `squeeze` does."""
        self.whole._value = self.value
        return self.whole
