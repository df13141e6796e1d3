"""From one weight to its stored form, a few rows at a time. `ops/quantized.py` describes the forms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType

GROUP = 32  # values that share a scale and a zero point, in int4
_BLOCK = 2**18  # elements


class Unrepresentable(Exception):
    """A weight has a value that the stored form cannot hold."""


class Stored(NamedTuple):
    """A weight's new arrays, and what it was. `axis` is that of its output features."""

    values: Array
    scale: Array | None
    zero: Array | None
    dtype: DType
    shape: tuple[int, ...]
    axis: int


def _blocks(weight: Array, axis: int) -> Iterator[tuple[slice, Array]]:
    """Runs of the output features, each as a matrix of floats that has a row for each."""
    by_feature = np.moveaxis(weight, axis, 0)
    width = math.prod(by_feature.shape[1:])
    step = max(1, _BLOCK // width)
    for start in range(0, len(by_feature), step):
        rows = by_feature[start : start + step].astype(np.float64 if weight.itemsize == 8 else np.float32)
        if not np.isfinite(rows).all():
            raise Unrepresentable("it has an infinity or a NaN")
        yield slice(start, start + step), rows.reshape(-1, width)


def _scale_for(step: Array, dtype: DType) -> Array:
    """The least number of `dtype` that is at least `step`, so that no value is clipped; or 1 for a step of 0."""
    scale = step.astype(dtype)
    bits = scale.view(f"u{dtype.itemsize}")
    bits += scale.astype(step.dtype) < step
    scale[step == 0] = 1
    return scale


def to_int8(weight: Array, axis: int) -> Stored:
    values, scale = np.empty(weight.shape, np.int8), np.empty(weight.shape[axis], weight.dtype)
    by_feature = np.moveaxis(values, axis, 0)
    for part, rows in _blocks(weight, axis):
        scale[part] = _scale_for(np.abs(rows).max(1) / 127, weight.dtype)
        steps = np.rint(rows / scale[part, None].astype(rows.dtype))
        by_feature[part] = steps.clip(-127, 127).reshape(by_feature[part].shape)
    along_axis = [size if number == axis else 1 for number, size in enumerate(weight.shape)]
    return Stored(values, scale.reshape(along_axis), None, weight.dtype, weight.shape, axis)


def fits_int4(weight: Array, axis: int) -> bool:
    return not weight.size // weight.shape[axis] % GROUP


def to_int4(weight: Array, axis: int) -> Stored:
    count = weight.shape[axis]
    groups = weight.size // count // GROUP
    packed = np.empty((count, groups * GROUP // 2), np.uint8)
    scale, zero = np.empty((count, groups), weight.dtype), np.empty((count, groups), np.uint8)
    for part, rows in _blocks(weight, axis):
        grouped = rows.reshape(len(rows), groups, GROUP)
        low, high = grouped.min(2, initial=0), grouped.max(2, initial=0)  # with 0 in the range, 0 stays exact
        scale[part] = _scale_for(high / 15 - low / 15, weight.dtype)
        step = scale[part].astype(rows.dtype)
        zero[part] = np.rint(-low / step).clip(0, 15)
        steps = np.rint(grouped / step[..., None]) + zero[part, :, None]
        values = steps.clip(0, 15).astype(np.uint8).reshape(rows.shape)
        packed[part] = values[:, ::2] | values[:, 1::2] << 4
    return Stored(packed, scale, zero, weight.dtype, weight.shape, axis)


def to_half(weight: Array, axis: int, half: DType) -> Stored:
    with np.errstate(over="ignore"):
        values = weight.astype(half, order="C")
    overflows = np.isinf(values)
    if overflows.any() and np.isfinite(weight[overflows]).any():
        raise Unrepresentable(f"it has a value that is too large for {dtypes.name_of(half)}")
    return Stored(values, None, None, weight.dtype, weight.shape, axis)
