"""Fourier transforms over several axes, as one transform for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.registry import adapter
from tracedmodule.aten.shapes import count
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.sizes import compute, dim, product


def _transform(x: Any, axes: Sequence[int], inverse: bool) -> Any:
    for axis in axes:
        x = F.fft(x, dim(x, axis), axis, inverse)
    return x


def _normalised(x: Any, points: Any, normalization: int, inverse: bool) -> Any:
    """ATen divides by `points ** (normalization / 2)`, and our inverse has divided by `points` already."""
    exponent = int(inverse) - normalization / 2
    return F.multiply(x, compute("pow", points, exponent)) if exponent else x


@adapter("_fft_c2c")
def complex_to_complex(x: Any, axes: Sequence[int], normalization: int, forward: bool) -> Any:
    return _normalised(_transform(x, axes, not forward), count(x, axes), normalization, not forward)


@adapter("_fft_r2c")
def real_to_complex(x: Any, axes: Sequence[int], normalization: int, onesided: bool) -> Any:
    if not onesided:
        return complex_to_complex(cast(x, dtypes.complex_of(dtype_of(x))), axes, normalization, True)
    spectrum = _transform(F.rfft(x, dim(x, axes[-1]), axes[-1]), axes[:-1], False)
    return _normalised(spectrum, count(x, axes), normalization, False)


@adapter("_fft_c2r")
def complex_to_real(x: Any, axes: Sequence[int], normalization: int, length: Any) -> Any:
    signal = F.irfft(_transform(x, axes[:-1], True), length, axes[-1])
    return _normalised(signal, product([count(x, axes[:-1]), length]), normalization, True)


adapter("prims::fft_c2c")(lambda x, *, dim, forward: complex_to_complex(x, dim, 0, forward))
adapter("prims::fft_r2c")(lambda x, *, dim, onesided: real_to_complex(x, dim, 0, onesided))
adapter("prims::fft_c2r")(lambda x, *, dim, last_dim_size: complex_to_real(x, dim, 0, last_dim_size))
