"""Resizing, warping, pooling of regions, and the other functions of detection and optical flow."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters.elemwise import elemwise, round_away
from tracedmodule.compat.megengine.adapters.layout import counting
from tracedmodule.compat.megengine.adapters.reduction import argsort
from tracedmodule.compat.megengine.adapters.registry import Ints, Mode, Size, Sizes, function
from tracedmodule.compat.megengine.adapters.sampling import bilinear, channels_first, channels_last, pixels
from tracedmodule.compat.megengine.adapters.spatial import check_conv_mode, padded, window_count, window_places
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import INT32, Tensor, cast
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.composites import box_overlaps, unsuppressed
from tracedmodule.ops.dtypes import BOOL, FLOAT32, FLOAT64
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.sizes import compute

_RESIZE_MODES = {"linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_LUMA = (0.299, 0.587, 0.114)


def _floats(inp: Tensor) -> Any:
    supported(inp.dtype.kind == "f", "it is given integers, for which MegEngine has fixed-point kernels")
    return inp.to(FLOAT32)


def _scaled(length: Size, factor: Any) -> Size:
    supported(isinstance(factor, int | float), "its scale_factor is not a plain number")
    if factor == int(factor):
        return compute("mul", length, int(factor))
    # MegEngine rounds the product to float32 first, which lifts one that falls just short of a whole number.
    return compute("floor", compute("mul", length, factor * (1 + 2**-25)))


def _nearest(x: Any, size: Sizes) -> Any:
    """MegEngine divides by the scale where torch multiplies by its inverse, which now and then picks another pixel."""
    for axis, count in enumerate(size, 2):
        length = sizes.dim(x, axis)
        places = F.divide(counting(count, dtype=FLOAT32), compute("truediv", count, length))
        x = F.take(x, F.minimum(cast(places, INT32), compute("sub", length, 1)), axis)
    return x


@function
def interpolate(
    inp: Tensor,
    size: Sizes | None = None,
    scale_factor: Any = None,
    mode: Mode = "bilinear",
    align_corners: bool = False,
) -> Any:
    supported(mode in _RESIZE_MODES or mode == "nearest", f"its mode is {quoted(mode)}")
    if size is None:
        factors = tuple(scale_factor) if isinstance(scale_factor, list | tuple) else (scale_factor,)
        size = tuple(_scaled(inp.dim(axis), factor) for axis, factor in enumerate(per_axis(factors, inp.rank - 2), 2))
    size += (1,) * (inp.rank - 2 - len(size))  # a single size is that of the first axis alone
    if mode == "nearest":
        return inp.like(_nearest(inp.to(FLOAT32) if inp.dtype.kind == "f" else inp.stored, size))
    return F.resize(_floats(inp), size, _RESIZE_MODES[mode], align_corners)


def _sample(inp: Tensor, format: Mode, which: Any, places: list[Any], mode: Mode, border: Mode, outside: float) -> Any:
    """`inp` at `places`, which are the columns and then the rows."""
    supported(format in ("nchw", "nhwc"), f"its format is {quoted(format)}")
    supported(mode in ("linear", "inter_linear"), f"its interp_mode is {quoted(mode)}")
    images = channels_last(_floats(inp)) if format == "nchw" else _floats(inp)
    which = F.expand_dims(which, (1, 2))
    found = bilinear(images, which, places[1], places[0], border.removeprefix("border_"), outside)
    return channels_first(found) if format == "nchw" else found


def _terms(mat: Tensor, line: int, out_shape: Sizes) -> tuple[Any, Any]:
    """One row of each matrix times (column, row, 1) of every output pixel, as the first term and the other two."""
    height, width = out_shape
    factors = F.expand_dims(F.select(mat.to(FLOAT64), 1, line), (2, 3))
    a, b, c = (F.select(factors, 1, place) for place in range(3))
    return F.multiply(a, counting(width, dtype=FLOAT64)), F.add(F.multiply(b, counting(height, 2, dtype=FLOAT64)), c)


def _places(inp: Tensor, format: Mode, exact: Any, thirty_seconds: Any) -> Any:
    """With up to three channels last, MegEngine uses OpenCV's kernels, which round a place to a 32nd of a pixel."""
    if format == "nhwc":
        rounds = F.full((), compute("le", inp.dim(3), 3), BOOL)
        exact = F.where(rounds, F.divide(thirty_seconds, 32), exact)
    return cast(exact, FLOAT32)


