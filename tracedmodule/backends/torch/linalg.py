"""Kernels for products, decompositions and Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tracedmodule.backends.torch.backend import kernel

kernel("matmul")(torch.matmul)
for _name in ("inv", "det", "slogdet", "cholesky", "qr", "svd", "eigh"):
    kernel(_name)(getattr(torch.linalg, _name))


@kernel("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and len(bias) != len(weight):  # torch would broadcast it
        raise ValueError(f"the bias has {len(bias)} features, but the weight has {len(weight)}")
    return functional.linear(x, weight, bias)


@functools.lru_cache(maxsize=256)
def _pairs(equation: str, *shapes: tuple[int, ...]) -> list[int] | None:
    """An order of products that keeps their results small. Unless it is given one, torch goes from left to right."""
    operands = [np.broadcast_to(0, shape) for shape in shapes]
    _, *path = np.einsum_path(equation, *operands, optimize=("greedy", 2**62))[0]
    return [number for pair in path for number in pair] if all(len(pair) == 2 for pair in path) else None


@kernel("einsum")
def einsum(tensors: tuple[Tensor, ...], equation: str) -> Tensor:
    first = tensors[0]
    path = _pairs(equation, *(tuple(map(int, x.shape)) for x in tensors)) if len(tensors) > 2 else None
    contract = functools.partial(torch.ops.aten.einsum, equation, path=path)
    if first.is_floating_point() or first.is_complex():
        return contract(tensors)
    return contract([x.long() for x in tensors]).to(first.dtype)  # its partial sums are int64


@kernel("solve")
def solve(a: Tensor, b: Tensor) -> Tensor:
    # With fewer axes than `a`, torch may read `b` as a stack of vectors.
    return torch.linalg.solve(a, b[(None,) * (a.ndim - b.ndim)])


def _transform(function: Callable[..., Tensor], x: Tensor, n: int, axis: int) -> Tensor:
    """torch's transforms refuse an empty tensor, so one is padded to have elements, and the result is cut back."""
    if x.numel():
        return function(x, n, axis)
    padded = functional.pad(x, [width for size in reversed(x.shape) for width in (0, int(size == 0))])
    return function(padded, n, axis)[tuple(slice(None if i == axis % x.ndim else m) for i, m in enumerate(x.shape))]


kernel("fft")(lambda x, n, axis, inverse: _transform(torch.fft.ifft if inverse else torch.fft.fft, x, n, axis))
kernel("rfft")(lambda x, n, axis: _transform(torch.fft.rfft, x, n, axis))
kernel("irfft")(lambda x, n, axis: _transform(torch.fft.irfft, x, n, axis))
