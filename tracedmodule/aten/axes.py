"""Axes and shapes as ATen reads and checks them, where that differs from our ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.aten.dtypes import is_tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops.rules import axis_index
from tracedmodule.ops.shaping import rank, reshape, static
from tracedmodule.ops.sizes import assume, compute, dim


def axes_of(x: Any, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """A reduction's axes, where None and an empty list stand for all. A tensor of rank 0 has none."""
    dims = [dims] if isinstance(dims, int) else dims
    return tuple(axis_index(axis, rank(x)) for axis in dims) if dims and rank(x) else tuple(range(rank(x)))


def assume_shape(x: Any, shape: Sequence[Any], message: str) -> None:
    """Guard a shape that torch insists on, where our op would broadcast."""
    assume(rank(x) == len(shape), message)
    for axis, size in enumerate(shape):
        assume(compute("eq", dim(x, axis), size), message)


def assume_fits(x: Any, target: Any, message: str) -> None:
    """Guard that broadcasting `x` with `target` leaves the shape of `target` as it is."""
    assume(rank(x) <= rank(target), message)
    for axis in range(-rank(x), 0):
        if static(x)[axis] != 1 and static(target)[axis] in (None, 1):
            size = dim(x, axis)
            assume(compute("or", compute("eq", size, 1), compute("eq", size, dim(target, axis))), message)


def takes_rank_0(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let an adapter along one axis take a first tensor of rank 0, which torch treats as a vector of one element."""

    def lift(value: Any) -> Any:
        return F.reshape(value, (1,)) if is_tensor(value) and rank(value) == 0 else value

    @functools.wraps(function)
    def adapted(x: Any, *args: Any, **kwargs: Any) -> Any:
        if rank(x):
            return function(x, *args, **kwargs)
        results = function(lift(x), *map(lift, args), **kwargs)
        return tuple(reshape(one, ()) for one in results) if isinstance(results, tuple) else reshape(results, ())

    return adapted
