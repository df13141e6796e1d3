"""Activation layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule import functional as F
from tracedmodule.nn.module import Layer
from tracedmodule.ops import sizes
from tracedmodule.ops.composites import hard_sigmoid, hard_swish
from tracedmodule.ops.dtypes import Array, as_dtype
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import type_of


class _TakesInplace(Layer):
    inplace: bool

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class ReLU(_TakesInplace):
    """`max(input, 0)`."""

    def forward(self, input: Any) -> Any:
        return F.relu(input)


class ReLU6(_TakesInplace):
    """The input clipped to the range from 0 to 6."""

    def forward(self, input: Any) -> Any:
        return F.clip(input, 0, 6)


class LeakyReLU(_TakesInplace):
    """The input where it is positive, and `input * negative_slope` elsewhere."""

    negative_slope: float

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Any) -> Any:
        return F.leaky_relu(input, self.negative_slope)


class PReLU(Layer):
    """A `LeakyReLU` whose slope is a weight: one for all, or one for each channel along axis 1."""

    num_parameters: int
    weight: Array

    def __init__(self, num_parameters: int = 1, init: float = 0.25, *, dtype: Any = "float32") -> None:
        self.num_parameters = num_parameters
        self.weight = np.full(num_parameters, init, as_dtype(dtype))

    def forward(self, input: Any) -> Any:
        rank, weight = type_of(input).rank, self.weight
        if type_of(weight).shape == (1,) or rank < 2:
            slope = F.reshape(weight, ())
        else:
            fits = sizes.compute("eq", sizes.dim(input, 1), sizes.dim(weight, 0))
            sizes.assume(fits, "PReLU needs a slope for each channel")
            slope = F.reshape(weight, (-1, *[1] * (rank - 2)))
        return F.where(F.greater(input, 0), input, F.multiply(input, slope))


class ELU(_TakesInplace):
    """The input where it is positive, and `alpha * expm1(input)` elsewhere."""

    alpha: float

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Any) -> Any:
        return F.elu(input, self.alpha)


class GELU(Layer):
    """The input times its normal distribution function, or the "tanh" approximation of that."""

    approximate: str

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Any) -> Any:
        return F.gelu(input, self.approximate)


class SiLU(_TakesInplace):
    """`input * sigmoid(input)`."""

    def forward(self, input: Any) -> Any:
        return F.silu(input)


class Sigmoid(Layer):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Any) -> Any:
        return F.sigmoid(input)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, input: Any) -> Any:
        return F.tanh(input)


class Hardsigmoid(_TakesInplace):
    """`clip(input + 3, 0, 6) / 6`."""

    def forward(self, input: Any) -> Any:
        return hard_sigmoid(input)


class Hardswish(_TakesInplace):
    """The input times its `Hardsigmoid`."""

    def forward(self, input: Any) -> Any:
        return hard_swish(input)


class Softplus(Layer):
    """`log(1 + exp(input * beta)) / beta`, or the input itself where `input * beta` is above `threshold`."""

    beta: float
    threshold: float

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Any) -> Any:
        scaled = F.multiply(input, self.beta)
        return F.where(F.greater(scaled, self.threshold), input, F.divide(F.softplus(scaled), self.beta))


class _AlongDim(Layer):
    dim: int | None

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def _along(self, op: Op, x: Any) -> Any:
        rank = type_of(x).rank
        axis = (0 if rank in (0, 1, 3) else 1) if self.dim is None else self.dim  # torch's own choice
        return op(x, axis) if rank else F.squeeze(op(F.expand_dims(x, 0), axis), 0)


class Softmax(_AlongDim):
    """`exp(input)`, rescaled to sum to one along `dim`."""

    def forward(self, input: Any) -> Any:
        return self._along(F.softmax, input)


class LogSoftmax(_AlongDim):
    """The logarithm of `Softmax`."""

    def forward(self, input: Any) -> Any:
        return self._along(F.log_softmax, input)
