"""Normalisation, dropout and bags of embeddings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.axes import assume_shape
from tracedmodule.aten.dtypes import cast, dtype_of, promote_types, wide
from tracedmodule.aten.errors import FOR_GRADIENTS
from tracedmodule.aten.reduction import norm
from tracedmodule.aten.registry import adapter, aliasing, ordered
from tracedmodule.aten.scatter import index_reduce
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import accumulation
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, INT64
from tracedmodule.ops.rules import require
from tracedmodule.ops.shaping import along, count, flatten, iota, rank
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of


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


def _assume_last_sizes(x: Any, shape: Sequence[Any], weight: Any) -> None:
    """With a weight, the op itself compares the input with that."""
    for axis, size in enumerate(shape, -len(shape)):
        found = dim(x if weight is None else weight, axis)
        assume(compute("eq", found, size), "the last sizes of the input must be those of normalized_shape")


@ordered("layer_norm")
def layer_norm(x: Any, shape: Sequence[Any], weight: Any, bias: Any, eps: float, use_cudnn: bool = True) -> Any:
    _assume_last_sizes(x, shape, weight)
    return _with_weights(F.layer_norm, x, weight, bias, axis=-len(shape), eps=eps)


@adapter("native_layer_norm")
def native_layer_norm(x: Any, shape: Sequence[Any], weight: Any, bias: Any, eps: float) -> Any:
    return layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(-len(shape), 0), True, eps, weight, bias)


@ordered("group_norm")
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
    _assume_last_sizes(x, shape, weight)
    return _with_weights(F.rms_norm, x, weight, axis=-len(shape), eps=eps)


@adapter("_fused_rms_norm")
def fused_rms_norm(x: Any, shape: Sequence[Any], weight: Any, eps: float | None) -> Any:
    return rms_norm(x, shape, weight, eps), FOR_GRADIENTS


@adapter("_native_batch_norm_legit_no_training")
def batch_norm(x: Any, weight: Any, bias: Any, mean: Any, var: Any, momentum: float, eps: float) -> Any:
    return _with_weights(F.batch_norm, x, mean, var, weight, bias, eps=eps), FOR_GRADIENTS, FOR_GRADIENTS


@aliasing("batch_norm")
def batch_norm_in_any_mode(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float, *tuning: bool
) -> Tensor:
    weights = _values(weight, bias)
    if not training:
        require(mean is not None and var is not None, "it needs running statistics in eval mode")
        return Tensor(batch_norm(x.value, *weights, mean.value, var.value, momentum, eps)[0], contiguous=x.contiguous)
    axes = (0, *range(2, x.rank))
    assume(compute("ne", count(x.value, axes), 1), "batch_norm() in training mode needs several values in a channel")
    _track(mean, var, x.value, axes, momentum)
    return Tensor(_by_batch(x.value, *weights, eps))


@aliasing("native_batch_norm _native_batch_norm_legit.default")
def native_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float
) -> Any:
    """In eval mode the other two results differ from one device to the next."""
    result = batch_norm_in_any_mode(x, weight, bias, mean, var, training, momentum, eps)
    if not training:
        return result, Tensor(FOR_GRADIENTS), Tensor(FOR_GRADIENTS)
    return result, *map(Tensor, _statistics(x.value, (0, *range(2, x.rank)), False, eps, *_values(weight, bias)))


@aliasing("_batch_norm_with_update")
def batch_norm_with_update(x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, momentum: float, eps: float) -> Any:
    no_workspace = Tensor(F.full([0], 0, np.dtype("uint8")))
    return *native_batch_norm(x, weight, bias, mean, var, True, momentum, eps), no_workspace


adapter("_batch_norm_no_update")(lambda *arguments: (*batch_norm(*arguments), FOR_GRADIENTS))


@aliasing("instance_norm")
def instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, by_input: bool, momentum: float, eps: float, use_cudnn: bool
) -> Tensor:
    if not by_input:
        return batch_norm_in_any_mode(x, weight, bias, mean, var, False, momentum, eps, use_cudnn)
    _track(mean, var, x.value, range(2, x.rank), momentum)
    weights = _values(weight, bias)
    channels = (x if weight is None else weight).type.shape[int(weight is None)]
    if channels is not None:
        return Tensor(group_norm(x.value, channels, *weights, eps))
    result = F.layer_norm(x.value, axis=2, eps=eps)
    for combine, vector in zip((F.multiply, F.add), weights, strict=True):
        if vector is not None:
            assume_shape(vector, [dim(result, 1)], "instance_norm() needs one weight for each channel")
            result = combine(result, along(cast(vector, x.type.dtype), 1, x.rank))
    return Tensor(result)


def _values(weight: Tensor | None, bias: Tensor | None) -> tuple[Any, Any]:
    return weight and weight.value, bias and bias.value


def _track(mean: Tensor | None, var: Tensor | None, x: Any, axes: Sequence[int], momentum: float) -> None:
    """Move running statistics towards those of `x`."""
    if mean is None or var is None:
        return
    assume(compute("gt", count(x, range(rank(x))), 0), "running statistics need at least one element")
    x = cast(x, mean.type.dtype)
    for running, found in ((mean, accumulation.mean(x, axes)), (var, accumulation.var(x, axes, False, 1))):
        found = F.mean(found, 0) if rank(found) > 1 else found
        running.write(F.add(F.multiply(running.value, 1 - momentum), F.multiply(found, momentum)))


def _by_batch(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    axes, widened = (0, *range(2, rank(x))), cast(x, wide(dtype_of(x)))
    return batch_norm(x, weight, bias, accumulation.mean(widened, axes), accumulation.var(widened, axes), 0, eps)[0]


@adapter("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(x: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    return _by_batch(x, weight, bias, eps), *_statistics(x, (0, *range(2, rank(x))), False, eps, weight, bias)


@adapter("embedding_renorm")
def renormed_rows(weight: Any, indices: Any, limit: float, order: float) -> Any:
    """Scale down the rows that are looked up, where their norm passes the limit."""
    norms = norm(weight, order, [1], keepdim=True)
    is_used = F.index_put(F.full([dim(weight, 0)], False, BOOL), [flatten(indices)], True)
    is_long = F.bitwise_and(F.expand_dims(is_used, 1), F.greater(norms, limit))
    return F.where(is_long, F.multiply(weight, F.divide(limit, F.add(norms, 1e-7))), weight)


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
    starts = F.pad(cast(offsets, INT64), [0], [1], value=dim(indices, 0))
    in_order = F.less_equal(F.slice(starts, 0, None, -1), F.slice(starts, 0, 1))
    assume_all(in_order, "the offsets of embedding_bag() must rise, and stay within its input")
    assume_all(F.equal(F.slice(offsets, 0, None, 1), 0), "the first offset of embedding_bag() must be 0")
    bag_of = F.subtract(F.searchsorted(cast(offsets, INT64), iota(dim(indices, 0)), "right"), 1)
    if padding_index is not None:
        bag_of = F.where(F.equal(indices, padding_index), bags, bag_of)
    rows = F.embedding(indices, weight)
    if factors is not None:
        assume_shape(factors, shape_of(indices), "embedding_bag() needs one weight for each index")
        rows = F.multiply(rows, F.expand_dims(factors, 1))
    # One bag more takes the padding, and whatever follows the last offset.
    empty = F.full((compute("add", bags, 1), dim(weight, 1)), 0, dtype_of(weight))
    filled = index_reduce(empty, 0, bag_of, rows, ("sum", "mean", "amax")[mode], include_self=False)
    return F.slice(filled, 0, None, -1), FOR_GRADIENTS, FOR_GRADIENTS, FOR_GRADIENTS
