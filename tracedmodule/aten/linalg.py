"""Linear algebra whose answer is unique."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.creation import eye
from tracedmodule.aten.dtypes import as_tensor, cast, dtype_of, kind_of, sum_type
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT64, as_dtype
from tracedmodule.ops.shaping import count, iota, move_axes, positions, rank, static, swap_axes, with_rank
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of

_NOT_UNIQUE = Unsupported("the signs of singular vectors and eigenvectors are not unique, so torch's cannot be matched")
_NO_PIVOTS = Unsupported("there is no op for a factorisation with pivots")
_MOST_HALVINGS, _TAYLOR_TERMS = 32, 18

adapter("linalg_inv inverse")(F.inv)
adapter("linalg_det det")(F.det)
adapter("linalg_slogdet slogdet")(F.slogdet)


def _adjoint(x: Any) -> Any:
    return swap_axes(F.conj(x) if kind_of(x) == "c" else x)


def _identity_like(x: Any) -> Any:
    return eye(dim(x, -1), dtype=dtype_of(x))


def _no_failures(a: Any) -> Any:
    """LAPACK's status for each matrix. Our ops raise where it would not be 0."""
    return F.full(shape_of(a)[:-2], 0, as_dtype("int32"))


@adapter("linalg_inv_ex")
def inv_ex(a: Any, *, check_errors: bool) -> Any:
    return F.inv(a), _no_failures(a)


@adapter("linalg_tensorinv")
def tensorinv(a: Any, leading: int) -> Any:
    shape = shape_of(a)
    matrix = F.reshape(a, (count(a, range(leading)), count(a, range(leading, rank(a)))))
    return F.reshape(F.inv(matrix), (*shape[leading:], *shape[:leading]))


@adapter("linalg_lu_factor linalg_lu_factor_ex linalg_ldl_factor linalg_ldl_factor_ex _lu_with_info")
def factor_with_pivots(a: Any, *options: Any, **named: Any) -> Any:
    """Refused here, or the refusal would name a step of torch's decomposition."""
    raise Unsupported(str(_NO_PIVOTS))


@adapter("logdet")
def logdet(a: Any) -> Any:
    sign, size = F.slogdet(a)
    return F.add(F.log(sign), cast(size, dtype_of(a)))


@adapter("linalg_matrix_power matrix_power")
def matrix_power(a: Any, exponent: int) -> Any:
    if exponent == 0:
        return F.broadcast_to(_identity_like(a), shape_of(a))
    result = a = F.inv(a) if exponent < 0 else a
    for digit in bin(abs(exponent))[3:]:
        result = F.matmul(result, result)
        result = F.matmul(result, a) if digit == "1" else result
    return result


@adapter("_linalg_det")
def det_with_factors(a: Any) -> Any:
    return F.det(a), _NO_PIVOTS, _NO_PIVOTS


@adapter("_linalg_slogdet")
def slogdet_with_factors(a: Any) -> Any:
    return *F.slogdet(a), _NO_PIVOTS, _NO_PIVOTS


def _solve(a: Any, b: Any, left: bool) -> Any:
    return F.solve(a, b) if left else swap_axes(F.solve(swap_axes(a), swap_axes(b)))


@adapter("linalg_solve")
def solve(a: Any, b: Any, *, left: bool) -> Any:
    """The right side holds vectors if it has the shape of a column of each matrix."""
    same_sizes = (compute("eq", dim(a, axis), dim(b, axis)) for axis in range(rank(b)))
    if rank(b) == 1 or (rank(b) == rank(a) - 1 and all(same_sizes)):
        return F.squeeze(F.solve(a, F.expand_dims(b, -1)), -1)
    return _solve(a, b, left)


adapter("linalg_solve_ex")(lambda a, b, *, left, check_errors: (solve(a, b, left=left), _no_failures(a)))


@adapter("_linalg_solve_ex")
def solve_ex(a: Any, b: Any, *, left: bool, check_errors: bool) -> Any:
    return solve(a, b, left=left), _NO_PIVOTS, _NO_PIVOTS, _no_failures(a)


