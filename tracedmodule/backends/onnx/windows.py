"""Convolution and pooling. ONNX Runtime's own take only float32, so other cases gather their windows axis by axis."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.backends.onnx.elementwise import is_float
from tracedmodule.backends.onnx.graph import Value, branch, check, emit, tensor
from tracedmodule.backends.onnx.layout import Sizes
from tracedmodule.backends.onnx.reduction import all_finite, is_short
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32, INT64
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.sizes import compute, dim, product, shape_of


class Windows(NamedTuple):
    """The windows along one axis, as matrices with a row for each: their places, and which of those count."""

    places: Value
    inside: Value


def settings(x: Value, *given: Sizes) -> list[list[Any]]:
    return [list(per_axis(values, x.ndim - 2)) for values in given]


def along(x: Value, axis: int, matrix: Value) -> Value:
    """A matrix with a row for each window, shaped to broadcast against `gathered(x, axis, ...)`."""
    return F.expand_dims(matrix, range(2, x.ndim + 1 - axis))


def gathered(x: Value, axis: int, windows: Windows, padding: Any) -> Value:
    """`x` with one axis replaced by two: the windows, and their elements."""
    padded = F.pad(x, [0] * x.ndim, [int(i == axis) for i in range(x.ndim)], value=padding)
    return F.take(padded, F.where(windows.inside, windows.places, -1), axis)


def _sliding(length: Any, kernel: Any, stride: int, padding: int, dilation: int, *, ceil_mode: bool) -> Windows:
    room = length + 2 * padding - dilation * (kernel - 1) - 1
    count = (room + (stride - 1) * ceil_mode) // stride + 1
    if ceil_mode:
        count = count - ((count - 1) * stride >= length + padding)
    check((count > 0) & (kernel > 0))
    starts = F.expand_dims(F.arange(0, count, 1, INT64), 1) * stride - padding
    places = starts + F.arange(0, kernel, 1, INT64) * dilation
    return Windows(places, (places >= 0) & (places < length))


def _all_sliding(x: Value, *given: Sizes, ceil_mode: bool = False) -> list[Windows]:
    """For the kernel, stride, padding and dilation. This also checks that a window fits, which ONNX does not."""
    axes = zip(shape_of(x)[2:], *settings(x, *given), strict=True)
    return [_sliding(*each, ceil_mode=ceil_mode) for each in axes]


def _adaptive(x: Value, size: Sizes) -> list[Windows]:
    found = []
    for length, count in zip(shape_of(x)[2:], *settings(x, size), strict=True):
        check(length > 0)
        cells = F.expand_dims(F.arange(0, count, 1, INT64), 1)
        places = cells * length // count + F.arange(0, length // compute("max", count, 1) + 2, 1, INT64)
        found.append(Windows(places, places * count < (cells + 1) * length))
    return found


def _with_bias(x: Value, bias: Value | None) -> Value:
    check(bias is None or dim(bias, 0) == dim(x, 1))
    return x if bias is None else x + F.expand_dims(bias, range(1, x.ndim - 1))


@kernel("conv")
def conv(
    x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Value:
    check(dim(x, 1) == dim(weight, 1) * groups)
    if x.dtype == FLOAT32:
        strides, pads, dilations = settings(x, stride, padding, dilation)
        for length, k, p, d in zip(shape_of(x)[2:], shape_of(weight)[2:], pads, dilations, strict=True):
            check((k > 0) & (length > d * (k - 1) - 2 * p))
        options: dict[str, Any] = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
        # ONNX Runtime never returns from a weight with no elements.
        return branch(
            product(shape_of(weight)) != 0,
            lambda: [emit("Conv", x, weight, bias, **options)],
            lambda: [_conv_by_product(x, weight, bias, stride, padding, dilation, groups)],
        )[0]
    return _conv_by_product(x, weight, bias, stride, padding, dilation, groups)


def _conv_by_product(
    x: Value, weight: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Value:
    patches, spatial = x, range(x.ndim - 2)
    for i, windows in enumerate(_all_sliding(x, shape_of(weight)[2:], stride, padding, dilation)):
        patches = gathered(patches, 2 + 2 * i, windows, 0)
    patches = F.transpose(patches, [0, 1, *(3 + 2 * i for i in spatial), *(2 + 2 * i for i in spatial)])
    batch, sizes = dim(x, 0), shape_of(patches)[x.ndim :]
    outputs, inner = dim(weight, 0), product(shape_of(weight)[1:])
    columns = F.reshape(patches, (batch, groups, inner, product(sizes)))
    result = F.reshape(weight, (groups, outputs // groups, inner)) @ columns
    return _with_bias(F.reshape(result, (batch, outputs, *sizes)), bias)


@kernel("conv_transpose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Value:
    strides, pads, extras, dilations = geometry = settings(x, stride, padding, output_padding, dilation)
    shape, may_be_zero = [dim(x, 0), dim(weight, 1) * groups], list(shape_of(weight)[:2])
    for length, k, s, p, extra, d in zip(shape_of(x)[2:], shape_of(weight)[2:], *geometry, strict=True):
        least = d * (k - 1) + extra + 1 - 2 * p
        shape.append((length - 1) * s + least)
        check((length > 0) & (k > 0) & (shape[-1] >= 0))
        if type(least) is not int or least <= 0:
            may_be_zero.append(shape[-1])

    def ordinary() -> list[Value]:
        if x.dtype != FLOAT32 or any(extra >= s for extra, s in zip(extras, strides, strict=True)):
            return [_spread_and_convolved(x, weight, bias, groups, *geometry)]
        options: dict[str, Any] = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
        return [emit("ConvTranspose", x, weight, bias, output_padding=extras, **options)]

    def without_terms() -> list[Value]:
        return [_with_bias(F.full(shape, 0, x.dtype), bias)]

    return branch(product(may_be_zero) != 0, ordinary, without_terms)[0]


def _spread_and_convolved(x: Value, weight: Value, bias: Value | None, groups: int, *geometry: list[int]) -> Value:
    """`conv_transpose` as `conv`, of the input spread out by the stride, with the weight turned round."""
    inputs, outputs, *sides = shape_of(weight)
    for axis, (k, s, p, extra, d) in enumerate(zip(sides, *geometry, strict=True), start=2):
        margin, end = d * (k - 1) - p, (dim(x, axis) - 1) * s + 1
        places = F.expand_dims(F.arange(-margin, end + margin + extra, 1, INT64), 1)
        inside = (places >= 0) & (places < end) & (places % s == 0)
        x = F.squeeze(gathered(x, axis, Windows(places // s, inside), 0), axis + 1)
    blocks = F.reshape(F.flip(weight, range(2, x.ndim)), (groups, inputs // groups, outputs, product(sides)))
    turned = F.reshape(F.transpose(blocks, (0, 2, 1, 3)), (groups * outputs, inputs // groups, *sides))
    return F.conv(x, turned, bias, dilation=geometry[-1], groups=groups)


def _maxima(x: Value, all_windows: list[Windows]) -> Value:
    for axis, windows in enumerate(all_windows, start=2):
        x = F.max(gathered(x, axis, windows, -math.inf if is_float(x) else int(np.iinfo(x.dtype).min)), axis + 1)
    return x


def _places_of_maxima(x: Value, all_windows: list[Windows]) -> Value:
    """Going from the last axis to the first makes "first largest" and "last NaN" hold in C order."""
    shape = shape_of(x)
    places = F.broadcast_to(F.reshape(F.arange(0, product(shape[2:]), 1, INT64), shape[2:]), shape)
    for axis, (members, inside) in reversed(list(enumerate(all_windows, start=2))):
        # Repeating a window's first real element in place of its padding changes no result.
        members = F.where(inside, members, F.take_along_axis(members, F.argmax(inside, 1, keepdims=True), 1))
        x, places = F.take(x, members, axis), F.take(places, members, axis)
        winner = F.argmax(x, axis + 1, keepdims=True)
        if is_float(x):
            last_nan = F.argmax(F.where(F.isnan(x), places, -1), axis + 1, keepdims=True)
            winner = F.where(F.any(F.isnan(x), axis + 1, keepdims=True), last_nan, winner)
        x, places = (F.squeeze(F.take_along_axis(each, winner, axis + 1), axis + 1) for each in (x, places))
    return places


def _native_pool(x: Value, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any] | None:
    """The attributes for ONNX's own pooling, if it applies. Runtimes disagree on the last window of `ceil_mode`."""
    sides, strides, pads = settings(x, kernel, stride, padding)
    if x.dtype != FLOAT32 or ceil_mode or any(p >= k for p, k in zip(pads, sides, strict=True)):
        return None
    return {"kernel_shape": sides, "strides": strides, "pads": pads * 2}


