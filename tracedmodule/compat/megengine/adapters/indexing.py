"""Subscripts, which mean what they do in NumPy, and the functions that pick or replace elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule.compat.megengine.adapters.layout import counting, fill_value
from tracedmodule.compat.megengine.adapters.registry import METHODS, Size, as_size, as_tensor, function, registered
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import INT32, Tensor, cast
from tracedmodule.ops import catalog as F
from tracedmodule.ops import numpy_api
from tracedmodule.ops.rules import axis_index
from tracedmodule.ops.types import Symbolic


def _part(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*(None if bound is None else as_size(bound) for bound in (part.start, part.stop, part.step)))
    if part is None or part is ... or isinstance(part, int):
        return part
    tensor = as_tensor(part)
    return as_size(tensor) if tensor.sizes is not None and tensor.rank == 0 else tensor.value


def _key(index: Any) -> tuple[Any, ...]:
    # As in old NumPy, a list that holds more than numbers stands for a tuple.
    spread = isinstance(index, list) and not all(isinstance(part, int | np.generic) for part in index)
    return tuple(map(_part, index if spread or isinstance(index, tuple) else [index]))


def _is_static(part: Any) -> bool:
    if isinstance(part, slice):
        return not any(isinstance(bound, Symbolic) for bound in (part.start, part.stop, part.step))
    return type(part) is int


@registered(METHODS, "__getitem__")
def getitem(self: Tensor, index: Any) -> Any:
    key = _key(index)
    if self.sizes is not None and self.rank == 1 and len(key) == 1 and _is_static(key[0]):
        picked = self.sizes[key[0]]
        return Tensor.of_sizes(picked) if isinstance(key[0], slice) else Tensor.of_sizes([picked], rank=0)
    return self.like(numpy_api.getitem(self.stored, key))


@registered(METHODS, "__setitem__")
def setitem(self: Tensor, index: Any, value: Any) -> Any:
    if index is ...:  # takes the value's own shape
        return self.reset(value if isinstance(value, Tensor) else Tensor(as_tensor(value).to(self.dtype)))
    new = fill_value(value, self.dtype) if type(value) in (bool, int, float) else as_tensor(value).to(self.dtype)
    return self.reset(Tensor(numpy_api.updated(self.value, _key(index), new)))


def _everywhere(index: Tensor, axis: int) -> list[Any]:
    """Indices for every axis: `index` along `axis`, and each element's own place along the others."""
    axis = axis_index(axis, index.rank)
    return [index.value if i == axis else counting(index.dim(i), index.rank, i) for i in range(index.rank)]


@function
def gather(inp: Tensor, axis: int, index: Tensor) -> Any:
    return inp.like(F.index(inp.stored, _everywhere(index, axis)))


@function
def scatter(inp: Tensor, axis: int, index: Tensor, source: Tensor) -> Any:
    return inp.reset(Tensor(F.index_put(inp.value, _everywhere(index, axis), source.to(inp.dtype))))


@function
def cond_take(mask: Tensor, x: Tensor) -> Any:
    places = F.select(F.nonzero(F.reshape(mask.value, -1)), 0, 0)
    return x.like(F.take(F.reshape(x.stored, -1), places)), cast(places, INT32)


@function
def one_hot(inp: Tensor, num_classes: Size) -> Any:
    # Looking the labels up makes one that is out of range an error, as it is in MegEngine.
    labels = F.embedding(inp.value, counting(num_classes, 2))
    return cast(F.equal(labels, counting(num_classes)), inp.dtype)


@function
def indexing_one_hot(src: Tensor, index: Tensor, axis: int = 1, keepdims: bool = False) -> Any:
    picked = F.take_along_axis(src.value, F.expand_dims(index.to(INT32), axis), axis)
    return picked if keepdims else F.squeeze(picked, axis)


@function
def embedding(inp: Tensor, weight: Tensor, padding_idx: Any = None, max_norm: Any = None, norm_type: Any = None) -> Any:
    supported(padding_idx is None and max_norm is None and norm_type is None, "it is given an option")
    return F.take(weight.value, inp.value)
