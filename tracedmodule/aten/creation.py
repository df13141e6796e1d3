"""New tensors, and reading sizes and numbers. Uninitialised memory becomes zeros."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import cast, default_float, dtype_of, given_or, kind_of, promote_types, result_type
from tracedmodule.aten.registry import adapter, ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT64, DType
from tracedmodule.ops.shaping import along, broadcast_to, iota, rank, with_rank
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of
from tracedmodule.ops.table import is_scalar
from tracedmodule.ops.types import Symbolic

adapter("sym_size.int size.int")(dim)
adapter("sym_numel numel")(lambda x: product(shape_of(x)))
adapter("dim")(rank)
adapter("is_floating_point")(lambda x: kind_of(x) == "f")
adapter("is_complex")(lambda x: kind_of(x) == "c")
adapter("item _local_scalar_dense prims::item")(F.item)
adapter("is_nonzero")(lambda x: F.item(cast(x, dtypes.BOOL)))
adapter("prims::device_put")(lambda x: x)
ordered("_shape_as_tensor")(lambda x: F.stack([F.full((), size, dtypes.INT64) for size in shape_of(x)]))


@adapter("prims::convert_element_type")
def convert(x: Any, dtype: DType) -> Any:
    return cast(x, dtype) if not is_scalar(x) else full((), x, dtype=dtype)


@ordered("copy.default fill prims::fill")
def filled(x: Any, source: Any) -> Any:
    if not is_scalar(source):
        source = with_rank(source, min(rank(source), rank(x)))
    return full(shape_of(x), source, dtype=dtype_of(x))


ordered("zero")(lambda x: filled(x, 0))


@ordered("full.default prims::full")
def full(shape: Sequence[Any], value: Any, *, dtype: DType | None) -> Any:
    dtype = given_or(dtype, dtype_of(value))
    value = cast(value, dtype)
    return F.full(shape, value, dtype) if is_scalar(value) else broadcast_to(value, shape)


@ordered("tensor as_tensor.data")
def from_data(data: Any, *, dtype: DType | None) -> Any:
    """`torch.tensor`, of nested lists that may hold symbolic numbers and tensors."""
    items = list(_items(data))
    if dtype is None:
        dtype = promote_types(*map(dtype_of, items)) if items else default_float()
    if not any(isinstance(item, Symbolic) for item in items):
        return np.array(data).astype(dtype)
    if type(data) is list:
        return F.stack([from_data(part, dtype=dtype) for part in data])
    return full((), data, dtype=dtype) if is_scalar(data) else cast(data, dtype)


def _items(data: Any) -> Iterator[Any]:
    if type(data) is list:
        for part in data:
            yield from _items(part)
    else:
        yield data


@ordered("scalar_tensor prims::scalar_tensor")
def scalar_tensor(value: Any, *, dtype: DType | None) -> Any:
    return full((), value, dtype=given_or(dtype, default_float()))


@ordered("full_like")
def full_like(x: Any, value: Any, *, dtype: DType | None) -> Any:
    return new_full(x, shape_of(x), value, dtype=dtype)


@ordered("new_full")
def new_full(x: Any, shape: Sequence[Any], value: Any, *, dtype: DType | None) -> Any:
    return full(shape, value, dtype=given_or(dtype, dtype_of(x)))


def _register_constant(name: str, value: float) -> None:
    ordered(name)(lambda shape, *, dtype: full(shape, value, dtype=dtype))
    ordered(f"{name}_like")(lambda x, *, dtype: full_like(x, value, dtype=dtype))
    ordered(f"new_{name}")(lambda x, shape, *, dtype: new_full(x, shape, value, dtype=dtype))


_register_constant("zeros", 0.0)
_register_constant("ones", 1.0)
_register_constant("empty", 0.0)


@adapter("empty_strided empty_permuted prims::empty_strided prims::empty_permuted")
def empty_with_layout(shape: Sequence[Any], order: Sequence[Any], *, dtype: DType | None) -> Any:
    return full(shape, 0.0, dtype=dtype)


@adapter("new_empty_strided")
def new_empty_strided(x: Any, shape: Sequence[Any], strides: Sequence[Any], *, dtype: DType | None) -> Any:
    return new_full(x, shape, 0, dtype=dtype)


@ordered("arange.default")
def arange_to(stop: Any, *, dtype: DType | None) -> Any:
    return arange(0, stop, dtype=dtype)


ordered("_dim_arange")(lambda x, axis: iota(dim(x, axis)))


@ordered("arange.start arange.start_step")
def arange(start: Any, stop: Any, step: Any = 1, *, dtype: DType | None) -> Any:
    dtype = given_or(dtype, result_type(0, start, stop, step))
    if dtypes.kind(dtype) != "f" and "f" in map(kind_of, (start, stop, step)):
        return _integers_from_floats(start, stop, step, dtype)
    return F.arange(start, stop, step, dtype)


def _integers_from_floats(start: Any, stop: Any, step: Any, dtype: DType) -> Any:
    """torch truncates the start and the step. For int64 alone, it does so before it counts the elements."""
    first, stride = compute("trunc", start), compute("trunc", step)
    if dtype == dtypes.INT64:
        return F.arange(first, compute("trunc", stop), stride, dtype)
    length = compute("ceil", compute("truediv", compute("sub", stop, start), step))
    return cast(F.add(F.multiply(iota(length), stride), first), dtype)


@adapter("prims::iota")
def prims_iota(length: Any, *, start: Any, step: Any, dtype: DType) -> Any:
    return F.arange(start, compute("add", start, compute("mul", length, step)), step, dtype)


def _spaced_type(start: Any, stop: Any, dtype: DType | None) -> DType:
    is_complex = "c" in (kind_of(start), kind_of(stop))
    return given_or(dtype, dtypes.complex_of(default_float()) if is_complex else default_float())


@ordered("logspace")
def logspace(start: Any, stop: Any, steps: Any, base: float, *, dtype: DType | None) -> Any:
    dtype = _spaced_type(start, stop, dtype)
    exact = dtypes.complex_of(FLOAT64) if dtypes.kind(dtype) == "c" else FLOAT64
    return cast(F.power(base, linspace(cast(start, dtype), cast(stop, dtype), steps, dtype=exact)), dtype)


@ordered("linspace")
def linspace(start: Any, stop: Any, steps: Any, *, dtype: DType | None) -> Any:
    dtype = _spaced_type(start, stop, dtype)
    assume(compute("ge", steps, 0), "the number of steps must not be negative")
    exact = dtypes.complex_of(FLOAT64) if dtypes.kind(dtype) == "c" else FLOAT64
    start, stop = (full((), cast(end, dtype), dtype=exact) for end in (start, stop))
    step = F.divide(F.subtract(stop, start), compute("max", compute("sub", steps, 1), 1))
    # torch counts up from the start and down from the stop, so that both ends are exact.
    index = iota(steps)
    rising = F.add(start, F.multiply(step, cast(index, exact)))
    falling = F.subtract(stop, F.multiply(step, cast(F.flip(index), exact)))
    return cast(F.where(F.less(index, compute("max", compute("floordiv", steps, 2), 1)), rising, falling), dtype)


@ordered("eye")
def eye(rows: Any, columns: Any = None, *, dtype: DType | None) -> Any:
    is_diagonal = F.equal(along(iota(rows), 0, 2), iota(rows if columns is None else columns))
    return cast(is_diagonal, given_or(dtype, default_float()))


def _register_triangle(name: str, triangle: Any) -> None:
    @adapter(f"{name}_indices")
    def indices(rows: Any, columns: Any, offset: Any, *, dtype: DType | None) -> Any:
        found = F.nonzero(triangle(F.full((rows, columns), True, dtypes.BOOL), offset))
        return cast(found, given_or(dtype, dtypes.INT64))


_register_triangle("tril", F.tril)
_register_triangle("triu", F.triu)
