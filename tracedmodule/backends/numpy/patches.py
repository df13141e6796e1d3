"""What the convolutions share: padding, the view of every window, and the bias."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.spatial import window_count

Ints = tuple[int, ...]


def padded(x: Array, widths: Ints) -> Array:
    """`x` with this many zeros at both ends of each axis."""
    if not any(widths):
        return x
    result = np.zeros([size + 2 * width for size, width in zip(x.shape, widths, strict=True)], x.dtype)
    result[tuple(slice(width, width + size) for size, width in zip(x.shape, widths, strict=True))] = x
    return result


def patches_of(x: Array, taps: Ints, stride: Ints, dilation: Ints) -> Array:
    """A view of every window, shaped (batch, channels, *taps, *windows)."""
    counts = [window_count(n, k, s, 0, d) for n, k, s, d in zip(x.shape[2:], taps, stride, dilation, strict=True)]
    steps = [step * by for factors in (dilation, stride) for step, by in zip(x.strides[2:], factors, strict=True)]
    return as_strided(x, (*x.shape[:2], *taps, *counts), (*x.strides[:2], *steps), writeable=False)


def add_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(len(bias), *[1] * (result.ndim - 2))
    return result
