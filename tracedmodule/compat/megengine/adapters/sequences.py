"""Recurrence and attention, whose weights MegEngine keeps in one flat array."""

from __future__ import annotations

import math
from typing import Any

from tracedmodule.compat.megengine.adapters.registry import FORWARDS, Tensors, as_tensor, function, registered
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.dtypes import BOOL

_RANDOM = "it has dropout in training mode; call eval() before tracing and saving"


class _FlatWeights:
    """Cuts one tensor after another from the front of a flat array."""

    def __init__(self, weights: Tensor) -> None:
        self.flat, self.start = F.reshape(weights.value, -1), 0

    def take(self, *shape: int) -> Any:
        start, self.start = self.start, self.start + math.prod(shape)
        part = F.slice(self.flat, 0, start, self.start)
        return F.reshape(part, shape)


def _recur(layer: Any, x: Any, states: list[Any], weights: list[Any], reverse: bool = False) -> Any:
    """One layer and direction: every step's output, then the final states."""
    if len(states) == 2:
        return F.lstm(x, *states, *weights, reverse=reverse)
    return F.rnn(x, *states, *weights, reverse=reverse, activation=layer.nonlinearity.lower())


def _given_states(hx: Any, count: int, shape: tuple[Any, ...], inp: Tensor) -> list[Any]:
    if hx is None:
        return [F.full(shape, 0, inp.dtype)] * count
    return [as_tensor(state).value for state in (hx if count == 2 else [hx])]


@registered(FORWARDS, "RNNCell", "LSTMCell")
def cell(self: Any, input: Tensor, hx: Any = None) -> Any:
    count = 2 if self.kind == "LSTMCell" else 1
    states = _given_states(hx, count, (input.dim(0), self.weight_hh.dim(1)), input)
    weights = [weight.value for weight in (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)]
    _, *finals = _recur(self, F.expand_dims(input.value, 0), states, weights)
    return finals if count == 2 else finals[0]


@registered(FORWARDS, "RNN", "LSTM")
def recurrent(self: Any, input: Tensor, hx: Any = None) -> Any:
    supported(not (self.training and self.dropout), _RANDOM)
    supported(self.proj_size == 0, "it has a proj_size")
    count, gates = (2, 4) if self.kind == "LSTM" else (1, 1)
    layers, width, features = (self.integer(name) for name in ("num_layers", "hidden_size", "input_size"))
    directions, rows = 1 + bool(self.bidirectional), gates * width
    x = F.transpose(input.value, (1, 0, 2)) if self.batch_first else input.value
    starts = _given_states(hx, count, (layers * directions, sizes.dim(x, 1), width), input)
    flat, finals = _FlatWeights(self._flatten_weights), []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            weights = [flat.take(rows, features), flat.take(rows, width)]
            weights += [flat.take(rows), flat.take(rows)] if self.bias else []
            states = [F.select(start, 0, layer * directions + direction) for start in starts]
            output, *final = _recur(self, x, states, weights, reverse=direction == 1)
            outputs.append(output)
            finals.append(final)
        x, features = F.concatenate(outputs, 2) if self.bidirectional else outputs[0], directions * width
    stacked = tuple(F.stack(states) for states in zip(*finals, strict=True))
    return F.transpose(x, (1, 0, 2)) if self.batch_first else x, stacked if count == 2 else stacked[0]


def _masked(scores: Any, mask: Tensor, shape: tuple[Any, ...]) -> Any:
    """A bool mask is true where attention is not allowed, and any other is added."""
    shaped = F.reshape(mask.value, shape)
    return F.where(shaped, -math.inf, scores) if mask.dtype == BOOL else F.add(scores, shaped)


def _projections(flat: _FlatWeights, widths: list[Any], size: int, biased: list[bool]) -> list[tuple[Any, Any]]:
    """The weight and bias for the query, key, value and output. All the weights come before the biases."""
    weights = [F.transpose(flat.take(width, size)) for width in widths]
    return [(weight, flat.take(size) if bias else None) for weight, bias in zip(weights, biased, strict=True)]


