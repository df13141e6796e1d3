"""Normalisation, attention and bags of embeddings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import cast, dtype_of, kind_of, promote_types, rounds_once, wide
from tracedmodule.aten.errors import Random, Unsupported
from tracedmodule.aten.reduction import norm
from tracedmodule.aten.registry import adapter, aliasing
from tracedmodule.aten.scatter import index_reduce
from tracedmodule.aten.shapes import iota, rank, static, with_rank
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import INT64
from tracedmodule.ops.rules import require
from tracedmodule.ops.sizes import compute, dim
from tracedmodule.ops.types import Symbolic

_FOR_GRADIENTS = Unsupported("this result serves only torch's own backward pass")


def _with_weights(function: Callable[..., Any], x: Any, *weights: Any, **attributes: Any) -> Any:
    """Call an op whose weights torch lets be float32 beside an input of half precision."""
    dtype = promote_types(*(dtype_of(tensor) for tensor in (x, *weights) if tensor is not None))
    return cast(function(*(cast(tensor, dtype) for tensor in (x, *weights)), **attributes), dtype_of(x))


def _statistics(x: Any, axes: Sequence[int], keepdims: bool, eps: float, *weights: Any) -> list[Any]:
    """The mean and the reciprocal of the standard deviation, which torch's native ops return too."""
    dtype = promote_types(*(dtype_of(tensor) for tensor in (x, *weights) if tensor is not None))
    x = cast(x, wide(dtype_of(x)))
    found = accumulation.mean(x, axes, keepdims), F.rsqrt(F.add(accumulation.var(x, axes, keepdims), eps))
    return [cast(one, dtype) for one in found]


@adapter("layer_norm")
def layer_norm(x: Any, shape: Sequence[Any], weight: Any, bias: Any, eps: float, use_cudnn: bool = True) -> Any:
    return _with_weights(F.layer_norm, x, weight, bias, axis=-len(shape), eps=eps)


@adapter("native_layer_norm")
def native_layer_norm(x: Any, shape: Sequence[Any], weight: Any, bias: Any, eps: float) -> Any:
    return layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(-len(shape), 0), True, eps, weight, bias)


@adapter("group_norm")
def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float, use_cudnn: bool = True) -> Any:
    return _with_weights(F.group_norm, x, weight, bias, groups=groups, eps=eps)


@adapter("native_group_norm")
def native_group_norm(
    x: Any, weight: Any, bias: Any, batch: Any, channels: Any, area: Any, groups: int, eps: float
) -> Any:
    grouped = F.reshape(x, (batch, groups, compute("floordiv", channels, groups), area))
    return group_norm(x, groups, weight, bias, eps), *_statistics(grouped, (2, 3), False, eps, weight, bias)


@adapter("rms_norm")
def rms_norm(x: Any, shape: Sequence[Any], weight: Any, eps: float | None) -> Any:
    if eps is None:
        eps = float(np.finfo(wide(dtype_of(x))).eps)
    return _with_weights(F.rms_norm, x, weight, axis=-len(shape), eps=eps)


@adapter("_fused_rms_norm")
def fused_rms_norm(x: Any, shape: Sequence[Any], weight: Any, eps: float | None) -> Any:
    return rms_norm(x, shape, weight, eps), _FOR_GRADIENTS


@adapter("_native_batch_norm_legit_no_training")
def batch_norm(x: Any, weight: Any, bias: Any, mean: Any, var: Any, momentum: float, eps: float) -> Any:
    return _with_weights(F.batch_norm, x, mean, var, weight, bias, eps=eps), _FOR_GRADIENTS, _FOR_GRADIENTS


@aliasing("batch_norm")
def batch_norm_in_any_mode(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float, use_cudnn: bool
) -> Tensor:
    weights = _values(weight, bias)
    if not training:
        require(mean is not None and var is not None, "it needs running statistics in eval mode")
        return Tensor(batch_norm(x.value, *weights, mean.value, var.value, momentum, eps)[0])
    axes = (0, *range(2, x.rank))
    _track(mean, var, x.value, axes, momentum)
    return Tensor(_by_batch(x.value, *weights, eps))


