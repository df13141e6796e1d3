"""Kernels that make tensors or rearrange their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.elementwise import astype
from tracedmodule.backends.numpy.parts import CACHED, along
from tracedmodule.errors import OpError
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.layout import arange_length
from tracedmodule.ops.table import scalar_array

for _name in ("broadcast_to", "squeeze", "concatenate", "stack", "flip", "roll"):
    kernel(_name)(getattr(np, _name))
kernel("repeat", recheck=True)(np.repeat)


@kernel("expand_dims")
def expand_dims(x: Array, axis: tuple[int, ...]) -> Any:
    return x[along(axis[0], None)] if len(axis) == 1 else np.expand_dims(x, axis)  # indexing is several times faster


@kernel("full")
def full(shape: Sequence[int], value: Any, dtype: DType) -> Array:
    try:
        return np.full(shape, scalar_array(value, dtype))
    except OpError as error:
        raise ValueError(f"cannot fill with {value}: {error}") from None


@kernel("arange", recheck=True)
def arange(start: float, stop: float, step: float, dtype: DType) -> Array:
    wide: Any = np.float64 if float in (type(start), type(stop), type(step)) else np.int64
    return astype(np.arange(arange_length(start, stop, step), dtype=wide) * step + start, dtype)


@kernel("reshape")
def reshape(x: Array, shape: Sequence[int]) -> Array:
    if shape and min(shape) < -1:  # NumPy would take it for -1
        raise ValueError(f"the shape {tuple(shape)} has a negative size")
    return x.reshape(shape)


@kernel("transpose")
def transpose(x: Array, axes: Sequence[int] | None) -> Array:
    return x.transpose(axes)


@kernel("tile", recheck=True)
def tile(x: Array, reps: Sequence[int]) -> Array:
    return np.tile(x, reps)


@kernel("pad", recheck=True)
def pad(x: Array, before: Sequence[int], after: Sequence[int], mode: Any = "constant", value: Any = 0) -> Array:
    if mode != "constant" and x.ndim:
        padded: Array = np.pad(x, list(zip(before, after, strict=True)), mode)
        return padded
    shape = [sum(parts) for parts in zip(before, x.shape, after, strict=True)]
    if x.size <= CACHED:
        padded = full(shape, value, x.dtype)
    else:  # only the margins need the value
        padded, filler = np.empty(shape, x.dtype), full((), value, x.dtype)
        for axis, (start, size) in enumerate(zip(before, x.shape, strict=True)):
            padded[along(axis, slice(start))] = padded[along(axis, slice(start + size, None))] = filler
    padded[tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))] = x
    return padded


def _diagonal(x: Array, k: int) -> int:
    """`k`, brought near enough to the matrix that NumPy's arithmetic on it cannot overflow."""
    return int(max(-x.shape[-2], min(k, x.shape[-1])))


@kernel("tril")
def tril(x: Array, k: int) -> Array:
    return np.tril(x, _diagonal(x, k))


@kernel("triu")
def triu(x: Array, k: int) -> Array:
    return np.triu(x, _diagonal(x, k))
