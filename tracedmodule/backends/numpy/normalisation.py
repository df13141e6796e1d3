"""Kernels for normalisation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.long_sums import LONG_ROW, row_sums
from tracedmodule.backends.numpy.parts import Block, by_rows
from tracedmodule.ops.dtypes import Array


def _rows(x: Array, axis: int) -> Array:
    """`x` as a matrix, whose rows hold `axis` and all later axes."""
    return np.ascontiguousarray(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _inverse_rms(rows: Array, eps: float) -> Any:
    squares = np.square(rows).sum(-1) if rows.shape[1] > LONG_ROW else np.vecdot(rows, rows)
    return 1 / np.sqrt(squares[:, None] / rows.shape[1] + eps)


def _standardise(x: Array, axis: int, eps: float, out: Array) -> Array:
    rows = _rows(x, axis)
    centred = np.subtract(rows, row_sums(rows) / rows.shape[1], out=out.reshape(rows.shape))
    centred *= _inverse_rms(centred, eps)
    return out


def _scale_and_shift(result: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is not None:
        result *= weight
    if bias is not None:
        result += bias
    return result


def _per_channel(vector: Array | None, x: Array) -> Any:
    return None if vector is None else vector.reshape(len(vector), *[1] * (x.ndim - 2))


@kernel("batch_norm", recheck=True)
def batch_norm(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, eps: float, out: Array | None = None
) -> Any:
    scale = _scale_and_shift(1 / np.sqrt(var + eps), weight, None)
    shift = _scale_and_shift(-mean, scale, bias)
    result = np.multiply(x, _per_channel(scale, x), out=out)
    result += _per_channel(shift, x)
    return result


@kernel("group_norm", recheck=True)
def group_norm(x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float) -> Array:
    channels = x.shape[1] // groups
    grouped = x.reshape(len(x), groups, channels, math.prod(x.shape[2:]))

    def fill(block: Block, out: Array) -> None:
        own = [None if vector is None else vector.reshape(groups, channels, 1)[block[1:]] for vector in (weight, bias)]
        _scale_and_shift(_standardise(grouped[block], 2, eps, out), *own)

    return by_rows(fill, grouped, 2).reshape(x.shape)


@kernel("layer_norm", recheck=True)
def layer_norm(x: Array, weight: Array | None, bias: Array | None, axis: int, eps: float) -> Array:
    return by_rows(lambda block, out: _scale_and_shift(_standardise(x[block], axis, eps, out), weight, bias), x, axis)


@kernel("rms_norm", recheck=True)
def rms_norm(x: Array, weight: Array | None, axis: int, eps: float) -> Array:
    def fill(block: Block, out: Array) -> None:
        rows = _rows(x[block], axis)
        np.multiply(rows, _inverse_rms(rows, eps), out=out.reshape(rows.shape))
        _scale_and_shift(out, weight, None)

    return by_rows(fill, x, axis)
