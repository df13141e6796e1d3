"""`x[key]` and `x[key] = value`, with torch's rules: integers and slices make a view first, and tensors index that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.aten import indexing, views
from tracedmodule.aten.binding import as_data, as_handle, as_number, kind_of
from tracedmodule.aten.calling import call
from tracedmodule.aten.creation import from_data
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.tensor import Tensor
from tracedmodule.errors import OpError
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, INT64
from tracedmodule.ops.rules import require
from tracedmodule.ops.shaping import flatten

_LONGEST_TUPLE = 31  # torch reads a longer list as one index, whatever it holds


def getitem(x: Any, key: Any) -> Tensor:
    """`x[key]`. It is a view where torch gives one."""
    try:
        view, indices = _apply_basic(as_handle(x), key)
    except OpError as error:
        raise Unsupported(str(error)) from None
    result: Tensor = call("index.Tensor", (view, indices)) if indices else view.alias()
    return result


def setitem(x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`, for a tensor or a number."""
    try:
        view, indices = _apply_basic(as_handle(x), key)
    except OpError as error:
        raise Unsupported(str(error)) from None
    if indices:
        call("index_put_", (view, indices, value))
    else:
        call("copy_", (view, value))


def _is_list(item: Any) -> bool:
    return not isinstance(kind_of(item), str)


def _parts(key: Any) -> Sequence[Any]:
    if not _is_list(key):
        return [key]
    if isinstance(key, tuple):
        return key
    holds_indices = any(kind_of(item) not in ("int", "bool") for item in key)
    return key if holds_indices and len(key) <= _LONGEST_TUPLE else [key]


def _read(item: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, an integer or a handle."""
    if item is None or item is Ellipsis or type(item) is slice:
        return item
    if kind_of(item) == "int":
        return as_number(item)
    if kind_of(item) == "Tensor":
        tensor = as_handle(item)
        return tensor if tensor.rank or indexing.is_mask(tensor.value) else as_number(tensor)
    require(_is_list(item) or kind_of(item) == "bool", f"a {type(item).__name__} cannot be an index")
    return Tensor(from_data(as_data(item), dtype=INT64 if _is_list(item) and not item else None))


def _width(part: Any) -> int:
    """How many axes a part of a key indexes."""
    if part is None or part is Ellipsis:
        return 0
    return part.rank if isinstance(part, Tensor) and indexing.is_mask(part.value) else 1


def _apply_basic(x: Tensor, key: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the basic parts of a key give, and ATen's list of indices into it."""
    parts = list(map(_read, _parts(key)))
    spare = x.rank - sum(map(_width, parts))
    require(spare >= 0, f"too many indices for a tensor of rank {x.rank}")
    indices: list[Tensor | None] = []
    axis = indexed = 0  # the next axis of the view, and the first that `indices` does not cover
    for part in parts:
        if part is Ellipsis:
            axis, spare = axis + spare, 0
        elif part is None:
            x, axis = views.unsqueeze(x, axis), axis + 1
        elif type(part) is slice:
            start, stop, step = (None if end is None else as_number(end) for end in (part.start, part.stop, part.step))
            x, axis = views.slice_(x, axis, start, stop, 1 if step is None else step), axis + 1
        elif isinstance(part, Tensor):
            if part.rank == 0:  # a lone bool adds an axis, and keeps all of it or none
                x, part = views.unsqueeze(x, axis), Tensor(F.astype(flatten(part.value), BOOL))
            indices += [*[None] * (axis - indexed), part]
            axis = indexed = axis + _width(part)
        else:
            x = views.select(x, axis, part)
    return x, indices
