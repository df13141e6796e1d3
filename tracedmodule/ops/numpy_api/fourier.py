"""`np.fft`. A transform over several axes is one op for each."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.values import inexact, tensor


def _transform(name: str, /, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    only("norm", norm, None, "backward", "ortho", "forward")
    x, inverse = inexact(a), name.startswith("i")
    if n is None:
        n = 2 * (sizes.dim(x, axis) - 1) if name == "irfft" else sizes.dim(x, axis)
    n = values.size(n)
    if name == "rfft":
        result = F.rfft(x, n, axis)
    else:
        x = tensor(x, dtypes.complex_of(x.dtype))
        result = F.irfft(x, n, axis) if name == "irfft" else F.fft(x, n, axis, inverse)
    if norm in (None, "backward"):
        return result
    return (F.multiply if inverse else F.divide)(result, sizes.compute("sqrt", n) if norm == "ortho" else n)


def _transforms(name: str, /, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    x = tensor(a)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    given = [None] * len(axes) if s is None else values.shape(s)
    lengths = [sizes.dim(x, axis) if type(n) is int and n == -1 else n for n, axis in zip(given, axes, strict=True)]
    names = [name.replace("r", "")] * (len(axes) - 1) + [name]
    stages = list(zip(names, lengths, axes, strict=True))
    for each, length, axis in stages if name == "irfft" else reversed(stages):
        x = _transform(each, x, length, axis, norm)
    return x


def _planar(name: str, /, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _transforms(name, a, s, axes, norm)


def _shift(direction: int, /, x: Any, axes: Any = None) -> Any:
    x = tensor(x)
    for axis in values.axes(axes, x.ndim):
        x = F.roll(x, sizes.dim(x, axis) // 2 * direction, axis)
    return x


@spells(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    n = values.size(n)
    return tensor(F.remainder(shaping.iota(values.size(n)) + n // 2, n) - n // 2, dtypes.FLOAT64) * (1.0 / (n * d))


spells(np.fft.rfftfreq)(lambda n, d=1.0: shaping.iota(values.size(n // 2 + 1), dtypes.FLOAT64) * (1.0 / (n * d)))
spells(np.fft.fftshift)(partial(_shift, 1))
spells(np.fft.ifftshift)(partial(_shift, -1))
for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _adapter in (("", _transform), ("2", _planar), ("n", _transforms)):
        spells(getattr(np.fft, _name + _suffix))(partial(_adapter, _name))
