"""When `contiguous` or `reshape` is sure to copy, so that a write to the copy leaves the other tensor usable.

They copy a tensor with two neighbouring axes that lie in memory in the other order, as after `transpose`, unless one of
those has size 1 or the new shape keeps them apart. That becomes a guard only if the model needs it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tracedmodule import aten
from tracedmodule.ops import sizes
from tracedmodule.ops.views import Family
from tracedmodule.tracing.proxy import SIZED_BY_VALUES, Proxy
from tracedmodule.tracing.torch.tensors import storage_of
from tracedmodule.tracing.torch.tracer import TorchTracer

_RESHAPES = frozenset({"reshape", "reshape_as", "flatten", "ravel"})


def note_copy(tracer: TorchTracer, name: str, source: torch.Tensor, result: torch.Tensor, handle: aten.Tensor) -> None:
    """After a call whose result, with this handle, is a view of `source` for some inputs only."""
    given = tracer.current(source)
    handle.memory.source = given._memory
    is_reshape = name in _RESHAPES
    is_copy = storage_of(source) != storage_of(result) and result.is_contiguous()
    # The layout of a loop's result or of the state may differ from run to run.
    if not is_copy or given._origin & SIZED_BY_VALUES or not (is_reshape or name == "contiguous"):
        return
    kept_apart = _leading_products(result.shape) if is_reshape else []
    axes = [axis for axis in _swapped_axes(source) if math.prod(source.shape[: axis + 1]) not in kept_apart]
    if axes and None not in (*given._type.shape, *handle.type.shape):
        memory = handle.memory
        memory.family, memory.writes, memory.source = Family(), 0, None
        tracer.proxy_of(result)._lives_in(memory, handle.view)
    elif axes:
        axis = min(reversed(axes), key=lambda axis: given._type.shape[axis : axis + 2].count(None))
        new = tracer.step(tracer.current(result)) if is_reshape else None
        handle.memory.assume_copy = functools.partial(_assume_copy, tracer, name, tracer.step(given), new, axis)


def _swapped_axes(tensor: torch.Tensor) -> list[int]:
    """Each axis whose elements lie closer together than those of the next."""
    shape, strides = tensor.shape, tensor.stride()
    pairs = range(tensor.dim() - 1)
    return [axis for axis in pairs if min(shape[axis : axis + 2]) > 1 and 0 < strides[axis] < strides[axis + 1]]


def _leading_products(shape: Sequence[Any]) -> list[Any]:
    return [sizes.product(shape[:end]) for end in range(1, len(shape))]


def _assume_copy(tracer: TorchTracer, name: str, source: Proxy, reshaped: Proxy | None, axis: int) -> None:
    with tracer.adapting(f"a write to a tensor that {name}() may not have copied"):
        shape = sizes.shape_of(source)
        conditions = [sizes.compute("gt", size, 1) for size in shape[axis : axis + 2]]
        if reshaped is not None:
            boundary = sizes.product(shape[: axis + 1])
            conditions += [
                sizes.compute("ne", count, boundary) for count in _leading_products(sizes.shape_of(reshaped))
            ]
        for condition in conditions:
            bool(condition)
