"""Convolution, pooling and resampling, in one to three dimensions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of, kind_of
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.registry import adapter, ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, is_half
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.shaping import rank
from tracedmodule.ops.sizes import assume, compute, dim
from tracedmodule.ops.types import Symbolic

Function = Callable[..., Any]
Ints = Sequence[int]


def in_dimensions(pattern: str, dimensions: Ints = (1, 2, 3)) -> Callable[[Function], Function]:
    """Register an adapter for names in which `#` is the number of dimensions. Its input may lack the batch axis."""

    def register(function: Function) -> Function:
        for spatial in dimensions:
            ordered(pattern.replace("#", str(spatial)))(functools.partial(_with_batch_axis, function, spatial))
        return function

    return register


def _with_batch_axis(function: Function, spatial: int, x: Any, *args: Any) -> Any:
    if rank(x) == spatial + 2:
        return function(x, *args)
    results = function(F.expand_dims(x, 0), *args)
    return tuple(F.squeeze(one, 0) for one in results) if isinstance(results, tuple) else F.squeeze(results, 0)


@ordered("_convolution_mode")
@in_dimensions("conv#d")
def conv(x: Any, weight: Any, bias: Any, stride: Ints, padding: Ints | str, dilation: Ints, groups: int) -> Any:
    assume(compute("gt", dim(weight, 1), 0), "a convolution needs at least one input channel")
    if padding == "same":
        spacings = enumerate(per_axis(tuple(dilation), rank(x) - 2), 2)
        totals = [compute("mul", compute("sub", dim(weight, axis), 1), spacing) for axis, spacing in spacings]
        padding = [0 if isinstance(total, Symbolic) else total // 2 for total in totals]
        # The op pads both sides alike, by a static number.
        rests = [compute("sub", total, 2 * side) for total, side in zip(totals, padding, strict=True)]
        before = [compute("floordiv", rest, 2) for rest in rests]
        after = [compute("sub", rest, side) for rest, side in zip(rests, before, strict=True)]
        if any(isinstance(extra, Symbolic) or extra for extra in after):
            x = F.pad(x, [0, 0, *before], [0, 0, *after])
    return F.conv(x, weight, bias, stride, 0 if padding == "valid" else padding, dilation, groups)


@in_dimensions("conv_transpose#d")
def conv_transpose(
    x: Any, weight: Any, bias: Any, stride: Ints, padding: Ints, extra: Ints, groups: int, dilation: Ints
) -> Any:
    return F.conv_transpose(x, weight, bias, stride, padding, extra, dilation, groups)


@ordered("convolution _convolution")
def convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
    *tuning: bool,
) -> Any:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, extra, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


def _covers_all(x: Any, kernel: Sequence[Any], padding: Ints) -> bool:
    """Whether a window of dynamic size is the whole image, as in `avg_pool2d(x, x.shape[2:])`."""
    if any(padding) or not any(isinstance(size, Symbolic) for size in kernel):
        return False
    return all(compute("eq", size, dim(x, axis)) for axis, size in enumerate(per_axis(tuple(kernel), rank(x) - 2), 2))


@in_dimensions("max_pool#d")
def max_pool(x: Any, kernel: Ints, stride: Ints, *window: Any) -> Any:
    if set(window[1]) == {1} and _covers_all(x, kernel, window[0]):
        return F.max(x, range(2, rank(x)), keepdims=True)
    return F.max_pool(x, kernel, stride or None, *window)


@in_dimensions("max_pool#d_with_indices")
def max_pool_with_indices(x: Any, kernel: Ints, stride: Ints, *window: Any) -> Any:
    paddings, spacings = (per_axis(tuple(setting), rank(x) - 2) for setting in window[:2])
    for axis, (padding, spacing) in enumerate(zip(paddings, spacings, strict=True), 2):
        if padding and spacing > 1:  # torch's index for such a window lies outside the image
            assume(compute("ge", dim(x, axis), spacing), "a window of the pooling may hold nothing but padding")
    return max_pool(x, kernel, stride, *window), F.argmax_pool(x, kernel, stride or None, *window)


@in_dimensions("avg_pool#d")
def avg_pool(x: Any, kernel: Ints, stride: Ints, *window: Any) -> Any:
    if kind_of(x) == "f" and not any(window[3:]) and _covers_all(x, kernel, window[0]):
        return F.adaptive_avg_pool(x, [1] * (rank(x) - 2))
    # torch truncates the mean of integers.
    return cast(F.avg_pool(x if kind_of(x) == "f" else cast(x, FLOAT64), kernel, stride or None, *window), dtype_of(x))


in_dimensions("adaptive_avg_pool#d")(F.adaptive_avg_pool)
in_dimensions("_adaptive_avg_pool#d", (2, 3))(F.adaptive_avg_pool)


@in_dimensions("adaptive_max_pool#d")
def adaptive_max_pool(x: Any, size: Sequence[Any]) -> Any:
    return F.adaptive_max_pool(x, size), F.adaptive_argmax_pool(x, size)


def _resize(x: Any, size: Any, scales: Any, mode: str, align_corners: bool = False, antialias: bool = False) -> Any:
    if size is None:
        size = [_scaled_length(dim(x, axis), scale) for axis, scale in enumerate(scales, 2)]
    if antialias:  # in a result of one column, torch repeats the first row
        is_safe = compute("or", compute("eq", size[-2], 1), compute("eq", size[-2], dim(x, -2)))
        assume(compute("or", compute("gt", size[-1], 1), is_safe), "antialias needs a result over 1 pixel wide")
    if kind_of(x) == "f":
        return F.resize(x, size, mode, align_corners, scales, antialias)
    if not mode.startswith("nearest"):
        raise Unsupported("torch interpolates integers in fixed point; convert the image to float first")
    return cast(F.resize(cast(x, FLOAT32), size, mode, scales=scales), dtype_of(x))


def _scaled_length(length: Any, scale: Any) -> Any:
    if isinstance(scale, float) and scale.is_integer():
        return compute("mul", length, int(scale))
    scaled = compute("floor", compute("mul", length, scale))
    if isinstance(scale, Symbolic) or scale < 1:
        assume(compute("gt", scaled, 0), "the input is too small for its scale_factor")
    return scaled


def _all_or_none(scales: Sequence[float | None]) -> Sequence[float | None] | None:
    given = [scale is not None and scale > 0 for scale in scales]
    if any(given) and not all(given):
        raise Unsupported("it has a scale for only some of the axes")
    return scales if all(given) else None


def _register_nearest(name: str, mode: str) -> None:
    ordered(f"{name}.vec")(lambda x, size, scales: _resize(x, size, scales, mode))
    ordered(f"{name}.default")(lambda x, size, *scales: _resize(x, size, _all_or_none(scales), mode))


def _register_smooth(name: str, mode: str, antialias: bool = False) -> None:
    @ordered(f"{name}.vec")
    def by_size_or_scales(x: Any, size: Any, align_corners: bool, scales: Any) -> Any:
        return _resize(x, size, scales, mode, align_corners, antialias)

    @ordered(f"{name}.default")
    def by_size(x: Any, size: Any, align_corners: bool, *scales: float | None) -> Any:
        return by_size_or_scales(x, size, align_corners, _all_or_none(scales))


for _spatial in (1, 2, 3):
    _register_nearest(f"upsample_nearest{_spatial}d", "nearest")
    _register_nearest(f"_upsample_nearest_exact{_spatial}d", "nearest_exact")
for _name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"):
    _register_smooth(_name, "linear")
_register_smooth("upsample_bicubic2d", "cubic")
_register_smooth("_upsample_bilinear2d_aa", "linear", antialias=True)
_register_smooth("_upsample_bicubic2d_aa", "cubic", antialias=True)


@adapter("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Any, grid: Any, mode_number: int, padding_number: int, align_corners: bool) -> Any:
    mode, padding = ("linear", "nearest", "cubic")[mode_number], ("zeros", "border", "reflection")[padding_number]
    if not is_half(dtype_of(x)):
        return F.grid_sample(x, grid, mode, padding, align_corners)
    # On the CPU torch works out positions in half precision, which moves them by much of a pixel.
    if mode == "cubic":
        raise Unsupported("on the CPU torch rounds each of its steps to half precision; sample in float32")
    coordinates = []
    for axis in range(rank(x) - 2):
        length = dim(x, -1 - axis)
        position = _half_position(F.select(grid, -1, axis), length, align_corners)
        if padding == "reflection":
            position = _reflected(position, length, align_corners)
        position = cast(F.round(position) if mode == "nearest" else position, FLOAT32)
        edge, span = _extent(length, align_corners)
        coordinates.append(F.subtract(F.divide(F.subtract(position, edge), compute("max", span / 2, 0.5)), 1))
    return cast(F.grid_sample(cast(x, FLOAT32), F.stack(coordinates, -1), mode, padding, align_corners), dtype_of(x))


def _extent(length: Any, align_corners: bool) -> tuple[float, Any]:
    """The position that a coordinate of -1 stands for, and how far it is from there to that of 1."""
    return (0.0, length - 1) if align_corners else (-0.5, length)


def _half_position(coordinate: Any, length: Any, align_corners: bool) -> Any:
    edge, span = _extent(length, align_corners)
    return F.add(F.multiply(F.add(coordinate, 1), span / 2), edge)


def _reflected(position: Any, length: Any, align_corners: bool) -> Any:
    edge, span = _extent(length, align_corners)
    travelled, period = F.abs(F.subtract(position, edge)), compute("max", 2 * span, 1)
    rest = F.subtract(travelled, F.multiply(F.trunc(F.divide(travelled, period)), period))
    return F.add(F.minimum(rest, F.subtract(period, rest)), edge)
