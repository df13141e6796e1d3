"""Convolutions as matrix products. Channels stay first, so a weight is used as it lies, with no copy."""

from __future__ import annotations

import math

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.depthwise import depthwise
from tracedmodule.backends.numpy.parts import (
    CACHED,
    SCRATCH,
    Block,
    affordable_threads,
    blocks,
    contiguous,
    in_parallel,
    product_shares,
    shared_blocks,
)
from tracedmodule.backends.numpy.patches import Ints, add_bias, padded, patches_of
from tracedmodule.backends.numpy.products import for_blas, matmul
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.rules import per_axis

_COLUMNS = 512  # a matrix product with fewer columns spends much of its time on packing the weight


def _by_products(patches: Array, weight: Array, bias: Array | None, groups: int) -> Array:
    """Each group's filters times a matrix with a column for each window."""
    rank, batch, channels = weight.ndim - 2, len(patches), len(weight)
    sizes, depth = patches.shape[-rank:], math.prod(weight.shape[1:])
    windows = math.prod(sizes)
    filters = np.ascontiguousarray(weight).reshape(groups, channels // groups, depth)
    shares = product_shares(batch * windows * weight.size)
    if batch * groups < shares and windows < channels // groups:  # then threads do better to share out the filters
        columns = contiguous(patches).reshape(batch, groups, depth, windows)
        return add_bias(matmul(filters, columns).reshape(batch, channels, *sizes), bias)

    needs_copy = not patches.flags.c_contiguous
    patches = patches.reshape(batch, groups, *weight.shape[1:], *sizes)
    result = np.empty((batch, groups, channels // groups, *sizes), patches.dtype)

    def fill(block: Block) -> None:
        samples, some, *places = block
        target = result[samples, some, :, *places]
        target = target.reshape(*target.shape[:3], math.prod(target.shape[3:]))  # a view, as a block is one run
        part = patches[samples, some, :, *[slice(None)] * rank, *places]
        columns = (contiguous(part) if needs_copy else part).reshape(*part.shape[:2], depth, target.shape[-1])
        np.matmul(filters[some], for_blas(columns), out=target)
        if bias is not None:
            target += bias.reshape(groups, channels // groups, 1)[some]

    affordable = max(2 * SCRATCH, weight.size) // max(depth, 1)
    limit = max(2 * CACHED // max(depth, 1), min(_COLUMNS, affordable)) if needs_copy else result.size
    threads = min(shares, affordable_threads(needs_copy * limit * depth, weight, result))
    in_parallel(fill, shared_blocks((batch, groups, *sizes), limit, shares), threads)
    return result.reshape(batch, channels, *sizes)


@kernel("conv", recheck=True)
def conv(
    x: Array, weight: Array, bias: Array | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    stride, padding, dilation = (per_axis(values, x.ndim - 2) for values in (stride, padding, dilation))
    is_depthwise = 1 < groups == len(weight) == x.shape[1]
    if is_depthwise and (result := depthwise(x, weight, bias, stride, padding, dilation)) is not None:
        return result
    patches = patches_of(padded(x, (0, 0, *padding)), weight.shape[2:], stride, dilation)
    return _by_products(patches, weight, bias, groups)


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
    return add_bias(np.ascontiguousarray(result[:, :, *inner]), bias)