def _attend(
    inputs: Tensors, heads: int, projections: list[tuple[Any, Any]], padding: Tensor | None, mask: Tensor | None
) -> tuple[Any, Any]:
    """The output, and the weights of shape (batch, heads, queries, keys)."""
    (batch, queries, _), keys, size = inputs[0].shape, inputs[1].dim(1), sizes.dim(projections[0][0], 0)
    query, key, value = (
        F.transpose(F.reshape(F.linear(x.value, *projection), (batch, -1, heads, size // heads)), (0, 2, 1, 3))
        for x, projection in zip(inputs, projections, strict=False)
    )
    scores = F.multiply(F.matmul(query, F.transpose(key, (0, 1, 3, 2))), (size // heads) ** -0.5)
    if mask:
        scores = _masked(scores, mask, (queries, keys) if mask.rank == 2 else (batch, heads, queries, keys))
    if padding:
        scores = _masked(scores, padding, (batch, 1, 1, keys))
    weights = F.softmax(scores)
    mixed = F.reshape(F.transpose(F.matmul(weights, value), (0, 2, 1, 3)), (batch, queries, size))
    return F.linear(mixed, *projections[3]), weights


@function
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_heads: int,
    attn_drop: float,
    out_drop: float,
    io_weight_bias: Tensor,
    qproj_size: int | None = None,
    kproj_size: int | None = None,
    vproj_size: int | None = None,
    oproj_size: int | None = None,
    qbias: bool = False,
    kbias: bool = False,
    vbias: bool = False,
    obias: bool = False,
    bias_k: Any = None,
    bias_v: Any = None,
    add_zero_attn: bool = False,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    need_weights: bool = False,
    average_attn_weights: bool = False,
    is_causal: bool = False,
    maybe_cudnn_style_mask: bool = False,
    reslink: bool = False,
    training: bool = True,
) -> Any:
    supported(not (training and (attn_drop or out_drop)), _RANDOM)
    supported({qproj_size, kproj_size, vproj_size, oproj_size} <= {None, embed_dim}, "a projection changes the width")
    extras = bias_k or bias_v or add_zero_attn or maybe_cudnn_style_mask or reslink
    supported(not extras, "it has bias_k, bias_v, add_zero_attn, reslink or a mask in cuDNN's style")
    supported(not is_causal or attn_mask is not None, "it has is_causal but no attn_mask")
    widths = [embed_dim, key.traced_dim(2), value.traced_dim(2), embed_dim]
    projections = _projections(_FlatWeights(io_weight_bias), widths, embed_dim, [qbias, kbias, vbias, obias])
    output, weights = _attend([query, key, value], num_heads, projections, key_padding_mask, attn_mask)
    if not need_weights:
        return output, None
    return output, F.mean(weights, 1) if average_attn_weights else F.reshape(weights, (-1, query.dim(1), key.dim(1)))


@registered(FORWARDS, "MultiHeadAttention")
def attention(
    self: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Any = None,
    attn_mask: Any = None,
    need_weights: bool = False,
    average_attn_weights: bool = False,
    is_causal: bool = False,
    maybe_cudnn_style_mask: bool = False,
) -> Any:
    key, value = key.copy(), value.copy()
    key.example, value.example = (1, 1, self.integer("kdim")), (1, 1, self.integer("vdim"))
    return multi_head_attention(
        *(query, key, value, self.embed_dim, self.num_heads, self.attn_dropout, self.out_dropout, self.io_weight_bias),
        **dict.fromkeys(("qbias", "kbias", "vbias", "obias"), self.bias),
        key_padding_mask=key_padding_mask,
        attn_mask=attn_mask,
        need_weights=need_weights,
        average_attn_weights=average_attn_weights,
        is_causal=is_causal,
        maybe_cudnn_style_mask=maybe_cudnn_style_mask,
        training=self.training,
    )
