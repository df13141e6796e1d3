"""`np.linalg`. A result of several parts is a plain tuple here; a trace gives it NumPy's field names."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.creation import eye
from tracedmodule.ops.numpy_api.products import dot
from tracedmodule.ops.numpy_api.reductions import sum_
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.shapes import matrix_transpose
from tracedmodule.ops.numpy_api.ufuncs import conj, matmul
from tracedmodule.ops.numpy_api.values import inexact, tensor
from tracedmodule.ops.rules import require

spells(np.linalg.inv)(lambda a: F.inv(inexact(a)))
spells(np.linalg.det)(lambda a: F.det(inexact(a)))
spells(np.linalg.slogdet)(lambda a: F.slogdet(inexact(a)))
spells(np.linalg.multi_dot)(lambda arrays: functools.reduce(dot, arrays))


def _adjoint(x: Any) -> Any:
    return conj(matrix_transpose(x))


@spells(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = inexact(a), inexact(b)
    return F.squeeze(F.solve(a, F.expand_dims(b, -1)), -1) if b.ndim == 1 else F.solve(a, b)


@spells(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    return _adjoint(F.cholesky(_adjoint(inexact(a)))) if upper else F.cholesky(inexact(a))


@spells(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    only("mode", mode, "reduced", "r")
    factors = F.qr(inexact(a))
    return factors[1] if mode == "r" else factors


@spells(np.linalg.svdvals)
def _singular_values(x: Any) -> Any:
    return F.svd(inexact(x), False)[1]


@spells(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return F.svd(inexact(a), full_matrices) if compute_uv else _singular_values(a)


@spells(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    only("UPLO", UPLO, "L")  # the other triangle gives the vectors other signs
    return F.eigh(inexact(a))


@spells(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    only("UPLO", UPLO, "L", "U")
    return F.eigh(inexact(a) if UPLO == "L" else _adjoint(inexact(a)))[0]


def _significant(singular: Any, relative: Any) -> Any:
    return F.greater(singular, F.slice(singular, -1, None, 1) * relative)


def _rounding_error(x: Any) -> Any:
    return sizes.compute("max", sizes.dim(x, -1), sizes.dim(x, -2)) * float(np.finfo(x.dtype).eps)


def _pseudo_inverse(x: Any, relative: Any) -> tuple[Any, Any, Any]:
    u, singular, vh = F.svd(x, False)
    kept = _significant(singular, relative)
    scaled = F.expand_dims(F.where(kept, 1 / F.where(kept, singular, 1), 0), -1) * _adjoint(u)
    return F.matmul(_adjoint(vh), scaled), singular, kept


@spells(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None) -> Any:
    return _pseudo_inverse(inexact(a), 1e-15 if rcond is None else values.number(rcond))[0]


@spells(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = inexact(a), inexact(b)
    dtype = dtypes.promote([a.dtype, b.dtype])
    wide = dtypes.promote([dtype, dtypes.FLOAT64])  # NumPy solves in double precision
    a, b, real = tensor(a, wide), tensor(b, wide), dtypes.real_part(dtype)
    for operand in (a, b):
        sizes.assume_all(F.abs(operand) < math.inf, "the input of np.linalg.lstsq must be finite")
    if rcond is not None and rcond < 0:
        rcond = float(np.finfo(wide).eps) / 2
    inverse, singular, kept = _pseudo_inverse(a, _rounding_error(a) if rcond is None else values.number(rcond))
    solution, rank = F.matmul(inverse, b), sum_(kept)
    residuals = shaping.flatten(F.sum(F.abs(b - F.matmul(a, solution)) ** 2, 0))
    has_residuals = (F.item(rank) == sizes.dim(a, 1)) & (sizes.dim(a, 0) > sizes.dim(a, 1))
    residuals = F.slice(residuals, 0, None, has_residuals * sizes.dim(residuals, 0))
    return tensor(solution, dtype), tensor(residuals, real), tensor(rank, "int32"), tensor(singular, real)


@spells(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None) -> Any:
    singular = _singular_values(A)
    return sum_(_significant(singular, _rounding_error(inexact(A))) if tol is None else singular > tol, -1)


@spells(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    x, n = tensor(a), operator.index(n)
    if n == 0:
        return F.broadcast_to(eye(sizes.dim(x, -1), dtype=x.dtype), sizes.shape_of(x))
    x = F.inv(inexact(x)) if n < 0 else x
    result = x
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, x) if bit == "1" else result
    return result


def _vector_norm(magnitudes: Any, order: Any, axes: Any, keepdims: bool) -> Any:
    if order in (math.inf, -math.inf):
        return (F.max if order > 0 else F.min)(magnitudes, axes, keepdims)
    if order in (0, 1):
        return F.sum(magnitudes if order else tensor(values.truth(magnitudes), magnitudes.dtype), axes, keepdims)
    if order == 2:
        return F.sqrt(F.sum(F.multiply(magnitudes, magnitudes), axes, keepdims))
    return F.power(F.sum(F.power(magnitudes, float(order)), axes, keepdims), 1 / float(order))


def _magnitudes(x: Any, order: Any) -> Any:
    return x if order == 2 and x.dtype.kind != "c" else F.abs(x)


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    only("ord", order, "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    x = values.moved(x, axes, (-2, -1))
    spectral = order in ("nuc", 2, -2)
    totals = _singular_values(x) if spectral else F.sum(F.abs(x), -2 if abs(order) == 1 else -1)
    return (F.sum if order == "nuc" else F.max if order > 0 else F.min)(totals, -1)


@spells(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = values.axes(axis, x.ndim)
    if ord in (None, "fro", "f"):
        return _vector_norm(_magnitudes(x, 2), 2, axes, keepdims)
    require(len(axes) in (1, 2), "a norm is over one or two axes")
    if len(axes) == 1:
        return _vector_norm(_magnitudes(x, ord), ord, axes, keepdims)
    return shaping.expanded(_matrix_norm(x, ord, axes), axes if keepdims else ())


@spells(np.linalg.vector_norm)
def _any_vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _vector_norm(_magnitudes(inexact(x), ord), ord, axis, keepdims)


spells(np.linalg.matrix_norm)(lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))