def _triangle(a: Any, upper: bool, unit: bool = False) -> Any:
    """The part of `a` that a triangular solver reads."""
    part = (F.triu if upper else F.tril)(a)
    return F.where(F.equal(positions(a, -2), positions(a, -1)), 1, part) if unit else part


@adapter("linalg_solve_triangular")
def solve_triangular(a: Any, b: Any, *, upper: bool, left: bool, unitriangular: bool) -> Any:
    return _solve(_triangle(a, upper, unitriangular), b, left)


@adapter("triangular_solve")
def triangular_solve(b: Any, a: Any, upper: bool, transpose: bool, unitriangular: bool) -> Any:
    part = _triangle(a, upper, unitriangular)
    solution = F.solve(swap_axes(part) if transpose else part, b)
    return solution, F.broadcast_to(a, (*shape_of(solution)[:-2], *shape_of(a)[-2:]))


@adapter("linalg_cholesky cholesky")
def cholesky(a: Any, upper: bool) -> Any:
    return _adjoint(F.cholesky(_adjoint(a))) if upper else F.cholesky(a)


@adapter("linalg_cholesky_ex")
def cholesky_ex(a: Any, *, upper: bool, check_errors: bool) -> Any:
    return cholesky(a, upper), _no_failures(a)


@adapter("cholesky_solve")
def cholesky_solve(b: Any, factor: Any, upper: bool) -> Any:
    lower = F.tril(_adjoint(factor) if upper else factor)
    return F.solve(_adjoint(lower), F.solve(lower, b))


@adapter("cholesky_inverse")
def cholesky_inverse(factor: Any, upper: bool) -> Any:
    return cholesky_solve(_identity_like(factor), factor, upper)


@adapter("linalg_qr")
def qr(a: Any, mode: str) -> Any:
    if mode == "complete":
        raise Unsupported("the columns that complete Q are not unique")
    q, r = F.qr(a)
    return F.full([0], 0, dtype_of(a)) if mode == "r" else q, r


adapter("qr")(lambda a, some: qr(a, "reduced" if some else "complete"))


@adapter("_linalg_svd linalg_svd svd")
def svd(a: Any, *options: bool, driver: str | None = None) -> Any:
    return _NOT_UNIQUE, F.svd(a, False)[1], _NOT_UNIQUE


@adapter("_linalg_eigh linalg_eigh")
def eigh(a: Any, triangle: str, compute_vectors: bool = True) -> Any:
    return F.eigh(_adjoint(a) if triangle.upper() == "U" else a)[0], _NOT_UNIQUE


adapter("linalg_svdvals")(lambda a, *, driver: svd(a)[1])
adapter("linalg_eigvalsh")(lambda a, triangle: eigh(a, triangle)[0])


@adapter("linalg_matrix_exp matrix_exp")
def matrix_exp(a: Any) -> Any:
    """Halve each matrix until Taylor's series is exact in float64, and square the sum as often."""
    x = cast(a, dtypes.promote([dtype_of(a), FLOAT64]))
    halvings = F.maximum(F.ceil(F.log2(F.sum(F.abs(x), (-2, -1), keepdims=True))), 0)
    fits = F.less_equal(halvings, _MOST_HALVINGS)
    assume_all(fits, f"matrix_exp() needs a finite norm of at most 2**{_MOST_HALVINGS}")
    x = F.multiply(x, cast(F.power(0.5, halvings), dtype_of(x)))
    total = identity = _identity_like(x)
    for term in range(_TAYLOR_TERMS, 0, -1):
        total = F.add(identity, F.divide(F.matmul(x, total), term))
    for done in range(_MOST_HALVINGS):
        total = F.where(F.greater(halvings, done), F.matmul(total, total), total)
    return cast(total, dtype_of(a))


