"""The dtypes in which ONNX Runtime's CPU provider runs each operator, and how other dtypes ride in those."""

from __future__ import annotations

import numpy as np

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import DType


class Inexpressible(Exception):
    """ONNX cannot compute this op exactly on these arguments."""


_FLOATS = "float32 float64"
_WIDE = f"int32 int64 {_FLOATS}"
_NUMBERS = f"uint8 int8 uint16 int16 uint32 int32 uint64 int64 {_FLOATS}"

# An operator that is not here takes whatever our translations give it. Narrow dtypes come first.
_RUNS_IN = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Abs", "Sign"], _NUMBERS),
    **dict.fromkeys(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"], _NUMBERS),
    **dict.fromkeys(["Equal", "Expand", "Tile"], f"bool {_NUMBERS}"),
    **dict.fromkeys(["Max", "Min"], f"uint8 int8 int32 uint32 int64 uint64 {_FLOATS}"),
    **dict.fromkeys(["ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "Where"], f"uint8 {_WIDE}"),
    **dict.fromkeys(["Neg", "CumSum", "MatMul", "Einsum", "TopK", "Pad", "Trilu"], _WIDE),
}
_DATA = {"Where": (1, 2), "Pad": (0, 2)} | dict.fromkeys(
    ["Expand", "Tile", "ReduceMax", "ReduceMin", "CumSum", "TopK", "Trilu"], (0,)
)


def data_inputs(operator: str, count: int) -> tuple[int, ...]:
    """Which inputs share the dtype of the result; the others are shapes, axes and conditions."""
    return _DATA.get(operator, tuple(range(count)))


def carrier(operator: str, dtype: DType) -> DType:
    """The dtype in which to run `operator` on `dtype`, so that casting there and back changes no result.

    A uint64 may ride in an int64, which keeps its bits but not its order; see `reduction.in_order`.
    """
    names = _RUNS_IN.get(operator, "").split()
    if not names or dtypes.name_of(dtype) in names:
        return dtype
    if dtypes.kind(dtype) == "f":
        return dtypes.FLOAT32
    integers = (dtypes.from_name(name) for name in names if "int" in name)
    return next((wider for wider in integers if np.can_cast(dtype, wider)), dtypes.INT64)
