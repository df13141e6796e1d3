"""Working on part of an array: one axis, or a block small enough that several passes over it stay in the cache."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.registry import Kernel
from tracedmodule.ops.dtypes import Array

CACHED = 1 << 17  # about how many elements a core's own cache holds
SCRATCH = 1 << 20  # about how many elements a temporary may have, however small the tensors are


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    return (slice(None),) * axis + (index,) if axis >= 0 else (..., index) + (slice(None),) * (-1 - axis)


def blocks(shape: Sequence[int], limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into even blocks of at most `limit` cells, or of one, keeping the last axes whole where they fit."""
    cuts = []
    for size in reversed(shape):
        count = -(-size // max(limit, 1))
        cuts.append([slice(size * i // count, size * (i + 1) // count) for i in range(count)])
        limit //= max(size, 1)
    return itertools.product(*reversed(cuts))


def blockwise(function: Kernel) -> Kernel:
    """Run a kernel that makes several passes over each element of one tensor on a block at a time.

    It may then put its result in `out`, which can be the tensor itself.
    """

    @functools.wraps(function)
    def in_blocks(x: Array, out: Array | None = None, **attributes: Any) -> Any:
        if x.size <= CACHED:
            return function(x, **attributes)
        result = np.empty(x.shape, x.dtype) if out is None else out
        for block in blocks(x.shape, CACHED // 2):
            result[block] = function(x[block], **attributes)
        return result

    return in_blocks
