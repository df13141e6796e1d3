"""Functions that make tensors, or rearrange their elements. The latter take quantised tensors too."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters.registry import (
    Ints,
    Mode,
    Size,
    Sizes,
    Tensors,
    adapter,
    as_size,
    as_sizes,
    as_tensor,
    function,
)
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import INT32, MAX_SIZES, Tensor, cast, together, wrapped
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, DType
from tracedmodule.ops.rules import axis_index
from tracedmodule.ops.shaping import expanded, iota
from tracedmodule.ops.sizes import compute
from tracedmodule.ops.types import Symbolic

_PAD_MODES = {"constant": "constant", "edge": "edge", "replicate": "edge", "reflect": "reflect"}


def fill_value(value: float, dtype: DType) -> Any:
    """A number as C converts it to `dtype`."""
    return wrapped(int(value), dtype) if dtype.kind in "iu" else bool(value) if dtype.kind == "b" else value


@function
def full(shape: Sizes, value: Any, dtype: DType | None = None, device: Any = None) -> Any:
    tensor = as_tensor(value)
    dtype = tensor.dtype if dtype is None else dtype
    if type(value) in (bool, int, float):
        return F.full(shape, fill_value(value, dtype), dtype)
    return F.broadcast_to(tensor.to(dtype), shape)


@function
def zeros(shape: Sizes, dtype: DType = FLOAT32, device: Any = None) -> Any:
    return full(shape, 0, dtype)


@function
def ones(shape: Sizes, dtype: DType = FLOAT32, device: Any = None) -> Any:
    return full(shape, 1, dtype)


@function
def full_like(inp: Tensor, value: Any) -> Any:
    supported(inp.quantised is None, "it is given a quantised tensor")
    return full(inp.shape or 1, value, inp.dtype)


@function
def zeros_like(inp: Tensor) -> Any:
    return full_like(inp, 0)


@function
def ones_like(inp: Tensor) -> Any:
    return full_like(inp, 1)


def counting(count: Size, rank: int = 1, axis: int = 0, dtype: DType = INT32) -> Any:
    """0, 1, ... along one axis of a tensor whose other axes have size 1."""
    others = [other for other in range(rank) if other != axis_index(axis, rank)]
    return expanded(iota(count, dtype), others)


@function
def eye(N: Sizes, M: Size | None = None, dtype: DType = FLOAT32, device: Any = None) -> Any:
    return cast(F.equal(counting(N[0], 2), counting(N[-1] if M is None else M)), dtype)


def _float32(value: Any) -> Any:
    """A number, or the one element of a tensor, as a scalar of float32's precision."""
    if isinstance(value, int | float | np.number):
        return float(np.float32(value))
    tensor = as_tensor(value)
    return as_size(tensor) if tensor.sizes else F.item(tensor.to(FLOAT32))


def _spaced(start: Any, stop: Any, count: Size, dtype: DType) -> Any:
    step = compute("truediv", compute("sub", stop, start), compute("max", compute("sub", count, 1), 1))
    return cast(cast(F.add(F.multiply(counting(count, dtype=FLOAT64), step), start), FLOAT32), dtype)


@function
def linspace(start: Any, stop: Any, num: Size, dtype: DType = FLOAT32, device: Any = None) -> Any:
    return _spaced(_float32(start), _float32(stop), num, dtype)


@function
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: DType = FLOAT32, device: Any = None) -> Any:
    bounds = [as_tensor(value) for value in ((0, start, step) if stop is None else (start, stop, step))]
    if all(bound.dtype.kind in "iu" for bound in bounds):
        return F.arange(*map(as_size, bounds), dtype)
    first, last, stride = (bound.to(FLOAT32) for bound in bounds)
    count = F.ceil(F.divide(F.subtract(last, first), stride))
    last = F.add(first, F.multiply(stride, F.subtract(count, 1)))
    return _spaced(F.item(first), F.item(last), F.item(cast(count, INT32)), dtype)


