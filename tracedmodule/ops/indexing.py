"""Ops that read or replace parts of a tensor. None writes in place.

An index may be negative, except in `embedding`, and one out of range is an `IndexError`.
"""

from __future__ import annotations

from typing import Any

from tracedmodule.ops import dtypes
from tracedmodule.ops.kinds import Bounds, Ints, Operand, OwnTensor, OwnTensors, Size, Sizes, Tensor
from tracedmodule.ops.rules import (
    axis_index,
    axis_indices,
    broadcast,
    broadcasts_to,
    is_surely,
    one_of,
    replaced,
    require,
    require_indices,
    same_shape,
    smallest,
    static,
    step_count,
)
from tracedmodule.ops.table import Rounding, op

REDUCTIONS = ("replace", "add", "multiply", "max", "min")
_LONGEST = 2**63 - 1  # no axis is longer, so torch writes this for "to the end"


def _position(bound: Any, length: Any, default: Any) -> Any:
    """A slice's bound counted from the front, and not yet clamped. It is None if the bound's sign is not known."""
    if bound is None:
        return default
    if is_surely(bound, "ge", 0):
        return length if bound == _LONGEST else bound
    return bound + length if is_surely(bound, "lt", 0) else None


def _slice_length(length: Any, start: Size | None, stop: Size | None, step: int | None) -> Any:
    if length is None or step is None:
        return None
    first = _position(start, length, 0 if step > 0 else length - 1)
    last = _position(stop, length, length if step > 0 else -1)
    if first is None or last is None:
        return None
    low, high = (first, last) if step > 0 else (last + 1, first + 1)
    return step_count(smallest(high - low, high, length - low, length), abs(step))


@op(view=True)
def slice_(x: Tensor, axis: int, start: Size | None = None, stop: Size | None = None, step: Size = 1) -> Tensor:
    """Python's `start:stop:step` along one axis."""
    require(step != 0, "the step is zero")
    return replaced(x, axis, _slice_length(x.shape[axis_index(axis, x.rank)], start, stop, static(step)))


@op(view=True)
def select(x: Tensor, axis: int, index: Size) -> Tensor:
    """The part of `x` at one index of an axis, without that axis."""
    length, place = static(x.shape[axis_index(axis, x.rank)]), static(index)
    require(length is None or place is None or -length <= place < length, f"index {place} is out of range for {x}")
    return replaced(x, axis)


@op(updates=True, moves=True)
def set_slice(x: Tensor, values: Operand, axes: Ints, starts: Bounds, stops: Bounds, steps: Sizes) -> Tensor:
    """A copy of `x` in which `values`, broadcast, replace the part that one slice on each of `axes` gives."""
    require(len(axes) == len(starts) == len(stops) == len(steps), "it needs a start, stop and step for each axis")
    part = x
    for bounds in zip(axis_indices(axes, x.rank), starts, stops, steps, strict=True):
        part = slice_.rule(part, *bounds)
    broadcasts_to(values.shape, part.shape)
    return x


@op(moves=True)
def take(x: Tensor, indices: OwnTensor, axis: int = 0) -> Tensor:
    """The parts of `x` at `indices` along an axis, whose place the axes of `indices` take."""
    require_indices(indices)
    return replaced(x, axis, *indices.shape)


@op(moves=True)
def embedding(indices: OwnTensor, weight: Tensor) -> Tensor:
    """The rows of the matrix `weight` at `indices`, none of which may be negative."""
    require(weight.rank == 2, "the weight must be a matrix")
    result: Tensor = take.rule(weight, indices, 0)
    return result


@op(moves=True)
def take_along_axis(x: Tensor, indices: OwnTensor, axis: int = -1) -> Tensor:
    """One element for each index, looked up along an axis. On the other axes the shapes are equal."""
    require_indices(indices)
    shape = same_shape(replaced(x, axis, None).shape, replaced(indices, axis, None).shape, "the other axes")
    return replaced(x.with_shape(shape), axis, indices.shape[axis])


def _check_reduction(x: Tensor, reduce: str) -> None:
    one_of("reduce", reduce, *REDUCTIONS)
    require(reduce not in ("max", "min") or dtypes.kind(x.dtype) != "c", "complex numbers have no order")


@op(updates=True, rounding=Rounding.STABLE)
def put_along_axis(x: Tensor, indices: OwnTensor, values: Operand, axis: int = -1, reduce: str = "replace") -> Tensor:
    """A copy of `x` with `values`, broadcast, put where `take_along_axis` would read. See `index_put`."""
    _check_reduction(x, reduce)
    broadcasts_to(values.shape, take_along_axis.rule(x, indices, axis).shape)
    return x


@op(moves=True)
def index(x: Tensor, indices: OwnTensors) -> Tensor:
    """NumPy's `x[i, j, ...]`, for integer tensors that broadcast together and index the leading axes."""
    require(0 < len(indices) <= x.rank, f"{x} cannot take {len(indices)} indices")
    for tensor in indices:
        require_indices(tensor)
    return x.with_shape(broadcast(*(tensor.shape for tensor in indices)) + x.shape[len(indices) :])


@op(updates=True, rounding=Rounding.STABLE)
def index_put(x: Tensor, indices: OwnTensors, values: Operand, reduce: str = "replace") -> Tensor:
    """A copy of `x` with `values`, broadcast, put where `index` would read.

    `reduce` is "replace", where the last of repeated indices wins, or "add", "multiply", "max" or "min",
    which combine every value with what is there.
    """
    _check_reduction(x, reduce)
    broadcasts_to(values.shape, index.rule(x, indices).shape)
    return x