@function
def warp_perspective(
    inp: Tensor,
    mat: Tensor,
    out_shape: Sizes,
    mat_idx: Tensor | None = None,
    border_mode: Mode = "replicate",
    border_val: float = 0.0,
    format: Mode = "nchw",
    interp_mode: Mode = "linear",
) -> Any:
    depth = F.add(*_terms(mat, 2, out_shape))

    def along(line: int) -> Any:
        exact = F.divide(F.add(*_terms(mat, line, out_shape)), depth)
        return _places(inp, format, exact, F.round(F.multiply(exact, 32)))

    which = mat_idx.to(INT32) if mat_idx else counting(inp.dim(0))
    return _sample(inp, format, which, [along(0), along(1)], interp_mode, border_mode, border_val)


@function
def warp_affine(
    inp: Tensor,
    mat: Tensor,
    out_shape: Sizes,
    border_mode: Mode = "replicate",
    border_val: float = 0.0,
    format: Mode = "nhwc",
    interp_mode: Mode = "linear",
) -> Any:
    def along(line: int) -> Any:
        terms = _terms(mat, line, out_shape)
        fixed_point = F.add(*(F.round(F.multiply(term, 1024)) for term in terms))
        return _places(inp, format, F.add(*terms), F.floor(F.divide(F.add(fixed_point, 16), 32)))

    return _sample(inp, format, counting(inp.dim(0)), [along(0), along(1)], interp_mode, border_mode, border_val)


@function
def remap(
    inp: Tensor, map_xy: Tensor, border_mode: Mode = "replicate", scalar: float = 0.0, interp_mode: Mode = "linear"
) -> Any:
    places = [F.select(map_xy.to(FLOAT32), 3, place) for place in range(2)]
    return cast(_sample(inp, "nchw", counting(inp.dim(0)), places, interp_mode, border_mode, scalar), inp.dtype)


def _regions(rois: Tensor, scale: float) -> tuple[Any, list[tuple[Any, Any]]]:
    """Each region's image, and its start and end along the rows and the columns. All have rank 5, regions first."""
    table = F.expand_dims(rois.to(FLOAT32), (2, 3, 4, 5))
    left, top, right, bottom = (F.multiply(F.select(table, 1, place), scale) for place in range(1, 5))
    return cast(F.select(table, 1, 0), INT32), [(top, bottom), (left, right)]


@function
def roi_align(
    inp: Tensor,
    rois: Tensor,
    output_shape: Ints,
    mode: Mode = "average",
    spatial_scale: float = 1.0,
    sample_points: Ints = (2,),
    aligned: bool = True,
) -> Any:
    """The samples are laid out as (region, row, sample in the row, column, sample in the column)."""
    which, spans = _regions(rois, spatial_scale)
    places = []
    for axis, (start, end), bins, samples in zip(
        (1, 3), spans, per_axis(output_shape, 2), per_axis(sample_points, 2), strict=True
    ):
        width = F.divide(F.relu(F.subtract(end, start)), bins)
        within = F.divide(F.add(counting(samples, 5, axis + 1, FLOAT32), 0.5), samples)
        steps = F.add(counting(bins, 5, axis, FLOAT32), within)
        places.append(F.add(F.subtract(start, 0.5 * aligned), F.multiply(width, steps)))
    found = bilinear(channels_last(inp.to(FLOAT32)), which, places[0], places[1])
    return channels_first((F.max if mode == "max" else F.mean)(found, (2, 4)))


def _bins(start: Any, end: Any, bins: Size, length: Size, axis: int) -> tuple[Any, Any]:
    """The pixels of each bin along one axis, with the last repeated to fill the widest, and which are not repeats."""
    start, end = round_away(start), round_away(end)
    width = F.divide(F.maximum(F.add(F.subtract(end, start), 1), 1), bins)
    number = counting(bins, 5, axis, FLOAT32)
    edges = F.floor(F.multiply(number, width)), F.ceil(F.multiply(F.add(number, 1), width))
    first, stop = (cast(F.clip(F.add(edge, start), 0, length), INT32) for edge in edges)
    widest = F.item(F.max(F.concatenate([F.reshape(F.subtract(stop, first), -1), np.ones(1, INT32)])))
    places = F.add(first, counting(widest, 5, axis + 1))
    return F.minimum(places, F.subtract(stop, 1)), F.less(places, stop)


