"""Kernels that reduce, scan and sort along axes."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tracedmodule.backends.registry import Kernel
from tracedmodule.backends.torch.backend import kernel
from tracedmodule.backends.torch.tensors import for_adding
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.rules import axis_indices

_LANES = 8


def _over_axes(reduce: Callable[..., Tensor]) -> Kernel:
    """A kernel from `reduce(x, axes)`. To torch no axes means all, so an axis of size 1 stands in for none."""

    def reduction(x: Tensor, axis: Ints | None, keepdims: bool, **options: float) -> Tensor:
        axes = axis_indices(axis, x.ndim)
        result = reduce(x, axes, **options) if axes else reduce(x.unsqueeze(0), (0,), **options)
        return result.reshape([1 if i in axes else size for i, size in enumerate(x.shape)]) if keepdims else result

    return reduction


def _prod(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, dtype=x.dtype)
    return x


def _var(x: Tensor, axes: Ints, ddof: float) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    return (x - x.mean(axes, keepdim=True)).square().sum(axes) / max(count - ddof, 0)


def _extreme(find: Callable[..., Tensor]) -> Callable[[Tensor, Ints], Tensor]:
    def extreme(x: Tensor, axes: Ints) -> Tensor:
        if any(x.shape[axis] == 0 for axis in axes):
            raise ValueError("an empty axis has no largest or smallest element")
        return find(x, axes)

    return extreme


kernel("sum")(_over_axes(lambda x, axes: x.sum(axes, dtype=x.dtype)))
kernel("prod")(_over_axes(_prod))
kernel("mean")(_over_axes(torch.mean))
kernel("var")(_over_axes(_var))
kernel("max")(_over_axes(_extreme(torch.amax)))
kernel("min")(_over_axes(_extreme(torch.amin)))
kernel("any")(_over_axes(torch.any))
kernel("all")(_over_axes(torch.all))
kernel("logsumexp")(_over_axes(torch.logsumexp))


def _position(find: Callable[..., Tensor]) -> Kernel:
    def position(x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
        if (x.numel() if axis is None else x.shape[axis]) == 0:
            raise ValueError("an empty axis has no largest or smallest element")
        return find(x.to(torch.uint8) if x.dtype == torch.bool else x, axis, keepdims)

    return position


kernel("argmax")(_position(torch.argmax))
kernel("argmin")(_position(torch.argmin))
kernel("cumsum")(lambda x, axis: x.cumsum(axis, dtype=x.dtype))
kernel("cumprod")(lambda x, axis: x.cumprod(axis, dtype=x.dtype))
kernel("cummax")(lambda x, axis: x.cummax(axis).values)
kernel("cummin")(lambda x, axis: x.cummin(axis).values)
kernel("nonzero")(lambda x: x.nonzero().T)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Kernel:
    """Along the last axis, torch adds in a few lanes. How far that drifts depends on the processor."""

    def softmax(x: Tensor, axis: int) -> Tensor:
        terms = x.shape[-1] // _LANES if axis in (-1, x.ndim - 1) else 0
        return function(for_adding(x, terms), axis).to(x.dtype)

    return softmax


kernel("softmax")(_softmax(torch.softmax))
kernel("log_softmax")(_softmax(torch.log_softmax))


@kernel("argsort")
def argsort(x: Tensor, axis: int, descending: bool) -> Tensor:
    return x.argsort(dim=axis, descending=descending, stable=True)


@kernel("topk")
def topk(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}, but the axis has {x.shape[axis]} elements")
    indices = argsort(x, axis, largest).narrow(axis, 0, k)  # torch's own topk breaks ties as it likes
    return x.gather(axis, indices), indices


@kernel("searchsorted")
def searchsorted(sorted: Tensor, values: Tensor, side: str) -> Tensor:
    if not sorted.is_floating_point():
        return torch.searchsorted(sorted.contiguous(), values.contiguous(), side=side)
    # torch's search does not treat NaN as the largest value.
    numbers = (~sorted.isnan()).sum()
    found = torch.searchsorted(sorted.masked_fill(sorted.isnan(), math.inf), values.contiguous(), side=side)
    return torch.where(values.isnan(), numbers if side == "left" else len(sorted), found.minimum(numbers))
