"""Convolutions as matrix products. Channels stay first, so a weight is used as it lies, with no copy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.layout import pad
from tracedmodule.backends.numpy.linalg import matmul
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.spatial import window_count

Ints = tuple[int, ...]

_BLOCK = 1 << 21  # how many elements of patches to hold at once


def _patches(x: Array, taps: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Array:
    """A view of every window, shaped (batch, channels, *taps, *windows)."""
    counts = list(map(window_count, x.shape[2:], taps, stride, padding, dilation))
    if any(padding):
        x = pad(x, (0, 0, *padding), (0, 0, *padding))
    steps = [step * by for factors in (dilation, stride) for step, by in zip(x.strides[2:], factors, strict=True)]
    return as_strided(x, (*x.shape[:2], *taps, *counts), (*x.strides[:2], *steps), writeable=False)


def _blocks(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into blocks of at most `limit` cells, or of one, keeping the last axes whole where they fit."""
    cuts = []
    for size in reversed(shape):
        step = max(1, min(size, limit))
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        limit //= max(size, 1)
    return itertools.product(*reversed(cuts))


def _add_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(len(bias), *[1] * (result.ndim - 2))
    return result


@kernel("conv", recheck=True)
def conv(
    x: Array, weight: Array, bias: Array | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Array:
    rank, batch, channels = x.ndim - 2, len(x), len(weight)
    patches = _patches(x, weight.shape[2:], *(per_axis(values, rank) for values in (stride, padding, dilation)))
    sizes = patches.shape[-rank:]
    patches = patches.reshape(batch, groups, *weight.shape[1:], *sizes)
    depth, row = math.prod(weight.shape[1:]), math.prod(sizes[1:])
    filters = np.ascontiguousarray(weight).reshape(groups, channels // groups, depth)
    result = np.empty((batch, groups, channels // groups, sizes[0] * row), x.dtype)
    for samples, some, rows in _blocks((batch, groups, sizes[0]), _BLOCK // max(depth * row, 1)):
        target = result[samples, some, :, rows.start * row : rows.stop * row]
        block = np.ascontiguousarray(patches[samples, some, ..., rows, *[slice(None)] * (rank - 1)])
        np.matmul(filters[some], block.reshape(*block.shape[:2], depth, target.shape[-1]), out=target)
    return _add_bias(result.reshape(batch, channels, *sizes), bias)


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
    for (samples,) in _blocks((len(x),), _BLOCK // max(channels * math.prod(taps + sizes), 1)):
        block = x[samples]
        shares = matmul(filters, block.reshape(len(block), groups, inputs, math.prod(sizes)))
        shares = shares.reshape(len(block), channels, *taps, *sizes)
        for tap in np.ndindex(taps):
            places = [slice(t * d, t * d + span, s) for t, d, span, s in zip(tap, dilation, spans, stride, strict=True)]
            result[samples, :, *places] += shares[:, :, *tap]
    inner = [slice(width, size - width) for width, size in zip(padding, whole, strict=True)]
    return _add_bias(np.ascontiguousarray(result[:, :, *inner]), bias)
