"""Kernels that read or replace parts of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.parts import CACHED, along, blocks
from tracedmodule.ops.dtypes import Array

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def _signed(indices: Array) -> Array:
    """Indices as an array of NumPy's own index type. Even one of rank 0 then gives a copy, not a view."""
    if indices.dtype == np.uint64 and indices.size and indices.max() >= 2**63:
        raise IndexError(f"index {indices.max()} is out of bounds")
    return np.asarray(indices, np.intp)


@kernel("slice")
def slice_(x: Array, axis: int, start: int | None, stop: int | None, step: int) -> Any:
    return x[along(axis, slice(start, stop, step))]


@kernel("select")
def select(x: Array, axis: int, index: int) -> Any:
    return x[along(axis, index)]


@kernel("set_slice")
def set_slice(
    x: Array,
    values: Array,
    axes: Sequence[int],
    starts: Sequence[int | None],
    stops: Sequence[int | None],
    steps: Sequence[int],
    out: Array | None = None,
) -> Array:
    key = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, stops, steps, strict=True):
        key[axis] = slice(*bounds)
    result = np.array(x) if out is None else out
    result[tuple(key)] = values
    return result


@kernel("take")
def take(x: Array, indices: Array, axis: int) -> Any:
    if not x.size and x.shape[axis]:  # NumPy would not look at the indices
        np.broadcast_to(0, x.shape[axis])[_signed(indices)]
    if x.flags.c_contiguous:  # or else `take` would first copy all of `x`
        return x.take(_signed(indices), axis)
    return x[along(axis, _signed(indices))]


@kernel("embedding")
def embedding(indices: Array, weight: Array) -> Any:
    if indices.size and indices.min() < 0:
        raise IndexError(f"index {indices.min()} is out of bounds for an embedding of {len(weight)} rows")
    return take(weight, indices, 0)


@kernel("take_along_axis", recheck=True)
def take_along_axis(x: Array, indices: Array, axis: int) -> Array:
    return np.take_along_axis(x, _signed(indices), axis)


@kernel("put_along_axis", recheck=True)
def put_along_axis(x: Array, indices: Array, values: Array, axis: int, reduce: str, out: Array | None = None) -> Array:
    key: list[Array] = list(np.indices(indices.shape, sparse=True))
    key[axis] = indices
    return index_put(x, key, values, reduce, out)


@kernel("index")
def index(x: Array, indices: Sequence[Array]) -> Any:
    np.broadcast_shapes(*(tensor.shape for tensor in indices))  # indexing would call a mismatch an IndexError
    return x[tuple(map(_signed, indices))]


def _flat_places(indices: Sequence[Array], sizes: Sequence[int]) -> Any:
    """Indices into several axes as indices into those axes flattened."""
    places = np.zeros((), np.intp)
    for axis, (tensor, size) in enumerate(zip(indices, sizes, strict=True)):
        if tensor.size and not -size <= tensor.min() <= tensor.max() < size:
            wrong = tensor.max() if tensor.max() >= size else tensor.min()
            raise IndexError(f"index {wrong} is out of bounds for axis {axis} with size {size}")
        places = places * size + np.where(tensor < 0, tensor + size, tensor)
    return places


@kernel("index_put")
def index_put(x: Array, indices: Sequence[Array], values: Array, reduce: str, out: Array | None = None) -> Array:
    result = out if out is not None and (reduce == "replace" or out.flags.c_contiguous) else x.copy()
    key = np.broadcast_arrays(*map(_signed, indices))
    sizes, rest = x.shape[: len(key)], x.shape[len(key) :]
    values, width = np.broadcast_to(values, key[0].shape + rest), math.prod(rest)
    for block in blocks(key[0].shape, CACHED // max(width, 1)):
        # NumPy writes in memory order, so only flat indices make sure that the last of repeated ones wins.
        rows = tuple(part[block].reshape(-1) for part in key)
        if reduce == "replace":
            result[rows] = values[block].reshape(len(rows[0]), *rest)
        else:  # `ufunc.at` is fast only on vectors
            places = _flat_places(rows, sizes)[:, None] * width + np.arange(width)
            _COMBINE[reduce].at(result.reshape(-1), places.reshape(-1), values[block].reshape(-1))
    return result
