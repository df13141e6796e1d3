"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracedmodule import functional as F
from tracedmodule.nn.common import PerAxis, _Spatial, uniform
from tracedmodule.ops import sizes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.rules import one_of, require
from tracedmodule.ops.types import type_of

_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Filters(_Spatial):
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | str
    dilation: tuple[int, ...]
    groups: int
    padding_mode: str
    weight: Array
    bias: Array | None

    def _draw(self, first: int, second: int, bias: bool, dtype: Any) -> None:
        """Make a weight of shape (first, second / groups, *kernel_size), and the bias."""
        require(self.groups > 0 and first % self.groups == second % self.groups == 0, "groups must divide the channels")
        shape = (first, second // self.groups, *self.kernel_size)
        self.weight = uniform(shape, math.prod(shape[1:]), dtype)
        self.bias = uniform((self.out_channels,), math.prod(shape[1:]), dtype) if bias else None


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = "float32",
    ) -> None:
        one_of("padding_mode", padding_mode, *_PAD_MODES)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.dilation = map(self._per_axis, (kernel_size, stride, dilation))
        self.padding = padding if isinstance(padding, str) else self._per_axis(padding)
        self.groups, self.padding_mode = groups, padding_mode
        self._draw(out_channels, in_channels, bias, dtype)

    def _widths(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The padding before and after each spatial axis."""
        padding = self.padding
        if not isinstance(padding, str):
            return self._per_axis(padding), self._per_axis(padding)
        one_of("padding", padding, "same", "valid")
        if padding == "valid":
            return self._per_axis(0), self._per_axis(0)
        require(set(self._per_axis(self.stride)) == {1}, 'padding="same" needs a stride of 1')
        taps = self._per_axis(type_of(self.weight).shape[2:])
        totals = [d * (k - 1) for d, k in zip(self._per_axis(self.dilation), taps, strict=True)]
        return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)

    def _convolve(self, x: Any) -> Any:
        one_of("padding_mode", self.padding_mode, *_PAD_MODES)
        before, after = self._widths()
        if any(after) and (self.padding_mode != "zeros" or before != after):
            x, before = F.pad(x, (0, 0, *before), (0, 0, *after), _PAD_MODES[self.padding_mode]), (0,)
        return F.conv(x, self.weight, self.bias, self.stride, before, self.dilation, self.groups)

    def forward(self, input: Any) -> Any:
        return self._batched(self._convolve, input)


class _ConvTranspose(_Filters):
    output_padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        *,
        dtype: Any = "float32",
    ) -> None:
        one_of("padding_mode", padding_mode, "zeros")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.dilation = map(self._per_axis, (kernel_size, stride, dilation))
        self.padding, self.output_padding = self._per_axis(padding), self._per_axis(output_padding)
        self.groups, self.padding_mode = groups, padding_mode
        self._draw(in_channels, out_channels, bias, dtype)

    def forward(self, input: Any, output_size: Sequence[Any] | None = None) -> Any:
        """`output_size` picks among the sizes that a strided convolution would map to the input's."""
        stride = self._per_axis(self.stride)
        extra = self.output_padding if output_size is None else [step - 1 for step in stride]
        settings = self.weight, self.bias, stride, self.padding, extra, self.dilation, self.groups
        result = self._batched(lambda x: F.conv_transpose(x, *settings), input)
        if output_size is None:
            return result
        require(len(output_size) in (self._axes, type_of(input).rank), f"output_size needs {self._axes} sizes")
        for axis in range(-self._axes, 0):
            spare = sizes.compute("sub", sizes.dim(result, axis), output_size[axis])
            fits = sizes.compute("and", sizes.compute("ge", spare, 0), sizes.compute("lt", spare, stride[axis]))
            sizes.assume(fits, "output_size is not one that this layer can give for its input")
            result = F.slice(result, axis, None, output_size[axis])
        return result


class Conv1d(_Conv):
    """A convolution of (batch, channels, length)."""

    _axes = 1


class Conv2d(_Conv):
    """A convolution of (batch, channels, height, width)."""

    _axes = 2


class Conv3d(_Conv):
    """A convolution of (batch, channels, depth, height, width)."""

    _axes = 3


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution of (batch, channels, length)."""

    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution of (batch, channels, height, width)."""

    _axes = 2


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution of (batch, channels, depth, height, width)."""

    _axes = 3
