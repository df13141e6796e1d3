"""Kernels for `einsum`, decompositions and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.blas_threads import on_blas_threads
from tracedmodule.backends.numpy.products import WORTH_PLANNING
from tracedmodule.ops.dtypes import Array

for _name in ("inv", "solve", "det", "slogdet", "cholesky", "qr", "svd", "eigh"):
    kernel(_name)(on_blas_threads(getattr(np.linalg, _name)))
_einsum = on_blas_threads(np.einsum)


@kernel("einsum")
def einsum(tensors: Sequence[Array], equation: str) -> Any:
    if len(tensors) == 1:
        return np.array(np.einsum(equation, *tensors))  # which may be a view
    return _einsum(equation, *tensors, optimize=sum(tensor.size for tensor in tensors) > WORTH_PLANNING)


@kernel("fft")
def fft(x: Array, n: int, axis: int, inverse: bool) -> Array:
    return (np.fft.ifft if inverse else np.fft.fft)(x, n, axis)


@kernel("rfft")
def rfft(x: Array, n: int, axis: int) -> Array:
    return np.fft.rfft(x, n, axis)


@kernel("irfft")
def irfft(x: Array, n: int, axis: int) -> Array:
    if not x.shape[axis]:  # NumPy would leave the result unwritten
        x = x.sum(axis, keepdims=True)
    return np.fft.irfft(x, n, axis)
