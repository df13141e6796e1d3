"""Quantised dtypes: the casts, `functional.quantized`, and the modules of `module.quantized`.

Products of 8-bit integers are summed in float32, which every backend convolves quickly. That is exact while a sum
stays below 2**24, and MegEngine rounds a larger one to float32 too before it rescales it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters import layout, reduction, spatial
from tracedmodule.compat.megengine.adapters.elemwise import elemwise, round_away
from tracedmodule.compat.megengine.adapters.registry import (
    FORWARDS,
    FUNCTIONS,
    METHODS,
    Adapter,
    AnyDType,
    Mode,
    Tensors,
    adapter,
    registered,
)
from tracedmodule.compat.megengine.errors import Unsupported, supported
from tracedmodule.compat.megengine.tensor import Tensor, cast
from tracedmodule.compat.pickled_arrays import Quantised
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32

_ACTIVATIONS = ("identity", "relu", "sigmoid", "h_swish")


def _steps(x: Tensor) -> Tensor:
    """How many steps of its scale each element is, as a float."""
    if x.quantised is None:
        raise Unsupported("it is given a tensor that is not quantised")
    floats = cast(x.stored, FLOAT32)
    return Tensor(F.subtract(floats, x.quantised.zero_point) if x.quantised.zero_point else floats)


def _from_steps(steps: Any, dtype: Quantised) -> Tensor:
    whole = F.add(round_away(steps), dtype.zero_point) if dtype.zero_point else round_away(steps)
    return Tensor(cast(F.clip(whole, *dtype.bounds), dtype.storage), dtype)


@registered(METHODS, "astype")
def astype(self: Tensor, dtype: AnyDType) -> Any:
    current = self.quantised or self.dtype
    if type(current) is type(dtype) and current == dtype:
        return self
    plain = Tensor(F.multiply(_steps(self).value, self.quantised.scale)) if self.quantised else self
    return (
        _from_steps(F.divide(plain.to(FLOAT32), dtype.scale), dtype)
        if isinstance(dtype, Quantised)
        else plain.to(dtype)
    )


def _product_dtype(x: Tensor, weight: Tensor) -> Quantised:
    """The dtype of the sums of products of two quantised tensors, which is that of a bias too."""
    if not (x.quantised and weight.quantised):
        raise Unsupported("it is given a tensor that is not quantised")
    return Quantised("QuantizedS32", float(np.float32(x.quantised.scale * weight.quantised.scale)))


def _rescaled(sums: Tensor, source: Quantised, dtype: AnyDType | None, activation: Mode = "identity") -> Any:
    supported(activation in _ACTIVATIONS, f"its nonlinear_mode is {quoted(activation)}")
    real = Tensor(F.multiply(sums.value, source.scale))
    return astype(real if activation == "identity" else elemwise(activation, real), source if dtype is None else dtype)


@registered(FUNCTIONS, "quantized.conv_bias_activation")
def conv_bias_activation(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor,
    dtype: AnyDType | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    nonlinear_mode: Mode = "identity",
    conv_mode: Any = "cross_correlation",
    compute_mode: Any = "default",
) -> Any:
    sums = spatial.conv(_steps(inp), _steps(weight), _steps(bias), stride, padding, dilation, groups, conv_mode)
    return _rescaled(sums, _product_dtype(inp, weight), dtype, nonlinear_mode)


@registered(FUNCTIONS, "quantized.conv_transpose2d")
def conv_transpose2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    dtype: AnyDType | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    conv_mode: Any = "cross_correlation",
    compute_mode: Any = "default",
) -> Any:
    settings = stride, padding, output_padding, dilation, groups, conv_mode
    sums = spatial.conv_transpose(_steps(inp), _steps(weight), bias and _steps(bias), *settings)
    return _rescaled(sums, _product_dtype(inp, weight), dtype)


@adapter
def elemwise_multi_type(mode: Mode, dtype: AnyDType, *inps: Tensor) -> Any:
    """An Elemwise mode with a "q" before it, which computes on the numbers that its operands stand for."""
    supported(mode.startswith("q"), f"its mode is {quoted(mode)}")
    return astype(elemwise(mode[1:], *(astype(x, FLOAT32) for x in inps)), dtype)


def _forward(*names: str) -> Callable[[Adapter], Adapter]:
    return registered(FORWARDS, *(f"quantized.{name}" for name in names))


def _bias(layer: Any, inp: Tensor) -> Any:
    """Modules keep a float32 bias, and round it when they know the input's scale."""
    return layer.bias and astype(layer.bias, _product_dtype(inp, layer.weight))


def _activation(layer: Any) -> str:
    return "relu" if "Relu" in layer.kind else "identity"


@_forward("Conv2d", "ConvRelu2d", "ConvBn2d", "ConvBnRelu2d")
def _conv(self: Any, inp: Tensor) -> Any:
    x, padding = spatial.with_padding_mode(self, inp)
    settings = self.stride, padding, self.dilation, self.groups, _activation(self), self.conv_mode
    return conv_bias_activation(x, self.weight, _bias(self, inp), self.output_dtype, *settings)


@_forward("ConvTranspose2d", "ConvTransposeBn2d")
def _conv_transpose(self: Any, inp: Tensor) -> Any:
    settings = self.stride, self.padding, self.output_padding, self.dilation, self.groups, self.conv_mode
    return conv_transpose2d(inp, self.weight, _bias(self, inp), self.output_dtype, *settings)


@_forward("Linear", "LinearRelu", "LinearBn1d", "LinearBnRelu1d")
def _linear(self: Any, inp: Tensor) -> Any:
    bias = _bias(self, inp)
    sums = reduction.linear(_steps(inp), _steps(self.weight), bias and _steps(bias))
    return _rescaled(sums, _product_dtype(inp, self.weight), self.output_dtype, _activation(self))


@_forward("Elemwise")
def _elemwise(self: Any, *inps: Tensor) -> Any:
    return elemwise_multi_type(self.method, self.output_dtype, *inps)


@_forward("Concat")
def _concat(self: Any, inps: Tensors, axis: int = 0) -> Any:
    return layout.concat([astype(x, self.output_dtype) for x in inps], axis)


@_forward("QuantStub")
def _quantise(self: Any, inp: Tensor) -> Any:
    return astype(inp, self.output_dtype)


@_forward("DequantStub")
def _dequantise(self: Any, inp: Tensor) -> Any:
    return astype(inp, FLOAT32)