def _has_pixels(x: Value, options: dict[str, Any]) -> Any:
    """Whether ONNX Runtime takes `x`. An axis of size 0 needs no test where no window fits its padding."""
    sides = zip(shape_of(x)[2:], options["kernel_shape"], options["pads"], strict=False)
    return product([dim(x, 1), *(length for length, k, p in sides if 2 * p >= k)]) != 0


@kernel("max_pool")
def max_pool(x: Value, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool) -> Value:
    all_windows = _all_sliding(x, kernel, stride or kernel, padding, dilation, ceil_mode=ceil_mode)
    options = _native_pool(x, kernel, stride or kernel, padding, ceil_mode)
    if options is None or set(dilation) != {1}:
        return _maxima(x, all_windows)

    def mended() -> list[Value]:
        # MaxPool skips NaN and never gives -inf, so a second one finds the windows that should give those.
        marks = emit("MaxPool", F.where(F.isnan(x), 2, tensor(x > -math.inf, FLOAT32)), **options)
        return [F.where(marks == 2, math.nan, F.where(marks == 0, -math.inf, emit("MaxPool", x, **options)))]

    def native() -> list[Value]:
        return branch(all_finite(x), lambda: [emit("MaxPool", x, **options)], mended)

    return branch(_has_pixels(x, options), native, lambda: [_maxima(x, all_windows)])[0]


