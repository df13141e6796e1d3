"""New tensors, copies, casts, and reading sizes and numbers. Uninitialised memory becomes zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of, kind_of
from tracedmodule.aten.registry import Unsupported, adapter
from tracedmodule.aten.shapes import along, broadcast_to, iota, rank, with_rank
from tracedmodule.backends.torch.tensors import to_numpy_dtype
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT64, DType
from tracedmodule.ops.sizes import compute, dim, product, shape_of
from tracedmodule.ops.table import is_scalar

adapter("detach detach_copy")(F.detach)
adapter("sym_size.int")(dim)
adapter("sym_numel")(lambda x: product(shape_of(x)))
adapter("item _local_scalar_dense prims::item")(F.item)


@adapter("clone contiguous alias lift_fresh lift_fresh_copy prims::clone prims::view_of prims::device_put")
def same(x: Any) -> Any:
    """No op writes in place, so a value is its own copy."""
    return x


@adapter("_to_copy prims::convert_element_type")
def convert(x: Any, dtype: DType) -> Any:
    return cast(x, dtype) if not is_scalar(x) else full((), x, dtype=dtype)


@adapter("to.dtype to.device to.dtype_layout")
def to(x: Any, *options: Any, result: Any, **named: Any) -> Any:
    return cast(x, to_numpy_dtype(result.dtype))


@adapter("type_as")
def type_as(x: Any, other: Any) -> Any:
    return cast(x, dtype_of(other))


@adapter("copy.default fill prims::fill")
def filled(x: Any, source: Any) -> Any:
    if not is_scalar(source):
        source = with_rank(source, min(rank(source), rank(x)))
    return full(shape_of(x), source, dtype=dtype_of(x))


@adapter("full.default prims::full")
def full(shape: Sequence[Any], value: Any, *, dtype: DType) -> Any:
    value = cast(value, dtype)
    return F.full(shape, value, dtype) if is_scalar(value) else broadcast_to(value, shape)


@adapter("scalar_tensor prims::scalar_tensor")
def scalar_tensor(value: Any, *, dtype: DType) -> Any:
    return full((), value, dtype=dtype)


@adapter("full_like")
def full_like(x: Any, value: Any, *, dtype: DType) -> Any:
    return full(shape_of(x), value, dtype=dtype)


@adapter("new_full")
def new_full(x: Any, shape: Sequence[Any], value: Any, *, dtype: DType) -> Any:
    return full(shape, value, dtype=dtype)


def _register_constant(name: str, value: int) -> None:
    adapter(name)(lambda shape, *, dtype: full(shape, value, dtype=dtype))
    adapter(f"{name}_like")(lambda x, *, dtype: full(shape_of(x), value, dtype=dtype))
    adapter(f"new_{name}")(lambda x, shape, *, dtype: full(shape, value, dtype=dtype))


_register_constant("zeros", 0)
_register_constant("ones", 1)
_register_constant("empty", 0)


@adapter("empty_strided empty_permuted prims::empty_strided prims::empty_permuted")
def empty_with_layout(shape: Sequence[Any], order: Sequence[Any], *, dtype: DType) -> Any:
    return full(shape, 0, dtype=dtype)


@adapter("new_empty_strided")
def new_empty_strided(x: Any, shape: Sequence[Any], strides: Sequence[Any], *, dtype: DType) -> Any:
    return full(shape, 0, dtype=dtype)


@adapter("arange.default")
def arange_to(stop: Any, *, dtype: DType) -> Any:
    return arange(0, stop, dtype=dtype)


@adapter("arange.start arange.start_step")
def arange(start: Any, stop: Any, step: Any = 1, *, dtype: DType) -> Any:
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


@adapter("linspace")
def linspace(start: Any, stop: Any, steps: Any, *, dtype: DType) -> Any:
    exact = dtypes.complex_of(FLOAT64) if dtypes.kind(dtype) == "c" else FLOAT64
    start, stop = (full((), cast(end, dtype), dtype=exact) for end in (start, stop))
    step = F.divide(F.subtract(stop, start), compute("max", compute("sub", steps, 1), 1))
    # torch counts up from the start and down from the stop, so that both ends are exact.
    index = iota(steps)
    rising = F.add(start, F.multiply(step, cast(index, exact)))
    falling = F.subtract(stop, F.multiply(step, cast(F.flip(index), exact)))
    return cast(F.where(F.less(index, compute("max", compute("floordiv", steps, 2), 1)), rising, falling), dtype)


@adapter("eye")
def eye(rows: Any, columns: Any = None, *, dtype: DType) -> Any:
    return cast(F.equal(along(iota(rows), 0, 2), iota(rows if columns is None else columns)), dtype)


@adapter("view.dtype prims::view_of_dtype")
def bitcast(x: Any, dtype: DType) -> Any:
    if dtype.itemsize != dtype_of(x).itemsize:
        raise Unsupported("a view as a dtype of another size depends on the machine's byte order")
    return x if dtype == dtype_of(x) else F.bitcast(x, dtype)
