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
from tracedmodule.backends.numpy.products import for_blas
from tracedmodule.ops.dtypes import BOOL, FLOAT64, Array, DType

_QUERIES = 128  # a block of attention scores has this many rows if memory allows, for the sake of the matrix products


def _grouped(x: Array, leading: tuple[int, ...], groups: int) -> Array:
    """A view of `x` on the axes (*leading[:-1], groups, heads in a group, rows, columns)."""
    heads = x.shape[-3] if x.ndim > 2 else 1
    split = x.reshape(*x.shape[:-3], *((1, 1) if heads == 1 else (groups, heads // groups)), *x.shape[-2:])
    shape = (*leading[:-1], groups, leading[-1] // groups, *x.shape[-2:])
    return split if split.shape == shape else np.broadcast_to(split, shape)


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
    unsafe = ~((totals > 1e-8) & (totals < 1e30))[..., 0]
    if unsafe.any():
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
    leading = (*(np.broadcast_shapes(*batches) if len(batches) > 1 else batches.pop()), *query.shape[-3:-2])
    shape = (*leading, length, value.shape[-1])
    if 0 in shape:
        return np.empty(shape, query.dtype)
    whole = _empty_result(query, shape)
    groups, leading = (key.shape[-3], leading) if leading else (1, (1,))
    query, key, value, result = (
        _grouped(each, leading, groups) for each in (query, for_blas(key), for_blas(value), whole)
    )
    if (mask := _additive(mask, query.dtype)) is not None:
        mask = _grouped(np.broadcast_to(mask, (*mask.shape[:-2], length, keys)), leading, groups)
    factor = max(width, 1) ** -0.5 if scale is None else scale
    affordable = max(SCRATCH // max(keys, 1), width, 1)  # with `width` rows, the scores are as large as the key
    limit = max(CACHED // max(keys, 1), min(_QUERIES, affordable))
    side = min(length, limit)
    future = np.triu(np.full((side, min(side, keys)), -np.inf, query.dtype), 1) if causal else None

    def fill(block: Block) -> None:
        *heads, rows = block
        seen = slice(rows.stop if causal else None)
        scores = (query[block] * factor) @ key[*heads, seen].mT
        if mask is not None:
            scores += mask[*block, seen]
        if future is not None:
            recent = scores[..., rows.start :]
            recent += future[: recent.shape[-2], : recent.shape[-1]]
        result[block] = _attend(scores, value[*heads, seen])

    shares = product_shares(math.prod(shape[:-1]) * keys * (width + shape[-1]))
    threads = min(shares, affordable_threads(2 * limit * keys, query, key, value))
    in_parallel(fill, shared_blocks(query.shape[:-1], limit, shares), threads)
    return whole
