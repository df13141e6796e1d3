"""Products of tensors."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tracedmodule.aten import views
from tracedmodule.aten.axes import assume_fits, assume_shape
from tracedmodule.aten.dtypes import cast, dtype_of, kind_of, promoted, rounds_once, sum_type
from tracedmodule.aten.elementwise import is_number, mul, scaled
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.indexing import diagonal
from tracedmodule.aten.reduction import norm
from tracedmodule.aten.registry import adapter, aliasing, ordered
from tracedmodule.aten.tensor import Tensor
from tracedmodule.graph.calls import Call
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import accumulation, dtypes, sizes
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.shaping import expanded, rank, static, with_rank
from tracedmodule.ops.sizes import assume, compute, dim, shape_of
from tracedmodule.ops.types import Symbolic

adapter("matmul linalg_matmul mm.default mv dot", sets_order=True)(F.matmul)


@ordered("linear")
def linear(x: Any, weight: Any, bias: Any) -> Any:
    if rank(weight) == 2 and (bias is None or static(bias) == static(weight)[:1]):
        return F.linear(x, weight, bias)
    product = F.linear(x, weight) if rank(weight) == 2 else F.matmul(x, weight)
    return product if bias is None else F.add(product, bias)


def _blend(base: Any, product: Any, beta: Any, alpha: Any) -> Any:
    """`beta * base + alpha * product`, where a `beta` of 0 hides even NaN."""
    assume_fits(base, product, "the tensor that is added must broadcast to the shape of the product")
    product = scaled(product, alpha)
    if isinstance(beta, Symbolic):
        base = F.where(F.full((), compute("eq", beta, 0), dtypes.BOOL), cast(0, dtype_of(base)), base)
    return product if is_number(beta, 0) else F.add(product, scaled(base, beta))


@adapter("addmv")
def add_matrix_vector(base: Any, x: Any, y: Any, *, beta: Any, alpha: Any) -> Any:
    if static(base) != static(x)[:1] or None in static(base):  # with no rows, torch keeps the shape of `base`
        fits = compute("eq", dim(base, 0), 0) if rank(base) else False
        assume(compute("or", compute("gt", dim(x, 0), 0), fits), "addmv() cannot broadcast to no rows")
    return _blend(base, F.matmul(x, y), beta, alpha)


@ordered("addmm.default")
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


def _assume_same_size(x: Any, y: Any, axis: int) -> None:
    assume(compute("eq", dim(x, axis), dim(y, axis)), f"the two tensors must have the same size on axis {axis}")


@adapter("bmm.default", sets_order=True)
def batched_product(x: Any, y: Any) -> Any:
    _assume_same_size(x, y, 0)
    return F.matmul(x, y)


@ordered("baddbmm.default")
def add_batched_product(base: Any, x: Any, y: Any, *, beta: Any, alpha: Any) -> Any:
    return _blend(base, batched_product(x, y), beta, alpha)


@adapter("addbmm")
def addbmm(base: Any, x: Any, y: Any, *, beta: Any, alpha: Any) -> Any:
    return _blend(base, accumulation.sum(batched_product(x, y), 0), beta, alpha)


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
    for operand, axis in ((x, 1), (y, 2)):
        assume_shape(operand, (*shape_of(x)[:-1], dim(weight, axis)), "the inputs of bilinear() must fit its weight")
    product = einsum("...i,oij,...j->...o", [x, weight, y])
    return product if bias is None else F.add(product, bias)


def _spelled_out(equation: str, tensors: Sequence[Any]) -> tuple[list[str], str]:
    """The letters of each tensor and of the result, with one for every axis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank(x) - len(term.replace("...", "")) for term, x in zip(terms, tensors, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", spare[len(spare) - extra :]) for term, extra in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)


def einsum(equation: str, tensors: Sequence[Any]) -> Any:
    terms, output = _spelled_out(equation, tensors)
    return accumulation.einsum(promoted(*tensors), f"{','.join(terms)}->{output}")


@aliasing("einsum")
def _einsum(equation: str, tensors: Sequence[Tensor], *, path: Sequence[int] | None = None) -> Tensor:
    """With one tensor and nothing to sum, the result is a view."""
    values = [x.value for x in tensors]
    (term, *others), output = _spelled_out(equation, values)
    if others or set(term) != set(output):
        return Tensor(einsum(equation, values))
    x = tensors[0]
    for letter in output:
        while term.count(letter) > 1:
            first, last = term.index(letter), term.rindex(letter)
            assume(compute("eq", dim(x.value, first), dim(x.value, last)), "einsum needs equal sizes for one letter")
            x = views.diagonal(x, 0, first, last)
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + letter
    return views.permute(x, list(map(term.index, output)))


@adapter("_cdist_forward cdist")
@rounds_once
def distances(x: Any, y: Any, order: float, compute_mode: int | None = None) -> Any:
    _assume_same_size(x, y, -1)
    differences = F.subtract(F.expand_dims(x, -2), F.expand_dims(y, -3))
    return norm(differences, order, [-1])


@adapter("_pdist_forward pdist")
def pairwise_distances(x: Any, order: float) -> Any:
    rows = dim(x, 0)
    pairs = F.nonzero(F.triu(F.full((rows, rows), True, dtypes.BOOL), 1))
    return norm(F.subtract(F.take(x, F.select(pairs, 0, 0)), F.take(x, F.select(pairs, 0, 1))), order, [-1])


def _conjugate(x: Any) -> Any:
    return F.conj(x) if kind_of(x) == "c" else x


@adapter("outer ger")
def outer(x: Any, y: Any) -> Any:
    return mul(F.expand_dims(x, 1), y)


adapter("vdot")(lambda x, y: F.matmul(_conjugate(x), y))
adapter("linalg_multi_dot chain_matmul")(lambda tensors: functools.reduce(F.matmul, tensors))
adapter("trace")(lambda x: accumulation.sum(cast(diagonal(x), sum_type(x))))


@adapter("linalg_vecdot")
def vector_dot(x: Any, y: Any, *, dim: int) -> Any:
    if rank(x) == rank(y) == 1:  # torch broadcasts only batches
        _assume_same_size(x, y, dim)
    return accumulation.sum(mul(_conjugate(x), y), dim)


@adapter("addr")
def add_outer(base: Any, x: Any, y: Any, *, beta: Any, alpha: Any) -> Any:
    base, x, y = promoted(base, x, y)
    return _blend(base, outer(x, y), beta, alpha)


@adapter("tensordot")
def tensordot(x: Any, y: Any, x_axes: Sequence[int], y_axes: Sequence[int]) -> Any:
    left, right = list(string.ascii_lowercase[: rank(x)]), list(string.ascii_uppercase[: rank(y)])
    for x_axis, y_axis in zip(x_axes, y_axes, strict=True):
        right[y_axis] = left[x_axis]
    output = "".join(letter for letter in left + right if (letter in left) != (letter in right))
    return einsum(f"{''.join(left)},{''.join(right)}->{output}", [x, y])


@adapter("inner")
def inner(x: Any, y: Any) -> Any:
    if rank(x) == 0 or rank(y) == 0:
        return mul(x, y)
    _assume_same_size(x, y, -1)
    return tensordot(x, y, [-1], [-1])


@adapter("kron")
def kron(x: Any, y: Any) -> Any:
    total = max(rank(x), rank(y))
    x, y = with_rank(x, total), with_rank(y, total)
    blocks = mul(expanded(x, range(1, 2 * total, 2)), expanded(y, range(0, 2 * total, 2)))
    return F.reshape(blocks, [compute("mul", *pair) for pair in zip(shape_of(x), shape_of(y), strict=True)])


@adapter("linalg_cross cross")
def cross(x: Any, y: Any, dim: int | None) -> Any:
    """With no axis given, it is the first of size 3."""
    triples = (axis for axis in range(rank(x)) if compute("eq", sizes.dim(x, axis), 3))
    axis = next(triples, 0) if dim is None else dim
    for vectors in (x, y):
        assume(compute("eq", sizes.dim(vectors, axis), 3), "a cross product needs an axis of size 3")
    shifted = F.subtract(F.multiply(x, F.roll(y, -1, axis)), F.multiply(F.roll(x, -1, axis), y))
    return F.roll(shifted, -1, axis)
