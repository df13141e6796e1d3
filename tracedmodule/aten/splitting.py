"""Ops that give a list of views. Where its length depends on a dynamic size, `int()` makes a tracer add a guard."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from tracedmodule.aten.registry import aliasing
from tracedmodule.aten.tensor import Tensor
from tracedmodule.aten.views import select, slice_
from tracedmodule.ops import catalog as F
from tracedmodule.ops.rules import known, require
from tracedmodule.ops.sizes import assume, ceil_divide, compute, dim


def _pieces(x: Tensor, axis: int, bounds: Sequence[Any]) -> list[Tensor]:
    return [slice_(x, axis, start, stop) for start, stop in pairwise(bounds)]


def _even_pieces(x: Tensor, axis: int, size: Any, count: Any) -> list[Tensor]:
    return _pieces(x, axis, [0, *(compute("mul", size, piece) for piece in range(1, int(count))), None])


@aliasing("split_with_sizes unsafe_split_with_sizes split.sizes")
def split_with_sizes(x: Tensor, sizes: Sequence[Any], axis: int) -> list[Tensor]:
    for size in sizes:
        assume(compute("ge", size, 0), "the sizes given to split() must not be negative")
    bounds = list(accumulate(sizes, lambda start, size: compute("add", start, size), initial=0))
    fits = compute("eq", bounds[-1], dim(x.value, axis))
    assume(fits, f"the sizes given to split() must add up to that of axis {axis}")
    return _pieces(x, axis, bounds)


@aliasing("split.Tensor unsafe_split.Tensor")
def split(x: Tensor, size: Any, axis: int) -> list[Tensor]:
    length = dim(x.value, axis)
    if known(size) is None or size <= 0:
        assume(compute("ge", size, compute("min", length, 1)), "the size given to split() must be positive")
    return _even_pieces(x, axis, size, compute("max", ceil_divide(length, compute("max", size, 1)), 1))


@aliasing("chunk unsafe_chunk")
def chunk(x: Tensor, chunks: Any, axis: int) -> list[Tensor]:
    length, chunks = dim(x.value, axis), int(chunks)
    require(chunks > 0, "the number of chunks must be positive")
    size = ceil_divide(length, chunks)
    # torch gives fewer chunks if the last ones would be empty, unless all are.
    last_start = compute("mul", size, chunks - 1)
    if compute("lt", last_start, compute("max", length, 1)):
        return _even_pieces(x, axis, size, chunks)
    return split(x, size, axis)


@aliasing("unbind.int")
def unbind(x: Tensor, axis: int) -> list[Tensor]:
    return [select(x, axis, index) for index in range(int(dim(x.value, axis)))]


@aliasing("tensor_split")
def tensor_split(x: Tensor, places: Any, axis: int) -> list[Tensor]:
    """`places` is a number of sections, or the indices between them, or a tensor of either."""
    if isinstance(places, Tensor):
        places = [F.item(part.value) for part in unbind(places, 0)] if places.rank else F.item(places.value)
    if type(places) is list:
        return _pieces(x, axis, [0, *places, None])
    length, sections = dim(x.value, axis), int(places)
    require(sections > 0, "the number of sections must be positive")
    size, longer = compute("floordiv", length, sections), compute("mod", length, sections)
    starts = [compute("add", compute("mul", size, i), compute("min", longer, i)) for i in range(1, sections)]
    return _pieces(x, axis, [0, *starts, None])


def _split_evenly(x: Tensor, places: Any, axis: int) -> list[Tensor]:
    if type(places) is not list:
        require(int(places) > 0, "the number of sections must be positive")
        assume(compute("eq", compute("mod", dim(x.value, axis), places), 0), f"the sections must divide axis {axis}")
    return tensor_split(x, places, axis)


aliasing("hsplit")(lambda x, places: _split_evenly(x, places, min(x.rank - 1, 1)))
aliasing("vsplit")(lambda x, places: _split_evenly(x, places, 0))
aliasing("dsplit")(lambda x, places: _split_evenly(x, places, 2))
