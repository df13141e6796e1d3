"""Finds the translation of each op, and fits it to half precision and complex numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.backends.onnx.dtype_emulation import Inexpressible
from tracedmodule.backends.onnx.graph import Value, tensor, tensor_type
from tracedmodule.backends.program import TensorVar, Var, new_var
from tracedmodule.backends.registry import Backend
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT32
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType, Type

_REAL, _COMPLEX = Backend("onnxruntime"), Backend("onnxruntime")
kernel = _REAL.kernel
complex_kernel = _COMPLEX.kernel  # for an op with a complex argument or result


class Pair(TensorVar):
    """A complex tensor, which ONNX Runtime lacks, as its real and imaginary parts, of one shape."""

    __slots__ = ("parts",)

    def __init__(self, real: Value, imag: Value) -> None:
        super().__init__(real.type.with_dtype(dtypes.complex_of(real.dtype)))
        self.parts = real, imag


def is_complex(found: Type) -> bool:
    return isinstance(found, TensorType) and found.dtype.kind == "c"


def as_variable(value: Any) -> Value:
    """An array as a constant of the current graph, and a variable as it is."""
    if isinstance(value, Var):
        return value
    return Pair(tensor(value.real), tensor(value.imag)) if value.dtype.kind == "c" else tensor(value)


def typed(value: Value, wanted: Type) -> Value:
    """A translation's result, cast to the dtype that the op's rule gives, and with the sizes that the rule knows."""
    held = tensor_type(wanted)
    if isinstance(value, Pair):
        return Pair(*(typed(part, held.with_dtype(dtypes.real_part(held.dtype))) for part in value.parts))
    value = tensor(value, held.dtype)
    return new_var(wanted, value.name, value.constant)


def translate(op: Op, args: tuple[Any, ...]) -> Any:
    """Add an op to the current graph. Raises `Inexpressible`."""
    if op.decompose and _REAL._find(op) is None:
        return op.decompose(*args)
    results: Sequence[Type] = op.infer(args)
    args = op.map_values(op.with_tensor_operands(args), as_variable)
    shared = op.shared_dtype(args)
    if shared is not None and dtypes.is_half(shared) and not (op.moves or op.random):
        args = op.map_values(args, lambda x: tensor(x, FLOAT32) if tensor_type(x.type).dtype == shared else x)
    has_complex = (shared is not None and shared.kind == "c") or any(map(is_complex, results))
    function = (_COMPLEX if has_complex else _REAL)._find(op)
    if function is None:
        raise Inexpressible
    found = function(*args[: op.positional], **dict(zip(op.names[op.positional :], args[op.positional :], strict=True)))
    return op.pack([typed(value, wanted) for value, wanted in zip(op.unpack(found), results, strict=True)])
