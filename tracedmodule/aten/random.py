"""Random draws, which are refused outside `ops.generator.allow_random`.

Each adapter records one op that draws, in the shape and at the place where torch makes its own draw. So the results of
torch's draws can stand in for those of the graph: see `ops.generator.feeding`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import (
    arithmetic,
    as_tensor,
    cast,
    default_float,
    dtype_of,
    given_or,
    is_tensor,
    kind_of,
)
from tracedmodule.aten.errors import Random, Unsupported
from tracedmodule.aten.registry import aliasing, ordered
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, generator
from tracedmodule.ops.dtypes import BOOL, FLOAT64, INT64, DType
from tracedmodule.ops.shaping import broadcast_shapes, rank, swap_axes
from tracedmodule.ops.sizes import assume, compute, shape_of
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import Symbolic

Shape = Sequence[Any]

_DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}
_SELU_FLOOR = 1.7580993408473766  # how far below zero SELU goes


def _draw(op: Op, *args: Any) -> Any:
    if not generator.are_draws_allowed():
        raise Random
    return op(*args)


def _parameter(value: Any, dtype: DType) -> Any:
    if isinstance(value, Symbolic) or is_tensor(value):
        return as_tensor(value, dtype)
    return np.array(cast(value, dtype), dtype)


def _continuous(op: Op, shape: Shape, dtype: DType, *parameters: Any) -> Any:
    if dtypes.kind(dtype) != "f":
        raise Unsupported(f"it cannot draw {dtypes.name_of(dtype)} numbers; draw floats")
    return _draw(op, *(_parameter(value, dtype) for value in parameters), shape)


def _with_like(name: str, fill: Callable[..., Any]) -> None:
    ordered(name)(lambda shape, *, dtype: fill(shape, given_or(dtype, default_float())))
    ordered(f"{name}_like")(lambda x, *, dtype: fill(shape_of(x), given_or(dtype, dtype_of(x))))


_with_like("rand", lambda shape, dtype: _continuous(F.random_uniform, shape, dtype, 0, 1))
_with_like("randn", lambda shape, dtype: _continuous(F.random_normal, shape, dtype, 0, 1))


@ordered("uniform")
def uniform(x: Any, low: Any, high: Any) -> Any:
    assume(compute("le", low, high), "the lower bound of a uniform draw must not be above the upper one")
    return _continuous(F.random_uniform, shape_of(x), dtype_of(x), low, high)


@ordered("normal_functional")
def normal_like(x: Any, mean: Any, std: Any) -> Any:
    return _continuous(F.random_normal, shape_of(x), dtype_of(x), mean, std)


@ordered("normal.float_float")
def normal_of_shape(mean: Any, std: Any, shape: Shape, *, dtype: DType | None) -> Any:
    return _continuous(F.random_normal, shape, given_or(dtype, default_float()), mean, std)


@ordered("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def normal(mean: Any, std: Any) -> Any:
    tensors = list(filter(is_tensor, (mean, std)))
    return _continuous(F.random_normal, broadcast_shapes(*map(shape_of, tensors)), dtype_of(tensors[0]), mean, std)


@ordered("exponential")
def exponential(x: Any, rate: Any) -> Any:
    assume(compute("gt", rate, 0), "the rate of an exponential draw must be positive")
    return _continuous(F.random_exponential, shape_of(x), dtype_of(x), compute("truediv", 1, rate))


def _coins(shape: Shape, p: Any) -> Any:
    return _draw(F.random_bernoulli, p if is_tensor(p) and kind_of(p) == "f" else _parameter(p, FLOAT64), shape)


@ordered("bernoulli")
def bernoulli(x: Any, p: Any = None) -> Any:
    return cast(_coins(shape_of(x), x if p is None else p), dtype_of(x))


def _fills(name: str, draw: Callable[..., Any]) -> None:
    """For an op that works in place, and means something else without its underscore."""

    @aliasing(name)
    def fill(x: Tensor, *parameters: Any) -> Tensor:
        x.write(draw(x.value, *(each.value if isinstance(each, Tensor) else each for each in parameters)))
        return x


_fills("normal_", normal_like)
_fills("bernoulli_", bernoulli)


def _largest_integer(dtype: DType) -> int:
    """Up to which a dtype holds every integer."""
    if dtypes.kind(dtype) == "f":
        return 1 << _DIGITS[dtypes.name_of(dtype)]
    return 1 if dtype == BOOL else min(int(np.iinfo(dtype).max), 2**63 - 1)


def _integers(shape: Shape, dtype: DType, low: Any, high: Any) -> Any:
    """From `low` up to `high`, or for None, to the dtype's last."""
    if dtypes.kind(dtype) == "c":
        raise Unsupported("it cannot draw complex integers")
    highest = _largest_integer(dtype) if high is None else compute("sub", F.item(high) if is_tensor(high) else high, 1)
    if dtypes.kind(dtype) != "f" and dtype != INT64:
        lowest = 0 if dtype == BOOL else int(np.iinfo(dtype).min)
        message = f"the range of the draw must fit {dtypes.name_of(dtype)}"
        assume(compute("ge", low, lowest), message)
        assume(compute("le", highest, _largest_integer(dtype)), message)
    return cast(_draw(F.random_integers, _parameter(low, INT64), _parameter(highest, INT64), shape), dtype)