@function
def roi_pooling(inp: Tensor, rois: Tensor, output_shape: Sizes, mode: Mode = "max", scale: float = 1.0) -> Any:
    which, spans = _regions(rois, scale)
    (rows, real_rows), (columns, real_columns) = (
        _bins(*span, bins, inp.dim(2 + i), 1 + 2 * i)
        for i, (span, bins) in enumerate(zip(spans, per_axis(output_shape, 2), strict=True))
    )
    found = pixels(channels_last(inp.value), which, rows, columns, "replicate")
    real = F.expand_dims(F.bitwise_and(real_rows, real_columns), -1)
    if mode == "max":
        return channels_first(F.where(F.any(real, (2, 4)), F.max(found, (2, 4)), 0))
    count = F.maximum(F.sum(cast(real, inp.dtype), (2, 4)), 1)
    return channels_first(F.divide(F.sum(F.where(real, found, 0), (2, 4)), count))


@function
def nms(boxes: Tensor, scores: Tensor, iou_thresh: float, max_output: Size | None = None) -> Any:
    order = argsort(scores, descending=True).value
    shared, union = box_overlaps(F.take(boxes.to(FLOAT32), order))
    return F.slice(unsuppressed(order, F.greater(shared, F.multiply(union, iou_thresh))), 0, None, max_output)


@function
def deformable_conv2d(
    inp: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
    conv_mode: Mode = "cross_correlation",
    compute_mode: Any = "default",
) -> Any:
    """The samples are laid out as (image and group of offsets, kernel row, kernel column, row, column)."""
    check_conv_mode(conv_mode)
    (batch, channels, *lengths), kernel, counts = inp.shape, weight.shape[-2:], offset.shape[2:]
    shifts = F.reshape(offset.to(FLOAT32), (-1, *kernel, 2, *counts))
    places = []
    for axis, (step, margin, spread) in enumerate(
        zip(*(per_axis(v, 2) for v in (stride, padding, dilation)), strict=True)
    ):
        taps = F.multiply(counting(kernel[axis], 5, 1 + axis, FLOAT32), spread)
        starts = F.subtract(F.multiply(counting(counts[axis], 5, 3 + axis, FLOAT32), step), margin)
        places.append(F.add(F.add(starts, taps), F.select(shifts, 3, axis)))
    images = sizes.dim(shifts, 0)
    grouped = channels_last(F.reshape(inp.to(FLOAT32), (images, -1, *lengths)))
    found = bilinear(grouped, counting(images, 5), places[0], places[1])
    found = F.multiply(found, F.reshape(mask.to(FLOAT32), (images, *kernel, *counts, 1)))
    depth = sizes.product([compute("floordiv", channels, groups), *kernel])
    patches = F.reshape(F.transpose(found, (0, 5, 1, 2, 3, 4)), (batch, groups, depth, -1))
    result = F.reshape(F.matmul(F.reshape(weight.to(FLOAT32), (groups, -1, depth)), patches), (batch, -1, *counts))
    return elemwise("add", result, bias) if bias else result


@function
def correlation(
    data1: Tensor,
    data2: Tensor,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Any:
    """The pairs are laid out as (batch, channel, vertical shift, row, horizontal shift, column)."""
    supported(kernel_size % 2 == 1, "its kernel_size is even")
    first, second = padded(data1, (pad_size,)), padded(data2, (pad_size,))
    reach = max_displacement // stride2
    shifts, x, y = 2 * reach + 1, first.value, second.value
    for axis in (3, 2):
        count = window_count(first.dim(axis), 2 * max_displacement + 1, 1)
        x = F.take(x, F.add(counting(count, 2, 1), max_displacement), axis)
        y = F.take(y, F.add(window_places(shifts, count, stride2), max_displacement - reach * stride2), axis)
    pairs = F.multiply(x, y) if is_multiply else F.abs(F.subtract(x, y))
    maps = F.transpose(F.mean(pairs, 1), (0, 1, 3, 2, 4))
    return F.avg_pool(F.reshape(maps, (data1.dim(0), shifts * shifts, *sizes.shape_of(maps)[3:])), kernel_size, stride1)


@function
def cvt_color(inp: Tensor, mode: Mode = "") -> Any:
    """The images have their channels last."""
    if mode in ("rgb2bgr", "bgr2rgb"):
        return F.flip(inp.value, -1)
    if mode == "gray2rgb":
        return F.repeat(inp.value, 3, -1)
    supported(mode in ("rgb2gray", "bgr2gray"), f"its mode is {quoted(mode)}")
    weights = np.array(_LUMA if mode == "rgb2gray" else _LUMA[::-1], FLOAT32)
    return F.sum(F.multiply(_floats(inp), weights), -1, True)
