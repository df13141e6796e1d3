"""Convolution, pooling and sliding windows, on tensors of shape (batch, channels, *spatial)."""

from __future__ import annotations

from typing import Any

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters.elemwise import elemwise, round_away
from tracedmodule.compat.megengine.adapters.layout import counting, pad_axes
from tracedmodule.compat.megengine.adapters.registry import (
    FUNCTIONS,
    Adapter,
    Ints,
    Mode,
    Size,
    Sizes,
    adapter,
    function,
    registered,
)
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import Tensor, cast, together
from tracedmodule.ops import accumulation, sizes
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.sizes import compute
from tracedmodule.ops.types import Symbolic, type_of

COUNTS_PADDING = {"average": True, "average_count_exclude_padding": False}


def check_conv_mode(conv_mode: Mode) -> None:
    supported(conv_mode == "cross_correlation", f"its conv_mode is {quoted(conv_mode)}")


def _convolve(op: Adapter, inp: Tensor, weight: Tensor, bias: Tensor | None, *settings: Ints) -> Any:
    """A grouped weight has the groups as an axis of its own, and a bias has the rank of the result."""
    x, w = together(inp, weight)
    supported(type_of(x).dtype.kind == "f", "it is given integers")
    groups = 1
    if weight.rank > inp.rank:
        groups = weight.traced_dim(0)
        w = F.reshape(w, (-1, *map(weight.dim, range(2, weight.rank))))
    channels = type_of(w).shape[0] if op is F.conv else (type_of(w).shape[1] or 0) * groups
    if bias and bias.static_shape == (1, channels, *[1] * (inp.rank - 2)) and bias.dtype == type_of(x).dtype:
        return op(x, w, F.reshape(bias.value, -1), *settings, groups)
    result = op(x, w, None, *settings, groups)
    return elemwise("add", result, bias) if bias else result


def _weigh_windows(windows: Tensor, weight: Any, bias: Tensor | None) -> Any:
    """A convolution with a grouped weight, from the result of `sliding_window`."""
    batch, _, height, width, *kernel = windows.shape
    grouped = F.reshape(windows.value, (batch, sizes.dim(weight, 0), -1, height, width, *kernel))
    result = F.reshape(F.einsum((grouped, weight), "ngchwij,gocij->ngohw"), (batch, -1, height, width))
    return elemwise("add", result, bias) if bias else result


@registered(FUNCTIONS, "conv1d", "conv2d", "conv3d")
def conv(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: Any = 1,
    conv_mode: Mode = "cross_correlation",
    compute_mode: Any = "default",
) -> Any:
    check_conv_mode(conv_mode)
    if isinstance(groups, Tensor) and inp.rank == 4:  # computed, as when each sample has a weight of its own
        x, w = together(inp, weight)
        return _weigh_windows(sliding_window(x, weight.shape[3:], padding, stride, dilation), w, bias)
    return _convolve(F.conv, inp, weight, bias, stride, padding, dilation)


def effective_output_padding(output_padding: Ints) -> Ints:
    """In two dimensions, MegEngine ignores `output_padding` unless that of the height is set."""
    return (0, 0) if len(output_padding) == 2 and output_padding[0] == 0 else output_padding


@registered(FUNCTIONS, "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: Any = 1,
    conv_mode: Mode = "cross_correlation",
    compute_mode: Any = "default",
) -> Any:
    check_conv_mode(conv_mode)
    settings = (stride, padding, effective_output_padding(output_padding), dilation)
    return _convolve(F.conv_transpose, inp, weight, bias, *settings)


def window_count(length: Size, kernel: Size, stride: Size, dilation: int = 1) -> Size:
    span = compute("mul", compute("sub", kernel, 1), dilation)
    return compute("add", compute("floordiv", compute("sub", compute("sub", length, span), 1), stride), 1)


def window_places(count: Size, kernel: Size, stride: Size, dilation: int = 1) -> Any:
    """The index of each element of each window along one axis, in the shape (count, kernel)."""
    return F.add(F.multiply(counting(count, 2), stride), F.multiply(counting(kernel), dilation))


def _pool_by_taking(x: Any, reduce: Adapter, counts: Sizes, kernel: Sizes, stride: Sizes) -> Any:
    """Pooling with windows whose size is not known until the model runs, which the pooling ops cannot take."""
    for axis, *window in zip((2, 3), counts, kernel, stride, strict=True):
        x = reduce(F.take(x, window_places(*window), axis), axis + 1)
    return x


def _pool(inp: Tensor, average: bool | None, kernel: Sizes, stride: Sizes | None, padding: Ints) -> Any:
    """`average` is None for the maximum, and otherwise says whether padding counts."""
    supported(inp.rank == 4, "it needs four axes")
    kernel, stride = per_axis(kernel, 2), per_axis(stride or kernel, 2)
    if not any(isinstance(size, Symbolic) for size in kernel + stride):
        if average is None:
            return inp.like(F.max_pool(inp.stored, kernel, stride, padding))
        supported(not (inp.quantised and inp.quantised.zero_point and any(padding)), "it pads a quantised tensor")
        return _averaged(inp, lambda x: F.avg_pool(x, kernel, stride, padding, count_include_pad=average))
    supported(not any(padding), "it pads windows whose size is computed while the model runs")
    counts = tuple(map(window_count, (inp.dim(2), inp.dim(3)), kernel, stride))
    if average is None:
        return inp.like(_pool_by_taking(inp.stored, F.max, counts, kernel, stride))
    return _averaged(inp, lambda x: _pool_by_taking(x, accumulation.mean, counts, kernel, stride))


