"""Normalisation, attention and recurrence. ONNX's own operators serve float32, whose attributes they share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import or_
from typing import Any

from tracedmodule.backends.onnx.graph import Value, branch, check, emit, emit_all, loop, tensor
from tracedmodule.backends.onnx.reduction import all_finite, is_short
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT32, INT64
from tracedmodule.ops.sizes import compute, dim, product, shape_of
from tracedmodule.ops.types import TensorType


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _check_shapes(shape: Sequence[Any], *weights: Value | None) -> None:
    """ONNX would broadcast a weight whose size is 1."""
    for weight in (weight for weight in weights if weight is not None):
        for size, wanted in zip(shape_of(weight), shape, strict=True):
            check(size == wanted)


def _along_channels(x: Value, *vectors: Value | None) -> list[Value]:
    _check_shapes([dim(x, 1)], *vectors)
    return [None if vector is None else F.expand_dims(vector, range(1, x.ndim - 1)) for vector in vectors]


@kernel("batch_norm")
def batch_norm(x: Value, mean: Value, var: Value, weight: Value | None, bias: Value | None, eps: float) -> Value:
    if x.dtype == FLOAT32 and weight is not None and bias is not None:
        return emit("BatchNormalization", x, weight, bias, mean, var, epsilon=eps)
    mean, var, weight, bias = _along_channels(x, mean, var, weight, bias)
    return _affine((x - mean) * F.rsqrt(var + eps), weight, bias)


@kernel("group_norm")
def group_norm(x: Value, weight: Value | None, bias: Value | None, groups: int, eps: float) -> Value:
    shape = shape_of(x)
    grouped = F.reshape(x, (shape[0], groups, shape[1] // groups, product(shape[2:])))
    return _affine(F.reshape(F.layer_norm(grouped, axis=2, eps=eps), shape), *_along_channels(x, weight, bias))


@kernel("layer_norm")
def layer_norm(x: Value, weight: Value | None, bias: Value | None, axis: int, eps: float) -> Value:
    _check_shapes(shape_of(x)[axis:], weight, bias)
    if x.dtype == FLOAT32 and weight is not None and 0 not in x.type.shape:
        count = product(shape_of(weight))
        if is_short(count) and count:
            return emit("LayerNormalization", x, weight, bias, axis=axis, epsilon=eps)
    centred = x - accumulation.mean(x, range(axis % x.ndim, x.ndim), keepdims=True)
    return _affine(F.rms_norm(centred, axis=axis, eps=eps), weight, bias)


@kernel("rms_norm")
def rms_norm(x: Value, weight: Value | None, axis: int, eps: float) -> Value:
    _check_shapes(shape_of(x)[axis:], weight)
    mean_square = accumulation.mean(x * x, range(axis % x.ndim, x.ndim), keepdims=True)
    return _affine(x * F.rsqrt(mean_square + eps), weight, None)


def _check_mask(mask: Value, query: Value, key: Value, value: Value) -> None:
    """ONNX would stretch the scores to fit a larger mask."""
    for axis in range(-mask.ndim, 0):
        sources = {-1: [(key, -2)], -2: [(query, -2)]}.get(axis) or [(x, axis) for x in (query, key, value)]
        fits = (dim(mask, axis) == dim(*source) for source in sources)
        check(functools.reduce(or_, fits, dim(mask, axis) == 1))


@kernel("attention")
def attention(query: Value, key: Value, value: Value, mask: Value | None, causal: bool, scale: float | None) -> Value:
    if query.ndim > 2:
        sharing = dim(query, -3) // compute("max", dim(key, -3), 1)
        if type(sharing) is not int or sharing != 1:
            key, value = F.repeat(key, sharing, -3), F.repeat(value, sharing, -3)
    scores = (query * (compute("max", dim(query, -1), 1) ** -0.5 if scale is None else scale)) @ key.mT
    bias = tensor(0, query.dtype)
    if mask is not None:
        _check_mask(mask, query, key, value)
        bias = F.where(mask, bias, -math.inf) if mask.dtype == BOOL else mask
    if causal:
        rows, columns = (F.arange(0, dim(x, -2), 1, INT64) for x in (query, key))
        bias = F.where(columns <= F.expand_dims(rows, 1), bias, -math.inf)
    if mask is None:
        return F.softmax(scores + bias if causal else scores) @ value
    shut_out = F.all(bias == -math.inf, -1, keepdims=True) if bias.ndim else bias == -math.inf
    return F.where(shut_out, 0, F.softmax(scores + bias) @ value)


def _gates(x: Value, count: int, axis: int = -1) -> list[Value]:
    width = dim(x, axis) // count
    return [F.slice(x, axis, i * width, (i + 1) * width) for i in range(count)]


def _stepwise(
    cell: Callable[..., list[Value]], x: Value, w_ih: Value, b_ih: Value | None, states: list[Value], reverse: bool
) -> list[Value]:
    """A recurrence as a loop of `states = cell(row, *states)`. The first state is the output."""
    rows = F.linear(F.flip(x, 0) if reverse else x, w_ih, b_ih)
    check(dim(x, 1) == dim(states[0], 0))

    def step(turn: Value, *states: Value) -> list[Value]:
        new = cell(F.select(rows, 0, turn), *states)
        return [*new, new[0]]

    *finals, sequence = loop(dim(rows, 0), states, step)
    sequence = F.reshape(sequence, (dim(rows, 0), *shape_of(states[0])))
    return [F.flip(sequence, 0) if reverse else sequence, *finals]


def _natively(
    stepwise: Callable[[], list[Value]],
    operator: str,
    order: Sequence[int],
    x: Value,
    states: list[Value],
    weights: list[Value],
    biases: Sequence[Value | None],
    reverse: bool,
    **attributes: Any,
) -> list[Value]:
    """A recurrence as ONNX's own operator, whose gates are ours in this `order`, and `stepwise` where that fails."""
    if x.dtype != FLOAT32 or not weights[1].type.shape[1]:
        return stepwise()

    def arranged(weight: Value) -> Value:
        gates = _gates(weight, len(order), 0)
        return F.expand_dims(F.concatenate([gates[i] for i in order]), 0)

    filled = [F.full(shape_of(weights[0])[:1], 0, x.dtype) if bias is None else bias for bias in biases]
    inputs = [x, *map(arranged, weights), F.concatenate([arranged(bias) for bias in filled], 1), None]
    attributes |= {"hidden_size": dim(weights[1], 1), "direction": "reverse" if reverse else "forward"}

    def native() -> list[Value]:
        results = [TensorType(x.dtype, (None,) * rank) for rank in (4, *[3] * len(states))]
        sequence, *finals = emit_all(operator, inputs + [F.expand_dims(s, 0) for s in states], results, **attributes)
        return [F.squeeze(sequence, 1), *(F.squeeze(final, 0) for final in finals)]

    # ONNX Runtime turns NaN into numbers, and ends the process on some empty inputs.
    ordinary = all_finite(x, *states, *weights, *filled) & tensor(product(shape_of(x)) > 0)
    return branch(ordinary, native, stepwise)