@kernel("argmax_pool")
def argmax_pool(x: Value, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool) -> Value:
    return _places_of_maxima(x, _all_sliding(x, kernel, stride or kernel, padding, dilation, ceil_mode=ceil_mode))


def _weighted_sums(x: Value, axis: int, windows: Windows, counted: Value | None) -> Value:
    """Each window's sum, divided by the number of its elements that are `counted`."""
    sums = accumulation.sum(gathered(x, axis, windows, 0), axis + 1)
    if counted is None:
        return sums
    return sums / F.expand_dims(accumulation.sum(tensor(counted, x.dtype), 1), range(1, x.ndim - axis))


@kernel("avg_pool")
def avg_pool(
    x: Value,
    kernel: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Value:
    all_windows = _all_sliding(x, kernel, stride or kernel, padding, (1,), ceil_mode=ceil_mode)
    options = _native_pool(x, kernel, stride or kernel, padding, ceil_mode)

    def by_gathering() -> list[Value]:
        sums = x
        for axis, (windows, pad) in enumerate(zip(all_windows, *settings(x, padding), strict=True), start=2):
            counted = windows.places < dim(x, axis) + pad if count_include_pad else windows.inside
            sums = _weighted_sums(sums, axis, windows, None if divisor else counted)
        return [sums / divisor if divisor else sums]

    if options is None or divisor or not is_short(math.prod(options["kernel_shape"])):
        return by_gathering()[0]
    options["count_include_pad"] = int(count_include_pad)
    return branch(_has_pixels(x, options), lambda: [emit("AveragePool", x, **options)], by_gathering)[0]


@kernel("adaptive_avg_pool")
def adaptive_avg_pool(x: Value, size: Sizes) -> Value:
    if all(type(count) is int and count == 1 for count in size):
        check(product(shape_of(x)[2:]) > 0)
        return accumulation.mean(x, range(2, x.ndim), keepdims=True)
    for axis, windows in enumerate(_adaptive(x, size), start=2):
        x = _weighted_sums(x, axis, windows, windows.inside)
    return x


kernel("adaptive_max_pool")(lambda x, size: _maxima(x, _adaptive(x, size)))
kernel("adaptive_argmax_pool")(lambda x, size: _places_of_maxima(x, _adaptive(x, size)))