def _averaged(inp: Tensor, average: Adapter) -> Tensor:
    if inp.quantised:
        return inp.like(cast(round_away(average(cast(inp.stored, FLOAT32))), inp.dtype))
    return Tensor(average(inp.value))


@function
def max_pool2d(inp: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Ints = (0,)) -> Any:
    return _pool(inp, None, kernel_size, stride, padding)


@function
def avg_pool2d(
    inp: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Ints = (0,),
    mode: Mode = "average_count_exclude_padding",
) -> Any:
    supported(mode in COUNTS_PADDING or mode == "max", f"its mode is {quoted(mode)}")
    return _pool(inp, COUNTS_PADDING.get(mode), kernel_size, stride, padding)


def _adaptive(x: Any, whole: Adapter, reduce: Adapter, oshp: Sizes) -> Any:
    """MegEngine slides one window of a fixed size, where torch's windows differ if the sizes do not divide."""
    counts, lengths = per_axis(oshp, 2), (sizes.dim(x, 2), sizes.dim(x, 3))
    if all(type(count) is int and count == 1 for count in counts):
        return whole(x, counts)
    stride = tuple(compute("floordiv", length, count) for length, count in zip(lengths, counts, strict=True))
    kernel = tuple(
        compute("sub", length, compute("mul", compute("sub", count, 1), step))
        for length, count, step in zip(lengths, counts, stride, strict=True)
    )
    return _pool_by_taking(x, reduce, counts, kernel, stride)


@function
def adaptive_max_pool2d(inp: Tensor, oshp: Sizes) -> Any:
    return inp.like(_adaptive(inp.stored, F.adaptive_max_pool, F.max, oshp))


@function
def adaptive_avg_pool2d(inp: Tensor, oshp: Sizes) -> Any:
    return _averaged(inp, lambda x: _adaptive(x, F.adaptive_avg_pool, accumulation.mean, oshp))


@adapter
def padded(inp: Tensor, padding: Ints, mode: Mode = "constant") -> Tensor:
    """`inp` extended on both sides of its spatial axes."""
    widths = (0, 0, *per_axis(padding, inp.rank - 2))
    return pad_axes(inp, widths, widths, mode) if any(padding) else inp


def with_padding_mode(layer: Any, inp: Tensor) -> tuple[Tensor, Any]:
    """A convolution module's input with any padding other than zeros applied, and the padding that is left to do."""
    if layer.padding_mode == "zeros":
        return inp, layer.padding
    return padded(inp, layer.padding, layer.padding_mode), 0


def _places(lengths: Sizes, kernel: Sizes, stride: Ints, dilation: Ints) -> list[Any]:
    windows = zip(lengths, *(per_axis(values, 2) for values in (kernel, stride, dilation)), strict=True)
    return [window_places(window_count(length, *window), *window) for length, *window in windows]


@function
def sliding_window(
    inp: Tensor, kernel_size: Sizes, padding: Ints = (0,), stride: Ints = (1,), dilation: Ints = (1,)
) -> Any:
    x = padded(inp, padding)
    rows, columns = _places(x.shape[2:], kernel_size, stride, dilation)
    return F.transpose(F.take(F.take(x.value, columns, 3), rows, 2), (0, 1, 2, 4, 3, 5))


@function
def sliding_window_transpose(
    inp: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    padding: Ints = (0,),
    stride: Ints = (1,),
    dilation: Ints = (1,),
) -> Any:
    margins = per_axis(padding, 2)
    lengths = tuple(compute("add", n, 2 * margin) for n, margin in zip(per_axis(output_size, 2), margins, strict=True))
    rows, columns = _places(lengths, kernel_size, stride, dilation)
    empty = F.full((*lengths, inp.dim(0), inp.dim(1)), 0, inp.dtype)
    windows = F.transpose(inp.value, (2, 4, 3, 5, 0, 1))
    total = F.index_put(empty, (F.expand_dims(rows, (2, 3)), columns), windows, "add")
    for axis, margin in enumerate(margins):
        total = F.slice(total, axis, margin, -margin or None)
    return F.transpose(total, (2, 3, 0, 1))


@function
def local_conv2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    conv_mode: Mode = "cross_correlation",
) -> Any:
    check_conv_mode(conv_mode)
    x, w = together(inp, weight)
    groups, height, width, channels, *kernel, _ = weight.shape
    windows = sliding_window(x, kernel, padding, stride, dilation).value
    grouped = F.reshape(windows, (inp.dim(0), groups, channels, height, width, *kernel))
    result = F.reshape(F.einsum((grouped, w), "ngchwij,ghwcijo->ngohw"), (inp.dim(0), -1, height, width))
    return elemwise("add", result, bias) if bias else result


@function
def region_restricted_conv(
    inp: Tensor,
    weight: Tensor,
    rin: Tensor,
    rout: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: Any = 1,
    conv_mode: Mode = "cross_correlation",
    compute_mode: Any = "default",
) -> Any:
    """A convolution in which an input counts only towards outputs of its own region."""
    check_conv_mode(conv_mode)
    x, w = together(inp, weight)
    windows, regions = (
        sliding_window(value, weight.shape[3:], padding, stride, dilation).value
        for value in (x, F.expand_dims(rin.value, 1))
    )
    return _weigh_windows(Tensor(F.where(F.equal(regions, F.expand_dims(rout.value, (1, 4, 5))), windows, 0)), w, bias)
