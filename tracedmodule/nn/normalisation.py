"""Normalisation layers. Their weights may be wider than the input, as float32 ones beside half precision are."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tracedmodule import functional as F
from tracedmodule.nn.common import PerAxis, _Spatial, integers
from tracedmodule.nn.module import Layer
from tracedmodule.ops import accumulation, dtypes, sizes
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, Array, as_dtype
from tracedmodule.ops.rules import require
from tracedmodule.ops.types import type_of


def _filled(shape: PerAxis, value: int, dtype: Any, wanted: bool) -> Array | None:
    return np.full(shape, value, as_dtype(dtype)) if wanted else None


def _like(result: Any, x: Any) -> Any:
    """`result` in the dtype of `x`, if that is a float."""
    dtype = type_of(x).dtype
    return F.astype(result, dtype) if dtypes.kind(dtype) == "f" and type_of(result).dtype != dtype else result


class _ChannelNorm(Layer):
    num_features: int
    eps: float
    momentum: float | None
    affine: bool
    track_running_stats: bool
    weight: Array | None
    bias: Array | None
    running_mean: Array | None
    running_var: Array | None
    num_batches_tracked: Array | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: Any = "float32",
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = _filled(num_features, 1, dtype, affine)
        self.bias = _filled(num_features, 0, dtype, affine and bias)
        self.register_buffer("running_mean", _filled(num_features, 0, dtype, track_running_stats))
        self.register_buffer("running_var", _filled(num_features, 1, dtype, track_running_stats))
        self.register_buffer("num_batches_tracked", _filled((), 0, "int64", track_running_stats))


class _BatchNorm(_ChannelNorm):
    _ranks: ClassVar[tuple[int, ...]]

    def forward(self, input: Any) -> Any:
        given = type_of(input)
        require(given.rank in self._ranks, f"{type(self).__name__} cannot take {given}")
        x, mean, var = input, self.running_mean, self.running_var
        if mean is None and var is None:
            x = F.astype(x, FLOAT32) if dtypes.is_half(given.dtype) else x
            axes = (0, *range(2, given.rank))
            mean, var = accumulation.mean(x, axes), accumulation.var(x, axes)
        return _like(F.batch_norm(x, mean, var, self.weight, self.bias, self.eps), input)


class _InstanceNorm(_ChannelNorm, _Spatial):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, bias=bias, dtype=dtype)

    def _normalise(self, x: Any) -> Any:
        weight, bias = self.weight, self.bias
        if self.track_running_stats:
            return F.batch_norm(x, self.running_mean, self.running_var, weight, bias, self.eps)
        if weight is None and bias is None:  # then any number of channels will do
            return F.layer_norm(x, axis=2, eps=self.eps)
        return F.group_norm(x, weight, bias, sizes.dim(bias if weight is None else weight, 0), self.eps)

    def forward(self, input: Any) -> Any:
        return _like(self._batched(self._normalise, input), input)


class GroupNorm(Layer):
    """Standardise each sample's groups of channels, then scale and shift each channel."""

    num_groups: int
    num_channels: int
    eps: float
    affine: bool
    weight: Array | None
    bias: Array | None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: Any = "float32",
    ) -> None:
        require(num_groups > 0 and num_channels % num_groups == 0, "num_groups must divide num_channels")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.weight = _filled(num_channels, 1, dtype, affine)
        self.bias = _filled(num_channels, 0, dtype, affine and bias)

    def forward(self, input: Any) -> Any:
        return _like(F.group_norm(input, self.weight, self.bias, self.num_groups, self.eps), input)


class _TrailingNorm(Layer):
    normalized_shape: tuple[int, ...]
    elementwise_affine: bool
    weight: Array | None

    def __init__(self, normalized_shape: PerAxis, elementwise_affine: bool, dtype: Any) -> None:
        self.normalized_shape, self.elementwise_affine = integers(normalized_shape), elementwise_affine
        self.weight = _filled(self.normalized_shape, 1, dtype, elementwise_affine)

    def _first_axis(self, x: Any) -> int:
        """Where `normalized_shape` starts in `x`. Without a weight, no op would check that it is there."""
        shape = integers(self.normalized_shape)
        require(len(shape) > 0, "normalized_shape is empty")
        if self.weight is None:
            message = f"the input of {type(self).__name__} must end in the sizes {shape}"
            for axis, size in enumerate(shape, -len(shape)):
                sizes.assume(sizes.compute("eq", sizes.dim(x, axis), size), message)
        return -len(shape)


class LayerNorm(_TrailingNorm):
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift each element."""

    eps: float
    bias: Array | None

    def __init__(
        self,
        normalized_shape: PerAxis,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, dtype)
        self.eps = eps
        self.bias = _filled(self.normalized_shape, 0, dtype, elementwise_affine and bias)

    def forward(self, input: Any) -> Any:
        return _like(F.layer_norm(input, self.weight, self.bias, self._first_axis(input), self.eps), input)


class RMSNorm(_TrailingNorm):
    """Divide by the root mean square of the last axes, then scale. `eps` defaults to that of the arithmetic."""

    eps: float | None

    def __init__(
        self,
        normalized_shape: PerAxis,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, dtype)
        self.eps = eps

    def forward(self, input: Any) -> Any:
        eps = np.finfo(FLOAT64 if type_of(input).dtype == FLOAT64 else FLOAT32).eps if self.eps is None else self.eps
        return _like(F.rms_norm(input, self.weight, self._first_axis(input), eps), input)


class BatchNorm1d(_BatchNorm):
    """Standardise each channel, by its running statistics if any, of (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardise each channel, by its running statistics if any, of (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardise each channel, by its running statistics if any, of (batch, channels, depth, height, width)."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """Standardise each sample's channels in (batch, channels, length)."""

    _axes = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardise each sample's channels in (batch, channels, height, width)."""

    _axes = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardise each sample's channels in (batch, channels, depth, height, width)."""

    _axes = 3