@aliasing("instance_norm")
def instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, by_input: bool, momentum: float, eps: float, use_cudnn: bool
) -> Tensor:
    if not by_input:
        return batch_norm_in_any_mode(x, weight, bias, mean, var, False, momentum, eps, use_cudnn)
    _track(mean, var, x.value, range(2, x.rank), momentum)
    return Tensor(group_norm(x.value, int(dim(x.value, 1)), *_values(weight, bias), eps))


def _values(*tensors: Tensor | None) -> tuple[Any, ...]:
    return tuple(None if tensor is None else tensor.value for tensor in tensors)


def _track(mean: Tensor | None, var: Tensor | None, x: Any, axes: Sequence[int], momentum: float) -> None:
    """Move running statistics towards those of `x`. A model's own are frozen, so that is refused."""
    if mean is None or var is None:
        return
    x = cast(x, mean.type.dtype)
    for running, found in ((mean, accumulation.mean(x, axes)), (var, accumulation.var(x, axes, False, 1))):
        found = F.mean(found, 0) if rank(found) > 1 else found
        running.write(F.add(F.multiply(running.value, 1 - momentum), F.multiply(found, momentum)))


def _by_batch(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    axes, widened = (0, *range(2, rank(x))), cast(x, wide(dtype_of(x)))
    return batch_norm(x, weight, bias, accumulation.mean(widened, axes), accumulation.var(widened, axes), 0, eps)[0]


@aliasing("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    if training and probability:
        raise Random
    return x


@adapter("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(x: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    return _by_batch(x, weight, bias, eps), *_statistics(x, (0, *range(2, rank(x))), False, eps, weight, bias)


@adapter("_weight_norm")
@rounds_once
def weight_norm(direction: Any, length: Any, kept_axis: int) -> Any:
    # An axis of -1 stands for none at all.
    axes = [axis for axis in range(rank(direction)) if kept_axis == -1 or axis != kept_axis % rank(direction)]
    return F.multiply(direction, F.divide(length, norm(direction, 2, axes, keepdim=True)))


@adapter("scaled_dot_product_attention")
def attention(
    query: Any, key: Any, value: Any, mask: Any, dropout: float, causal: bool, *, scale: Any, enable_gqa: bool = False
) -> Any:
    if dropout > 0:
        raise Random
    dtype, total = dtype_of(query), max(map(rank, (query, key, value)))
    inner = dtype if mask is None or kind_of(mask) == "b" else promote_types(dtype, dtype_of(mask))
    query, key, value = (with_rank(cast(tensor, inner), total) for tensor in (query, key, value))
    if total > 2:
        query, key, value = _with_matching_heads(query, key, value)
    if isinstance(scale, Symbolic):
        query, scale = F.multiply(query, scale), 1.0
    mask = mask if mask is None or kind_of(mask) == "b" else cast(mask, inner)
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
    return attention(query, key, value, attn_mask, dropout, causal, scale=scale), _FOR_GRADIENTS


@adapter("embedding_bag.padding_idx")
def embedding_bag_with_padding(weight: Any, *args: Any) -> Any:
    """Here a negative padding index counts from the end; in the other overloads it stands for none."""
    if args[-1] is not None:
        args = (*args[:-1], compute("mod", args[-1], dim(weight, 0)))
    return embedding_bag(weight, *args)


@adapter("embedding_bag.default _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    factors: Any,
    include_last_offset: bool,
    padding_index: Any = None,
) -> Any:
    bags = compute("sub", dim(offsets, 0), int(include_last_offset))
    bag_of = F.subtract(F.searchsorted(cast(offsets, INT64), iota(dim(indices, 0)), "right"), 1)
    if padding_index is not None:
        bag_of = F.where(F.equal(indices, padding_index), bags, bag_of)
    rows = F.embedding(indices, weight)
    if factors is not None:
        rows = F.multiply(rows, F.expand_dims(factors, 1))
    # One bag more takes the padding, and whatever follows the last offset.
    empty = F.full((compute("add", bags, 1), dim(weight, 1)), 0, dtype_of(weight))
    filled = index_reduce(empty, 0, bag_of, rows, ("sum", "mean", "amax")[mode], include_self=False)
    return F.slice(filled, 0, None, -1), _FOR_GRADIENTS, _FOR_GRADIENTS, _FOR_GRADIENTS