@function
def reshape(inp: Tensor, target_shape: Sizes) -> Any:
    static = [None if isinstance(size, Symbolic) else size for size in target_shape]
    if inp.sizes is not None and static in ([-1], [len(inp.sizes)]):
        return Tensor.of_sizes(inp.sizes)
    return inp.like(F.reshape(inp.stored, target_shape))


@function
def flatten(inp: Tensor, start_axis: int = 0, end_axis: int = -1) -> Any:
    if inp.rank == 0:
        return reshape(inp, -1)
    start, end = axis_index(start_axis, inp.rank), axis_index(end_axis, inp.rank)
    return reshape(inp, (*map(inp.dim, range(start)), -1, *map(inp.dim, range(end + 1, inp.rank))))


@function
def transpose(inp: Tensor, pattern: Any) -> Any:
    """In a pattern, "x" adds an axis, and an axis that is left out must have size 1."""
    if not pattern:
        return inp.like(F.transpose(inp.stored))
    added = [place for place, axis in enumerate(pattern) if isinstance(axis, str) or as_size(axis) == -1]
    kept = [as_size(axis) for place, axis in enumerate(pattern[: 2 * MAX_SIZES]) if place not in added]
    dropped = [axis for axis in range(inp.rank) if axis not in kept]
    x = F.transpose(inp.stored, (*dropped, *kept))
    x = F.squeeze(x, range(len(dropped))) if dropped else x
    return inp.like(F.expand_dims(x, added) if added else x)