@kernel("rnn")
def rnn(x: Value, h: Value, w_ih: Value, w_hh: Value, *biases: Value, reverse: bool, activation: str) -> list[Value]:
    def cell(row: Value, h: Value) -> list[Value]:
        return [getattr(F, activation)(row + F.linear(h, w_hh, biases[1]))]

    stepwise = functools.partial(_stepwise, cell, x, w_ih, biases[0], [h], reverse)
    return _natively(stepwise, "RNN", [0], x, [h], [w_ih, w_hh], biases, reverse, activations=[activation.title()])


@kernel("gru")
def gru(x: Value, h: Value, w_ih: Value, w_hh: Value, *biases: Value, reverse: bool) -> list[Value]:
    def cell(row: Value, h: Value) -> list[Value]:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = _gates(row, 3), _gates(F.linear(h, w_hh, biases[1]), 3)
        new = F.tanh(x_n + F.sigmoid(x_r + h_r) * h_n)
        return [new + F.sigmoid(x_z + h_z) * (h - new)]

    stepwise = functools.partial(_stepwise, cell, x, w_ih, biases[0], [h], reverse)
    return _natively(stepwise, "GRU", [1, 0, 2], x, [h], [w_ih, w_hh], biases, reverse, linear_before_reset=1)


@kernel("lstm")
def lstm(
    x: Value,
    h: Value,
    c: Value,
    w_ih: Value,
    w_hh: Value,
    b_ih: Value | None,
    b_hh: Value | None,
    w_hr: Value | None,
    reverse: bool,
) -> list[Value]:
    def cell(row: Value, h: Value, c: Value) -> list[Value]:
        i, f, g, o = _gates(row + F.linear(h, w_hh, b_hh), 4)
        c = F.sigmoid(f) * c + F.sigmoid(i) * F.tanh(g)
        h = F.sigmoid(o) * F.tanh(c)
        return [h if w_hr is None else F.linear(h, w_hr), c]

    stepwise = functools.partial(_stepwise, cell, x, w_ih, b_ih, [h, c], reverse)
    if w_hr is not None:
        return stepwise()
    return _natively(stepwise, "LSTM", [0, 3, 1, 2], x, [h, c], [w_ih, w_hh], [b_ih, b_hh], reverse)
