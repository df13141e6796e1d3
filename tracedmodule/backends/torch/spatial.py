"""Kernels for convolution, pooling and resampling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tracedmodule.backends.numpy.sampling import nearest_pixels
from tracedmodule.backends.program import new_var
from tracedmodule.backends.registry import Kernel
from tracedmodule.backends.torch.backend import kernel
from tracedmodule.backends.torch.tensors import for_adding, mapped, to_numpy_dtype, to_tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32
from tracedmodule.ops.kinds import Floats, Ints
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.spatial import window_count
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType

_TORCH_MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def _for_rank(name: str, x: Tensor) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(functional, f"{name}{x.ndim - 2}d")
    return function


def _settings(x: Tensor, *settings: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [per_axis(values, x.ndim - 2) for values in settings]


def _channelwise(function: Kernel) -> Kernel:
    """For a kernel that treats each channel alone. torch takes an empty batch, but refuses to have no channels."""

    @functools.wraps(function)
    def with_any_channels(x: Tensor, *args: Any, **attributes: Any) -> Any:
        if x.shape[1]:
            return function(x, *args, **attributes)
        results = function(x.reshape(0, 1, *x.shape[2:]), *args, **attributes)
        return mapped(lambda result: result.reshape(*x.shape[:2], *result.shape[2:]), results)

    return with_any_channels


def _padded(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    widths = [width for pair in zip(before[::-1], after[::-1], strict=True) for width in pair]
    return functional.pad(x, widths, value=value)


def _convolve(function: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    if x.is_floating_point() or x.is_complex():
        return function(x, weight, bias, *rest)
    return function(x.long(), weight.long(), None if bias is None else bias.long(), *rest).to(x.dtype)


def _without_terms(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor | None:
    """The result, if it or an operand is empty. torch refuses those cases, or gives them no channels."""
    operands = [new_var(TensorType(FLOAT32, tuple(tensor.shape))) for tensor in (x, weight)]
    (found,) = op.infer((*operands, None, *settings))
    assert isinstance(found, TensorType)
    if weight.numel() and all((*x.shape[1:], *found.shape[1:])):
        return None
    zeros = x.new_zeros(found.shape)
    return zeros if bias is None else zeros + bias.reshape(found.shape[1], *[1] * (x.ndim - 2))


@kernel("conv")
def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Tensor:
    if (result := _without_terms(F.conv, x, weight, bias, stride, padding, dilation, groups)) is not None:
        return result
    return _convolve(_for_rank("conv", x), x, weight, bias, *_settings(x, stride, padding, dilation), groups)


@kernel("conv_transpose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    stride, padding, extra, dilation = settings = _settings(x, stride, padding, output_padding, dilation)
    if (result := _without_terms(F.conv_transpose, x, weight, bias, *settings, groups)) is not None:
        return result
    function = _for_rank("conv_transpose", x)
    if all(e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        return _convolve(function, x, weight, bias, stride, padding, extra, groups, dilation)
    # torch limits the output padding, so the whole result is made first, and then cut and extended.
    whole = _convolve(function, x, weight, None, stride, 0, 0, groups, dilation)
    result = _padded(whole, tuple(-p for p in padding), tuple(e - p for e, p in zip(extra, padding, strict=True)))
    return result if bias is None else result + bias.reshape(-1, *[1] * len(stride))


@_channelwise
def _pool_maximum(
    x: Tensor, kernel: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and its place in the flattened channel."""
    settings = _settings(x, kernel, stride or kernel, padding, dilation)
    if x.is_floating_point() and x.numel() and all(2 * p <= k for k, _, p, _ in zip(*settings, strict=True)):
        return tuple(_for_rank("max_pool", x)(x, *settings, ceil_mode=ceil_mode, return_indices=True))
    # torch limits the padding, and has no integer pooling on a GPU, so the windows are read a tap at a time.
    axes = list(zip(x.shape[2:], *settings, strict=True))
    starts = [torch.arange(window_count(n, k, s, p, d, ceil_mode), device=x.device) * s - p for n, k, s, p, d in axes]
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    flat = torch.cat([x.flatten(2), x.new_full((*x.shape[:2], 1), lowest)], 2)  # so that place -1 is padding
    found = torch.full((*x.shape[:2], *map(len, starts)), -1, device=x.device)
    best = torch.full_like(found, lowest, dtype=x.dtype)
    for tap in itertools.product(*(range(0, k * d, d) for _, k, _, _, d in axes)):
        places = _flat_places([start + offset for start, offset in zip(starts, tap, strict=True)], x.shape[2:])
        rival = flat[:, :, places]
        wins = (rival > best) | rival.isnan() | (found < 0)
        best, found = torch.where(wins, rival, best), torch.where(wins, places, found)
    return best, found


def _flat_places(lines: list[Tensor], sizes: Ints) -> Tensor:
    """Where in a flattened channel each point of a grid is, or -1 if it is outside."""
    places = lines[0].new_zeros(())
    for line, size in zip(lines, sizes, strict=True):
        earlier = places[..., None]
        places = torch.where((earlier < 0) | (line < 0) | (line >= size), -1, earlier * size + line)
    return places


