"""Products of tensors: dot, einsum, convolution and their relatives."""

from __future__ import annotations

import operator
import string
from collections import Counter
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.reductions import mean, sum_
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.shapes import at_least, diagonal, windows
from tracedmodule.ops.numpy_api.ufuncs import conj, isfinite, matmul
from tracedmodule.ops.numpy_api.values import tensor
from tracedmodule.ops.rules import require
from tracedmodule.ops.types import Symbolic


def _explicit(subscripts: str, ranks: list[int]) -> str:
    """An equation with its result written out, and letters in place of each ellipsis."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), "np.einsum needs one term for each operand")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(widths)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    terms = [term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=True)]
    return f"{','.join(terms)}->{result.replace('...', spare)}"


@spells(np.einsum)
def _einsum(subscripts: Any, /, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    only("subscripts of type", type(subscripts).__name__, "str")
    tensors = [tensor(x, dtype) for x in operands]
    equation = _explicit(subscripts, [x.ndim for x in tensors])
    if all(x.dtype == dtypes.BOOL for x in tensors):
        return values.truth(F.einsum([tensor(x, dtypes.FLOAT32) for x in tensors], equation))
    return F.einsum(tensors, equation)


@spells(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    x, y = tensor(a), tensor(b)
    if not isinstance(axes, list | tuple):
        axes = range(-operator.index(axes), 0), range(axes)
    ours, theirs = values.axes(axes[0], x.ndim), values.axes(axes[1], y.ndim)
    first, second = string.ascii_lowercase[: x.ndim], list(string.ascii_uppercase[: y.ndim])
    for mine, other in zip(ours, theirs, strict=True):
        agree = sizes.compute("eq", sizes.dim(x, mine), sizes.dim(y, other))
        sizes.assume(agree, "the axes that a product sums over must have one size")
        second[other] = first[mine]
    result = [letter for letter in (*first, *second) if not (letter in first and letter in second)]
    return _einsum(f"{first},{''.join(second)}->{''.join(result)}", x, y)


@spells(np.dot)
def dot(a: Any, b: Any) -> Any:
    x, y = tensor(a), tensor(b)
    if not (x.ndim and y.ndim):
        return F.multiply(x, y)
    return matmul(x, y) if y.ndim <= 2 else _tensordot(x, y, (-1, -2))


@spells(np.inner)
def _inner(a: Any, b: Any) -> Any:
    x, y = tensor(a), tensor(b)
    return _tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else F.multiply(x, y)


@spells(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any) -> Any:
    return F.multiply(F.reshape(tensor(a), (-1, 1)), shaping.flatten(tensor(b)))


@spells(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(tensor(a).ndim, tensor(b).ndim)
    x, y = shaping.with_rank(tensor(a), rank), shaping.with_rank(tensor(b), rank)
    pairs = F.multiply(shaping.expanded(x, range(1, 2 * rank, 2)), shaping.expanded(y, range(0, 2 * rank, 2)))
    return F.reshape(pairs, [m * n for m, n in zip(sizes.shape_of(x), sizes.shape_of(y), strict=True)])


@spells(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    x, y = values.moved(tensor(a), axis, -1), values.moved(tensor(b), axis, -1)
    sizes.assume((sizes.dim(x, -1) == 3) & (sizes.dim(y, -1) == 3), "np.cross needs vectors of size 3")
    return values.moved(F.roll(x, -1, -1) * F.roll(y, 1, -1) - F.roll(x, 1, -1) * F.roll(y, -1, -1), -1, axis)


@spells(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


spells(np.vdot)(lambda a, b: matmul(conj(shaping.flatten(tensor(a))), shaping.flatten(tensor(b))))
spells(np.linalg.matmul)(lambda x1, x2: matmul(tensor(x1), tensor(x2)))
spells(np.linalg.trace)(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


def _sliding_product(flipped: bool, /, a: Any, v: Any, mode: str) -> Any:
    only("mode", mode, "full", "same", "valid")
    x, y = at_least(1, a), at_least(1, v)
    n, m = sizes.dim(x, 0), sizes.dim(y, 0)
    sizes.assume(sizes.compute("min", n, m) > 0, "a convolution or correlation needs vectors that are not empty")
    if isinstance(y, Symbolic) or not np.isfinite(y).all():  # it meets the padding, where NumPy leaves the terms out
        sizes.assume_all(isfinite(y), "the second vector of a convolution or correlation must be finite")
    whole = matmul(windows(F.pad(x, m - 1, m - 1), m), F.flip(y) if flipped else conj(y))
    if mode == "full":
        return whole
    shorter, longer = sizes.compute("min", n, m), sizes.compute("max", n, m)
    if mode == "valid":
        return F.slice(whole, 0, shorter - 1, longer)
    start = (shorter - (1 if flipped else n >= m)) // 2  # a correlation with the longer one second is mirrored
    return F.slice(whole, 0, start, start + longer)


spells(np.convolve)(lambda a, v, mode="full": _sliding_product(True, a, v, mode))
spells(np.correlate)(lambda a, v, mode="valid": _sliding_product(False, a, v, mode))


def _covariance(m: Any, y: Any, rowvar: bool, ddof: Any, dtype: Any) -> Any:
    given = [tensor(x) for x in (m, y) if x is not None]
    if not rowvar and given[0].ndim == 2:  # NumPy's releases disagree about a single row
        sizes.assume(sizes.dim(given[0], 0) != 1, "a covariance of columns needs more than one row")
    dtype = dtypes.promote([dtypes.FLOAT64, *(x.dtype for x in given)]) if dtype is None else dtype
    x = F.concatenate([tensor(F.transpose(x) if x.ndim == 2 and not rowvar else at_least(2, x), dtype) for x in given])
    x = x - mean(x, 1, keepdims=True)
    return F.matmul(x, conj(F.transpose(x))) / sizes.compute("max", sizes.dim(x, 1) - ddof, 0)


def _matrix_or_number(matrix: Any) -> Any:
    return F.reshape(matrix, ()) if sizes.dim(matrix, 0) == 1 else matrix


@spells(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    return _matrix_or_number(_covariance(m, y, rowvar, int(not bias) if ddof is None else ddof, dtype))


@spells(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    matrix = _covariance(x, y, rowvar, 1, dtype)
    spread = F.sqrt(diagonal(matrix))
    return _matrix_or_number(F.clip(matrix / F.expand_dims(spread, 1) / spread, -1, 1))
