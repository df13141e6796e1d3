"""Convolutions with one filter for each channel. A matrix of all their windows would cost more than its product."""

from __future__ import annotations

import math

import numpy as np

from tracedmodule.backends.numpy.parts import (
    CACHED,
    CORES,
    Block,
    affordable_threads,
    contiguous,
    in_parallel,
    shared_blocks,
)
from tracedmodule.backends.numpy.patches import Ints, add_bias, padded, patches_of
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.spatial import window_count

_SHORT_ROW = 32  # along fewer elements, NumPy's loops spend most of their time on starting
_SMALL_IMAGE = 64  # pixels, below which a call of BLAS for each channel does too
_MOST_WASTE = 4  # `_row_by_row` computes every column of the padded image, and keeps only the windows' own


def depthwise(x: Array, weight: Array, bias: Array | None, stride: Ints, padding: Ints, dilation: Ints) -> Array | None:
    """The result, or None for a shape on which the general way is as fast."""
    if x.ndim == 4 and x.size and weight.size and math.prod(x.shape[2:]) > _SMALL_IMAGE:
        height, width = map(window_count, x.shape[2:], weight.shape[2:], stride, padding, dilation)
        if x.shape[3] + 2 * padding[1] <= _MOST_WASTE * width and min(weight.shape[2:]) > 1:
            return _row_by_row(x, weight, bias, stride, padding, dilation, (height, width))
    if x.shape[-1] <= _SHORT_ROW <= len(weight):
        return add_bias(_across_channels(x, weight, stride, padding, dilation), bias)
    return None


def _across_channels(x: Array, weight: Array, stride: Ints, padding: Ints, dilation: Ints) -> Array:
    """With the channels last in memory, so that the inner loop runs along them."""
    channels_last = np.ascontiguousarray(padded(np.moveaxis(x, 1, -1), (0, *padding, 0)))
    filters = np.ascontiguousarray(np.moveaxis(weight[:, 0], 0, -1))
    taps, places = "ijk"[: x.ndim - 2], "xyz"[: x.ndim - 2]
    patches = patches_of(np.moveaxis(channels_last, -1, 1), weight.shape[2:], stride, dilation)
    return np.ascontiguousarray(np.einsum(f"nc{taps}{places},{taps}c->nc{places}", patches, filters))


def _row_by_row(
    x: Array, weight: Array, bias: Array | None, stride: Ints, padding: Ints, dilation: Ints, sizes: Ints
) -> Array:
    """For a filter of k by k, this copies the image k times, and not k * k times.

    One product gives, for each column of the filter, the image convolved with that column alone. The result is the sum
    of those k images, each shifted to the left by its column's place.
    """
    (tall, wide), (height, width) = weight.shape[2:], sizes
    filters, ones = np.ascontiguousarray(weight[:, 0].mT), np.ones(wide, x.dtype)
    result = np.empty((*x.shape[:2], height, width), x.dtype)
    row = x.shape[3] + 2 * padding[1]
    reach = (wide - 1) * dilation[1]

    def fill(block: Block) -> None:
        samples, channels, rows = block
        count = rows.stop - rows.start
        top = rows.start * stride[0] - padding[0]
        image = _padded_rows(
            x[samples, channels], top, (count - 1) * stride[0] + (tall - 1) * dilation[0] + 1, padding[1]
        )
        leading, (*outer, down, across) = image.shape[:2], image.strides
        steps = (*outer, down * dilation[0], down * stride[0], across)
        shifted = contiguous(np.ndarray((*leading, tall, count, row), x.dtype, image, 0, steps))
        by_column = filters[channels] @ shifted.reshape(*leading, tall, count * row)
        *outer, down, across = by_column.strides
        steps = (*outer, down + across * dilation[1], across)
        aligned = np.ndarray((*leading, wide, count * row - reach), x.dtype, by_column, 0, steps)
        sums = np.empty((*leading, count * row), x.dtype)
        total = np.matmul(ones, aligned, out=sums[..., : count * row - reach])
        if bias is not None:
            total += bias[channels, None]
        result[block] = sums.reshape(*leading, count, row)[..., : row - reach : stride[1]]

    per_row = row * max(tall, wide)
    shares = min(CORES, -(-math.prod(result.shape[:3]) * per_row // CACHED))
    threads = min(shares, affordable_threads(3 * per_row, x))
    in_parallel(fill, shared_blocks(result.shape[:3], CACHED // per_row, shares), threads)
    return result


def _padded_rows(x: Array, top: int, count: int, margin: int) -> Array:
    """`count` rows of images from the row `top`, in C order. Rows outside them, and each `margin`, are zeros."""
    rows = x[:, :, max(top, 0) : max(top + count, 0)]
    if not margin and rows.shape[2] == count:
        return np.ascontiguousarray(rows)
    result = np.zeros((*x.shape[:2], count, x.shape[3] + 2 * margin), x.dtype)
    first = max(-top, 0)
    result[:, :, first : first + rows.shape[2], margin : margin + x.shape[3]] = rows
    return result
