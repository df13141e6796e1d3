"""Torch's storages, and the arrays that view them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import Allowance, malformed, quoted
from tracedmodule.errors import FormatError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType

MAX_RANK = 32
# Tensors may overlap, or repeat an element by a stride of zero. Those of one file may together describe
# VIEWED_BASE bytes, and VIEWED_RATIO more for each byte of their storages.
VIEWED_BASE, VIEWED_RATIO = 2**30, 16
_INTEGERS_OF = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}


def dtype_named(name: str) -> DType:
    """The dtype of torch's name for it. A quantised dtype gives its integers."""
    if name not in dtypes.NAMES and name not in _INTEGERS_OF:
        raise FormatError(f"it holds a tensor of {quoted(name)}, and the dtypes are {', '.join(dtypes.NAMES)}")
    return dtypes.from_name(_INTEGERS_OF.get(name, name))


@dataclass(frozen=True, eq=False, repr=False)
class Storage:
    """Bytes that any number of tensors view. An untyped storage has the dtype uint8."""

    content: Array
    dtype: DType


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """It stands for `(integers - zero) * scale`. With an `axis`, those two are vectors along it, and else 0-d."""

    integers: Array
    scale: Array  # float64
    zero: Array  # int64, or float64 where the file has floats
    axis: int | None

    def dequantized(self) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(self.integers.ndim)]
        steps = self.integers.astype(np.float32) - self.zero.astype(np.float32).reshape(shape)
        return np.asarray(steps * self.scale.astype(np.float32).reshape(shape))


def quantized(integers: Array, scale: Any, zero: Any, axis: Any = None) -> QuantizedTensor:
    if axis is not None and not (type(axis) is int and 0 <= axis < integers.ndim):
        raise malformed("a quantised tensor has a strange axis")
    shape = () if axis is None else (integers.shape[axis],)
    for part in (scale, zero):
        numbers = part if type(part) is list else [part]
        if not (isinstance(part, np.ndarray) or all(type(number) in (int, float) for number in numbers)):
            raise malformed("a quantised tensor has a strange scale or zero point")
        if np.shape(part) != shape:
            raise malformed("a quantised tensor has too many or too few scales or zero points")
    zero = np.asarray(zero)
    zero = zero.astype(np.int64 if zero.dtype.kind in "iu" else np.float64)
    return QuantizedTensor(integers, np.asarray(scale, np.float64), zero, axis)


def _counts(values: Any) -> tuple[int, ...]:
    is_short = isinstance(values, tuple | list) and len(values) <= MAX_RANK
    if not is_short or (values and ({*map(type, values)} != {int} or min(values) < 0)):
        raise malformed("a tensor has a strange shape, stride or offset")
    return tuple(values)


class Tensors:
    """The tensors of one file. Equal views of a storage are one array, so tied weights stay tied.

    `content_of(key)` gives the bytes of a storage, as writable memory.
    """

    def __init__(self, content_of: Callable[[str], memoryview]) -> None:
        self._content_of = content_of
        self._contents: dict[str, Array] = {}
        self._views: dict[Hashable, Array] = {}
        self._viewed = Allowance(VIEWED_BASE)

    def storage(self, key: str, dtype: DType) -> Storage:
        if key not in self._contents:
            content = np.frombuffer(self._content_of(key), np.uint8)
            is_aligned = content[: dtype.itemsize * (content.size >= dtype.itemsize)].view(dtype).flags.aligned
            self._contents[key] = content if is_aligned else content.copy()
            self._viewed.left += VIEWED_RATIO * content.size
        return Storage(self._contents[key], dtype)

    def view(self, storage: Any, offset: Any, shape: Any, strides: Any, dtype: DType | None = None) -> Array:
        """The tensor at an offset and with strides, both counted in elements, all as the file gives them."""
        if type(storage) is not Storage:
            raise malformed("a tensor has no storage")
        dtype = storage.dtype if dtype is None else dtype
        (offset,), shape, strides = _counts([offset]), _counts(shape), _counts(strides)
        if len(shape) != len(strides):
            raise malformed("a tensor's shape and strides differ in length")
        if 0 in shape:
            if math.prod(size or 1 for size in shape) >= 2**56:
                raise malformed("a tensor has a strange shape")
            return np.empty(shape, dtype)
        if 1 in shape:
            strides = tuple([stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)])
        key = (id(storage.content), dtype, offset, shape, strides)
        if key not in self._views:
            last = offset + sum(map(operator.mul, shape, strides)) - sum(strides)
            if (last + 1) * dtype.itemsize > storage.content.size:
                raise malformed("a tensor reaches past the end of its storage")
            self._viewed.spend(math.prod(shape) * dtype.itemsize)
            self._views[key] = _strided(storage.content, dtype, offset, shape, strides)
        return self._views[key]


def _strided(content: Array, dtype: DType, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    steps = [stride * dtype.itemsize for stride in strides]
    view: Array = np.ndarray(shape, dtype, content, offset * dtype.itemsize, steps)
    return view.reshape(-1).reshape(shape) if view.flags.c_contiguous else view  # the usual strides on axes of 1
