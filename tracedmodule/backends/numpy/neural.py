"""Kernels for normalisation and attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.linalg import matmul
from tracedmodule.backends.numpy.long_sums import SHORT
from tracedmodule.backends.numpy.parts import CACHED, SCRATCH, blocks
from tracedmodule.ops.dtypes import BOOL, FLOAT64, Array, DType

_LONG_ROW = 1 << 14  # beyond this, a dot product's running sum loses digits that pairwise summation keeps
_QUERIES = 128  # a block of attention scores has this many rows if memory allows, for the sake of the matrix products


def _rows(x: Array, axis: int) -> Array:
    """`x` as a matrix, whose rows hold `axis` and all later axes."""
    return np.ascontiguousarray(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _row_sums(rows: Array) -> Any:
    length = rows.shape[-1]
    return (rows.sum(-1) if length > _LONG_ROW else rows @ np.ones(length, rows.dtype))[..., None]


def _inverse_rms(rows: Array, eps: float) -> Any:
    squares = np.square(rows).sum(-1) if rows.shape[1] > _LONG_ROW else np.vecdot(rows, rows)
    return 1 / np.sqrt(squares[:, None] / rows.shape[1] + eps)


def _standardised(rows: Array, eps: float) -> Array:
    result: Array = rows - _row_sums(rows) / rows.shape[1]
    result *= _inverse_rms(result, eps)
    return result


def _scale_and_shift(result: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is not None:
        result *= weight
    if bias is not None:
        result += bias
    return result


def _per_channel(vector: Array | None, x: Array) -> Any:
    return None if vector is None else vector.reshape(len(vector), *[1] * (x.ndim - 2))


@kernel("batch_norm", recheck=True)
def batch_norm(x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, eps: float) -> Any:
    scale = _scale_and_shift(1 / np.sqrt(var + eps), weight, None)
    result = x * _per_channel(scale, x)
    result += _per_channel(_scale_and_shift(-mean, scale, bias), x)
    return result


@kernel("group_norm", recheck=True)
def group_norm(x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float) -> Array:
    rows = _rows(x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:])), 2)
    return _scale_and_shift(_standardised(rows, eps).reshape(x.shape), _per_channel(weight, x), _per_channel(bias, x))


@kernel("layer_norm", recheck=True)
def layer_norm(x: Array, weight: Array | None, bias: Array | None, axis: int, eps: float) -> Array:
    return _scale_and_shift(_standardised(_rows(x, axis), eps).reshape(x.shape), weight, bias)


@kernel("rms_norm", recheck=True)
def rms_norm(x: Array, weight: Array | None, axis: int, eps: float) -> Array:
    rows = _rows(x, axis)
    return _scale_and_shift((rows * _inverse_rms(rows, eps)).reshape(x.shape), weight, None)


def _grouped(x: Array, leading: tuple[int, ...], groups: int) -> Array:
    """A view of `x` on the axes (*leading[:-1], groups, heads in a group, rows, columns)."""
    heads = x.shape[-3] if x.ndim > 2 else 1
    split = x.reshape(*x.shape[:-3], *((1, 1) if heads == 1 else (groups, heads // groups)), *x.shape[-2:])
    return np.broadcast_to(split, (*leading[:-1], groups, leading[-1] // groups, *x.shape[-2:]))


def _additive(mask: Array | None, dtype: DType) -> Array | None:
    """What a mask adds to the scores, or None if that is nothing."""
    if mask is None or mask.dtype != BOOL:
        return mask
    return None if mask.all() else np.where(mask, dtype.type(0), -np.inf)


def _weighted_sums(weights: Array, value: Array) -> Any:
    """`weights @ value`. BLAS drifts along a long row, so that is added up from parts."""
    if weights.shape[-1] <= _LONG_ROW:
        return matmul(weights, value)
    parts = blocks(weights.shape[-1:], SHORT)
    total: Any = sum(matmul(weights[..., keys], value[..., keys, :]).astype(FLOAT64) for (keys,) in parts)
    return total.astype(value.dtype)


def _attend(scores: Array, value: Array) -> Any:
    """`softmax(scores) @ value`, with zeros for a row of -inf."""
    weights: Array = np.exp(scores)
    totals = _row_sums(weights)
    # Subtracting each row's maximum takes two passes, and is needed only where `exp` overflowed or underflowed.
    unsafe = ~((totals > 1e-8) & (totals < 1e30))[..., 0]
    if unsafe.any():
        rows = scores[unsafe]
        peaks = rows.max(-1, keepdims=True, initial=np.finfo(rows.dtype).min)
        weights[unsafe] = rows = np.exp(rows - peaks)
        totals[unsafe] = np.maximum(_row_sums(rows), 1)
    result = _weighted_sums(weights, value)
    if not np.isfinite(result).all():  # perhaps only because the weights were not yet divided
        return _weighted_sums(weights / totals, value)
    result /= totals  # a shorter pass than one over the weights
    return result


@kernel("attention", recheck=True)
def attention(query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float | None) -> Array:
    (length, width), keys = query.shape[-2:], key.shape[-2]
    leading = (*np.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3]), *query.shape[-3:-2])
    shape = (*leading, length, value.shape[-1])
    if 0 in shape:
        return np.empty(shape, query.dtype)
    groups, leading = (key.shape[-3], leading) if leading else (1, (1,))
    query, key, value = (_grouped(tensor, leading, groups) for tensor in (query, key, value))
    if (mask := _additive(mask, query.dtype)) is not None:
        mask = _grouped(np.broadcast_to(mask, (*mask.shape[:-2], length, keys)), leading, groups)
    scale = max(width, 1) ** -0.5 if scale is None else scale
    affordable = max(SCRATCH // max(keys, 1), width, 1)  # with `width` rows, the scores are as large as the key
    limit = max(CACHED // max(keys, 1), min(_QUERIES, affordable))
    side = min(length, limit) if causal else 0
    future = np.triu(np.full((side, min(side, keys)), -np.inf, query.dtype), 1)
    result = np.empty((*query.shape[:-1], shape[-1]), query.dtype)
    for *heads, rows in blocks(query.shape[:-1], limit):
        seen = slice(rows.stop if causal else None)
        scores = matmul(query[*heads, rows] * scale, key[*heads, seen].mT)
        if mask is not None:
            scores += mask[*heads, rows, seen]
        if causal:
            recent = scores[..., rows.start :]
            recent += future[: recent.shape[-2], : recent.shape[-1]]
        result[*heads, rows] = _attend(scores, value[*heads, seen])
    return result.reshape(shape)
