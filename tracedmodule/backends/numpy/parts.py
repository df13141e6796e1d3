"""Working on part of an array: one axis, or a block small enough that several passes over it stay in the cache.

Blocks run on threads. How an array is cut depends on its shape and on the machine, and never on how many threads there
are, so that number does not change a bit of the result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from tracedmodule.backends.numpy import blas_threads
from tracedmodule.backends.registry import Kernel
from tracedmodule.ops.dtypes import Array
from tracedmodule.utils.thread_pool import for_each
from tracedmodule.utils.threads import cpu_count, usable_cores

T = TypeVar("T")
Block = tuple[slice, ...]

CACHED = 1 << 17  # about how many elements a core's own cache holds
SCRATCH = 1 << 20  # about how many elements a temporary may have, however small the tensors are
CORES = min(cpu_count(), 16)  # more threads would mostly wait for the GIL
_WORTH_A_THREAD = 1 << 22  # multiplications in a matrix product that take longer than waking a thread does
_HAS_SHARED: ContextVar[bool | None] = ContextVar("has_shared", default=None)  # None outside a call of a model


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    return (slice(None),) * axis + (index,) if axis >= 0 else (..., index) + (slice(None),) * (-1 - axis)


def blocks(shape: Sequence[int], limit: int) -> Iterator[Block]:
    """Cut a grid into even blocks of at most `limit` cells, or of one, keeping the last axes whole where they fit."""
    cuts = []
    for size in reversed(shape):
        count = -(-size // max(limit, 1))
        cuts.append([slice(size * i // count, size * (i + 1) // count) for i in range(count)])
        limit //= max(size, 1)
    return itertools.product(*reversed(cuts))


def shared_blocks(shape: Sequence[int], limit: int, shares: int = CORES) -> Iterator[Block]:
    """As `blocks`, but smaller if that lets each of `shares` threads have equally many."""
    cells = math.prod(shape)
    rounds = -(-cells // (max(limit, 1) * shares))
    return blocks(shape, -(-cells // max(rounds * shares, 1)))


def product_shares(multiplications: int) -> int:
    """Into how many parts to cut matrix products. A BLAS that we cannot keep to one thread cuts them itself."""
    if multiplications < 2 * _WORTH_A_THREAD or blas_threads.has_turn() or not blas_threads.setting():
        return 1
    return min(CORES, multiplications // _WORTH_A_THREAD)


def affordable_threads(scratch: int, *tensors: Array) -> int:
    """How many threads may each hold this many elements, in a kernel whose operands and result are these."""
    return max(2, (4 * SCRATCH + 2 * sum(tensor.size for tensor in tensors)) // max(scratch, 1))


@functools.cache
def _keep_freed_memory() -> None:
    """Spare each call the page faults of new memory. glibc keeps as much as twice the largest block that was freed."""
    np.empty(2 * SCRATCH, np.float32)


def in_parallel(work: Callable[[T], object], parts: Iterable[T], threads: int = CORES) -> None:
    """Call `work` on each part, on at most this many threads. Inside `work`, everything runs on one thread."""
    if threads > 1 and _HAS_SHARED.get() is False:
        _HAS_SHARED.set(True)
        _keep_freed_memory()
    threads = 1 if threads < 2 or blas_threads.has_turn() else min(threads, usable_cores())
    blas_threads.on_one_thread(for_each)(work, list(parts), threads)


def as_one_call(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, which is a call of a model for `has_shared`."""
    token = _HAS_SHARED.set(False)
    try:
        return function(*args)
    finally:
        _HAS_SHARED.reset(token)


def has_shared() -> bool:
    """Whether this call of a model has cut some work into parts for threads.

    It should then leave BLAS's own threads asleep. After a product they spin for 0.1 s, on the cores that ours need.
    """
    return bool(_HAS_SHARED.get())


def by_rows(work: Callable[[Block, Array], object], x: Array, axis: int) -> Array:
    """A result like `x`, in C order, which `work(block, result[block])` fills. No block cuts `axis` or a later one."""
    result = np.empty(x.shape, x.dtype)
    if x.size <= CACHED or not x.shape[:axis]:
        work((), result)
        return result
    row = math.prod(x.shape[axis:])
    shares = min(CORES, -(-x.size // CACHED))
    parts = shared_blocks(x.shape[:axis], CACHED // row, shares)
    in_parallel(lambda block: work(block, result[block]), parts, min(shares, affordable_threads(row, x)))
    return result


def contiguous(x: Array) -> Array:
    """`x` in C order. NumPy copies short rows faster if it takes each row for one element."""
    if x.flags.c_contiguous or x.strides[-1] != x.itemsize or x.shape[-1] < 2:
        return np.ascontiguousarray(x)
    return np.ascontiguousarray(x.view(f"V{x.shape[-1] * x.itemsize}")).view(x.dtype)


def blockwise(function: Kernel) -> Kernel:
    """Run a kernel that makes several passes over each element of one tensor on a block at a time.

    It may then put its result in `out`, which can be the tensor itself.
    """

    @functools.wraps(function)
    def in_blocks(x: Array, out: Array | None = None, **attributes: Any) -> Any:
        if x.size <= CACHED:
            return function(x, **attributes)
        result = np.empty(x.shape, x.dtype) if out is None else out

        def fill(block: Block) -> None:
            result[block] = function(x[block], **attributes)

        in_parallel(fill, shared_blocks(x.shape, CACHED))
        return result

    return in_blocks
