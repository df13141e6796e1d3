"""Reductions, softmax, sorting and linear algebra."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tracedmodule.compat.megengine.adapters.elemwise import compare, elemwise
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS, Adapter, Ints, Size, adapter, function
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import INT32, Tensor, cast, together
from tracedmodule.ops import accumulation, numpy_api, sizes
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT32
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.types import type_of

_SIZE_STEPS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _reduction(name: str) -> Adapter:
    def reduce(inp: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Any:
        if inp.sizes and name in _SIZE_STEPS and axis in (None, (0,), (-1,)):
            total, *others = inp.sizes
            for size in others:
                total = sizes.compute(_SIZE_STEPS[name], total, size)
            return Tensor.of_sizes([total], rank=int(keepdims))
        if inp.rank == 0:
            inp = inp.like(F.reshape(inp.stored, 1))
        if name in ("max", "min"):
            return inp.like(getattr(F, name)(inp.stored, axis, keepdims))
        dtype = FLOAT32 if name in ("mean", "var") else INT32 if inp.dtype == BOOL else inp.dtype
        return getattr(F if name == "prod" else accumulation, name)(inp.to(dtype), axis, keepdims)

    FUNCTIONS[name] = adapter(reduce)
    return FUNCTIONS[name]


sum_, prod, max_, min_, mean, var = map(_reduction, ("sum", "prod", "max", "min", "mean", "var"))


@function
def std(inp: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    return F.sqrt(var(inp, axis, keepdims).value)


def _position(op: Adapter) -> Adapter:
    def find(inp: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Any:
        supported(axis is None or len(axis) == 1, "it is given several axes")
        return cast(op(inp.stored, axis and axis[0], keepdims), INT32)

    return adapter(find)


argmax = FUNCTIONS["argmax"] = _position(F.argmax)
argmin = FUNCTIONS["argmin"] = _position(F.argmin)


@function
def cumsum(inp: Tensor, axis: int) -> Any:
    return F.cumsum(inp.value, axis)


@function
def norm(inp: Tensor, ord: float | None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord == 0:
        return sum_(compare("neq", inp, 0), axis, keepdims)
    magnitude = elemwise("abs", inp)
    if ord is not None and math.isinf(ord):  # over every axis, whatever `axis` says
        return max_(magnitude) if ord > 0 else min_(magnitude)
    power = ord or 2.0
    return elemwise("pow", sum_(elemwise("pow", magnitude, power), axis, keepdims), 1 / power)


@function
def normalize(inp: Tensor, ord: Any = None, axis: Any = None, eps: float = 1e-12) -> Any:
    return elemwise("true_div", inp, elemwise("max", norm(inp, ord, axis, axis is not None), eps))


@function
def logsumexp(inp: Tensor, axis: Ints | None, keepdims: bool = False) -> Any:
    left = [size for place, size in enumerate(inp.example or ()) if place not in axis_indices(axis, inp.rank)]
    # MegEngine squeezes every axis of size 1 from one of the two terms that it adds, and lets them broadcast.
    misaligned = any(first != 1 and second == 1 for first, second in itertools.pairwise(left))
    supported(keepdims or not misaligned, "MegEngine gives a wrong shape where an axis of size 1 follows a longer one")
    return F.logsumexp(inp.value, axis, keepdims)


@function
def logsoftmax(inp: Tensor, axis: Ints | None) -> Any:
    if len(axes := axis_indices(axis, inp.rank)) == 1:
        return accumulation.softmax(F.log_softmax, inp.value, axes[0])
    return F.subtract(inp.value, F.logsumexp(inp.value, axes, True))


@function
def softmax(inp: Tensor, axis: Ints | None = None) -> Any:
    if axis is None:
        axis = (0 if inp.rank in (1, 3) else 1,)
    if len(axis) == 1:
        return accumulation.softmax(F.softmax, inp.value, axis[0])
    return F.exp(logsoftmax(inp, axis).value)


def _order(x: Any, descending: bool, axis: int) -> Any:
    """MegEngine's descending order is the reverse of the stable ascending one."""
    order = F.argsort(x, axis)
    return F.flip(order, axis) if descending else order


@function
def argsort(inp: Tensor, descending: bool = False, dim: int | None = -1) -> Any:
    return cast(_order(inp.value, descending, -1 if dim is None else dim), INT32)


@function
def sort(inp: Tensor, descending: bool = False, dim: int | None = -1) -> Any:
    order = argsort(inp, descending, dim).value
    return F.take_along_axis(inp.value, order, -1 if dim is None else dim), order


@function
def topk(inp: Tensor, k: Size, descending: bool = True, kth_only: bool = False, no_sort: bool = False) -> Any:
    supported(kth_only or not no_sort, "the order that no_sort gives depends on the device")
    if type(k) is int and k < 0:
        k, descending = -k, not descending
    x, length = inp.value, inp.dim(-1)
    k = sizes.compute("min", k, length)
    values, indices = F.topk(F.flip(x, -1) if descending else x, k, -1, descending)
    if kth_only:
        return F.select(values, -1, -1), cast(F.argmax(F.equal(x, F.slice(values, -1, -1)), -1), INT32)
    return values, cast(F.subtract(sizes.compute("sub", length, 1), indices) if descending else indices, INT32)


def _transposed(x: Any, wanted: bool) -> Any:
    rank = type_of(x).rank
    supported(rank >= 2 or not wanted, "it transposes a vector")
    return F.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if wanted else x


@function
def matmul(
    inp1: Tensor, inp2: Tensor, transpose_a: bool = False, transpose_b: bool = False, compute_mode: Any = "default"
) -> Any:
    x, y = together(inp1, inp2)
    if type_of(x).dtype == np.int8:
        x, y = cast(x, INT32), cast(y, INT32)
    return F.matmul(_transposed(x, transpose_a), _transposed(y, transpose_b))


@function
def linear(inp: Tensor, weight: Tensor, bias: Tensor | None = None, compute_mode: Any = "default") -> Any:
    operands = [inp, weight] if bias is None else [inp, weight, bias]
    usual = weight.rank == 2 and (bias is None or bias.static_shape == weight.static_shape[:1] != (None,))
    if usual and all(x.dtype == inp.dtype and x.dtype.kind == "f" for x in operands):
        return F.linear(*(x.value for x in operands))
    product = matmul(inp, weight, transpose_b=True)
    return product if bias is None else elemwise("add", product, bias)


@function
def dot(inp1: Tensor, inp2: Tensor) -> Any:
    return accumulation.sum(F.multiply(*together(inp1, inp2)))


@function
def matinv(inp: Tensor) -> Any:
    return F.inv(inp.value)


@function
def einsum(equation: Any, *args: Tensor) -> Any:
    supported(isinstance(equation, str) and len(equation) < 1000, "its equation is not a short string")
    return numpy_api.function(np.einsum, (equation, *together(*args)), {})
