"""Normalisation. MegEngine keeps a value for each channel in the shape (C,) or (1, C, 1, 1)."""

from __future__ import annotations

from typing import Any

from tracedmodule.compat.megengine.adapters.registry import Ints, Mode, Sizes, function
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import Tensor, cast
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.types import Symbolic

UPDATES_STATE = "it updates its statistics in training mode; call eval() before tracing and saving"


def _vectors(*tensors: Tensor | None) -> list[Any]:
    return [x and (x.value if x.rank == 1 else F.reshape(x.value, -1)) for x in tensors]


def batch_statistics(inp: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel."""
    x, axes = inp.to(FLOAT32), (0, *range(2, inp.rank))
    return Tensor(accumulation.mean(x, axes)), Tensor(accumulation.var(x, axes))


@function
def batch_norm(
    inp: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool = False,
    momentum: Any = 0.9,
    eps: float = 1e-5,
    inplace: Any = True,
) -> Any:
    if training:
        supported(running_mean is None and running_var is None, UPDATES_STATE)
        running_mean, running_var = batch_statistics(inp)
    return cast(F.batch_norm(inp.value, *_vectors(running_mean, running_var, weight, bias), eps), inp.dtype)


@function
def sync_batch_norm(
    inp: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.9,
    eps: float = 1e-5,
    eps_mode: Mode = "additive",
    group: Any = None,
) -> Any:
    supported(eps_mode == "additive", "its eps_mode is not 'additive'")
    return batch_norm(inp, running_mean, running_var, weight, bias, training=training, eps=eps)


@function
def group_norm(
    inp: Tensor,
    num_groups: int,
    affine: bool,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    scale, shift = _vectors(weight, bias) if affine else (None, None)
    return cast(F.group_norm(inp.value, scale, shift, num_groups, eps), inp.dtype)


@function
def instance_norm(
    inp: Tensor, affine: bool, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Any:
    channels = weight.dim(0) if weight and weight.rank == 1 else inp.dim(1)
    if not isinstance(channels, Symbolic):
        return group_norm(inp, channels, affine, weight, bias, eps)
    x = F.layer_norm(inp.value, axis=2, eps=eps)
    if not affine:
        return x
    scale, shift = (F.expand_dims(vector, range(1, inp.rank - 1)) for vector in _vectors(weight, bias))
    return cast(F.add(F.multiply(x, scale), shift), inp.dtype)


def _over_last(x: Any, count: int, affine: bool, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    scale, shift = (weight and weight.value, bias and bias.value) if affine else (None, None)
    return F.layer_norm(x, scale, shift, -count, eps)


@function
def layer_norm(
    inp: Tensor,
    normalized_shape: Sizes,
    affine: bool,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    return cast(_over_last(inp.value, len(normalized_shape), affine, weight, bias, eps), inp.dtype)


@function
def general_norm(
    inp: Tensor,
    normalized_axis: Ints,
    affine: bool = True,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    axes = axis_indices(normalized_axis, inp.rank)
    order = [*(axis for axis in range(inp.rank) if axis not in axes), *axes]
    normalised = _over_last(F.transpose(inp.value, order), len(axes), affine, weight, bias, eps)
    return cast(F.transpose(normalised, [order.index(axis) for axis in range(inp.rank)]), inp.dtype)


@function
def local_response_norm(
    inp: Tensor, kernel_size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> Any:
    supported(kernel_size % 2 == 1, "its kernel_size is even")
    x, shape = inp.value, inp.shape
    squares = F.reshape(F.multiply(x, x), (shape[0], 1, shape[1], -1))
    sums = F.avg_pool(squares, (kernel_size, 1), 1, (kernel_size // 2, 0), divisor=1)
    return F.multiply(x, F.power(F.add(F.multiply(F.reshape(sums, shape), alpha), k), -beta))
