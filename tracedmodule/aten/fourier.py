"""Fourier transforms over several axes, as one transform for each."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.conversions import as_pairs, from_pairs
from tracedmodule.aten.dtypes import cast, default_float, dtype_of, float_type, given_or
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT64, DType
from tracedmodule.ops.rules import axis_indices, known, one_of, require
from tracedmodule.ops.shaping import count, rank
from tracedmodule.ops.sizes import compute, dim, product, shape_of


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


# For each function of `torch.fft`: what it takes and gives, and whether it is an inverse.
_TRANSFORMS = {
    "fft": ("c2c", False),
    "rfft": ("r2c", False),
    "hfft": ("c2r", False),
    "ifft": ("c2c", True),
    "ihfft": ("r2c", True),
    "irfft": ("c2r", True),
}


def transform(name: str, x: Any, sizes: Sequence[Any] | None, dims: Sequence[int] | None, norm: str | None) -> Any:
    """One of the functions of `torch.fft`, over any axes. A size of -1 is that of the input."""
    (kind, inverse), norm = _TRANSFORMS[name], norm or "backward"
    one_of("norm", norm, "backward", "ortho", "forward")
    axes = axis_indices(range(-len(sizes), 0) if dims is None and sizes else dims, rank(x))
    require(len(axes) > 0 and (sizes is None or len(sizes) == len(axes)), "it needs axes, and one size for each")
    own = [dim(x, axis) for axis in axes]
    if kind == "c2r":
        own[-1] = compute("mul", compute("sub", own[-1], 1), 2)
    points = [default if known(size) == -1 else size for size, default in zip(sizes or own, own, strict=True)]
    x = cast(x, float_type(x) if kind == "r2c" else dtypes.complex_of(float_type(x)))
    # The Hermitian pair are the real pair on conjugates, scaled the other way.
    is_hermitian = name in ("hfft", "ihfft")
    x = _along_axes(kind, F.conj(x) if name == "hfft" else x, axes, points, inverse != is_hermitian)
    normalization = 1 if norm == "ortho" else 2 * (inverse == (norm == "backward"))
    return _normalised(F.conj(x) if name == "ihfft" else x, product(points), normalization, inverse != is_hermitian)


def _along_axes(kind: str, x: Any, axes: Sequence[int], points: Sequence[Any], inverse: bool) -> Any:
    steps = list(zip(points, axes, strict=True))
    if kind == "r2c":
        x = F.rfft(x, *steps[-1])
    for step in steps if kind == "c2c" else steps[:-1]:
        x = F.fft(x, *step, inverse)
    return F.irfft(x, *steps[-1]) if kind == "c2r" else x


def _register(name: str) -> None:
    adapter(f"fft_{name}")(lambda x, n, axis, norm: transform(name, x, None if n is None else [n], [axis], norm))
    adapter(f"fft_{name}2 fft_{name}n")(functools.partial(transform, name))


for _name in _TRANSFORMS:
    _register(_name)


def _shifted(sign: int, x: Any, dims: Sequence[int] | None) -> Any:
    for axis in axis_indices(dims, rank(x)):
        x = F.roll(x, compute("mul", compute("floordiv", dim(x, axis), 2), sign), axis)
    return x


adapter("fft_fftshift")(functools.partial(_shifted, 1))
adapter("fft_ifftshift")(functools.partial(_shifted, -1))


def _frequencies(start: Any, stop: Any, points: Any, spacing: float, dtype: DType | None) -> Any:
    steps = F.arange(start, stop, 1, FLOAT64)
    return cast(F.divide(steps, compute("mul", points, spacing)), given_or(dtype, default_float()))


@adapter("fft_fftfreq")
def frequencies(points: Any, spacing: float, *, dtype: DType | None) -> Any:
    start = compute("neg", compute("floordiv", points, 2))
    return F.roll(_frequencies(start, compute("add", start, points), points, spacing, dtype), start, 0)


@adapter("fft_rfftfreq")
def real_frequencies(points: Any, spacing: float, *, dtype: DType | None) -> Any:
    return _frequencies(0, compute("add", compute("floordiv", points, 2), 1), points, spacing, dtype)


# Before it had complex dtypes, torch had these two, on pairs of real numbers. Old programs still name them.


@adapter("rfft")
def old_rfft(x: Any, axes: int, normalized: bool, onesided: bool) -> Any:
    return as_pairs(transform("rfft" if onesided else "fft", x, None, range(-axes, 0), "ortho" if normalized else None))


@adapter("irfft")
def old_irfft(pairs: Any, axes: int, normalized: bool, onesided: bool, sizes: Sequence[Any]) -> Any:
    x = from_pairs(pairs)
    points = sizes or (None if onesided else shape_of(x)[-axes:])
    return transform("irfft", x, points, range(-axes, 0), "ortho" if normalized else None)


adapter("prims::fft_c2c")(lambda x, *, dim, forward: complex_to_complex(x, dim, 0, forward))
adapter("prims::fft_r2c")(lambda x, *, dim, onesided: real_to_complex(x, dim, 0, onesided))
adapter("prims::fft_c2r")(lambda x, *, dim, last_dim_size: complex_to_real(x, dim, 0, last_dim_size))
