"""Reductions, scans, softmax and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tracedmodule.backends.onnx.dtype_emulation import carrier
from tracedmodule.backends.onnx.elementwise import UINT64, is_float
from tracedmodule.backends.onnx.graph import Value, check, emit, emit_all, loop, tensor, vector
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT32, INT64
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.sizes import compute, dim, product, shape_of
from tracedmodule.ops.types import TensorType

_TOP_BIT = 2**63


def in_order(x: Value) -> Value:
    """`x`, or for uint64, which ONNX Runtime cannot sort or reduce, int64 values in the same order."""
    return tensor(x ^ _TOP_BIT, INT64) if x.dtype == UINT64 else x


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return F.transpose(x, order)


def _reduce(operator: str, x: Value, axis: Ints | None, keepdims: bool) -> Value:
    axes = axis_indices(axis, x.ndim)
    rank = x.ndim if keepdims else x.ndim - len(axes)
    return emit(operator, x, vector(axes), keepdims=int(keepdims), rank=rank) if axes else x


def _count(x: Value, axis: Ints | None) -> Any:
    return product(dim(x, i) for i in axis_indices(axis, x.ndim))


def _by_scanning(scan: Callable[..., Value], identity: int, x: Value, axis: Ints | None, keepdims: bool) -> Value:
    """A reduction as the last element of a scan. ONNX Runtime's own reduce integers in a float64."""
    axes = axis_indices(axis, x.ndim)
    for i in axes:
        widths = [int(other == i) for other in range(x.ndim)]
        x = F.slice(scan(F.pad(x, widths, [0] * x.ndim, value=identity), i), i, -1)
    return x if keepdims else F.squeeze(x, axes)


@kernel("sum")
def sum_(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    return _reduce("ReduceSum", x, axis, keepdims) if is_float(x) else _by_scanning(F.cumsum, 0, x, axis, keepdims)


@kernel("prod")
def prod(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    return _reduce("ReduceProd", x, axis, keepdims) if is_float(x) else _by_scanning(F.cumprod, 1, x, axis, keepdims)


@kernel("mean")
def mean(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    count = _count(x, axis)
    if type(count) is int and count:
        return _reduce("ReduceMean", x, axis, keepdims)
    return F.sum(x, axis, keepdims) / count  # ReduceMean gives 0 for no elements


@kernel("var")
def var(x: Value, axis: Ints | None, keepdims: bool, ddof: float) -> Value:
    deviation = x - F.mean(x, axis, keepdims=True)
    return F.sum(deviation * deviation, axis, keepdims) / compute("max", _count(x, axis) - ddof, 0.0)


@kernel("any")
def any_(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    return _reduce("ReduceMax", x, axis, keepdims)


@kernel("all")
def all_(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    return _reduce("ReduceMin", x, axis, keepdims)


def _extreme(operator: str, x: Value, axis: Ints | None, keepdims: bool) -> Value:
    check(_count(x, axis) > 0)
    found = _reduce(operator, in_order(x), axis, keepdims)
    if is_float(x):  # whether ONNX Runtime notices a NaN depends on where it is
        return F.where(F.any(F.isnan(x), axis, keepdims), math.nan, found)
    return tensor(found, UINT64) ^ _TOP_BIT if x.dtype == UINT64 else found


kernel("max")(functools.partial(_extreme, "ReduceMax"))
kernel("min")(functools.partial(_extreme, "ReduceMin"))


def _position(operator: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is None:
        found = _position(operator, F.reshape(x, (-1,)), 0, keepdims=False)
        return F.reshape(found, (1,) * x.ndim) if keepdims else found
    check(dim(x, axis) > 0)
    rank = x.ndim - (not keepdims)
    found = emit(operator, in_order(x), axis=axis % x.ndim, keepdims=int(keepdims), dtype=INT64, rank=rank)
    if not is_float(x):
        return found
    return F.where(F.any(F.isnan(x), axis, keepdims), F.argmax(F.isnan(x), axis, keepdims), found)


kernel("argmax")(functools.partial(_position, "ArgMax"))
kernel("argmin")(functools.partial(_position, "ArgMin"))


@kernel("logsumexp")
def logsumexp(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    largest = _reduce("ReduceMax", x, axis, keepdims=True)
    shift = F.where(F.isinf(largest), 0, largest)
    result = F.log(F.sum(F.exp(x - shift), axis, keepdims=True)) + shift
    return result if keepdims else F.squeeze(result, axis_indices(axis, x.ndim))


def _scan(combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    rows = move_axis(x, axis, 0)

    def step(turn: Value, running: Value) -> list[Value]:
        row = F.slice(rows, 0, turn, turn + 1)
        return [F.where(tensor(turn) == 0, row, combine(running, row))] * 2

    _, stacked = loop(dim(rows, 0), [F.slice(rows, 0, 0, 1)], step)
    return move_axis(F.reshape(stacked, shape_of(rows)), 0, axis)


kernel("cumsum")(lambda x, axis: emit("CumSum", x, axis % x.ndim))
kernel("cumprod")(functools.partial(_scan, F.multiply))
kernel("cummax")(functools.partial(_scan, F.maximum))
kernel("cummin")(functools.partial(_scan, F.minimum))
kernel("softmax")(functools.partial(emit, "Softmax"))
kernel("nonzero")(lambda x: emit("NonZero", tensor(x, BOOL), dtype=INT64, rank=2))


@kernel("log_softmax")
def log_softmax(x: Value, axis: int) -> Value:
    if x.dtype == FLOAT32:
        return emit("LogSoftmax", x, axis=axis)
    shifted = x - _reduce("ReduceMax", x, (axis,), keepdims=True)  # in float64, LogSoftmax can lose a NaN
    return shifted - F.log(F.sum(F.exp(shifted), axis, keepdims=True))


def _first_in_order(x: Value, k: Any, axis: int, largest: bool) -> Value:
    if type(k) is int and k == 0:  # the standard wants a positive one
        return tensor(F.slice(x, axis, 0, 0), INT64)
    keys = in_order(x)
    keys = tensor(keys, carrier("TopK", keys.dtype))
    results = [TensorType(dtype, (None,) * x.ndim) for dtype in (keys.dtype, INT64)]
    return emit_all("TopK", [keys, vector([k])], results, axis=axis % x.ndim, largest=int(largest))[1]


@kernel("argsort")
def argsort(x: Value, axis: int, descending: bool) -> Value:
    return _first_in_order(x, dim(x, axis), axis, descending)


@kernel("topk")
def topk(x: Value, k: Any, axis: int, largest: bool) -> tuple[Value, Value]:
    indices = _first_in_order(x, k, axis, largest)
    return F.take_along_axis(x, indices, axis), indices


@kernel("searchsorted")
def searchsorted(sorted: Value, values: Value, side: str) -> Value:
    """A binary search, which settles the bits of each answer from the highest down."""
    length = dim(sorted, 0)
    bits = compute("floor", compute("log2", length + 1)) + 1
    table = F.pad(sorted, [1], [0])  # entry `i` is the last that an answer of `i` passes

    def before(x: Value, y: Value) -> Value:
        return (x < y) | (F.isnan(y) & ~F.isnan(x)) if is_float(x) else x < y

    def step(_: Value, found: Value, stride: Value) -> list[Value]:
        further = F.minimum(found + stride, length)
        entry = F.take(table, further)
        return [
            F.where(before(entry, values) if side == "left" else ~before(values, entry), further, found),
            stride // 2,
        ]

    return loop(bits, [F.full(shape_of(values), 0, INT64), tensor(2 ** (bits - 1))], step)[0]
