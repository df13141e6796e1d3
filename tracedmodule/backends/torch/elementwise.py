"""Elementwise kernels. Most are torch's own function; the rest mend where torch's contract is not ours."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tracedmodule.backends.torch.backend import kernel
from tracedmodule.backends.torch.tensors import has_values, to_torch_dtype
from tracedmodule.ops.dtypes import DType

_SAME_NAME = """
    negative floor ceil trunc round sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh erf erfc erfinv lgamma digamma isnan isinf signbit real imag detach
    relu sigmoid add subtract multiply divide maximum minimum arctan2 hypot copysign logaddexp nextafter
    bitwise_and bitwise_or bitwise_xor not_equal less less_equal greater greater_equal complex where
"""
_OTHER_NAME = {
    "invert": torch.bitwise_not,
    "conj": torch.conj_physical,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "equal": torch.eq,
    "silu": functional.silu,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
}
for _name, _function in ({name: getattr(torch, name) for name in _SAME_NAME.split()} | _OTHER_NAME).items():
    kernel(_name)(_function)


@kernel("abs")
def abs_(x: Tensor) -> Tensor:
    return x.clone() if x.dtype == torch.bool else x.abs()


@kernel("sign")
def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x.detach(), x.sign()) if x.is_floating_point() else x.sgn()


@kernel("gelu")
def gelu(x: Tensor, approximate: str) -> Tensor:
    # Far from zero, torch's answer depends on the processor: with AVX-512, infinity gives NaN.
    return torch.where(x.abs() < 40, functional.gelu(x, approximate=approximate), x * (x > 0))


@kernel("softplus")
def softplus(x: Tensor) -> Tensor:
    return functional.softplus(x, threshold=40)  # the default of 20 shows in float64


def _dividing(function: Callable[[Tensor, Tensor], Tensor], by_minus_one: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Keeps from torch the integer divisors 0, which raises, and -1, which can overflow in the processor."""

    def divide(x: Tensor, y: Tensor) -> Tensor:
        if x.is_floating_point():
            return function(x, y)
        awkward = (y == 0) | (y == -1) if y.dtype.is_signed else y == 0
        return torch.where(awkward, x * y * by_minus_one, function(x, torch.where(awkward, 1, y)))

    return divide


def _exactly(modulo: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """Where the quotient overflows float32, torch gives NaN on a processor that has vector instructions."""

    def in_float64(x: Tensor, y: Tensor) -> Tensor:
        return modulo(x.double(), y.double()).float() if x.dtype == torch.float32 and x.is_cpu else modulo(x, y)

    return in_float64


kernel("floor_divide")(_dividing(lambda x, y: torch.div(x, y, rounding_mode="floor"), by_minus_one=1))
kernel("remainder")(_dividing(_exactly(torch.remainder), by_minus_one=0))
kernel("fmod")(_dividing(_exactly(torch.fmod), by_minus_one=0))


@kernel("power")
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.is_complex():
        return torch.where(y == 0, 1, x**y)
    if not x.is_floating_point() and has_values(x) and has_values(y) and y.min() < 0:
        raise ValueError("an integer cannot be raised to a negative power")
    return x**y


@kernel("clip")
def clip(x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    # The gradient of clamp fails unless `x` has the whole shape.
    return torch.broadcast_tensors(x, *(bound for bound in (min, max) if bound is not None))[0].clamp(min, max)


@kernel("astype")
def astype(x: Tensor, dtype: DType) -> Tensor:
    if x.is_complex() and dtype.kind not in "bc":
        x = x.real
    return x.to(to_torch_dtype(dtype))


@kernel("bitcast")
def bitcast(x: Tensor, dtype: DType) -> Tensor:
    return x.resolve_conj().resolve_neg().view(to_torch_dtype(dtype))
