"""Attention, on a block of heads or of queries at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.long_sums import LONG_ROW, SHORT, row_sums
from tracedmodule.backends.numpy.parts import (
    CACHED,
    SCRATCH,
    Block,
    affordable_threads,
    blocks,
    in_parallel,
    product_shares,
    shared_blocks,
)
from tracedmodule.backends.numpy.products import SMALL_PRODUCT, for_blas
from tracedmodule.ops.dtypes import BOOL, FLOAT64, Array, DType

_LEAST_TOTAL, _GREATEST_TOTAL = 1e-8, 1e30
_QUERIES = 128  # a block of attention scores has this many rows if memory allows, for the sake of the matrix products


def _grouped(x: Array, rank: int, groups: int) -> Array:
    """A view of `x` on the axes (*batch, groups, heads in a group, rows, columns), which broadcasts to that rank."""
    heads = x.shape[-3] if x.ndim > 2 else 1
    shape = (*x.shape[:-3], *((1, 1) if heads == 1 else (groups, heads // groups)), *(1, 1, *x.shape)[-2:])
    return x.reshape((1,) * (rank - len(shape)) + shape)


def _additive(mask: Array | None, dtype: DType) -> Array | None:
    """What a mask adds to the scores, or None if that is nothing."""
    if mask is None or mask.dtype != BOOL:
        return mask
    return None if mask.all() else np.where(mask, dtype.type(0), -np.inf)


def _weighted_sums(weights: Array, value: Array) -> Any:
    """`weights @ value`. BLAS drifts along a long row, so that is added up from parts."""
    if weights.shape[-1] <= LONG_ROW:
        return weights @ value
    parts = blocks(weights.shape[-1:], SHORT)
    total: Any = sum((weights[..., keys] @ value[..., keys, :]).astype(FLOAT64) for (keys,) in parts)
    return total.astype(value.dtype)


def _attend(scores: Array, value: Array) -> Any:
    """`softmax(scores) @ value`, with zeros for a row of -inf."""
    weights: Array = np.exp(scores)
    totals = row_sums(weights)
    # Subtracting each row's maximum takes two passes, and is needed only where `exp` overflowed or underflowed.
    if not (totals.min() > _LEAST_TOTAL and totals.max() < _GREATEST_TOTAL):
        unsafe = ~((totals > _LEAST_TOTAL) & (totals < _GREATEST_TOTAL))[..., 0]
        rows = scores[unsafe]
        peaks = rows.max(-1, keepdims=True, initial=np.finfo(rows.dtype).min)
        weights[unsafe] = rows = np.exp(rows - peaks)
        totals[unsafe] = np.maximum(row_sums(rows), 1)
    result = _weighted_sums(weights, value)
    if not np.isfinite(result).all():  # perhaps only because the weights were not yet divided
        return _weighted_sums(weights / totals, value)
    result /= totals  # a shorter pass than one over the weights
    return result


def _empty_result(query: Array, shape: tuple[int, ...]) -> Array:
    """Where the query's heads are views of each token's features, so are the result's. Joining them copies nothing."""
    if query.ndim < 3 or query.strides[-2] <= query.strides[-3]:
        return np.empty(shape, query.dtype)
    *batch, heads, length, width = shape
    return np.empty((*batch, length, heads, width), query.dtype).swapaxes(-2, -3)


@kernel("attention", recheck=True)
def attention(query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float | None) -> Array:
    (length, width), keys = query.shape[-2:], key.shape[-2]
    batches = {tensor.shape[:-3] for tensor in (query, key, value)}
    is_one_batch = len(batches) == 1
    leading = (*(batches.pop() if is_one_batch else np.broadcast_shapes(*batches)), *query.shape[-3:-2])
    shape = (*leading, length, value.shape[-1])
    if 0 in shape:
        return np.empty(shape, query.dtype)
    result, mask = _empty_result(query, shape), _additive(mask, query.dtype)
    rank, groups = (len(shape) + 1, key.shape[-3]) if leading else (4, 1)
    query, key, value, out = [_grouped(x, rank, groups) for x in (query, for_blas(key), for_blas(value), result)]
    mask = None if mask is None else _grouped(mask, rank, groups)
    factor = max(width, 1) ** -0.5 if scale is None else scale
    scores = math.prod(shape[:-1]) * keys
    shares = product_shares(scores * (width + shape[-1]))
    is_small = scores <= CACHED and length * keys * max(width, shape[-1]) < SMALL_PRODUCT
    if is_small and is_one_batch and shares == 1:
        future = _future(length, keys, query.dtype) if causal else None
        out[...] = _of_block(query, key, value, mask, factor, future, slice(0, length))
    else:
        _in_blocks(query, key, value, mask, factor, causal, out, shares)
    return result


def _future(queries: int, keys: int, dtype: DType) -> Array:
    """What hides the later keys from a run of queries, from the first query's own key on."""
    return np.triu(np.full((queries, min(queries, keys)), -np.inf, dtype), 1)


def _of_block(
    query: Array, key: Array, value: Array, mask: Array | None, factor: float, future: Array | None, rows: slice
) -> Any:
    """The result for a block of queries, which are these `rows` of all."""
    seen = slice(None if future is None else rows.stop)
    scores = (query * factor) @ key[..., seen, :].mT
    if mask is not None:
        scores += mask[..., seen]
    if future is not None:
        recent = scores[..., rows.start :]
        recent += future[: recent.shape[-2], : recent.shape[-1]]
    return _attend(scores, value[..., seen, :])


def _in_blocks(
    query: Array, key: Array, value: Array, mask: Array | None, factor: float, causal: bool, out: Array, shares: int
) -> None:
    (*leading, length, _), (keys, width) = out.shape, key.shape[-2:]
    affordable = max(SCRATCH // max(keys, 1), width, 1)  # with `width` rows, the scores are as large as the key
    limit = max(CACHED // max(keys, 1), min(_QUERIES, affordable))
    threads = min(shares, affordable_threads(2 * limit * keys, query, key, value))
    query, key, value = (np.broadcast_to(x, (*leading, *x.shape[-2:])) for x in (query, key, value))
    masks = None if mask is None else np.broadcast_to(mask, (*leading, length, keys))
    future = _future(min(length, limit), keys, out.dtype) if causal else None

    def fill(block: Block) -> None:
        heads, own_mask = block[:-1], None if masks is None else masks[block]
        out[block] = _of_block(query[block], key[heads], value[heads], own_mask, factor, future, block[-1])

    in_parallel(fill, shared_blocks(out.shape[:-1], limit, shares), threads)
