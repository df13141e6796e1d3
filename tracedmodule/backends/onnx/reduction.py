"""Reductions, scans, softmax and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tracedmodule.backends.onnx.dtype_emulation import carrier
from tracedmodule.backends.onnx.elementwise import UINT64, is_finite, is_float
from tracedmodule.backends.onnx.graph import Value, branch, check, emit, emit_all, loop, tensor, vector
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.sizes import compute, dim, product, shape_of
from tracedmodule.ops.types import TensorType

_TOP_BIT = 2**63
_SHORT_ROW = 4 * accumulation.SHORT_SUM  # Softmax adds in at least four lanes


def is_short(count: Any) -> bool:
    """Whether a number of terms is known, and small enough for them to be added in any way."""
    return type(count) is int and count <= accumulation.SHORT_SUM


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
    if not is_float(x):
        return _by_scanning(F.cumsum, 0, x, axis, keepdims)
    if x.dtype == FLOAT64 or is_short(_count(x, axis)):
        return _reduce("ReduceSum", x, axis, keepdims)
    axes = axis_indices(axis, x.ndim)
    kept = [i for i in range(x.ndim) if i not in axes]
    total = _sum_as_numpy(x, sorted(axes), kept)
    return total if keepdims else F.squeeze(total, axes)


def _sum_as_numpy(x: Value, axes: list[int], kept: list[int]) -> Value:
    """Exact along the axes that follow every kept one, and one term at a time along the rest. It keeps every axis."""
    outer = [i for i in axes if kept and i < kept[-1]]
    inner = tuple(i for i in axes if i not in outer)

    def in_two_stages() -> list[Value]:
        partial = x if not inner else tensor(_reduce("ReduceSum", tensor(x, FLOAT64), inner, keepdims=True), x.dtype)
        if is_short(_count(x, tuple(outer))):
            return [_reduce("ReduceSum", partial, tuple(outer), keepdims=True)]
        sizes = [dim(x, i) for i in kept]
        rows = F.reshape(F.transpose(partial, [*outer, *kept, *inner]), (_count(x, tuple(outer)), product(sizes)))
        total = _by_scanning(F.cumsum, 0, rows, (0,), keepdims=False)
        return [F.reshape(total, [dim(x, i) if i in kept else 1 for i in range(x.ndim)])]

    if not outer:
        return in_two_stages()[0]
    # NumPy skips an axis of size 1, which makes the axes before it the innermost.
    *others, last = kept
    return branch(dim(x, last) != 1, in_two_stages, lambda: [_sum_as_numpy(x, sorted([*axes, last]), others)])[0]


def all_finite(*tensors: Value) -> Value:
    """A quick test, which may also be false for finite numbers whose sum overflows."""
    return is_finite(sum(_reduce("ReduceSum", x, None, keepdims=False) for x in tensors))


@kernel("prod")
def prod(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    return _reduce("ReduceProd", x, axis, keepdims) if is_float(x) else _by_scanning(F.cumprod, 1, x, axis, keepdims)


@kernel("mean")
def mean(x: Value, axis: Ints | None, keepdims: bool) -> Value:
    # ReduceMean gives 0 for no elements, and what surrounds it is taken for a LayerNorm if it looks a little like one.
    return F.sum(x, axis, keepdims) / _count(x, axis)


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
    result = F.log(accumulation.sum(F.exp(x - shift), axis, keepdims=True)) + shift
    return result if keepdims else F.squeeze(result, axis_indices(axis, x.ndim))


def _scan(combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    rows = move_axis(x, axis, 0)

    def step(turn: Value, running: Value) -> list[Value]:
        row = F.slice(rows, 0, turn, turn + 1)
        return [F.where(tensor(turn) == 0, row, combine(running, row))] * 2

    _, stacked = loop(dim(rows, 0), [F.slice(rows, 0, 0, 1)], step)
    return move_axis(F.reshape(stacked, shape_of(rows)), 0, axis)


def _scan_by_doubling(combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    """As `_scan`, in a logarithmic number of passes, for a function that does not round."""
    passes = compute("ceil", compute("log2", compute("max", dim(x, axis), 1)))

    def step(_: Value, running: Value, reach: Value) -> list[Value]:
        done = F.item(reach)
        rest = combine(F.slice(running, axis, 0, -done), F.slice(running, axis, done))
        return [F.concatenate([F.slice(running, axis, 0, done), rest], axis), reach * 2]

    return loop(passes, [x, tensor(1)], step)[0]


kernel("cumsum")(lambda x, axis: emit("CumSum", x, axis % x.ndim))
kernel("cumprod")(lambda x, axis: (_scan if is_float(x) else _scan_by_doubling)(F.multiply, x, axis))
kernel("cummax")(functools.partial(_scan_by_doubling, F.maximum))
kernel("cummin")(functools.partial(_scan_by_doubling, F.minimum))
kernel("nonzero")(lambda x: emit("NonZero", tensor(x, BOOL), dtype=INT64, rank=2))


def _shifted(x: Value, axis: int) -> tuple[Value, Value]:
    """`x` less its maximum, and the sum of the exponentials of that."""
    shifted = x - _reduce("ReduceMax", x, (axis,), keepdims=True)
    return shifted, accumulation.sum(F.exp(shifted), axis, keepdims=True)


@kernel("softmax")
def softmax(x: Value, axis: int) -> Value:
    def spelt_out() -> list[Value]:
        shifted, total = _shifted(x, axis)
        return [F.exp(shifted) / total]

    native = x.dtype == FLOAT64 or dim(x, axis) <= _SHORT_ROW
    return branch(native, lambda: [emit("Softmax", x, axis=axis)], spelt_out)[0]


@kernel("log_softmax")
def log_softmax(x: Value, axis: int) -> Value:
    def spelt_out() -> list[Value]:
        shifted, total = _shifted(x, axis)
        return [shifted - F.log(total)]

    native = x.dtype == FLOAT32 and dim(x, axis) <= _SHORT_ROW  # in float64, LogSoftmax can lose a NaN
    return branch(native, lambda: [emit("LogSoftmax", x, axis=axis)], spelt_out)[0]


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
