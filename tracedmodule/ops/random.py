"""Ops that draw random numbers. Each gives a draw's final value, and its tensors broadcast to its `shape`.

They run on the host, so one seed gives the same numbers on every backend. No gradient flows through them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.ops import generator
from tracedmodule.ops.dtypes import BOOL, FLOAT, FLOAT64, INT64, INTEGER, Array
from tracedmodule.ops.kinds import Ints, Size, Sizes, Tensor
from tracedmodule.ops.rules import broadcasts_to, known, known_shape, replaced, require
from tracedmodule.ops.table import Op, Rule, op


def _drawn_by(sample: Callable[..., Any], accepts: str) -> Callable[[Rule], Op]:
    def host(*args: Any) -> Array:
        with np.errstate(all="ignore"):
            return generator.draw(lambda state: np.asarray(sample(state, *args)))

    return op(accepts=accepts, random=True, host=host)


def _shaped(shape: Sizes, first: Tensor, *others: Tensor) -> Tensor:
    sizes = known_shape(map(known, shape))
    for parameter in (first, *others):
        broadcasts_to(parameter.shape, sizes)
    return first.with_shape(sizes)


def _wide(parameter: Array, shape: Ints) -> Array:
    """A parameter in float64. It raises `ValueError` if it does not broadcast to the shape."""
    np.broadcast_to(parameter, shape)
    return np.asarray(parameter, FLOAT64)


def _expect(condition: Any, message: str) -> None:
    if not np.all(condition):
        raise ValueError(message)


def _uniform(state: np.random.RandomState, low: Array, high: Array, shape: Ints) -> Any:
    start = _wide(low, shape)
    span = _wide(high, shape) - start
    _expect(np.isfinite(span), "the bounds of a uniform draw must be finite")
    values = np.asarray(start + span * state.random_sample(shape), low.dtype)
    return np.where(values == high, low, values)  # rounding may reach the open end


@_drawn_by(_uniform, FLOAT)
def random_uniform(low: Tensor, high: Tensor, shape: Sizes) -> Tensor:
    """Draws from the uniform distribution from `low` up to `high`, which they do not reach."""
    return _shaped(shape, low, high)


def _normal(state: np.random.RandomState, mean: Array, std: Array, shape: Ints) -> Any:
    spread = _wide(std, shape)
    _expect(~(spread < 0), "the standard deviation must not be negative")
    return np.asarray(_wide(mean, shape) + spread * state.standard_normal(shape), mean.dtype)


@_drawn_by(_normal, FLOAT)
def random_normal(mean: Tensor, std: Tensor, shape: Sizes) -> Tensor:
    """Draws from the normal distribution. A negative `std` is an error."""
    return _shaped(shape, mean, std)


def _exponential(state: np.random.RandomState, mean: Array, shape: Ints) -> Any:
    scale = _wide(mean, shape)
    _expect(~(scale < 0), "the mean of an exponential draw must not be negative")
    return np.asarray(scale * state.standard_exponential(shape), mean.dtype)


@_drawn_by(_exponential, FLOAT)
def random_exponential(mean: Tensor, shape: Sizes) -> Tensor:
    """Draws from the exponential distribution. A negative `mean` is an error."""
    return _shaped(shape, mean)


def _integers(state: np.random.RandomState, lowest: Array, highest: Array, shape: Ints) -> Any:
    _expect(np.broadcast_to(lowest, shape) <= np.broadcast_to(highest, shape), "the range of integers is empty")
    end = np.asarray(highest).astype(object) + 1  # Python's integers, since this may be past the dtype's last
    return state.randint(lowest, end, shape, lowest.dtype)


@_drawn_by(_integers, INTEGER)
def random_integers(lowest: Tensor, highest: Tensor, shape: Sizes) -> Tensor:
    """Equally likely integers from `lowest` to `highest`, both included. An empty range is an error."""
    return _shaped(shape, lowest, highest)


def _bernoulli(state: np.random.RandomState, p: Array, shape: Ints) -> Any:
    chance = _wide(p, shape)
    _expect((chance >= 0) & (chance <= 1), "a probability must be from 0 to 1")
    return state.random_sample(shape) < chance


@_drawn_by(_bernoulli, FLOAT)
def random_bernoulli(p: Tensor, shape: Sizes) -> Tensor:
    """Bools that are true with the probability `p`. One outside 0 to 1 is an error."""
    return _shaped(shape, p).with_dtype(BOOL)


def _count_at_most(ascending: Array, values: Array) -> Array:
    """`np.searchsorted` from the right in each row, whose last element is above all its values."""
    found, last = np.zeros(values.shape, INT64), ascending.shape[-1] - 1
    for bit in reversed(range(last.bit_length())):
        entries = np.take_along_axis(ascending, np.minimum(found + (1 << bit) - 1, last), -1)
        found += (entries <= values) * (1 << bit)
    return found


def _categorical(state: np.random.RandomState, weights: Array, count: int, replace: bool) -> Any:
    weights = np.asarray(weights, FLOAT64)
    _expect(np.isfinite(weights) & (weights >= 0), "the weights of a draw must be finite, and not negative")
    largest = weights.max(-1, keepdims=True, initial=0)
    _expect(largest > 0, "the weights of a draw must not all be zero")
    weights = weights / largest
    if replace:
        totals = weights.cumsum(-1)
        return _count_at_most(totals / totals[..., -1:], state.random_sample((*weights.shape[:-1], count)))
    _expect(0 <= count <= weights.shape[-1], "without replacement, it cannot draw more than there are")
    arrivals = np.log(state.standard_exponential(weights.shape)) - np.log(weights)  # of a race, won in this order
    return np.argsort(arrivals, -1, kind="stable")[..., :count].astype(INT64)


@_drawn_by(_categorical, FLOAT)
def random_categorical(weights: Tensor, count: Size = 1, replace: bool = True) -> Tensor:
    """`count` indices into each row of `weights`, in proportion to these.

    Without `replace` no index repeats, and those of weight zero come last. A weight that is negative or not finite is
    an error, and so is a row of zeros.
    """
    require(weights.rank > 0, "the weights need an axis")
    return replaced(weights, -1, *known_shape([known(count)])).with_dtype(INT64)


def _permutation(state: np.random.RandomState, count: int) -> Any:
    _expect(count >= 0, "the length of a permutation must not be negative")
    return state.permutation(count).astype(INT64)


@_drawn_by(_permutation, INTEGER)
def random_permutation(count: Size) -> Tensor:
    """The numbers below `count`, in a random order."""
    return Tensor(INT64, known_shape([known(count)]))
