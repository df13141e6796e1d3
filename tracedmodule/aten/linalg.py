"""Products of tensors, and linear algebra whose answer is unique."""

from __future__ import annotations

import string
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tracedmodule.aten.creation import eye
from tracedmodule.aten.dtypes import cast, dtype_of, kind_of, promoted, rounds_once
from tracedmodule.aten.elementwise import is_number, scaled
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.reduction import norm
from tracedmodule.aten.registry import adapter
from tracedmodule.aten.shapes import count, positions, rank, static, swap_axes
from tracedmodule.graph.calls import Call
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import accumulation, dtypes
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64, DType, as_dtype
from tracedmodule.ops.numpy_api.values import assume_all
from tracedmodule.ops.sizes import compute, dim, shape_of

_NOT_UNIQUE = Unsupported("the signs of singular vectors and eigenvectors are not unique, so torch's cannot be matched")
_NO_PIVOTS = Unsupported("there is no op for a factorisation with pivots")
_MOST_HALVINGS, _TAYLOR_TERMS = 32, 18

adapter("matmul mm.default bmm.default mv dot")(F.matmul)
adapter("linalg_inv")(F.inv)
adapter("linalg_det")(F.det)
adapter("linalg_slogdet")(F.slogdet)


@adapter("linear")
def linear(x: Any, weight: Any, bias: Any) -> Any:
    if rank(weight) == 2 and (bias is None or static(bias) == static(weight)[:1]):
        return F.linear(x, weight, bias)
    product = F.linear(x, weight) if rank(weight) == 2 else F.matmul(x, weight)
    return product if bias is None else F.add(product, bias)


def _blend(base: Any, product: Any, beta: Any, alpha: Any) -> Any:
    """`beta * base + alpha * product`, where a `beta` of 0 hides even NaN."""
    product = scaled(product, alpha)
    return product if is_number(beta, 0) else F.add(product, scaled(base, beta))


@adapter("addmm.default baddbmm.default addmv")
def add_product(base: Any, x: Any, y: Any, *, beta: Any, alpha: Any) -> Any:
    weight = _before_transposing(y)
    if weight is not None and is_number(beta, 1) and is_number(alpha, 1):
        return linear(x, weight, base)
    return _blend(base, F.matmul(x, y), beta, alpha)


def _before_transposing(y: Any) -> Any:
    """The matrix that the graph transposed to get `y`, if it did. That is how torch decomposes a linear layer."""
    if isinstance(y, Node) and rank(y) == 2 and isinstance(y.expr, Call) and y.expr.op is F.transpose:
        return y.expr.inputs[0] if y.expr.kwargs["axes"] == (1, 0) else None
    return None


@adapter("addbmm")
def addbmm(base: Any, x: Any, y: Any, *, beta: Any, alpha: Any) -> Any:
    return _blend(base, F.einsum([x, y], "bij,bjk->ik"), beta, alpha)


@adapter("transformers::grouped_mm_fallback _grouped_mm")
def grouped_product(x: Any, weights: Any, ends: Any, bias: Any = None, dtype: DType | None = None) -> Any:
    """Multiply each run of rows by its own matrix, as a mixture of experts does. Rows past the last run give zeros."""
    groups = static(weights)[0]
    if (rank(x), rank(weights)) != (2, 3) or groups is None or bias is not None:
        raise Unsupported("it must multiply one matrix by a static number of matrices, without a bias")
    bounds = pairwise([0, *(F.item(F.select(ends, 0, group)) for group in range(groups))])
    runs = [F.matmul(F.slice(x, 0, *run), F.select(weights, 0, group)) for group, run in enumerate(bounds)]
    product = F.concatenate(runs)
    product = F.pad(product, (0, 0), (compute("sub", dim(x, 0), dim(product, 0)), 0))
    return cast(product, dtype or dtype_of(x))


@adapter("bilinear")
def bilinear(x: Any, y: Any, weight: Any, bias: Any) -> Any:
    product = einsum("...i,oij,...j->...o", [x, weight, y])
    return product if bias is None else F.add(product, bias)


@adapter("einsum")
def einsum(equation: str, tensors: Sequence[Any], *, path: Sequence[int] | None = None) -> Any:
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank(x) - len(term.replace("...", "")) for term, x in zip(terms, tensors, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", spare[len(spare) - extra :]) for term, extra in zip(terms, hidden, strict=True)]
    return accumulation.einsum(promoted(*tensors), f"{','.join(terms)}->{output.replace('...', spare)}")


@adapter("_cdist_forward")
@rounds_once
def distances(x: Any, y: Any, order: float, compute_mode: int | None = None) -> Any:
    differences = F.subtract(F.expand_dims(x, -2), F.expand_dims(y, -3))
    return norm(differences, order, [-1])


@adapter("_pdist_forward pdist")
def pairwise_distances(x: Any, order: float) -> Any:
    rows = dim(x, 0)
    pairs = F.nonzero(F.triu(F.full((rows, rows), True, dtypes.BOOL), 1))
    return norm(F.subtract(F.take(x, F.select(pairs, 0, 0)), F.take(x, F.select(pairs, 0, 1))), order, [-1])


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
    if rank(b) == rank(a) - 1 > 1 and None in (*static(a), *static(b)):
        raise Unsupported("the dynamic sizes decide whether the right side holds vectors; give it the matrices' rank")
    if rank(b) == 1 or static(b) == static(a)[:-1]:
        return F.squeeze(F.solve(a, F.expand_dims(b, -1)), -1)
    return _solve(a, b, left)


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


@adapter("_linalg_svd")
def svd(a: Any, full_matrices: bool, compute_uv: bool, *, driver: str | None) -> Any:
    return _NOT_UNIQUE, F.svd(a, False)[1], _NOT_UNIQUE


@adapter("_linalg_eigh")
def eigh(a: Any, triangle: str, compute_vectors: bool) -> Any:
    return F.eigh(_adjoint(a) if triangle.upper() == "U" else a)[0], _NOT_UNIQUE


@adapter("linalg_matrix_exp")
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


@adapter("linalg_householder_product")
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


@adapter("linalg_pinv.atol_rtol_tensor")
def pinv(a: Any, *, atol: Any, rtol: Any, hermitian: bool) -> Any:
    if hermitian:
        a = F.add(F.tril(a), _adjoint(F.tril(a, -1)))
    u, values, vh = F.svd(a, False)
    real = dtype_of(values)
    if rtol is None:
        sides = compute("max", dim(a, -2), dim(a, -1))
        rtol = F.full((), compute("mul", sides, float(np.finfo(real).eps)), real)
        rtol = rtol if atol is None else F.where(F.greater(atol, 0), 0, rtol)
    cutoff = F.multiply(F.expand_dims(cast(rtol, real), -1), F.slice(values, -1, None, 1))
    if atol is not None:
        cutoff = F.maximum(cutoff, F.expand_dims(cast(atol, real), -1))
    inverses = cast(F.where(F.greater(values, cutoff), F.divide(1, values), 0), dtype_of(a))
    return F.matmul(F.multiply(_adjoint(vh), F.expand_dims(inverses, -2)), _adjoint(u))
