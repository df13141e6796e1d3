"""The ops whose meaning depends on the release that wrote the archive."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tracedmodule.aten.dtypes import result_type
from tracedmodule.aten.script.tensor_ops import call_aten, size_arithmetic
from tracedmodule.aten.script.values import DTYPE_NUMBERS, ScriptValue
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.sizes import assume_all

_OLD_STEPS = 100
_AMBIGUOUS = (
    "floor_divide rounds towards zero before torch 1.13 and down since, and the archive does not tell which release "
    "wrote it. The two differ for this input"
)


class Writer(NamedTuple):
    """What an archive tells of its release: the operator version, and if known, whether `floor_divide` floors."""

    version: int
    floors: bool | None


def _is_integer(*operands: ScriptValue) -> bool:
    dtype = result_type(*(operand.value if isinstance(operand, Tensor) else operand for operand in operands))
    return dtypes.kind(dtype) not in dtypes.INEXACT


def _rounded(name: str, a: ScriptValue, b: ScriptValue, mode: str, **kwargs: ScriptValue) -> ScriptValue:
    is_plain = not kwargs and not name.endswith("_")
    sizes = size_arithmetic("truncate" if mode == "trunc" else "floordiv", a, b) if is_plain else None
    return sizes or call_aten("div_" if name.endswith("_") else "div", (a, b), {"rounding_mode": mode, **kwargs})


def _divide(writer: Writer, name: str, a: ScriptValue, b: ScriptValue, **kwargs: ScriptValue) -> ScriptValue:
    mode = kwargs.pop("rounding_mode", None)
    if writer.version < 4 and _is_integer(a, b):
        mode = mode or "trunc"
    return _rounded(name, a, b, mode, **kwargs) if mode else call_aten(name, (a, b), kwargs)


def _floor_divide(writer: Writer, name: str, a: ScriptValue, b: ScriptValue, **kwargs: ScriptValue) -> ScriptValue:
    if writer.floors is None:
        down, towards_zero = (_rounded("div", a, b, mode).value for mode in ("floor", "trunc"))
        assume_all(F.bitwise_or(F.equal(down, towards_zero), F.not_equal(down, down)), _AMBIGUOUS)
    return _rounded(name, a, b, "floor" if writer.floors else "trunc", **kwargs)


def _full(writer: Writer, name: str, *args: ScriptValue, **kwargs: ScriptValue) -> ScriptValue:
    if writer.version < 5 and kwargs.get("dtype") is None and "out" not in kwargs:
        kwargs["dtype"] = DTYPE_NUMBERS["float32"]
    return call_aten(name, args, kwargs)


def _spaced(writer: Writer, name: str, *args: ScriptValue, **kwargs: ScriptValue) -> ScriptValue:
    """Later releases always write the number of steps."""
    start, end, steps, *rest = [*args, None] if len(args) == 2 else args
    return call_aten(name, (start, end, _OLD_STEPS if steps is None else steps, *rest), kwargs)


OPS: dict[str, Callable[..., ScriptValue]] = {
    **dict.fromkeys(("div", "div_"), _divide),
    **dict.fromkeys(("floor_divide", "floor_divide_"), _floor_divide),
    **dict.fromkeys(("linspace", "logspace"), _spaced),
    "full": _full,
}
