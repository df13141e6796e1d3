"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule import functional as F
from tracedmodule.nn.common import PerAxis, _Spatial
from tracedmodule.ops import sizes
from tracedmodule.ops.rules import per_axis


class _Pool(_Spatial):
    kernel_size: PerAxis
    stride: PerAxis
    padding: PerAxis
    ceil_mode: bool

    def __init__(self, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode


class _MaxPool(_Pool):
    dilation: PerAxis
    return_indices: bool

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation, self.return_indices = dilation, return_indices

    def _pool(self, x: Any) -> Any:
        args = x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return (F.max_pool(*args), F.argmax_pool(*args)) if self.return_indices else F.max_pool(*args)

    def forward(self, input: Any) -> Any:
        return self._batched(self._pool, input)


class _AvgPool(_Pool):
    count_include_pad: bool

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def _pool(self, x: Any, divisor: int | None) -> Any:
        settings = self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad, divisor
        return self._batched(lambda batch: F.avg_pool(batch, *settings), x)

    def forward(self, input: Any) -> Any:
        return self._pool(input, None)


class _AvgPoolWithDivisor(_AvgPool):
    divisor_override: int | None

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self.divisor_override = divisor_override

    def forward(self, input: Any) -> Any:
        return self._pool(input, self.divisor_override)


class _AdaptivePool(_Spatial):
    output_size: int | Sequence[int | None] | None

    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        self.output_size = output_size

    def _size(self, x: Any) -> list[Any]:
        """The output's size for a batch, where None keeps the input's."""
        given = self.output_size
        wanted = per_axis(tuple(given) if isinstance(given, Sequence) else (given,), self._axes)
        return [sizes.dim(x, axis) if size is None else size for axis, size in enumerate(wanted, 2)]


class _AdaptiveAvgPool(_AdaptivePool):
    def forward(self, input: Any) -> Any:
        return self._batched(lambda x: F.adaptive_avg_pool(x, self._size(x)), input)


class _AdaptiveMaxPool(_AdaptivePool):
    return_indices: bool

    def __init__(self, output_size: int | Sequence[int | None] | None, return_indices: bool = False) -> None:
        self.output_size, self.return_indices = output_size, return_indices

    def _pool(self, x: Any) -> Any:
        size = self._size(x)
        values = F.adaptive_max_pool(x, size)
        return (values, F.adaptive_argmax_pool(x, size)) if self.return_indices else values

    def forward(self, input: Any) -> Any:
        return self._batched(self._pool, input)


class MaxPool1d(_MaxPool):
    """The maximum of each window of (batch, channels, length)."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window of (batch, channels, height, width)."""

    _axes = 2


class MaxPool3d(_MaxPool):
    """The maximum of each window of (batch, channels, depth, height, width)."""

    _axes = 3


class AvgPool1d(_AvgPool):
    """The mean of each window of (batch, channels, length)."""

    _axes = 1


class AvgPool2d(_AvgPoolWithDivisor):
    """The mean of each window of (batch, channels, height, width)."""

    _axes = 2


class AvgPool3d(_AvgPoolWithDivisor):
    """The mean of each window of (batch, channels, depth, height, width)."""

    _axes = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover (batch, channels, length)."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover (batch, channels, height, width)."""

    _axes = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The means of `output_size` windows that cover (batch, channels, depth, height, width)."""

    _axes = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover (batch, channels, length)."""

    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover (batch, channels, height, width)."""

    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover (batch, channels, depth, height, width)."""

    _axes = 3
