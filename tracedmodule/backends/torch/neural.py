"""Kernels for normalisation, attention and recurrence."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tracedmodule.backends.torch.backend import kernel
from tracedmodule.backends.torch.tensors import for_adding

_KEYS_AT_ONCE = 8  # a matrix product adds at least this many terms side by side


@kernel("batch_norm")
def batch_norm(x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    if x.numel() and not (mean.requires_grad or var.requires_grad):
        return torch.batch_norm(x, weight, bias, mean, var, False, 0.0, eps, torch.backends.cudnn.enabled)
    # torch's own has no gradient for the statistics, and needs a channel.
    along_channels = (x.shape[1], *[1] * (x.ndim - 2))
    x = (x - mean.reshape(along_channels)) * (var + eps).rsqrt().reshape(along_channels)
    x = x if weight is None else x * weight.reshape(along_channels)
    return x if bias is None else x + bias.reshape(along_channels)


@kernel("group_norm")
def group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float) -> Tensor:
    if weight is None and bias is not None:  # torch has no gradient for a bias alone
        weight = torch.ones_like(bias)
    return torch.group_norm(x.contiguous(), groups, weight, bias, eps)  # with the channels last, its variance drifts


@kernel("layer_norm")
def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int, eps: float) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], weight, bias, eps)


@kernel("rms_norm")
def rms_norm(x: Tensor, weight: Tensor | None, axis: int, eps: float) -> Tensor:
    return functional.rms_norm(x, x.shape[axis:], weight, eps)


@kernel("attention")
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    if (wide := for_adding(query, key.shape[-2] // _KEYS_AT_ONCE)) is not query:
        mask = mask if mask is None or mask.dtype == torch.bool else mask.double()
        return attention(wide, key.double(), value.double(), mask, causal, scale).to(query.dtype)
    if query.ndim > 2 and key.shape[-3] != query.shape[-3]:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if query.ndim < 4:  # torch holds all the scores at once unless there are four axes
        return attention(query[None], key[None], value[None], mask, causal, scale)[0]
    leading = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    query, key, value = (x.expand(*leading, -1, -1) for x in (query, key, value))
    if mask is not None:
        mask = torch.atleast_2d(mask)
        if causal:  # torch takes one or the other
            allowed = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device).tril()
            mask, causal = torch.where(allowed, mask, False if mask.dtype == torch.bool else -math.inf), False
    return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale)


def _recur(
    function: Callable[..., Any],
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    biases: list[Tensor | None],
    reverse: bool,
) -> tuple[Tensor, ...]:
    """One layer in one direction. `weights` are those of the input, the state and any projection."""
    if len(x) == 0:
        return x.new_empty((0, *states[0].shape)), *states
    filled = [x.new_zeros(len(weights[0])) if bias is None else bias for bias in biases]
    layered = [state[None] for state in states]
    sequence, *finals = function(
        x.flip(0) if reverse else x,
        layered if len(states) > 1 else layered[0],
        [*weights[:2], *filled, *weights[2:]],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),  # cuDNN keeps what the gradient needs only then
        bidirectional=False,
        batch_first=False,
    )
    return sequence.flip(0) if reverse else sequence, *(final[0] for final in finals)


@kernel("rnn")
def rnn(x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, *biases: Any, reverse: bool, activation: str) -> Any:
    return _recur(getattr(torch, f"rnn_{activation}"), x, [h], [w_ih, w_hh], list(biases), reverse)


@kernel("gru")
def gru(x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, *biases: Any, reverse: bool) -> Any:
    return _recur(torch.gru, x, [h], [w_ih, w_hh], list(biases), reverse)


@kernel("lstm")
def lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_hr: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, ...]:
    if w_hr is None:
        return _recur(torch.lstm, x, [h, c], [w_ih, w_hh], [b_ih, b_hh], reverse)
    # torch's whole-sequence kernel notices a projection only if it changes the width.
    states = []
    for row in x.flip(0) if reverse else x:
        i, f, g, o = (functional.linear(row, w_ih, b_ih) + functional.linear(h, w_hh, b_hh)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = functional.linear(o.sigmoid() * c.tanh(), w_hr)
        states.append(h)
    sequence = torch.stack(states[::-1] if reverse else states) if states else x.new_empty((0, *h.shape))
    return sequence, h, c
