"""Real torch tensors: which of them a graph can hold, and when two of them are the same elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype
from tracedmodule.errors import TraceError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.tracing.proxy import Proxy
from tracedmodule.tracing.torch import private


def is_tensor(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor)


def require_dense(tensor: torch.Tensor, what: str) -> torch.Tensor:
    if tensor.is_meta:
        raise TraceError(f"{what} is on the meta device, so it has no values; load or initialise it first")
    if not is_dense(tensor):
        raise TraceError(f"{what} is sparse, nested, quantized or of a wrapper class; only dense tensors can be traced")
    if str(tensor.dtype).removeprefix("torch.") not in dtypes.NAMES:
        raise TraceError(f"{what} is of {tensor.dtype}; the dtypes that can be traced are {', '.join(dtypes.NAMES)}")
    return tensor


def is_dense(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or hasattr(tensor, "__tensor_flatten__")
    return not special and tensor.layout == torch.strided


def identity(tensor: torch.Tensor) -> Any:
    """Equal for tensors that are the same elements of the same memory, as tied weights are."""
    if not is_dense(tensor) or not tensor.numel() or tensor.is_meta:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.is_conj(), tensor.is_neg()


def storage_of(tensor: torch.Tensor) -> int:
    """The address of the memory that a tensor lies in, or 0 if it has none."""
    return int(tensor.untyped_storage().data_ptr()) if is_dense(tensor) else 0


def example_of(tensor: torch.Tensor, what: str) -> Array:
    """The array that a proxy holds for a real tensor. An empty one stays free to be resized, as `out=` does."""
    try:
        return to_numpy(tensor) if tensor.numel() else np.empty(tensor.shape, to_numpy_dtype(tensor.dtype))
    except Exception:
        require_dense(tensor, what)
        if private.is_inside_a_transform():
            raise TraceError(
                "a graph is for inference, and cannot follow torch.func's derivatives. "
                "Write the derivative out, or trace the function alone"
            ) from None
        raise


def map_arguments(value: Any, function: Callable[[Any], Any]) -> Any:
    """The arguments or results of a torch call, with `function` applied to every tensor, dtype and proxy in them."""
    cls = type(value)
    if cls is tuple or cls is torch.Size:
        return tuple([map_arguments(item, function) for item in value])
    if cls in _PLAIN:
        return value
    if cls is dict:
        return {key: map_arguments(item, function) for key, item in value.items()}
    if issubclass(cls, _MAPPED):
        return function(value)
    if issubclass(cls, list):
        return [map_arguments(item, function) for item in value]
    if issubclass(cls, tuple):
        return tuple([map_arguments(item, function) for item in value])
    return slice(*map_arguments((value.start, value.stop, value.step), function)) if cls is slice else value


_PLAIN = frozenset({int, float, bool, str, type(None)})
_MAPPED = (torch.Tensor, Proxy, torch.dtype)


def leaves_of(value: Any) -> list[Any]:
    """The tensors and proxies among the arguments or results of a torch call."""
    found: list[Any] = []
    map_arguments(value, found.append)
    return [leaf for leaf in found if type(leaf) is not torch.dtype]


def tensors_of(value: Any) -> list[torch.Tensor]:
    return list(filter(is_tensor, leaves_of(value)))


def with_real_values(value: Any) -> Any:
    """Arguments with the example's value for each proxy. A container that holds none stays the object that it is."""
    cls = type(value)
    if cls in _PLAIN or cls is torch.Tensor:
        return value
    if issubclass(cls, Proxy):
        return value._value
    if cls is dict:
        return {key: with_real_values(item) for key, item in value.items()}
    if cls is slice:
        return slice(*with_real_values((value.start, value.stop, value.step)))
    if not issubclass(cls, list | tuple):
        return value
    items = [with_real_values(item) for item in value]
    if all(map(operator.is_, items, value)):
        return value
    return items if issubclass(cls, list) else torch.Size(items) if cls is torch.Size else tuple(items)