@function
def swapaxes(inp: Tensor, axis1: int, axis2: int) -> Any:
    order = list(range(inp.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(inp, order)


@function
def expand_dims(inp: Tensor, axis: Ints) -> Any:
    if inp.sizes is not None and inp.rank == 0 and len(axis) == 1:
        return Tensor.of_sizes(inp.sizes)
    return inp.like(F.expand_dims(inp.stored, axis))


@function
def squeeze(inp: Tensor, axis: Ints | None = None) -> Any:
    if axis is None:
        axis = tuple(place for place in range(inp.rank) if inp.traced_dim(place) == 1)
        for place in range(inp.rank):
            kept = compute("eq" if place in axis else "ne", inp.dim(place), 1)
            sizes.assume(kept, f"squeeze() removed the axes {axis} when traced, and here it would remove others")
    return inp.like(F.squeeze(inp.stored, axis))


@function
def broadcast_to(inp: Tensor, shape: Any) -> Any:
    """A size of None keeps that of `inp`."""
    if isinstance(shape, list | tuple):
        shape = [inp.dim(place - len(shape)) if size is None else size for place, size in enumerate(shape)]
    return inp.like(F.broadcast_to(inp.stored, as_sizes(shape)))


@function
def copy(inp: Tensor, device: Any = None) -> Any:
    """Like most of MegEngine's operators, this makes a vector of a scalar."""
    return inp.copy() if inp.rank else reshape(inp, 1)


def _joined(op: Any, inps: Tensors, axis: int) -> Tensor:
    if inps[0].quantised and all(x.quantised == inps[0].quantised for x in inps):
        return inps[0].like(op([x.stored for x in inps], axis))
    return Tensor(op(together(*inps), axis))


@function
def concat(inps: Tensors, axis: int = 0, device: Any = None) -> Any:
    if all(x.sizes is not None for x in inps) and len(values := as_sizes(inps)) <= MAX_SIZES:
        return Tensor.of_sizes(values)
    return _joined(F.concatenate, [copy(x) for x in inps], axis)


@function
def stack(inps: Tensors, axis: int = 0, device: Any = None) -> Any:
    return expand_dims(inps[0], axis) if len(inps) == 1 else _joined(F.stack, [copy(x) for x in inps], axis)


@function
def split(inp: Tensor, nsplits_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(nsplits_or_sections, list | tuple):
        cuts = iter(as_sizes(nsplits_or_sections))
    else:
        count = as_size(nsplits_or_sections)
        supported(not isinstance(count, Symbolic), "the number of its results is computed while the model runs")
        least, longer = (compute(name, inp.dim(axis), count) for name in ("floordiv", "mod"))
        cuts = (compute("add", compute("mul", least, i), compute("min", longer, i)) for i in range(1, count))
    bounds = itertools.pairwise(itertools.chain([None], cuts, [None]))  # lazy: the count is only a number in a file
    return [inp.like(F.slice(inp.stored, axis, start, stop)) for start, stop in bounds]


@function
def repeat(inp: Tensor, repeats: Size, axis: int | None = None) -> Any:
    return inp.like(F.repeat(F.reshape(inp.stored, -1) if axis is None else inp.stored, repeats, axis or 0))


@function
def tile(inp: Tensor, reps: Sizes) -> Any:
    supported(inp.rank > 0, "it is given a scalar")
    added = range(len(reps) - inp.rank)
    return inp.like(F.tile(F.expand_dims(inp.stored, added) if added else inp.stored, reps))


@function
def roll(inp: Tensor, shift: Sizes, axis: Ints | None = None) -> Any:
    if axis is None:
        return reshape(roll(flatten(inp), shift, 0), inp.shape)
    x = inp.stored
    for places, along in zip(shift, axis, strict=True):
        x = F.roll(x, places, along)
    return inp.like(x)


@adapter
def pad_axes(src: Tensor, before: Sizes, after: Sizes, mode: Mode = "constant", value: float = 0.0) -> Any:
    """`pad`, with the widths of the leading axes given apart."""
    supported(mode in _PAD_MODES, f"its mode is {quoted(mode)}")
    supported(not src.quantised or not (value or src.quantised.zero_point), "it pads a quantised tensor with a value")
    rest = (0,) * (src.rank - len(before))
    return src.like(F.pad(src.stored, before + rest, after + rest, _PAD_MODES[mode], fill_value(value, src.dtype)))


@function
def pad(src: Tensor, pad_width: Sizes, mode: Any = "constant", constant_value: Any = 0.0) -> Any:
    return pad_axes(src, pad_width[::2], pad_width[1::2], mode, constant_value)


@function
def diag(inp: Tensor, k: int = 0) -> Any:
    above, below = max(k, 0), max(-k, 0)
    if inp.rank == 1:
        square = F.where(eye(inp.dim(0), dtype="bool").value, inp.value, fill_value(0, inp.dtype))
        return F.pad(square, (below, above), (above, below))
    corner = Tensor(F.slice(F.slice(inp.value, 0, below), 1, above))
    places = counting(compute("min", *corner.shape))
    return F.index(corner.value, (places, places))


@function
def meshgrid(*inputs: Tensor, indexing: Mode = "xy") -> Any:
    supported(
        len(inputs) < MAX_SIZES and indexing in ("xy", "ij"), "it is given too many tensors or a strange indexing"
    )
    axes = list(range(len(inputs)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    vectors = [flatten(x) if x.rank == 0 else x for x in inputs]
    shape = [vectors[axis].dim(0) for axis in axes]
    return [
        broadcast_to(expand_dims(x, [other for other in axes if other != axis]), shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]


@function
def pixel_shuffle(inp: Tensor, upscale_factor: int) -> Any:
    *leading, channels, height, width = inp.shape
    factor, rank = upscale_factor, len(leading)
    channels = compute("floordiv", channels, factor * factor)
    blocks = F.reshape(inp.stored, (*leading, channels, factor, factor, height, width))
    woven = F.transpose(blocks, (*range(rank), *(rank + axis for axis in (0, 3, 1, 4, 2))))
    larger = (compute("mul", size, factor) for size in (height, width))
    return inp.like(F.reshape(woven, (*leading, channels, *larger)))
