"""NumPy's dtypes and arrays, rebuilt from their pickled parts without NumPy's own `__setstate__`, which trusts them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.errors import FormatError
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.types import MAX_RANK

_CODES = frozenset(["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"])
# For each quantised dtype: the dtype that stores it, and its range.
_QUANTISED = {
    "QuantizedS4": ("int8", -8, 7),
    "QuantizedS8": ("int8", -128, 127),
    "QuantizedS16": ("int16", -(2**15), 2**15 - 1),
    "QuantizedS32": ("int32", -(2**31), 2**31 - 128),  # the largest float32 that fits
    "Quantized4Asymm": ("uint8", 0, 15),
    "Quantized8Asymm": ("uint8", 0, 255),
}


class Quantised(NamedTuple):
    """A quantised dtype: the integer `q` stands for `(q - zero_point) * scale`."""

    name: str
    scale: float
    zero_point: int = 0

    @property
    def storage(self) -> DType:
        return np.dtype(_QUANTISED[self.name][0])

    @property
    def bounds(self) -> tuple[int, int]:
        return _QUANTISED[self.name][1:]


class PickledDType:
    """Stands in for `numpy.dtype`."""

    def __init__(self, code: Any, align: Any = False, copy: Any = True) -> None:
        if type(code) is not str or code not in _CODES:
            found = quoted(code) if type(code) is str else "without a name"
            raise FormatError(f"the pickle holds the dtype {found}; only bools and numbers are read")
        self.plain: DType = np.dtype(code)
        self.big_endian = False
        self.quantised: Quantised | None = None

    def __setstate__(self, state: Any) -> None:
        match state:
            case (3 | 4, "<" | ">" | "|" | "=" as order, None, None, None, _, _, _, *metadata):
                self.big_endian = order == ">"
            case _:
                raise malformed("a dtype has a strange state")
        match metadata:
            case [{"mgb_dtype": {"name": str(name), "scale": float(scale)} as details}]:
                self.quantised = _quantised(name, scale, details.get("zero_point", 0), self.plain)
            case [{"mgb_dtype": _}]:
                raise FormatError("the pickle holds one of MegEngine's low-bit dtypes, which are not supported")


def _quantised(name: str, scale: float, zero_point: Any, storage: DType) -> Quantised:
    if name not in _QUANTISED:
        raise FormatError(f"the quantised dtype {quoted(name)} is not supported")
    if not (1e-38 < scale < 1e38 and type(zero_point) is int and 0 <= zero_point <= 255):
        raise malformed("a quantised dtype has a strange scale or zero point")
    quantised = Quantised(name, float(np.float32(scale)), zero_point)
    if quantised.storage != storage:
        raise malformed(f"{name} is stored as {storage}")
    return quantised


class PickledArray:
    """Stands in for `numpy.ndarray`. It is empty until it is given a state."""

    def __init__(self) -> None:
        self.array: Array = np.empty(0, np.int8)
        self.quantised: Quantised | None = None

    def __setstate__(self, state: Any) -> None:
        match state:
            case (1, shape, dtype, bool(fortran), data):
                self.fill(data, dtype, shape, "F" if fortran else "C")
            case _:
                raise malformed("an array has a strange state")

    def fill(self, data: Any, dtype: Any, shape: Any, order: Any) -> PickledArray:
        """Copy the elements out of `data`, whose length must be exactly what the shape needs."""
        if not (isinstance(data, bytes | bytearray) and type(dtype) is PickledDType and order in ("C", "F")):
            raise malformed("an array has strange parts")
        if not is_shape(shape) or math.prod(shape) * dtype.plain.itemsize != len(data):
            raise malformed(f"an array's shape does not match its {len(data)} bytes")
        stored = (
            np.dtype("u1") if dtype.plain.kind == "b" else dtype.plain.newbyteorder(">" if dtype.big_endian else "<")
        )
        self.array = np.frombuffer(data, stored).reshape(shape, order=order).astype(dtype.plain, order="C")
        self.quantised = dtype.quantised
        return self


def is_shape(shape: Any) -> bool:
    return (
        type(shape) is tuple
        and len(shape) <= MAX_RANK
        and all(type(size) is int and 0 <= size < 2**31 for size in shape)
        and math.prod(size or 1 for size in shape) < 2**56
    )


def _latin1(text: Any, encoding: Any) -> bytes:
    if type(text) is not str or encoding != "latin1":
        raise malformed("bytes have a strange encoding")
    return text.encode("latin1")


def _scalar(dtype: Any, data: Any) -> Any:
    return PickledArray().fill(data, dtype, (), "C").array[()]


# What a pickle may call to make bytes, arrays and NumPy scalars.
ARRAY_CALLS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _latin1,
    "builtins.bytes": lambda: b"",
    "numpy.dtype": PickledDType,
    "numpy.core.multiarray._reconstruct": lambda cls, shape, code: PickledArray(),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": lambda *parts: PickledArray().fill(*parts),
}
