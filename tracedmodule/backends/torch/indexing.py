"""Kernels that read or replace parts of a tensor."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from tracedmodule.backends.torch.backend import kernel
from tracedmodule.backends.torch.tensors import has_values
from tracedmodule.ops.kinds import Ints

_REDUCTIONS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}

kernel("select")(lambda x, axis, index: x.select(axis, index))


def _positions(indices: Tensor, length: int, negative: bool = True) -> Tensor:
    """Indices as int64 from the front. They are checked here, since a GPU answers a bad one by aborting."""
    lowest = -length if negative and indices.dtype.is_signed else 0
    indices = indices.long()
    if has_values(indices):
        for extreme in map(int, indices.aminmax()):
            if not lowest <= extreme < length:
                raise IndexError(f"index {extreme} is out of range for an axis of size {length}")
    return torch.where(indices < 0, indices + length, indices) if lowest else indices


def _forwards(length: int, start: int | None, stop: int | None, step: int) -> slice:
    """The elements of a slice in ascending order, which is the only one that torch slices in."""
    places = range(length)[start:stop:step][:: 1 if step > 0 else -1]
    return slice(places[0], places[-1] + 1, min(places.step, length)) if places else slice(0, 0)


@kernel("slice")
def slice_(x: Tensor, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    part = x[(slice(None),) * (axis % x.ndim) + (_forwards(x.shape[axis], start, stop, step),)]
    return part if step > 0 else part.flip(axis)


@kernel("set_slice")
def set_slice(x: Tensor, values: Tensor, axes: Ints, starts: Ints, stops: Ints, steps: Ints) -> Tensor:
    key = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, stops, steps, strict=True):
        key[axis] = _forwards(x.shape[axis], *bounds)
    result = x.clone(memory_format=torch.contiguous_format)
    part = result[tuple(key)]
    backwards = [axis for axis, step in zip(axes, steps, strict=True) if step < 0]
    part.copy_(values.expand(part.shape).flip(backwards) if backwards else values)
    return result


@kernel("take")
def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    taken = x.index_select(axis, _positions(indices, x.shape[axis]).reshape(-1))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@kernel("embedding")
def embedding(indices: Tensor, weight: Tensor) -> Tensor:
    return functional.embedding(_positions(indices, len(weight), negative=False), weight)


def _along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if any(m != n for i, (m, n) in enumerate(zip(x.shape, indices.shape, strict=True)) if i != axis % x.ndim):
        raise ValueError(f"the shapes {tuple(x.shape)} and {tuple(indices.shape)} differ beside axis {axis}")
    return _positions(indices, x.shape[axis])


@kernel("take_along_axis")
def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.gather(axis, _along_axis(x, indices, axis))


def _scatter(x: Tensor, positions: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    if reduce != "replace":
        return x.scatter_reduce(axis, positions, values, _REDUCTIONS[reduce])
    if not positions.numel():
        return x.clone()
    # torch lets any of several values for one place win, so each place looks up its last one instead.
    order = torch.ones_like(positions).cumsum(axis) - 1
    last = torch.full_like(x, -1, dtype=torch.int64).scatter_reduce(axis, positions, order, "amax")
    return torch.where(last < 0, x, values.gather(axis, last.clamp(min=0)))


@kernel("put_along_axis")
def put_along_axis(x: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    return _scatter(x, _along_axis(x, indices, axis), values.expand(indices.shape), axis, reduce)


def _all_positions(x: Tensor, indices: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(map(_positions, torch.broadcast_tensors(*indices), x.shape))


@kernel("index")
def index(x: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    # An index of rank 0 would be read as a Python int, which needs its value.
    return x[tuple(positions[None] for positions in _all_positions(x, indices))][0]


@kernel("index_put")
def index_put(x: Tensor, indices: tuple[Tensor, ...], values: Tensor, reduce: str) -> Tensor:
    flat, *others = _all_positions(x, indices)
    for positions, length in zip(others, x.shape[1:], strict=False):
        flat = flat * length + positions
    rest = x.shape[len(indices) :]
    table = x.reshape(math.prod(x.shape[: len(indices)]), math.prod(rest))
    rows = values.expand((*flat.shape, *rest)).reshape(flat.numel(), math.prod(rest))
    if reduce == "replace" and flat.numel():  # whole rows win, so the winners are found once for all columns
        turns = torch.arange(flat.numel(), device=x.device)
        last = turns.new_full((len(table),), -1).scatter_reduce(0, flat.reshape(-1), turns, "amax")
        return torch.where(last[:, None] < 0, table, rows[last]).reshape(x.shape)
    return _scatter(table, flat.reshape(-1, 1).expand(rows.shape), rows, 0, reduce).reshape(x.shape)