kernel("max_pool")(lambda x, **settings: _pool_maximum(x, **settings)[0])
kernel("argmax_pool")(lambda x, **settings: _pool_maximum(x, **settings)[1])


@kernel("avg_pool")
@_channelwise
def avg_pool(
    x: Tensor,
    kernel: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    kernel, stride, padding = _settings(x, kernel, stride or kernel, padding)
    if (wide := for_adding(x, math.prod(kernel))) is not x:
        return avg_pool(wide, kernel, stride, padding, ceil_mode, count_include_pad, divisor).to(x.dtype)
    if x.ndim == 3:  # torch has no divisor for one axis
        wide = avg_pool(x[:, :, None], (1, *kernel), (1, *stride), (0, *padding), ceil_mode, count_include_pad, divisor)
        return wide[:, :, 0]
    pool, axes = _for_rank("avg_pool", x), list(zip(x.shape[2:], kernel, stride, padding, strict=True))
    if all(2 * p <= k <= size for size, k, _, p in axes):
        return pool(x, kernel, stride, padding, ceil_mode, count_include_pad, divisor)
    # torch limits the padding, so it is added here, with room for the last window.
    after = tuple((window_count(size, k, s, p, 1, ceil_mode) - 1) * s + k - size - p for size, k, s, p in axes)
    sums = pool(_padded(x, padding, after), kernel, stride, divisor_override=1)
    counted = _padded(x.new_ones((1, 1, *x.shape[2:])), padding, padding, float(count_include_pad))
    counted = _padded(counted, (0,) * len(axes), tuple(a - p for a, p in zip(after, padding, strict=True)))
    return sums / (divisor or pool(counted, kernel, stride, divisor_override=1))


@kernel("adaptive_avg_pool")
@_channelwise
def adaptive_avg_pool(x: Tensor, size: Ints) -> Tensor:
    (size,) = _settings(x, size)
    if set(size) == {1}:
        return x.mean(tuple(range(2, x.ndim)), keepdim=True)
    wide = for_adding(x, math.prod(x.shape[2:]) // max(math.prod(size), 1))
    return _for_rank("adaptive_avg_pool", x)(wide, size).to(x.dtype)


@_channelwise
def _adaptive_maximum(x: Tensor, size: Ints) -> tuple[Tensor, Tensor]:
    # An integer's rank within its channel is a float64 that orders as it does, however large it is.
    flat = x.flatten(2)
    keys = x if x.is_floating_point() else torch.searchsorted(flat.sort().values, flat.contiguous()).double()
    _, places = _for_rank("adaptive_max_pool", x)(keys.reshape(x.shape), *_settings(x, size), return_indices=True)
    return flat.gather(2, places.flatten(2)).reshape(places.shape), places


kernel("adaptive_max_pool")(lambda x, size: _adaptive_maximum(x, size)[0])
kernel("adaptive_argmax_pool")(lambda x, size: _adaptive_maximum(x, size)[1])


@kernel("resize")
@_channelwise
def resize(x: Tensor, size: Ints, mode: str, align_corners: bool, scales: Floats | None, antialias: bool) -> Tensor:
    size, factors = _settings(x, size, scales or (None,))
    rank, aten = x.ndim - 2, torch.ops.aten
    if mode == "nearest":
        return getattr(aten, f"upsample_nearest{rank}d").default(x, size, *factors)
    if mode == "nearest_exact":  # how torch settles a tie depends on the processor
        for axis, factor in enumerate(factors):
            pixels = nearest_pixels(x.shape[axis + 2], size, axis, factor, True, to_numpy_dtype(x.dtype).type)
            x = x.index_select(axis + 2, to_tensor(pixels).to(x.device))
        return x
    if rank == 2 and not (antialias and size[0] != x.shape[2] and size[1] == 1):  # torch gets that case wrong
        name = f"_upsample_{_TORCH_MODES[mode]}2d_aa" if antialias else f"upsample_{_TORCH_MODES[mode]}2d"
        return getattr(aten, name).default(x, size, align_corners, *factors)
    if mode == "linear" and not antialias:
        function = aten.upsample_linear1d if rank == 1 else aten.upsample_trilinear3d
        return function.default(x, size, align_corners, *factors)
    # The filters are separable, so each axis is resized as a row.
    for axis, (length, factor) in enumerate(zip(size, factors, strict=True), start=2):
        rows = x.movedim(axis, -1)
        image = rows.reshape(math.prod(rows.shape[:-1]), 1, 1, rows.shape[-1])
        resized = resize(image, (1, length), mode, align_corners, factor and (1.0, factor), antialias)
        x = resized.reshape(*rows.shape[:-1], length).movedim(-1, axis)
    return x


@kernel("grid_sample")
def grid_sample(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    if 0 in x.shape[2:]:  # every point lies outside an image with no pixels
        return x.new_zeros((*x.shape[:2], *grid.shape[1:-1]))
    return functional.grid_sample(x, grid, _TORCH_MODES[mode], padding_mode, align_corners)
