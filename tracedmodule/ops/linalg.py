"""Products of tensors, decompositions of stacks of matrices, and Fourier transforms, all as in NumPy."""

from __future__ import annotations

import re

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import INEXACT, NUMBER
from tracedmodule.ops.kinds import Size, Tensor, Tensors
from tracedmodule.ops.rules import at_least, broadcast, known, replaced, require, same_size, smallest
from tracedmodule.ops.table import Rounding, op


@op(accepts=NUMBER, rounding=Rounding.REORDERS)
def matmul(x: Tensor, y: Tensor) -> Tensor:
    """`x @ y`."""
    require(x.rank > 0 and y.rank > 0, "both tensors need an axis")
    same_size(x.shape[-1], y.shape[-min(2, y.rank)], "the inner sizes")
    columns = y.shape[-1:] if y.rank > 1 else ()
    return x.with_shape((*broadcast(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns))


@op(accepts=NUMBER, rounding=Rounding.REORDERS)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight of shape (out, in) and a bias of shape (out,)."""
    require(x.rank > 0 and weight.rank == 2, "it needs an input with an axis, and a matrix as the weight")
    same_size(x.shape[-1], weight.shape[1], "the numbers of input features")
    if bias is not None:
        require(bias.rank == 1, "the bias must be a vector")
        same_size(bias.shape[0], weight.shape[0], "the numbers of output features")
    return replaced(x, -1, weight.shape[0])


@op(accepts=NUMBER, rounding=Rounding.REORDERS)
def einsum(tensors: Tensors, equation: str) -> Tensor:
    """Einstein summation. The equation has only letters, commas and `->`; sizes of 1 broadcast."""
    require(bool(re.fullmatch("[a-zA-Z,]*->[a-zA-Z]*", equation)), "the equation must be explicit, with no ellipsis")
    left, result = equation.split("->")
    terms = left.split(",")
    require([len(term) for term in terms] == [t.rank for t in tensors], "the equation does not fit the tensors' ranks")
    sizes: dict[str, int | None] = {}
    for term, tensor in zip(terms, tensors, strict=True):
        own: dict[str, int | None] = {}
        for letter, size in zip(term, tensor.shape, strict=True):
            own[letter] = same_size(own.get(letter), size, "the sides of a diagonal")
        for letter, size in own.items():
            (sizes[letter],) = broadcast((sizes.get(letter, 1),), (size,))
    require(len(set(result)) == len(result) and set(result) <= set(sizes), "the result has a repeated or new letter")
    return tensors[0].with_shape(sizes[letter] for letter in result)


def _matrices(x: Tensor) -> int | None:
    """The shorter side of a stack of matrices."""
    require(x.rank >= 2, "it needs a matrix")
    side: int | None = smallest(*x.shape[-2:])
    return side


def _square(x: Tensor) -> Tensor:
    _matrices(x)
    side = same_size(x.shape[-2], x.shape[-1], "the sides of a square matrix")
    return x.with_shape((*x.shape[:-2], side, side))


def _real(x: Tensor, *sizes: int | None) -> Tensor:
    return Tensor(dtypes.real_part(x.dtype), (*x.shape[:-2], *sizes))


@op(accepts=INEXACT)
def inv(x: Tensor) -> Tensor:
    """The inverse. A singular matrix is an error."""
    return _square(x)


@op(accepts=INEXACT)
def solve(a: Tensor, b: Tensor) -> Tensor:
    """The matrices `x` with `a @ x == b`. A singular matrix is an error."""
    _matrices(b)
    result: Tensor = matmul.rule(_square(a), b)
    return result


@op(accepts=INEXACT)
def det(x: Tensor) -> Tensor:
    """The determinant."""
    return x.with_shape(_square(x).shape[:-2])


@op(accepts=INEXACT)
def slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its magnitude."""
    return det.rule(x), _real(x)


@op(accepts=INEXACT)
def cholesky(x: Tensor) -> Tensor:
    """The lower Cholesky factor, from the lower triangle. A matrix that is not positive definite is an error."""
    return _square(x)


@op(accepts=INEXACT)
def qr(x: Tensor) -> tuple[Tensor, Tensor]:
    """The reduced QR decomposition, with LAPACK's signs."""
    side = _matrices(x)
    return replaced(x, -1, side), replaced(x, -2, side)


@op(accepts=INEXACT)
def svd(x: Tensor, full_matrices: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """U, the descending singular values, and V's conjugate transpose. The vectors' signs are the backend's own."""
    side = _matrices(x)
    rows, columns = x.shape[-2:] if full_matrices else (side, side)
    return replaced(x, -1, rows), _real(x, side), replaced(x, -2, columns)


@op(accepts=INEXACT)
def eigh(x: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues, and eigenvectors, from the lower triangle. The vectors' signs are the backend's own."""
    square = _square(x)
    return _real(x, square.shape[-1]), square


def _points(n: Size) -> int | None:
    count: int | None = known(n)
    require(at_least(count, 1), "it needs at least one point")
    return count


@op(accepts="c", rounding=Rounding.CANCELS)
def fft(x: Tensor, n: Size, axis: int = -1, inverse: bool = False) -> Tensor:
    """The Fourier transform of `x`, cut or zero-padded to `n` points. The inverse divides by `n`."""
    return replaced(x, axis, _points(n))


@op(accepts="f", rounding=Rounding.CANCELS)
def rfft(x: Tensor, n: Size, axis: int = -1) -> Tensor:
    """The first `n // 2 + 1` terms of the `fft` of real numbers."""
    count = _points(n)
    return replaced(x, axis, None if count is None else count // 2 + 1).with_dtype(dtypes.complex_of(x.dtype))


@op(accepts="c", rounding=Rounding.CANCELS)
def irfft(x: Tensor, n: Size, axis: int = -1) -> Tensor:
    """The `n` real numbers whose `rfft` is `x`, cut or zero-padded."""
    return replaced(x, axis, _points(n)).with_dtype(dtypes.real_part(x.dtype))