@ordered("random")
def random(x: Any, *bounds: Any) -> Any:
    low, high = bounds if len(bounds) == 2 else (0, *bounds) if bounds else (0, None)
    return _integers(shape_of(x), dtype_of(x), low, high)


@ordered("randint")
def randint(*bounds_and_shape: Any, dtype: DType | None) -> Any:
    *bounds, shape = bounds_and_shape
    return _integers(shape, given_or(dtype, INT64), *(0, *bounds)[-2:])


@ordered("randint_like")
def randint_like(x: Any, *bounds: Any, dtype: DType | None) -> Any:
    return _integers(shape_of(x), given_or(dtype, dtype_of(x)), *(0, *bounds)[-2:])


@ordered("randperm")
def randperm(count: Any, *, dtype: DType | None) -> Any:
    return cast(_draw(F.random_permutation, count), given_or(dtype, INT64))


@ordered("multinomial")
def multinomial(weights: Any, count: Any, replacement: bool) -> Any:
    assume(rank(weights) in (1, 2), "the weights must be a vector or a matrix")
    assume(compute("gt", count, 0), "the number of samples must be positive")
    return _draw(F.random_categorical, weights, count, replacement)


def _kept(shape: Shape, p: Any) -> Any:
    """Which elements a dropout keeps."""
    return _coins(shape, compute("sub", 1, p))


def _scaled_by(x: Any, kept: Any, p: Any) -> Any:
    dtype = dtype_of(x)
    return F.multiply(x, arithmetic(F.divide, dtype, cast(kept, dtype), compute("sub", 1, p)))


def _like_selu(x: Any, kept: Any, p: Any) -> Any:
    """Dropped elements go to SELU's floor, and all are moved so that the mean and the variance stay."""
    gain = ((_SELU_FLOOR**2 * p + 1) * (1 - p)) ** -0.5
    mask = cast(kept, dtype_of(x))
    shift = F.multiply(F.add(mask, p - 1), _SELU_FLOOR * gain)
    return F.add(F.multiply(x, F.multiply(mask, gain)), shift)


def dropped(x: Any, p: Any, combine: Callable[[Any, Any, Any], Any] = _scaled_by, by_channel: bool = False) -> Any:
    """`x` after a dropout in training mode. As in torch, a `p` of 0 or 1 draws nothing."""
    if p == 0:
        return x
    if p == 1:
        return F.multiply(x, 0)
    assume(not by_channel or rank(x) >= 2, "it needs a batch axis and a channel axis")
    shape = shape_of(x)
    return combine(x, _kept((*shape[:2], *[1] * (rank(x) - 2)) if by_channel else shape, p), p)


def _register_dropout(name: str, combine: Callable[[Any, Any, Any], Any]) -> None:
    @aliasing(name)
    def dropout(x: Tensor, p: Any, train: bool) -> Tensor:
        if not train or p == 0:
            return x
        return Tensor(dropped(x.value, p, combine, name.startswith("feature")), contiguous=x.contiguous)


_register_dropout("dropout", _scaled_by)
_register_dropout("feature_dropout", _scaled_by)
_register_dropout("alpha_dropout", _like_selu)
_register_dropout("feature_alpha_dropout", _like_selu)


@ordered("native_dropout")
def native_dropout(x: Any, p: Any, train: bool | None) -> Any:
    if train is False or p == 0:
        return x, F.full(shape_of(x), True, BOOL)
    kept = _kept(shape_of(x), p)
    return (F.multiply(x, 0) if p == 1 else _scaled_by(x, kept, p)), kept


def attention_with_dropout(query: Any, key: Any, value: Any, mask: Any, causal: bool, scale: Any, p: Any) -> Any:
    """`F.attention`, with a dropout of its weights."""
    if rank(query) > 2:
        sharing = compute("floordiv", shape_of(query)[-3], compute("max", shape_of(key)[-3], 1))
        key, value = F.repeat(key, sharing, -3), F.repeat(value, sharing, -3)
    scale = compute("pow", shape_of(query)[-1], -0.5) if scale is None else scale
    scores = F.matmul(F.multiply(query, scale), swap_axes(key))
    if causal:
        scores = F.where(F.tril(F.full(shape_of(scores)[-2:], True, BOOL)), scores, -math.inf)
    if mask is not None:
        scores = F.where(mask, scores, -math.inf) if kind_of(mask) == "b" else F.add(scores, mask)
    is_shut_out = F.all(F.equal(scores, -math.inf), -1, keepdims=True)
    return F.matmul(dropped(F.where(is_shut_out, 0, F.softmax(scores)), p), value)