@adapter("linalg_householder_product orgqr")
def householder_product(vectors: Any, factors: Any) -> Any:
    steps = static(factors)[-1]
    if steps is None:
        raise Unsupported("the number of reflectors must be static")
    identity = eye(dim(vectors, -2), dim(vectors, -1), dtype=dtype_of(vectors))
    vectors = _triangle(vectors, upper=False, unit=True)
    q = F.broadcast_to(identity, shape_of(vectors))
    for step in reversed(range(steps)):
        vector, factor = F.slice(vectors, -1, step, step + 1), F.expand_dims(F.select(factors, -1, step), (-2, -1))
        q = F.subtract(q, F.matmul(F.multiply(vector, factor), F.matmul(_adjoint(vector), q)))
    return q


def _from_lower_triangle(a: Any) -> Any:
    diagonal = F.tril(F.triu(a))
    diagonal = cast(F.real(diagonal), dtype_of(a)) if kind_of(a) == "c" else diagonal
    return F.add(F.add(F.tril(a, -1), diagonal), _adjoint(F.tril(a, -1)))


def _are_significant(values: Any, a: Any, atol: Any, rtol: Any) -> Any:
    """Which singular values of `a` count as more than zero."""
    real = dtype_of(values)
    atol = None if atol is None else as_tensor(atol, real)
    if rtol is None:
        sides = compute("max", dim(a, -2), dim(a, -1))
        rtol = F.full((), compute("mul", sides, float(np.finfo(real).eps)), real)
        rtol = rtol if atol is None else F.where(F.greater(atol, 0), 0, rtol)
    cutoff = F.multiply(F.expand_dims(as_tensor(rtol, real), -1), F.slice(values, -1, None, 1))
    return F.greater(values, cutoff if atol is None else F.maximum(cutoff, F.expand_dims(atol, -1)))


@adapter("linalg_pinv pinverse")
def pinv(a: Any, rtol: Any = None, hermitian: bool = False, *, atol: Any = None) -> Any:
    u, values, vh = F.svd(_from_lower_triangle(a) if hermitian else a, False)
    inverses = cast(F.where(_are_significant(values, a, atol, rtol), F.divide(1, values), 0), dtype_of(a))
    return F.matmul(F.multiply(_adjoint(vh), F.expand_dims(inverses, -2)), _adjoint(u))


@adapter("linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.atol_rtol_float")
def matrix_rank(a: Any, *, atol: Any, rtol: Any, hermitian: bool) -> Any:
    values = F.svd(_from_lower_triangle(a) if hermitian else a, False)[1]
    return F.sum(cast(_are_significant(values, a, atol, rtol), dtypes.INT64), -1)


@adapter("linalg_matrix_rank.default linalg_matrix_rank.tol_tensor")
def matrix_rank_above(a: Any, tolerance: Any, hermitian: bool) -> Any:
    return matrix_rank(a, atol=tolerance, rtol=0, hermitian=hermitian)


@adapter("linalg_cond.default")
def condition_number(a: Any, order: Any) -> Any:
    if order not in (None, 2, -2):
        raise Unsupported("it takes only the norms 2 and -2")
    assume(compute("gt", compute("min", dim(a, -2), dim(a, -1)), 0), "linalg.cond() needs matrices with elements")
    values = F.svd(a, False)[1]
    largest, smallest = F.select(values, -1, 0), F.select(values, -1, -1)
    return F.divide(smallest, largest) if order == -2 else F.divide(largest, smallest)


@adapter("linalg_tensorsolve")
def tensorsolve(a: Any, b: Any, moved: Sequence[int] | None) -> Any:
    a = move_axes(a, moved, range(rank(a) - len(moved), rank(a))) if moved else a
    unknowns = count(a, range(rank(b), rank(a)))
    return F.reshape(F.solve(F.reshape(a, (unknowns, unknowns)), F.reshape(b, (-1, 1))), shape_of(a)[rank(b) :])


@adapter("linalg_vander")
def vandermonde(x: Any, *, N: Any) -> Any:
    x = cast(with_rank(x, max(rank(x), 1)), sum_type(x))
    powers = dim(x, -1) if N is None else N
    assume(compute("gt", powers, 1), "linalg.vander() needs at least two powers")
    return F.cumprod(F.where(F.equal(iota(powers), 0), 1, F.expand_dims(x, -1)), -1)
