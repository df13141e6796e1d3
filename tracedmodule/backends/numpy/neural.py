"""Kernels for normalisation and attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.linalg import matmul
from tracedmodule.ops.dtypes import BOOL, Array

_LONG_ROW = 1 << 14  # beyond this, a dot product's running sum loses digits that pairwise summation keeps
_SCORES = 1 << 24  # how many attention scores to hold at once


def _rows(x: Array, axis: int) -> Array:
    """`x` as a matrix, whose rows hold `axis` and all later axes."""
    return np.ascontiguousarray(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _row_sums(rows: Array) -> Any:
    length = rows.shape[-1]
    return (rows.sum(-1) if length > _LONG_ROW else np.vecdot(rows, np.ones(length, rows.dtype)))[..., None]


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


def _grouped(x: Array, groups: int) -> Array:
    """`x` with its heads split into (groups, heads in a group). A single head is left to broadcast."""
    if x.ndim < 3:
        return x
    heads = x.shape[-3]
    return x.reshape(*x.shape[:-3], *((1, 1) if heads == 1 else (groups, heads // groups)), *x.shape[-2:])


def _attention_weights(scores: Array) -> Array:
    """The softmax of each row, and zeros for a row of -inf."""
    weights: Array = np.exp(scores)
    totals = _row_sums(weights)
    # Subtracting each row's maximum takes two passes, and is needed only where `exp` overflowed or underflowed.
    unsafe = ~((totals > 1e-8) & (totals < 1e30))[..., 0]
    if unsafe.any():
        rows = scores[unsafe]
        peaks = rows.max(-1, keepdims=True, initial=np.finfo(rows.dtype).min)
        weights[unsafe] = rows = np.exp(rows - peaks)
        totals[unsafe] = np.maximum(_row_sums(rows), 1)
    weights *= 1 / totals
    return weights


def _attend(query: Array, key: Array, value: Array, mask: Array | None) -> Any:
    scores = matmul(query, key.mT)
    if mask is not None:
        if mask.dtype == BOOL:
            mask = None if mask.all() else np.where(mask, query.dtype.type(0), -np.inf)
        if mask is not None:
            scores += mask
    return matmul(_attention_weights(scores), value)


@kernel("attention", recheck=True)
def attention(query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float | None) -> Array:
    (length, width), keys = query.shape[-2:], key.shape[-2]
    leading = (*np.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3]), *query.shape[-3:-2])
    result = np.empty((*leading, length, value.shape[-1]), query.dtype)
    if result.size == 0:
        return result
    groups = key.shape[-3] if key.ndim > 2 else 1
    query = np.broadcast_to(query * (max(width, 1) ** -0.5 if scale is None else scale), (*leading, length, width))
    query, key, value, target = (_grouped(tensor, groups) for tensor in (query, key, value, result))
    if mask is not None:
        mask = _grouped(np.atleast_2d(mask), groups)
    step = max(1, _SCORES // max(math.prod(leading) * keys, 1))
    for start in range(0, length, step):
        rows = slice(start, start + step)
        part = mask if mask is None or mask.shape[-2] == 1 else mask[..., rows, :]
        if causal:
            allowed = np.tri(min(step, length - start), keys, start, BOOL)
            part = allowed if part is None else np.where(allowed, part, False if part.dtype == BOOL else -np.inf)
        target[..., rows, :] = _attend(query[..., rows, :], key, value, part)
    return result
