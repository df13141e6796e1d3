"""Ways for the same values to lie in memory. Each gives a copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.ops.dtypes import Array

Layout = Callable[[Array], Array]


def as_given(x: Array) -> Array:
    return x.copy(order="K")


def transposed(x: Array) -> Array:
    return x.copy(order="F")


def strided(x: Array) -> Array:
    """With a gap after each element."""
    return np.stack([x, np.zeros_like(x)], -1)[..., 0]


def reversed_and_read_only(x: Array) -> Array:
    backwards: tuple[Any, ...] = (*[slice(None, None, -1)] * x.ndim, ...)
    result: Array = x[backwards].copy()[backwards]
    result.flags.writeable = False
    return result


LAYOUTS = (as_given, transposed, strided, reversed_and_read_only)
