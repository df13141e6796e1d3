"""Ops along axes: reductions, scans, softmax and sorting. None of them widens a dtype.

Long sums have two contracts.

`sum`, `mean`, `var`, `cumsum` and `cumprod` round as NumPy's do, since a NumPy model must get its own answer. A scan
takes one element at a time, in its dtype. A sum does not drift along the reduced axes that are innermost in memory, and
adds those partial sums one at a time, in its dtype, along the other axes. A backend that has no layouts takes the last
axes for the innermost. `index_put` and `put_along_axis` add one value at a time too. `softmax` and `log_softmax` do
not drift along the last axis, and add one term at a time along any other, as torch's do. Where these drift, a backend
that cannot do likewise gives the exact answer. The adapters of frameworks whose sums do not drift cast to float64
first: see `accumulation.py`.

The sums inside `logsumexp`, `attention`, the normalisations and the pools do not drift on any backend, at any length,
along any axis and in any layout. Matrix products and convolutions round as the backend's BLAS does.
"""

from __future__ import annotations

from tracedmodule.ops.dtypes import ANY, FLOAT, INEXACT, INT64, NUMBER, ORDERED, REAL
from tracedmodule.ops.kinds import Ints, Size, Tensor
from tracedmodule.ops.rules import axis_index, axis_indices, known, one_of, replaced, require, static
from tracedmodule.ops.table import Op, Rounding, Rule, declare, op


def _reduction(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    axes = axis_indices(axis, x.rank)
    return x.with_shape(1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes)


def _position(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _reduction(x, None if axis is None else (axis,), keepdims).with_dtype(INT64)


def _along(x: Tensor, axis: int = -1) -> Tensor:
    axis_index(axis, x.rank)
    return x


def _each(name: str, rule: Rule, accepts: str, doc: str, rounding: Rounding) -> Op:
    return declare(name, rule, accepts=accepts, doc=doc, rounding=rounding)


STABLE, CANCELS = Rounding.STABLE, Rounding.CANCELS

sum_ = _each("sum", _reduction, NUMBER, "The sum. An `axis` of None is all axes, and `()` is none.", CANCELS)
prod = _each("prod", _reduction, NUMBER, "The product.", STABLE)
mean = _each("mean", _reduction, INEXACT, "The mean; NaN for no elements.", CANCELS)
max_ = _each("max", _reduction, ORDERED, "The largest element, or NaN if any is.", STABLE)
min_ = _each("min", _reduction, ORDERED, "The smallest element, or NaN if any is.", STABLE)
any_ = _each("any", _reduction, "b", "Whether any element is true.", STABLE)
all_ = _each("all", _reduction, "b", "Whether every element is true.", STABLE)
logsumexp = _each("logsumexp", _reduction, FLOAT, "`log(sum(exp(x)))`, without overflow.", CANCELS)
argmax = _each("argmax", _position, ORDERED, "The index of the first largest element, or first NaN.", CANCELS)
argmin = _each("argmin", _position, ORDERED, "The index of the first smallest element, or first NaN.", CANCELS)
cumsum = _each("cumsum", _along, NUMBER, "The running sum.", CANCELS)
cumprod = _each("cumprod", _along, NUMBER, "The running product.", STABLE)
cummax = _each("cummax", _along, ORDERED, "The running maximum; NaN from the first NaN on.", STABLE)
cummin = _each("cummin", _along, ORDERED, "The running minimum; NaN from the first NaN on.", STABLE)
softmax = _each("softmax", _along, FLOAT, "`exp(x)` rescaled to sum to one; NaN for a row of -inf.", CANCELS)
log_softmax = _each("log_softmax", _along, FLOAT, "The logarithm of `softmax`, without underflow.", CANCELS)


@op(accepts=FLOAT, rounding=CANCELS)
def var(x: Tensor, axis: Ints | None = None, keepdims: bool = False, ddof: float = 0.0) -> Tensor:
    """The summed squared deviation from the mean, divided by `max(count - ddof, 0)`."""
    return _reduction(x, axis, keepdims)


@op(accepts=ORDERED, rounding=CANCELS)
def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The indices that sort `x`. Equal elements keep their order in both directions, and NaN is largest."""
    return _along(x, axis).with_dtype(INT64)


@op(accepts=REAL, rounding=CANCELS)
def topk(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The values and indices of the first `k` elements in the order of `argsort`. Fewer than `k` is an error."""
    count, length = static(k), static(x.shape[axis_index(axis, x.rank)])
    require(count is None or (count >= 0 and (length is None or count <= length)), "k is out of range")
    values = replaced(x, axis, known(k))
    return values, values.with_dtype(INT64)


@op(accepts=REAL, rounding=Rounding.JUMPS)
def searchsorted(sorted: Tensor, values: Tensor, side: str = "left") -> Tensor:
    """Where each of `values`, of any shape, would go in the ascending vector `sorted`. NaN is largest."""
    one_of("side", side, "left", "right")
    require(sorted.rank == 1, "the sorted tensor must have rank 1")
    return values.with_dtype(INT64)


@op(accepts=ANY, rounding=Rounding.JUMPS)
def nonzero(x: Tensor) -> Tensor:
    """The indices of the elements that are not zero, in C order, with the shape (rank, count)."""
    require(x.rank > 0, "it needs at least one axis")
    return Tensor(INT64, (x.rank, None))
