"""Pooling, one spatial axis at a time: a window of k by k then costs 2k passes, not k * k."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.long_sums import SHORT, steady_sum
from tracedmodule.backends.numpy.parts import CACHED, along, blocks
from tracedmodule.ops.dtypes import FLOAT64, INT64, Array
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.spatial import window_count

Ints = tuple[int, ...]


class Windows(NamedTuple):
    """The windows along one axis. Each is `range(start, stop, dilation)`, and may reach outside the axis."""

    starts: Array
    stops: Array
    dilation: int = 1
    stride: int | None = None  # given if the windows are equally long and evenly spaced

    def inside(self, length: int) -> tuple[Array, Array]:
        """The starts and stops of the parts that lie within an axis."""
        starts = np.where(self.starts < 0, self.starts % self.dilation, self.starts)
        return starts, np.maximum(starts, np.minimum(self.stops, length))


def _sliding(
    x: Array, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Windows]:
    settings = [per_axis(values, x.ndim - 2) for values in (kernel, stride or kernel, padding, dilation)]
    windows = []
    for length, k, s, p, d in zip(x.shape[2:], *settings, strict=True):
        starts = np.arange(window_count(length, k, s, p, d, ceil_mode)) * s - p
        windows.append(Windows(starts, starts + d * (k - 1) + 1, d, s))
    return windows


def _adaptive(x: Array, size: Ints) -> list[Windows]:
    windows = []
    for length, count in zip(x.shape[2:], per_axis(size, x.ndim - 2), strict=True):
        edges = np.arange(count + 1) * length
        stride = length // count if count and length % count == 0 else None
        windows.append(Windows(edges[:-1] // count, -(-edges[1:] // count), 1, stride))
    return windows


def _pool_axis(x: Array, axis: int, windows: Windows, combine: np.ufunc, neutral: Any) -> Array:
    """Reduce each window, with a loop over the windows or over their taps, whichever is shorter."""
    length, count, stride = x.shape[axis], len(windows.starts), windows.stride
    may_drift = combine is np.add and count and windows.stops[0] - windows.starts[0] > SHORT
    result = np.full((*x.shape[:axis], count, *x.shape[axis + 1 :]), neutral, FLOAT64 if may_drift else x.dtype)
    if stride is None or count * windows.dilation < windows.stops[0] - windows.starts[0]:
        for place, (start, stop) in enumerate(zip(*windows.inside(length), strict=True)):
            window = x[along(axis, slice(start, stop, windows.dilation))]
            combine.reduce(window, axis, result.dtype, out=result[along(axis, place)], initial=neutral)
        return result
    for tap in range(windows.starts[0], windows.stops[0], windows.dilation):
        first, end = max(0, -(tap // stride)), min(count, -((tap - length) // stride))
        if first < end:
            target = result[along(axis, slice(first, end))]
            combine(target, x[along(axis, slice(tap + first * stride, tap + end * stride, stride))], out=target)
    return result


def _pool(x: Array, windows: Sequence[Windows], combine: np.ufunc, neutral: Any) -> Array:
    # The last axis has the slowest loop, so it comes when least is left. Only axes that grow come after it.
    for axis in sorted(range(2, x.ndim), key=lambda axis: len(windows[axis - 2].starts) > x.shape[axis]):
        x = _pool_axis(x, axis, windows[axis - 2], combine, neutral)
    return x


def _maxima(x: Array, windows: Sequence[Windows]) -> Array:
    return _pool(x, windows, np.maximum, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)


def _means(x: Array, windows: Sequence[Windows], counts: Sequence[Array]) -> Array:
    result = _pool(x, windows, np.add, 0)
    result /= reduce(np.multiply.outer, counts).astype(result.dtype)
    return result.astype(x.dtype, copy=False)


def _places_of_maxima(x: Array, windows: Sequence[Windows]) -> Array:
    result = np.empty((*x.shape[:2], *(len(each.starts) for each in windows)), INT64)
    for channels in blocks(x.shape[:2], CACHED // max(math.prod(x.shape[2:]), 1)):
        result[channels] = _places_in_channels(x[channels], windows)
    return result


def _places_in_channels(x: Array, windows: Sequence[Windows]) -> Array:
    places = np.broadcast_to(np.arange(math.prod(x.shape[2:]), dtype=INT64).reshape(x.shape[2:]), x.shape)
    for axis in reversed(range(2, x.ndim)):  # from the last axis, so that ties resolve in C order
        each, length = windows[axis - 2], x.shape[axis]
        starts, stops = each.inside(length)
        lasts = np.maximum(stops - starts - 1, 0) // each.dilation
        x, places = np.ascontiguousarray(x), np.ascontiguousarray(places)  # or else each `take` would copy them
        best, found = x.take(starts, axis, mode="clip"), places.take(starts, axis, mode="clip")
        for tap in range(1, lasts.max(initial=0) + 1):
            taps = starts + np.minimum(tap, lasts) * each.dilation  # a short window repeats its last tap
            rival = x.take(taps, axis, mode="clip")
            wins = (rival > best) | np.isnan(rival)
            best, found = np.maximum(best, rival), found + wins * (places.take(taps, axis, mode="clip") - found)
        x, places = best, found
    return places


@kernel("max_pool", recheck=True)
def max_pool(x: Array, **settings: Any) -> Array:
    return _maxima(x, _sliding(x, **settings))


@kernel("argmax_pool", recheck=True)
def argmax_pool(x: Array, **settings: Any) -> Array:
    return _places_of_maxima(x, _sliding(x, **settings))


@kernel("avg_pool", recheck=True)
def avg_pool(x: Array, padding: Ints, count_include_pad: bool, divisor: int | None, **settings: Any) -> Array:
    windows = _sliding(x, padding=padding, dilation=(1,), **settings)
    if divisor is not None:
        return _means(x, windows, [np.array(divisor)])
    margins = per_axis(padding if count_include_pad else (0,), len(windows))
    counts = [
        each.stops.clip(-margin, length + margin) - each.starts.clip(-margin, length + margin)
        for each, length, margin in zip(windows, x.shape[2:], margins, strict=True)
    ]
    return _means(x, windows, counts)


@kernel("adaptive_avg_pool", recheck=True)
def adaptive_avg_pool(x: Array, size: Ints) -> Any:
    if set(size) == {1}:
        return steady_sum(x, tuple(range(2, x.ndim)), keepdims=True) / math.prod(x.shape[2:])
    windows = _adaptive(x, size)
    return _means(x, windows, [each.stops - each.starts for each in windows])


@kernel("adaptive_max_pool", recheck=True)
def adaptive_max_pool(x: Array, size: Ints) -> Array:
    return _maxima(x, _adaptive(x, size))


@kernel("adaptive_argmax_pool", recheck=True)
def adaptive_argmax_pool(x: Array, size: Ints) -> Array:
    return _places_of_maxima(x, _adaptive(x, size))
