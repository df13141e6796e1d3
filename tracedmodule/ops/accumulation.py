"""Sums that do not drift, for the adapters of torch and MegEngine.

The ops of these names round as NumPy does, which loses digits along a long axis. So wherever an axis may be long, these
functions cast to double precision and back. The casts are in the graph, and so every backend and release obeys them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import type_of

Axes = int | Sequence[int] | None

_DOUBLE = {"f": dtypes.FLOAT64, "c": dtypes.complex_of(dtypes.FLOAT64)}
# Added one at a time in float32, this many equal terms are off by at most 6e-5 of their sum, and usual ones by 1e-6.
SHORT_SUM = 4096
# A running sum is often a phase, whose every last digit a sine magnifies.
_SHORT_SCAN = 2


def _may_drift(x: Any, axis: Axes, short: int) -> bool:
    found = type_of(x)
    lengths = [found.shape[i] for i in axis_indices((axis,) if isinstance(axis, int) else axis, found.rank)]
    is_long = None in lengths or math.prod(filter(None, lengths)) > short
    return is_long and _DOUBLE.get(dtypes.kind(found.dtype), found.dtype) != found.dtype


def _accumulate(op: Op, short: int, x: Any, axis: Axes, *options: Any) -> Any:
    if not _may_drift(x, axis, short):
        return op(x, axis, *options)
    dtype = type_of(x).dtype
    return F.astype(op(F.astype(x, _DOUBLE[dtypes.kind(dtype)]), axis, *options), dtype)


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    return _accumulate(F.sum, SHORT_SUM, x, axis, keepdims)


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    return _accumulate(F.mean, SHORT_SUM, x, axis, keepdims)


def var(x: Any, axis: Axes = None, keepdims: bool = False, ddof: float = 0.0) -> Any:
    return _accumulate(F.var, SHORT_SUM, x, axis, keepdims, ddof)


def cumsum(x: Any, axis: int = -1) -> Any:
    return _accumulate(F.cumsum, _SHORT_SCAN, x, axis)


def cumprod(x: Any, axis: int = -1) -> Any:
    return _accumulate(F.cumprod, _SHORT_SCAN, x, axis)


def softmax(op: Op, x: Any, axis: int) -> Any:
    """`op` is `softmax` or `log_softmax`, which drift along any axis but the last."""
    is_last = axis in (-1, type_of(x).rank - 1)
    return op(x, axis) if is_last else _accumulate(op, SHORT_SUM, x, axis)


def einsum(tensors: Sequence[Any], equation: str) -> Any:
    """An axis that only one tensor has is summed first. What remains are matrix products."""
    left, output = equation.split("->")
    operands, terms = [], []
    for x, term in zip(tensors, left.split(","), strict=True):
        lone = [axis for axis, letter in enumerate(term) if equation.count(letter) == 1]
        if _may_drift(x, lone, SHORT_SUM):
            x, term = sum(x, lone), "".join(letter for letter in term if equation.count(letter) > 1)
        operands.append(x)
        terms.append(term)
    if terms == [output]:
        return operands[0]
    return F.einsum(operands, f"{','.join(terms)}->{output}")
