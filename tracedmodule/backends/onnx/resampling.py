"""Reading between pixels. Positions are worked out in the input's own precision, as the other backends do."""

from __future__ import annotations

from typing import Any

from tracedmodule.backends.onnx.graph import Value, branch, check, emit, tensor
from tracedmodule.backends.onnx.layout import Sizes
from tracedmodule.backends.onnx.reduction import all_finite
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.backends.onnx.windows import along, settings
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, INT64, DType
from tracedmodule.ops.kinds import Floats
from tracedmodule.ops.sizes import compute, dim, product, shape_of


def _filter(distance: Value, mode: str, a: float) -> Value:
    """The weight of a pixel at this distance: a triangle, or Keys' cubic with the parameter `a`."""
    if mode == "linear":
        return F.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return F.where(distance < 1, near, F.where(distance < 2, far, 0))


def _neighbours(position: Value, mode: str) -> tuple[Value, Value]:
    """The pixels round each position, which may lie outside the image, and their weights, along a new last axis."""
    reach = 1 if mode == "linear" else 2
    position = F.expand_dims(position, -1)
    offsets = F.arange(1 - reach, 1 + reach, 1, position.dtype)
    return F.floor(position) + offsets, _filter(abs(position - F.floor(position) - offsets), mode, -0.75)


def _antialiased(centres: Value, step: Value, length: Any, mode: str) -> tuple[Value, Value]:
    """As `_neighbours`, for a filter that is widened to cover every pixel that a sample stands for."""
    width, centres = F.maximum(step, 1), F.expand_dims(centres, 1)
    reach = width * (1 if mode == "linear" else 2)
    first, end = (F.clip(F.floor(edge + 0.5), 0, length) for edge in (centres - reach, centres + reach))
    pixels = first + F.arange(0, compute("ceil", F.item(reach)) * 2 + 1, 1, centres.dtype)
    weights = F.where(pixels < end, _filter(abs(pixels - centres + 0.5) / width, mode, -0.5), 0)
    total = accumulation.sum(weights, 1, keepdims=True)
    return F.minimum(pixels, end - 1), weights / F.where(total == 0, 1, total)


def _step(length: Any, count: Any, scale: float | None, dtype: DType) -> Value:
    """The distance between samples, in pixels."""
    return tensor(1 / scale, dtype) if scale else tensor(length, dtype) / compute("max", count, 1)


def _pixels_at(x: Value, axis: int, positions: Value) -> Value:
    return F.take(x, F.clip(tensor(positions, INT64), 0, dim(x, axis) - 1), axis)


def _nearest(x: Value, axis: int, count: Any, scale: float | None, centred: bool, small: Any) -> Value:
    """Near ties are settled as in the NumPy kernel, which follows torch's two routines, one for `small` images."""
    length, samples = dim(x, axis), F.arange(0, count, 1, FLOAT64) + 0.5 * centred
    in_small, in_large = (_step(length, count, scale, dtype) for dtype in (FLOAT32, x.dtype))
    if not centred:
        whole_ratio = tensor((count == length) | (count == 2 * length))
        in_small = F.where(whole_ratio, _step(length, count, None, FLOAT32), in_small)
    position = samples * in_large
    if centred:
        position = tensor(tensor(position - 0.5, x.dtype), FLOAT64) + 0.5
    return _pixels_at(x, axis, tensor(F.where(tensor(small), samples * in_small, position), FLOAT32))


def _interpolated(
    x: Value, axis: int, count: Any, scale: float | None, mode: str, align_corners: bool, antialias: bool
) -> Value:
    length, samples = dim(x, axis), F.arange(0, count, 1, x.dtype)
    if align_corners:
        step = _step(compute("where", count > 1, length - 1, 0), count - 1, None, x.dtype)
    else:
        step = _step(length, count, scale, x.dtype)
    centres = (samples + 0.5) * step

    def filtered() -> list[Value]:
        position = samples * step if align_corners else centres - 0.5
        position = F.maximum(position, 0) if mode == "linear" else position
        pixels, weights = _antialiased(centres, step, length, mode) if antialias else _neighbours(position, mode)
        return [accumulation.sum(_pixels_at(x, axis, pixels) * along(x, axis, weights), axis + 1)]

    return branch((antialias or mode == "linear") and count == length, lambda: [x], filtered)[0]


@kernel("resize")
def resize(x: Value, size: Sizes, mode: str, scales: Floats | None, **options: Any) -> Value:
    # Resize takes a size or scales, and torch places its samples by both.
    counts, factors = settings(x, size, scales or (None,))
    small = len(counts) == 2 and counts[0] + counts[1] <= 128
    for axis, (count, scale) in enumerate(zip(counts, factors, strict=True), start=2):
        check((dim(x, axis) > 0) & (count >= 0))
        if mode in ("linear", "cubic"):
            x = _interpolated(x, axis, count, scale, mode, **options)
        else:
            x = _nearest(x, axis, count, scale, mode == "nearest_exact", small)
    return x


def _folded(position: Value, length: Any, padding_mode: str, align_corners: bool) -> Value:
    """Where in the image a position outside it reads from."""
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        edge, span = (0, length - 1) if align_corners else (-0.5, length)
        travelled = F.fmod(abs(position - edge), compute("max", 2 * span, 1))
        position = edge + F.minimum(travelled, 2 * span - travelled)
    return F.where(position > 0, F.minimum(position, length - 1), 0)


@kernel("grid_sample")
def grid_sample(x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool) -> Value:
    check((dim(grid, 0) == dim(x, 0)) & (dim(grid, -1) == x.ndim - 2))
    # GridSample hides a coordinate that is NaN, and its other modes treat the border unlike torch.
    return branch(
        x.dtype == FLOAT32 and mode == "linear" and all_finite(grid) & tensor(product(shape_of(x)[2:]) > 0),
        lambda: [emit("GridSample", x, grid, padding_mode=padding_mode, align_corners=int(align_corners))],
        lambda: [_sampled(x, grid, mode, padding_mode, align_corners)],
    )[0]


def _sampled(x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool) -> Value:
    (batch, channels, *lengths), sizes = shape_of(x), shape_of(grid)[1:-1]
    # Each axis adds an axis of taps to the places, which are in an image with a margin of one zero.
    points, places, weights = product(sizes), tensor(0), tensor(1, x.dtype)
    for axis, length in enumerate(lengths):
        coordinate = F.reshape(F.select(grid, -1, -1 - axis), (batch, 1, points, *[1] * axis)) + 1
        position = coordinate * ((length - 1) / 2) if align_corners else coordinate * (length / 2) - 0.5
        if mode == "cubic":
            pixels, shares = _neighbours(position, mode)
            pixels = _folded(pixels, length, padding_mode, align_corners)
        else:
            position = _folded(position, length, padding_mode, align_corners)
            pixels, shares = _neighbours(position, mode) if mode == "linear" else (F.round(position)[..., None], 1)
        pixels = tensor(F.where(pixels > -1, F.minimum(pixels, length), -1), INT64) + 1
        places, weights = places[..., None] * (length + 2) + pixels, weights[..., None] * shares
    margin, taps = [0, 0, *[1] * len(lengths)], shape_of(places)[3:]
    image = F.reshape(F.pad(x, margin, margin), (batch, channels, product(length + 2 for length in lengths)))
    count = product((points, *taps))
    found = F.take_along_axis(image, F.broadcast_to(F.reshape(places, (batch, 1, count)), (batch, channels, count)))
    terms = F.reshape(found, (batch, channels, points, *taps)) * weights
    return F.reshape(F.sum(terms, range(3, terms.ndim)), (batch, channels, *sizes))
