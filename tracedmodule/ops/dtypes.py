"""The closed set of dtypes, their stable names, and NumPy's promotion extended to bfloat16."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tracedmodule.errors import OpError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

NAMES = (
    "bool",
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
BOOL: DType = np.dtype("bool")
INT64: DType = np.dtype("int64")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

# Sets of `kind` letters, for saying which dtypes an op takes.
ANY, NUMBER, REAL, ORDERED, INEXACT, FLOAT, INTEGER, BITS = "biufc", "iufc", "iuf", "biuf", "fc", "f", "iu", "biu"

_SCALAR_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}
_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@cache
def from_name(name: str) -> DType:
    """The dtype with this stable name. bfloat16 imports ml_dtypes."""
    if name not in NAMES:
        raise OpError(f"the dtype {name!r} is not supported; the dtypes are {', '.join(NAMES)}")
    if name == "bfloat16":
        import ml_dtypes

        dtype: DType = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


@cache
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy works out afresh on every access."""
    return dtype.name


def as_dtype(spelling: Any) -> DType:
    """The supported dtype, in native byte order, that `np.dtype(spelling)` stands for."""
    if isinstance(spelling, str) and spelling in NAMES:
        return from_name(spelling)
    return from_name(name_of(np.dtype(spelling)))


def kind(dtype: DType) -> str:
    """NumPy's letter for the dtype's kind, with bfloat16 counted as a float."""
    letter = dtype.kind
    return "f" if letter == "V" else letter


def is_half(dtype: DType) -> bool:
    """Whether this is float16 or bfloat16."""
    return dtype.itemsize == 2 and kind(dtype) == "f"


def real_part(dtype: DType) -> DType:
    """The dtype of one component of a complex dtype; any other dtype itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    """The smallest complex dtype that holds this float or complex one."""
    return np.dtype("complex128" if real_part(dtype).itemsize == 8 else "complex64")


def holds(dtype: DType, scalar: type) -> bool:
    """Whether a Python scalar of this type takes on `dtype` without changing kind."""
    return _KIND_ORDER[_SCALAR_KINDS[scalar]] <= _KIND_ORDER[kind(dtype)]


def promote(dtypes: Iterable[DType], scalars: Iterable[type] = ()) -> DType:
    """NumPy's result dtype for arrays and weak Python scalars, where bfloat16 ranks as float16 does."""
    given = set(dtypes)
    brain = {dtype for dtype in given if dtype.kind == "V"}
    half = np.dtype("float16")
    substitutes = [FLOAT32 if half in given else half] if brain else []
    result = np.result_type(*(given - brain), *substitutes, *(scalar() for scalar in scalars))
    return brain.pop() if brain and result == half else as_dtype(result)
