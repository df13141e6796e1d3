"""Attention, and the fused layers of `torch.nn.Transformer`."""

from __future__ import annotations

import math
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of, kind_of, promote_types
from tracedmodule.aten.errors import FOR_GRADIENTS
from tracedmodule.aten.random import attention_with_dropout
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL
from tracedmodule.ops.shaping import rank, static, swap_axes, with_rank
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of
from tracedmodule.ops.types import Symbolic

PADDING_MASK = 1  # torch's number for a mask of shape (batch, keys)


@adapter("scaled_dot_product_attention")
def attention(
    query: Any, key: Any, value: Any, mask: Any, dropout: float, causal: bool, *, scale: Any, enable_gqa: bool = False
) -> Any:
    dtype, total = dtype_of(query), max(map(rank, (query, key, value)))
    inner = dtype if mask is None or kind_of(mask) == "b" else promote_types(dtype, dtype_of(mask))
    if rank(query) < total:  # for an empty result torch gives the query's shape, whatever it broadcasts with
        elements = product([*shape_of(query), *shape_of(value)])
        assume(compute("gt", elements, 0), "attention with tensors of different ranks needs elements")
    query, key, value = (with_rank(cast(tensor, inner), total) for tensor in (query, key, value))
    if total > 2:
        query, key, value = _with_matching_heads(query, key, value)
    if isinstance(scale, Symbolic):
        query, scale = F.multiply(query, scale), 1.0
    mask = mask if mask is None or kind_of(mask) == "b" else cast(mask, inner)
    if dropout > 0:
        return cast(attention_with_dropout(query, key, value, mask, causal, scale, dropout), dtype)
    return cast(F.attention(query, key, value, mask, causal, scale), dtype)


def _with_matching_heads(query: Any, key: Any, value: Any) -> tuple[Any, Any, Any]:
    """torch also lets one query head serve several keys, and key and value have different numbers of heads."""
    queries, keys, values = (static(tensor)[-3] for tensor in (query, key, value))
    if queries is None or keys is None or values is None or (keys == values and queries >= keys):
        return query, key, value
    heads = max(queries, keys, values)
    return F.repeat(query, heads // queries, -3), F.repeat(key, heads // keys, -3), F.repeat(value, heads // values, -3)


@adapter("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Any, key: Any, value: Any, dropout: float, causal: bool, *, attn_mask: Any, scale: Any
) -> Any:
    return attention(query, key, value, attn_mask, dropout, causal, scale=scale), FOR_GRADIENTS


@adapter("_scaled_dot_product_flash_attention.default")
def gpu_flash_attention(query: Any, key: Any, value: Any, dropout: float, causal: bool, _: bool, *, scale: Any) -> Any:
    if causal:  # this kernel counts from the last key
        assume(compute("eq", dim(query, -2), dim(key, -2)), "causal flash attention needs as many keys as queries")
    return attention(query, key, value, None, dropout, causal, scale=scale), *[FOR_GRADIENTS] * 8


@adapter("_scaled_dot_product_efficient_attention")
def efficient_attention(
    query: Any, key: Any, value: Any, mask: Any, _: bool, dropout: float, causal: bool, *, scale: Any
) -> Any:
    return attention(query, key, value, mask, dropout, causal, scale=scale), *[FOR_GRADIENTS] * 3


@adapter("_native_multi_head_attention")
def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> Any:
    """Here a mask hides a key wherever it is not zero, and a query that sees no key gives NaN."""

    def project(x: Any, part: int) -> Any:
        weight, bias = (F.slice(whole, 0, part * width, (part + 1) * width) for whole in (in_weight, in_bias))
        return swap_axes(F.reshape(F.linear(x, weight, bias), (dim(x, 0), dim(x, 1), heads, width // heads)), 1, 2)

    queries, keys, values = project(query, 0), project(key, 1), project(value, 2)
    if mask is None and not need_weights:
        mixed = F.attention(queries, keys, values)
    else:
        scores = F.matmul(F.multiply(queries, (width // heads) ** -0.5), swap_axes(keys))
        if mask is not None:
            mask = F.expand_dims(mask, (1, 2)) if mask_type == PADDING_MASK and rank(mask) == 2 else mask
            scores = F.where(cast(mask, BOOL), -math.inf, scores)
        shares = F.softmax(scores)
        mixed = F.matmul(shares, values)
    output = F.linear(F.reshape(swap_axes(mixed, 1, 2), shape_of(query)), out_weight, out_bias)
    if not need_weights:
        return output, None
    return output, F.mean(shares, 1) if average_weights else shares


@adapter("_transformer_encoder_layer_fwd")
def encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    projections, (use_gelu, norm_first, eps) = arguments[:4], arguments[4:7]
    first_norm, second_norm, widening, narrowing = (arguments[start : start + 2] for start in (7, 9, 11, 13))
    mask, mask_type = arguments[15:]

    def attend(x: Any) -> Any:
        given: list[Any] = [x, x, x, width, heads, *projections, mask, False, False, mask_type]
        return multi_head_attention(*given)[0]

    def feed_forward(x: Any) -> Any:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *widening)), *narrowing)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = F.add(x, block(F.layer_norm(x, *norm, eps=eps)))
        else:
            x = F.layer_norm(F.add(x, block(x)), *norm, eps=eps)
    return x
