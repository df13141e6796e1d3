"""Ops on tensors of shape (batch, channels, *spatial), with one to three spatial axes, all as in torch.

An attribute for each spatial axis may be a single value, which stands for all of them.
"""

from __future__ import annotations

from tracedmodule.ops.dtypes import FLOAT, INT64, NUMBER, REAL
from tracedmodule.ops.kinds import Floats, Ints, Sizes, Tensor
from tracedmodule.ops.rules import (
    at_least,
    is_multiple,
    known_shape,
    largest,
    one_of,
    per_axis,
    product,
    require,
    same_size,
    smallest,
)
from tracedmodule.ops.table import Rounding, declare, op
from tracedmodule.ops.types import Shape


def _spatial(x: Tensor) -> int:
    require(3 <= x.rank <= 5, f"it needs a batch axis, a channel axis and 1 to 3 more, not {x}")
    return x.rank - 2


def window_count(size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool = False) -> int:
    """How many windows fit along an axis. With `ceil_mode`, a last one may overhang if it starts before the end."""
    last_start = size + 2 * padding - dilation * (kernel - 1) - 1
    if ceil_mode:
        last_start = smallest(last_start + stride - 1, largest(size + padding - 1, last_start - 1))
    return last_start // stride + 1


def _windows(x: Tensor, kernel: Shape, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool = False) -> Shape:
    settings = [per_axis(values, _spatial(x)) for values in (kernel, stride, padding, dilation)]
    counts: list[int | None] = []
    for size, k, s, p, d in zip(x.shape[2:], *settings, strict=True):
        require(at_least(k, 1) and s > 0 and d > 0 and p >= 0, "a window's settings are out of range")
        counts.append(None if size is None or k is None else window_count(size, k, s, p, d, ceil_mode))
    require(all(at_least(count, 1) for count in counts), f"the window is larger than {x}")
    return tuple(counts)


def _channels(channels: int | None, bias: Tensor | None) -> int | None:
    if bias is None:
        return channels
    require(bias.rank == 1, "the bias must be a vector")
    return same_size(channels, bias.shape[0], "the numbers of output channels")


def _check_weight(x: Tensor, weight: Tensor, groups: int) -> None:
    require(weight.rank == _spatial(x) + 2, f"the weight {weight} does not have the rank of {x}")
    require(groups > 0 and is_multiple(weight.shape[0], groups), "the groups do not divide the channels")


@op(accepts=NUMBER, rounding=Rounding.REORDERS)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Tensor:
    """Cross-correlation with a weight of shape (out, in / groups, *kernel), padding both sides with zeros."""
    _check_weight(x, weight, groups)
    same_size(x.shape[1], product((weight.shape[1], groups)), "the numbers of input channels")
    sizes = _windows(x, weight.shape[2:], stride, padding, dilation)
    return x.with_shape((x.shape[0], _channels(weight.shape[0], bias), *sizes))


@op(accepts=NUMBER, rounding=Rounding.REORDERS)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv` by its input, with a weight of shape (in, out / groups, *kernel)."""
    _check_weight(x, weight, groups)
    same_size(x.shape[1], weight.shape[0], "the numbers of input channels")
    settings = [per_axis(values, _spatial(x)) for values in (stride, padding, output_padding, dilation)]
    sizes = []
    for size, k, s, p, extra, d in zip(x.shape[2:], weight.shape[2:], *settings, strict=True):
        require(k != 0 and s > 0 and d > 0 and p >= 0 and extra >= 0, "a window's settings are out of range")
        require(size != 0, f"{x} has no pixels")
        sizes.append(None if size is None or k is None else (size - 1) * s - 2 * p + d * (k - 1) + extra + 1)
    return x.with_shape((x.shape[0], _channels(product((weight.shape[1], groups)), bias), *known_shape(sizes)))


@op(accepts=REAL, rounding=Rounding.STABLE)
def max_pool(
    x: Tensor,
    kernel: Ints,
    stride: Ints | None = None,
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window, or NaN if any is. Padding never wins; the stride defaults to the kernel."""
    return x.with_shape(x.shape[:2] + _windows(x, kernel, stride or kernel, padding, dilation, ceil_mode))


@op(accepts=REAL, rounding=Rounding.CANCELS)
def argmax_pool(
    x: Tensor,
    kernel: Ints,
    stride: Ints | None = None,
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    """Where in its flattened channel `max_pool` found each element: the first largest, or the last NaN."""
    return Tensor(INT64, max_pool.rule(x, kernel, stride, padding, dilation, ceil_mode).shape)


@op(accepts=FLOAT, rounding=Rounding.STABLE)
def avg_pool(
    x: Tensor,
    kernel: Ints,
    stride: Ints | None = None,
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor`. What overhangs the padding is never counted."""
    require(divisor != 0, "the divisor is zero")
    return x.with_shape(x.shape[:2] + _windows(x, kernel, stride or kernel, padding, (1,), ceil_mode))


def _adaptive(x: Tensor, size: Sizes) -> Tensor:
    require(0 not in x.shape[2:], f"{x} has no pixels")
    return x.with_shape(x.shape[:2] + known_shape(per_axis(size, _spatial(x))))


_CELLS = "Window `i` of `n` runs from `floor(i * length / n)` to `ceil((i + 1) * length / n)`."
adaptive_avg_pool = declare(
    "adaptive_avg_pool", _adaptive, accepts=FLOAT, rounding=Rounding.STABLE, doc=f"The mean of each window. {_CELLS}"
)
adaptive_max_pool = declare(
    "adaptive_max_pool", _adaptive, accepts=REAL, rounding=Rounding.STABLE, doc=f"The maximum of each window. {_CELLS}"
)


@op(accepts=REAL, rounding=Rounding.CANCELS)
def adaptive_argmax_pool(x: Tensor, size: Sizes) -> Tensor:
    """Where in its flattened channel `adaptive_max_pool` found each element, as in `argmax_pool`."""
    return _adaptive(x, size).with_dtype(INT64)


@op(accepts=FLOAT, rounding=Rounding.STABLE)
def resize(
    x: Tensor,
    size: Sizes,
    mode: str = "nearest",
    align_corners: bool = False,
    scales: Floats | None = None,
    antialias: bool = False,
) -> Tensor:
    """torch's `interpolate`, in the mode "nearest", "nearest_exact", "linear" or "cubic".

    Where `scales` are given, they stand for `size / length` in placing the samples.
    """
    one_of("mode", mode, "nearest", "nearest_exact", "linear", "cubic")
    require(scales is None or all(scale > 0 for scale in per_axis(scales, _spatial(x))), "a scale is not positive")
    require(mode in ("linear", "cubic") or not (align_corners or antialias), f"{mode} takes no such option")
    return _adaptive(x, size)


@op(accepts=FLOAT)
def grid_sample(
    x: Tensor, grid: Tensor, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
) -> Tensor:
    """`x` at the points of `grid`, of shape (batch, *size, 2 or 3), which run from -1 to 1, last axis first."""
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    require(x.rank == grid.rank and x.rank in ((4,) if mode == "cubic" else (4, 5)), f"{mode} cannot sample {x}")
    same_size(grid.shape[-1], x.rank - 2, "the numbers of coordinates")
    return x.with_shape((same_size(x.shape[0], grid.shape[0], "the batch sizes"), x.shape[1], *grid.shape[1:-1]))
