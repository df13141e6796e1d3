"""Random draws for exported files, from ONNX's own operators. The backend itself draws on the host."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracedmodule.backends.onnx.elementwise import UINT64
from tracedmodule.backends.onnx.graph import Value, current, emit, loop, tensor
from tracedmodule.backends.onnx.layout import Sizes
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64, INT64
from tracedmodule.ops.sizes import compute, dim, shape_of


def _unit(shape: Sizes) -> Value:
    """Uniform float64 numbers from 0 up to 1, with 36 random bits.

    ONNX Runtime seeds a node by its number within its graph. So nodes of two subgraphs may give the same numbers, and
    neighbours start with nearly the same. The fraction of another large multiple for each node makes them independent.
    """
    factor = np.random.RandomState(len(current().names)).randint(2**16, 2**17)
    multiple = emit("RandomUniformLike", F.full(shape, 0, FLOAT64)) * factor
    return multiple - F.floor(multiple)


def _exponential(shape: Sizes) -> Value:
    return -F.log(1 - _unit(shape))


@kernel("random_uniform")
def random_uniform(low: Value, high: Value, shape: Sizes) -> Value:
    start, stop = tensor(low, FLOAT64), tensor(high, FLOAT64)
    values = tensor(start + (stop - start) * _unit(shape), low.dtype)
    return F.where(values == high, low, values)


@kernel("random_normal")
def random_normal(mean: Value, std: Value, shape: Sizes) -> Value:
    """By Box and Muller's transform."""
    return mean + std * (F.sqrt(2 * _exponential(shape)) * F.cos(2 * math.pi * _unit(shape)))


kernel("random_exponential")(lambda mean, shape: mean * _exponential(shape))
kernel("random_bernoulli")(lambda p, shape: _unit(shape) < p)
kernel("random_permutation")(lambda count: F.argsort(_unit((count,))))


@kernel("random_integers")
def random_integers(lowest: Value, highest: Value, shape: Sizes) -> Value:
    upper, lower = (tensor(_unit(shape) * 2**32, UINT64) for _ in range(2))
    bits, start = upper * 2**32 + lower, tensor(lowest, UINT64)
    count = tensor(highest, UINT64) - start + 1  # zero for all 64 bits
    return start + F.where(count == 0, bits, F.fmod(bits, count))


@kernel("random_categorical")
def random_categorical(weights: Value, count: Any, replace: bool) -> Value:
    weights = tensor(weights, FLOAT64)
    if not replace or (type(count) is int and count == 1):  # a race, in which each arrives at the rate of its weight
        arrivals = F.log(_exponential(shape_of(weights))) - F.log(weights)
        return F.topk(arrivals, count, largest=False)[1]
    shape, last = (*shape_of(weights)[:-1], count), dim(weights, -1) - 1
    totals = F.cumsum(weights / F.max(weights, -1, keepdims=True))
    targets = _unit(shape) * F.slice(totals, -1, -1)
    bits = compute("floor", compute("log2", last + 1)) + 1

    def halve(_: Value, found: Value, stride: Value) -> list[Value]:
        entries = F.take_along_axis(totals, F.minimum(found + stride - 1, last))
        return [F.where(entries <= targets, found + stride, found), stride // 2]

    return loop(bits, [F.full(shape, 0, INT64), tensor(2 ** (bits - 1))], halve)[0]
