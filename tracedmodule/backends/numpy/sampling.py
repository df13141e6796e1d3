"""Kernels that read between pixels. A sample is a sum of taps, each a position and a weight.

Positions are worked out in the input's own precision, as torch does, since a rounding decides which pixel is nearest.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.parts import CACHED, blocks
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, Array
from tracedmodule.ops.rules import per_axis

Taps = list[tuple[Array, Array]]

_SMALL_IMAGE = 128  # the height plus the width up to which torch calls a result small


def _cubic(distance: Array, a: float) -> Array:
    """Keys' cubic filter, for distances that are not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance >= 2, 0, np.where(distance < 1, near, far))


def _neighbours(position: Array, mode: str) -> Taps:
    """The pixels round each position, which may lie outside the image."""
    left = np.floor(position)
    fraction = position - left
    if mode == "linear":
        return [(left, 1 - fraction), (left + 1, fraction)]
    return [(left + offset, _cubic(np.abs(fraction - offset), -0.75)) for offset in (-1, 0, 1, 2)]


def _antialiased(centres: Array, step: Any, length: int, mode: str) -> Taps:
    """The taps of a filter that is widened to cover every pixel that a sample stands for."""
    width = max(step, 1)
    reach = width * (1 if mode == "linear" else 2)
    starts, stops = (np.floor(centres + side + 0.5).clip(0, length) for side in (-reach, reach))
    pixels = starts + np.arange((stops - starts).max(initial=1), dtype=centres.dtype)[:, None]
    distance = np.abs(pixels - centres + 0.5) / width
    weights = (np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, -0.5)) * (pixels < stops)
    total = weights.sum(0)
    return list(zip(np.minimum(pixels, stops - 1), weights / np.where(total == 0, 1, total), strict=True))


def _step(length: int, count: int, scale: float | None, real: Any) -> Any:
    """The distance between samples, in pixels."""
    return real(1 / scale) if scale else real(length) / real(max(count, 1))


def nearest_pixels(length: int, size: tuple[int, ...], axis: int, scale: float | None, centred: bool, real: Any) -> Any:
    """The pixel that each sample reads along one spatial axis, for a result of this size and float type.

    torch has one routine for small images and one for all else, and they settle near ties differently. Both are
    followed as they run with fused multiply-add.
    """
    count, small = size[axis], len(size) == 2 and sum(size) <= _SMALL_IMAGE
    if small and not centred and count in (length, 2 * length):
        scale = None
    position = (np.arange(count) + 0.5 * centred) * _step(length, count, scale, np.float32 if small else real)
    if centred and not small:
        position = (position - 0.5).astype(real).astype(FLOAT64) + 0.5
    return np.minimum(position.astype(FLOAT32).clip(0, length).astype(np.intp), length - 1)


def _interpolated(
    x: Array, axis: int, count: int, scale: float | None, mode: str, align_corners: bool, antialias: bool
) -> Array:
    length, real = x.shape[axis], x.dtype.type
    if count == length and (antialias or mode == "linear"):
        return x.copy()
    samples = np.arange(count, dtype=real)
    if align_corners:
        step = _step(length - 1, count - 1, None, real) if count > 1 else real(0)
    else:
        step = _step(length, count, scale, real)
    if antialias:
        taps = _antialiased((samples + 0.5) * step, step, length, mode)
    else:
        position = samples * step if align_corners else (samples + 0.5) * step - 0.5
        taps = _neighbours(np.maximum(position, 0) if mode == "linear" else position, mode)

    def term(pixels: Array, weights: Array) -> Array:
        taken: Array = x.take(pixels.clip(0, length).astype(np.intp), axis, mode="clip")
        taken *= weights.reshape(count, *[1] * (x.ndim - 1 - axis))
        return taken

    result = term(*taps[0])
    for tap in taps[1:]:
        result += term(*tap)
    return result


@kernel("resize", recheck=True)
def resize(x: Array, size: tuple[int, ...], mode: str, scales: tuple[float, ...] | None, **options: bool) -> Array:
    size = per_axis(size, x.ndim - 2)
    axes = list(zip(range(2, x.ndim), size, per_axis(scales or (None,), len(size)), strict=True))
    if math.prod(size) > math.prod(x.shape[2:]):
        axes.reverse()  # the last axis is the slowest to read, so it is done while the image is smallest
    axes.sort(key=lambda each: each[1] > x.shape[each[0]])  # axes that grow come last, to keep the image small
    for axis, count, scale in axes:
        if mode in ("linear", "cubic"):
            x = _interpolated(x, axis, count, scale, mode, **options)
        else:
            pixels = nearest_pixels(x.shape[axis], size, axis - 2, scale, mode == "nearest_exact", x.dtype.type)
            x = x.take(pixels, axis, mode="clip")
    return x


def _fold(position: Array, length: int, padding_mode: str, align_corners: bool) -> Array:
    """Where in the image a position outside it reads from."""
    if padding_mode == "reflection":
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        offset = np.abs(position - low) % max(2 * span, 1)
        position = np.minimum(offset, 2 * span - offset) + low
    return position if padding_mode == "zeros" else np.fmin(np.fmax(position, 0), length - 1)


def _grid_taps(coordinate: Array, length: int, mode: str, padding_mode: str, align_corners: bool) -> Taps:
    """The taps along one axis, as indices into the image with a margin of one zero on each side."""
    position = (coordinate + 1) * ((length - 1) / 2) if align_corners else (coordinate + 1) * (length / 2) - 0.5
    if mode == "cubic":
        taps = [(_fold(p, length, padding_mode, align_corners), w) for p, w in _neighbours(position, mode)]
    else:
        position = _fold(position, length, padding_mode, align_corners)
        taps = _neighbours(position, mode) if mode == "linear" else [(np.rint(position), np.ones_like(position))]
    return [(np.fmin(np.fmax(pixels, -1), length).astype(np.intp) + 1, weights) for pixels, weights in taps]


def _sample(framed: Array, grid: Array, **options: Any) -> Array:
    """The channels at each point, from images that have a margin, and their channels last."""
    lengths = [size - 2 for size in framed.shape[1:-1]]
    pixels = framed.reshape(math.prod(framed.shape[:-1]), framed.shape[-1])
    samples = np.arange(len(framed)).reshape(-1, *[1] * len(lengths))
    axes = [_grid_taps(grid[..., -1 - axis], length, **options) for axis, length in enumerate(lengths)]
    result = np.zeros((*grid.shape[:-1], framed.shape[-1]), framed.dtype)
    for corner in itertools.product(*axes):
        places = samples
        for (indices, _), length in zip(corner, lengths, strict=True):
            places = places * (length + 2) + indices
        term = pixels.take(places, 0)
        term *= np.prod([weights for _, weights in corner], axis=0)[..., None]
        result += term
    return result


@kernel("grid_sample", recheck=True)
def grid_sample(x: Array, grid: Array, **options: Any) -> Array:
    (batch, channels), lengths = x.shape[:2], x.shape[2:]
    # With the channels last, a tap reads one run of memory.
    framed = np.zeros((batch, *(length + 2 for length in lengths), channels), x.dtype)
    framed[:, *[slice(1, -1)] * len(lengths)] = np.moveaxis(x, 1, -1)
    result = np.empty((batch, channels, *grid.shape[1:-1]), x.dtype)
    for samples, *points in blocks(grid.shape[:-1], 2 * CACHED // (channels + 8)):  # taps weigh as some channels do
        result[samples, :, *points] = np.moveaxis(_sample(framed[samples], grid[samples, *points], **options), -1, 1)
    return result
