"""Matrix products, each in the form that BLAS computes fastest for its shape, and in tiles on threads."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.blas_threads import on_blas_threads
from tracedmodule.backends.numpy.parts import Block, blocks, has_shared, in_parallel, product_shares
from tracedmodule.ops.dtypes import Array

WORTH_PLANNING = 2048  # the number of elements from which a product repays the work of fitting it to BLAS
SMALL_PRODUCT = 450_000  # multiplications; below this, BLAS uses one thread, and the form hardly matters
_UNPACKED = 10**6  # multiplications; up to this, OpenBLAS can read the matrices as they lie, and need not repack them
_FEW_ROWS, _SOME_ROWS = 36, 96
_READING = 16  # reading a matrix from memory takes about as long as multiplying it by this many rows
_ALIGNED = 32  # a tile's side is a multiple of this, as are the widths of BLAS's inner loops

# A product with a vector is over before our threads have woken, while BLAS's threads spin and are ready.
_with_vector = on_blas_threads(np.matmul)


def for_blas(x: Array) -> Array:
    """`x`, copied if its matrices have strides that would send NumPy to its own, far slower loop."""
    if x.ndim < 2 or x.flags.forc:
        return x
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    by_rows = across == x.itemsize and down >= columns * x.itemsize
    by_columns = down == x.itemsize and across >= rows * x.itemsize
    return x if by_rows or by_columns else np.ascontiguousarray(x)


def _in_strips(x: Array, y: Array, out: Array, width: int) -> None:
    """A stack of products with a few columns of `y` each. With few rows, repacking `y` would take most of the time."""
    count = y.shape[1] // width
    end = count * width
    strips = y.T[:end].reshape(count, width, len(y)).mT
    np.matmul(x, strips, out=out[:, :end].reshape(len(x), count, width).swapaxes(0, 1))
    if end < y.shape[1]:
        np.matmul(x, y[:, end:], out=out[:, end:])


def _is_wide_transposed(x: Array, y: Array) -> bool:
    """Whether `y` lies in memory as a linear layer's weight does, and has more columns than `x` has rows."""
    return y.strides[0] == y.itemsize and x.strides[1] == x.itemsize and len(x) < y.shape[1]


def _strip_width(x: Array, y: Array) -> int:
    """For `_in_strips`, or 0 where that is no faster."""
    if not 1 < len(x) <= _FEW_ROWS or x.size * _ALIGNED // 2 > _UNPACKED or not _is_wide_transposed(x, y):
        return 0
    return _ALIGNED if x.size * _ALIGNED <= _UNPACKED else _ALIGNED // 2


def _multiply(x: Array, y: Array, out: Array) -> None:
    if width := _strip_width(x, y):
        _in_strips(x, y, out, width)
    elif 1 < len(x) <= _SOME_ROWS and _is_wide_transposed(x, y):
        out[...] = (y.T @ x.T).T
    else:
        np.matmul(x, y, out=out)


def _cuts(length: int, count: int) -> list[slice]:
    edges = {min(length, round(length * i / count / _ALIGNED) * _ALIGNED) for i in range(count)}
    return list(itertools.starmap(slice, itertools.pairwise(sorted({*edges, length}))))


@functools.lru_cache(maxsize=256)
def _tiles(rows: int, columns: int, count: int) -> list[Block]:
    """About `count` tiles of a result, as nearly square as can be, since each one repacks its parts of the operands."""
    divisors = (down for down in range(count, 0, -1) if count % down == 0)
    down = min(divisors, key=lambda down: rows / down + columns * down / count)
    return list(itertools.product(_cuts(rows, down), _cuts(columns, count // down)))


def _of_matrices(x: Array, y: Array, bias: Array | None) -> Array:
    (rows, depth), columns = x.shape, y.shape[1]
    if rows * depth * columns < SMALL_PRODUCT or depth != len(y):  # NumPy says what is wrong with the shapes
        return _plus(x @ y, bias)
    if 1 in (rows, columns) and not has_shared():
        return _plus(_with_vector(x, y), bias)
    result = np.empty((rows, columns), x.dtype)
    shares = product_shares(max(rows, _READING) * depth * max(columns, _READING))
    if shares == 1 and (width := _strip_width(x, y)) and x.size * width < SMALL_PRODUCT:  # so no thread is involved
        _in_strips(x, y, result, width)
        return _plus(result, bias)

    def fill(tile: Block) -> None:
        target = result[tile]
        _multiply(x[tile[0]], y[:, tile[1]], target)
        _plus(target, None if bias is None else bias[tile[1]])

    in_parallel(fill, _tiles(rows, columns, shares) if shares > 1 else [(slice(None), slice(None))], shares)
    return result


def _of_stacks(x: Array, y: Array) -> Any:
    (rows, depth), columns = x.shape[-2:], y.shape[-1]
    if max(x.size * columns, y.size * rows) < SMALL_PRODUCT or depth != y.shape[-2]:
        return x @ y
    leading = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    count = math.prod(leading)
    x, y = (np.broadcast_to(each, (*leading, *each.shape[-2:])) for each in (x, y))
    if count == 1:
        return _of_matrices(x.reshape(rows, depth), y.reshape(depth, columns), None).reshape(*leading, rows, columns)
    result = np.empty((*leading, rows, columns), x.dtype)
    shares = product_shares(result.size * depth)
    each = shares // max(count, 1)
    tiles = _tiles(rows, columns, each) if each > 1 else [(slice(None), slice(None))]

    def fill(part: tuple[Block, Block]) -> None:
        some, (down, across) = part
        np.matmul(x[*some, down], y[*some, :, across], out=result[*some, down, across])

    in_parallel(fill, itertools.product(blocks(leading, -(-count // shares)), tiles), shares)
    return result


def _plus(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias
    return result


def _product(x: Array, y: Array, bias: Array | None) -> Any:
    if x.size + y.size < WORTH_PLANNING:
        return _plus(x @ y, bias)
    is_one_row = y.ndim == 2 and x.size == len(y) and x.flags.c_contiguous and y.flags.forc  # as in decoding
    if is_one_row and not has_shared():
        return _plus(x @ y if y.size < SMALL_PRODUCT else _with_vector(x, y), bias)
    if x.ndim == y.ndim == 2:
        return _of_matrices(for_blas(x), for_blas(y), bias)
    if y.ndim == 2:  # one large product is faster than a stack of small ones
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return _of_matrices(for_blas(rows), for_blas(y), bias).reshape(*x.shape[:-1], y.shape[1])
    multiply = _with_vector if 1 in (x.ndim, y.ndim) else _of_stacks
    return _plus(multiply(for_blas(x), for_blas(y)), bias)


@kernel("matmul")
def matmul(x: Array, y: Array) -> Any:
    return _product(x, y, None)


@kernel("linear")
def linear(x: Array, weight: Array, bias: Array | None) -> Any:
    if bias is not None and bias.shape[-1] != len(weight):  # a bias of size 1 would broadcast
        raise ValueError(f"the weight has {len(weight)} output features, but the bias has {bias.shape[-1]}")
    if bias is not None and bias.ndim > 1:  # from the recurrent kernels
        return _plus(_product(x, weight.T, None), bias)
    return _product(x, weight.T, bias)
