"""Kernels for products, decompositions and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.ops.dtypes import Array

for _name in ("inv", "solve", "det", "slogdet", "cholesky", "qr", "svd", "eigh"):
    kernel(_name)(getattr(np.linalg, _name))

_WORTH_PLANNING = 2048  # the number of elements from which a product repays the work of fitting it to BLAS


def _for_blas(x: Array) -> Array:
    """`x`, copied if its matrices have strides that would send NumPy to its own, far slower loop."""
    if x.ndim < 2 or x.flags.forc:
        return x
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    by_rows = across == x.itemsize and down >= columns * x.itemsize
    by_columns = down == x.itemsize and across >= rows * x.itemsize
    return x if by_rows or by_columns else np.ascontiguousarray(x)


@kernel("matmul")
def matmul(x: Array, y: Array) -> Any:
    if x.size + y.size < _WORTH_PLANNING:
        return x @ y
    if x.ndim > 2 and y.ndim == 2:  # one large product is faster than a stack of small ones
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return matmul(rows, y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(_for_blas(x), _for_blas(y))


@kernel("linear")
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    result: Array = matmul(x, weight.T)
    if bias is not None:
        if bias.shape[-1] != len(weight):  # a bias of size 1 would broadcast
            raise ValueError(f"the weight has {len(weight)} output features, but the bias has {bias.shape[-1]}")
        result += bias
    return result


@kernel("einsum")
def einsum(tensors: Sequence[Array], equation: str) -> Any:
    if len(tensors) == 1:
        return np.array(np.einsum(equation, *tensors))  # which may be a view
    return np.einsum(equation, *tensors, optimize=sum(tensor.size for tensor in tensors) > _WORTH_PLANNING)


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
