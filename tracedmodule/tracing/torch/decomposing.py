"""The table for `run_decompositions`: torch's own decompositions of whatever has no adapter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._prims_common import is_non_overlapping_and_dense_or_false

from tracedmodule.tracing.torch.aten_calls import is_random, supports

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A new table, which leaves whole every op that has an adapter, and every one that draws random numbers."""
    return dict(_table(tuple(torch._C._dispatch_get_registrations_for_dispatch_key("CompositeImplicitAutograd"))))


@functools.lru_cache(maxsize=1)
def _table(composites: tuple[str, ...]) -> dict[Any, Callable[..., Any]]:
    """Slow to build, so it is kept until a library registers more `composites`."""
    table = {**decomposition_table, **torch.export.default_decompositions().materialize()}
    kept = {op: function for op, function in table.items() if _is_decomposed(op)}
    return kept | {aten.as_strided.default: _as_strided, aten.as_strided_scatter.default: _as_strided_scatter}


def _is_decomposed(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or supports(op):
        return False
    # A composite such as `feature_dropout` counts as random, but is so only for some arguments.
    return op._can_decompose() or not (is_random(op) or op._schema.is_mutable)


# Our tensors have no strides, so ops that read memory directly are rewritten here, where torch's are still known.


def _memory_order(x: Any) -> list[int]:
    return sorted(range(x.dim()), key=x.stride, reverse=True)


def _addresses(x: Any, shape: Sequence[Any], strides: Sequence[Any], offset: Any) -> Any:
    """Where a strided view's elements lie in the memory of `x`, or None unless `x` owns all of that memory."""
    start = 0 if offset is None else offset - x.storage_offset()
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not is_non_overlapping_and_dense_or_false(x) or (0 not in shape and (start < 0 or last >= x.numel())):
        return None
    addresses = torch.full((), start, dtype=torch.int64, device=x.device)
    for size, stride in zip(shape, strides, strict=True):
        addresses = addresses.unsqueeze(-1) + torch.arange(size, device=x.device) * stride
    return addresses


def _as_strided(x: Any, shape: Sequence[Any], strides: Sequence[Any], storage_offset: Any = None) -> Any:
    addresses = _addresses(x, shape, strides, storage_offset)
    if addresses is None:
        return NotImplemented
    return aten.take(x.permute(_memory_order(x)), addresses)


def _as_strided_scatter(
    x: Any, values: Any, shape: Sequence[Any], strides: Sequence[Any], storage_offset: Any = None
) -> Any:
    addresses = _addresses(x, shape, strides, storage_offset)
    if addresses is None:
        return NotImplemented
    order = _memory_order(x)
    return aten.put(x.permute(order), addresses, values).permute([order.index(axis) for axis in range(x.dim())])
