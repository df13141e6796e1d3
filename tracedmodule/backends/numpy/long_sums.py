"""Sums in double precision that make no double-precision copy of their terms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.parts import CACHED, blocks
from tracedmodule.backends.registry import Kernel
from tracedmodule.ops.dtypes import FLOAT64, Array
from tracedmodule.ops.rules import axis_indices

Axes = tuple[int, ...] | None

SHORT = 1024  # this many terms, added one at a time in float32, are off by at most 2e-5 of their sum
LONG_ROW = 1 << 14  # beyond this, a dot product's running sum loses digits that pairwise summation keeps


def row_sums(rows: Array) -> Any:
    """The sums along the last axis, which stays."""
    length = rows.shape[-1]
    return (rows.sum(-1) if length > LONG_ROW else rows @ np.ones(length, rows.dtype))[..., None]


def steady_sum(x: Array, axis: Axes, keepdims: bool) -> Any:
    """A sum of floats that does not drift, however they lie in memory."""
    if x.size <= SHORT:
        return x.sum(axis, keepdims=keepdims)
    axes = axis_indices(axis, x.ndim)
    is_short = math.prod(x.shape[i] for i in axes) <= SHORT
    is_pairwise = x.flags.c_contiguous and min(axes, default=x.ndim) == x.ndim - len(axes)
    if is_short or is_pairwise:
        return x.sum(axis, keepdims=keepdims)
    return _sum(x, axis, keepdims).astype(x.dtype)


def _sum(x: Array, axis: Axes, keepdims: bool) -> Any:
    return x.sum(axis, FLOAT64, keepdims=keepdims)


def _mean(x: Array, axis: Axes, keepdims: bool) -> Any:
    total = _sum(x, axis, keepdims)
    return total / (x.size // max(total.size, 1))


def _var(x: Array, axis: Axes, keepdims: bool, ddof: float) -> Any:
    axes, mean = axis_indices(axis, x.ndim), _mean(x, axis, keepdims=True)
    total = np.zeros_like(mean)
    for block in blocks(x.shape, CACHED):
        kept = tuple(slice(None) if i in axes else part for i, part in enumerate(block))
        total[kept] += np.square(x[block] - mean[kept]).sum(axes, keepdims=True)
    total /= max(x.size // max(total.size, 1) - ddof, 0)
    return total if keepdims else total.squeeze(axes)


# By an op's name, what the op gives for its tensor cast to float64.
AFTER_WIDENING: dict[str, Kernel] = {"sum": _sum, "mean": _mean, "var": _var}
