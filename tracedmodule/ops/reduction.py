"""Ops along axes: reductions, scans, softmax and sorting. None of them widens a dtype."""

from __future__ import annotations

from tracedmodule.ops.dtypes import ANY, FLOAT, INEXACT, INT64, NUMBER, ORDERED, REAL
from tracedmodule.ops.kinds import Ints, Size, Tensor
from tracedmodule.ops.rules import axis_index, axis_indices, known, one_of, replaced, require
from tracedmodule.ops.table import declare, op


def _reduction(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    axes = axis_indices(axis, x.rank)
    return x.with_shape(1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes)


def _position(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _reduction(x, None if axis is None else (axis,), keepdims).with_dtype(INT64)


def _along(x: Tensor, axis: int = -1) -> Tensor:
    axis_index(axis, x.rank)
    return x


sum_ = declare("sum", _reduction, accepts=NUMBER, doc="The sum. An `axis` of None is all axes, and `()` is none.")
prod = declare("prod", _reduction, accepts=NUMBER, doc="The product.")
mean = declare("mean", _reduction, accepts=INEXACT, doc="The mean; NaN for no elements.")
max_ = declare("max", _reduction, accepts=ORDERED, doc="The largest element, or NaN if any is.")
min_ = declare("min", _reduction, accepts=ORDERED, doc="The smallest element, or NaN if any is.")
any_ = declare("any", _reduction, accepts="b", doc="Whether any element is true.")
all_ = declare("all", _reduction, accepts="b", doc="Whether every element is true.")
logsumexp = declare("logsumexp", _reduction, accepts=FLOAT, doc="`log(sum(exp(x)))`, without overflow.")
argmax = declare("argmax", _position, accepts=ORDERED, doc="The index of the first largest element, or first NaN.")
argmin = declare("argmin", _position, accepts=ORDERED, doc="The index of the first smallest element, or first NaN.")
cumsum = declare("cumsum", _along, accepts=NUMBER, doc="The running sum.")
cumprod = declare("cumprod", _along, accepts=NUMBER, doc="The running product.")
cummax = declare("cummax", _along, accepts=ORDERED, doc="The running maximum; NaN from the first NaN on.")
cummin = declare("cummin", _along, accepts=ORDERED, doc="The running minimum; NaN from the first NaN on.")
softmax = declare("softmax", _along, accepts=FLOAT, doc="`exp(x)` rescaled to sum to one; NaN for a row of -inf.")
log_softmax = declare("log_softmax", _along, accepts=FLOAT, doc="The logarithm of `softmax`, without underflow.")


@op(accepts=FLOAT)
def var(x: Tensor, axis: Ints | None = None, keepdims: bool = False, ddof: float = 0.0) -> Tensor:
    """The summed squared deviation from the mean, divided by `max(count - ddof, 0)`."""
    return _reduction(x, axis, keepdims)


@op(accepts=ORDERED)
def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The indices that sort `x`. Equal elements keep their order in both directions, and NaN is largest."""
    return _along(x, axis).with_dtype(INT64)


@op(accepts=REAL)
def topk(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The values and indices of the first `k` elements in the order of `argsort`. Fewer than `k` is an error."""
    count, length = known(k), x.shape[axis_index(axis, x.rank)]
    require(count is None or (count >= 0 and (length is None or count <= length)), "k is out of range")
    values = replaced(x, axis, count)
    return values, values.with_dtype(INT64)


@op(accepts=REAL)
def searchsorted(sorted: Tensor, values: Tensor, side: str = "left") -> Tensor:
    """Where each of `values`, of any shape, would go in the ascending vector `sorted`. NaN is largest."""
    one_of("side", side, "left", "right")
    require(sorted.rank == 1, "the sorted tensor must have rank 1")
    return values.with_dtype(INT64)


@op(accepts=ANY)
def nonzero(x: Tensor) -> Tensor:
    """The indices of the elements that are not zero, in C order, with the shape (rank, count)."""
    require(x.rank > 0, "it needs at least one axis")
    return Tensor(INT64, (x.rank, None))
