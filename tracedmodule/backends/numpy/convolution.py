"""Convolutions as matrix products. Channels stay first, so a weight is used as it lies, with no copy."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.layout import pad
from tracedmodule.backends.numpy.linalg import matmul
from tracedmodule.backends.numpy.parts import CACHED, SCRATCH, blocks
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.spatial import window_count

Ints = tuple[int, ...]

_COLUMNS = 512  # a matrix product with fewer columns spends much of its time on packing the weight
_SHORT_ROW = 32  # along fewer elements, NumPy's loops spend most of their time on starting


def _patches(x: Array, taps: Ints, stride: Ints, dilation: Ints) -> Array:
    """A view of every window, shaped (batch, channels, *taps, *windows)."""
    counts = [window_count(n, k, s, 0, d) for n, k, s, d in zip(x.shape[2:], taps, stride, dilation, strict=True)]
    steps = [step * by for factors in (dilation, stride) for step, by in zip(x.strides[2:], factors, strict=True)]
    return as_strided(x, (*x.shape[:2], *taps, *counts), (*x.strides[:2], *steps), writeable=False)


def _by_products(x: Array, weight: Array, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    """Each group's filters times a matrix with a column for each window."""
    rank, batch, channels = x.ndim - 2, len(x), len(weight)
    padded = pad(x, (0, 0, *padding), (0, 0, *padding)) if any(padding) else x
    patches = _patches(padded, weight.shape[2:], stride, dilation)
    sizes = patches.shape[-rank:]
    patches = patches.reshape(batch, groups, *weight.shape[1:], *sizes)
    depth = math.prod(weight.shape[1:])
    filters = np.ascontiguousarray(weight).reshape(groups, channels // groups, depth)
    result = np.empty((batch, groups, channels // groups, *sizes), x.dtype)
    affordable = max(2 * SCRATCH, weight.size) // max(depth, 1)
    columns = max(2 * CACHED // max(depth, 1), min(_COLUMNS, affordable))
    needs_copy = not patches.flags.c_contiguous
    for samples, some, *windows in blocks((batch, groups, *sizes), columns if needs_copy else result.size):
        target = result[samples, some, :, *windows]
        target = target.reshape(*target.shape[:3], math.prod(target.shape[3:]))  # a view, as a block is one run
        block = np.ascontiguousarray(patches[samples, some, :, *[slice(None)] * rank, *windows])
        np.matmul(filters[some], block.reshape(*block.shape[:2], depth, target.shape[-1]), out=target)
    return result.reshape(batch, channels, *sizes)


def _across_channels(x: Array, weight: Array, stride: Ints, padding: Ints, dilation: Ints) -> Array:
    """A filter for each channel, with the channels last in memory so that the inner loop runs along them."""
    padded = np.moveaxis(pad(np.moveaxis(x, 1, -1), (0, *padding, 0), (0, *padding, 0)), -1, 1)
    filters = np.ascontiguousarray(np.moveaxis(weight[:, 0], 0, -1))
    taps, places = "ijk"[: x.ndim - 2], "xyz"[: x.ndim - 2]
    patches = _patches(padded, weight.shape[2:], stride, dilation)
    return np.ascontiguousarray(np.einsum(f"nc{taps}{places},{taps}c->nc{places}", patches, filters))


def _add_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(len(bias), *[1] * (result.ndim - 2))
    return result


@kernel("conv", recheck=True)
def conv(
    x: Array, weight: Array, bias: Array | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    stride, padding, dilation = (per_axis(values, x.ndim - 2) for values in (stride, padding, dilation))
    if x.shape[-1] <= _SHORT_ROW <= groups == len(weight) == x.shape[1]:
        return _add_bias(_across_channels(x, weight, stride, padding, dilation), bias)
    return _add_bias(_by_products(x, weight, stride, padding, dilation, groups), bias)


def _reached(pixels: slice, tap: int, stride: int, dilation: int) -> slice:
    """Where along an axis one tap of a transposed convolution puts these pixels."""
    return slice(pixels.start * stride + tap * dilation, (pixels.stop - 1) * stride + tap * dilation + 1, stride)


@kernel("conv_transpose", recheck=True)
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Array:
    rank, sizes, taps = x.ndim - 2, x.shape[2:], weight.shape[2:]
    stride, padding, extra, dilation = (per_axis(v, rank) for v in (stride, padding, output_padding, dilation))
    inputs, channels = len(weight) // groups, weight.shape[1] * groups
    filters = weight.reshape(groups, inputs, math.prod(weight.shape[1:])).mT
    spans = [(size - 1) * step + 1 for size, step in zip(sizes, stride, strict=True)]
    whole = [span + d * (k - 1) + more for span, d, k, more in zip(spans, dilation, taps, extra, strict=True)]
    result = np.zeros((len(x), channels, *whole), x.dtype)
    per_pixel = max(channels * math.prod(taps), 1)
    affordable = max(2 * SCRATCH, weight.size) // per_pixel
    for samples, *pixels in blocks((len(x), *sizes), max(2 * CACHED // per_pixel, min(math.prod(sizes), affordable))):
        block = x[samples, :, *pixels]
        shares = matmul(filters, block.reshape(len(block), groups, inputs, math.prod(block.shape[2:])))
        shares = shares.reshape(len(block), channels, *taps, *block.shape[2:])
        for tap in np.ndindex(taps):
            places = map(_reached, pixels, tap, stride, dilation)
            result[samples, :, *places] += shares[:, :, *tap]
    inner = [slice(width, size - width) for width, size in zip(padding, whole, strict=True)]
    return _add_bias(np.ascontiguousarray(result[:, :, *inner]), bias)
