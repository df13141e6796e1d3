"""Copies and conversions, which may give their tensor itself or a view of it. These work on handles."""

from __future__ import annotations

from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.registry import aliasing
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.sizes import assume, compute, dim

# torch's memory formats, by their numbers in saved programs.
_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")


def _format_name(memory_format: Any, default: str) -> str:
    if memory_format is None:
        return default
    return _FORMATS[memory_format] if type(memory_format) is int else str(memory_format).rpartition(".")[2]


aliasing("alias lift lift_fresh resolve_conj resolve_neg positive prims::view_of")(Tensor.alias)


@aliasing("detach data")
def detach(x: Tensor) -> Tensor:
    return x.viewed(F.detach, lambda base, new: new, contiguous=x.contiguous)


@aliasing("clone prims::clone")
def clone(x: Tensor, *, memory_format: Any = None) -> Tensor:
    return _copy(x, x.value, memory_format)


def _copy(x: Tensor, value: Any, memory_format: Any) -> Tensor:
    name = _format_name(memory_format, "preserve_format")
    return Tensor(value, contiguous=name == "contiguous_format" or (name == "preserve_format" and x.contiguous))


@aliasing("contiguous")
def contiguous(x: Tensor, *, memory_format: Any = None) -> Tensor:
    if _format_name(memory_format, "contiguous_format") != "contiguous_format":
        return x.view_or_copy(x.value, rearranged=x.contiguous)
    return x if x.contiguous else x.view_or_copy(x.value, contiguous=True, rearranged=x.view is not None)


@aliasing("to.dtype to.device to.dtype_layout")
def to(
    x: Tensor, dtype: DType | None = None, copy: bool = False, *, device: Any = None, memory_format: Any = None
) -> Tensor:
    if copy or (dtype is not None and dtype != x.type.dtype):
        return converted(x, dtype=dtype, memory_format=memory_format)
    if _format_name(memory_format, "preserve_format") != "preserve_format":
        return x.view_or_copy(x.value)
    return x if device is None else x.view_or_copy(x.value, contiguous=x.contiguous)


aliasing("as_tensor.default")(lambda x, *, dtype, device: to(x, dtype, device=device))
aliasing("cpu cuda pin_memory")(lambda x: to(x, device="any"))
aliasing("requires_grad_")(lambda x: x)


@aliasing("_to_copy")
def converted(x: Tensor, *, dtype: DType | None, memory_format: Any = None) -> Tensor:
    return _copy(x, x.value if dtype is None else cast(x.value, dtype), memory_format)


@aliasing("to.other type_as")
def type_as(x: Tensor, other: Tensor, copy: bool = False, *, memory_format: Any = None) -> Tensor:
    return to(x, dtype_of(other.value), copy, memory_format=memory_format)


def _register_cast(name: str, dtype: str) -> None:
    aliasing(f"_cast_{name}")(lambda x: to(x, dtypes.from_name(dtype)))


_CASTS = {"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"}
for _name, _dtype in (_CASTS | {"Half": "float16", "Float": "float32", "Double": "float64"}).items():
    _register_cast(_name, _dtype)


# Other dtypes


@aliasing("view.dtype prims::view_of_dtype")
def bitcast(x: Tensor, dtype: DType) -> Tensor:
    own = dtype_of(x.value)
    if dtype.itemsize != own.itemsize:
        raise Unsupported("a view as a dtype of another size depends on the machine's byte order")
    if dtype == own:
        return x.alias()
    return x.viewed(lambda base: F.bitcast(base, dtype), lambda _, new: F.bitcast(new, own), contiguous=x.contiguous)


def _is_complex(x: Tensor) -> bool:
    return dtypes.kind(dtype_of(x.value)) == "c"


@aliasing("conj _conj prims::conj")
def conj(x: Tensor) -> Tensor:
    return x.viewed(F.conj, lambda _, new: F.conj(new)) if _is_complex(x) else x


aliasing("conj_physical")(lambda x: Tensor(F.conj(x.value)) if _is_complex(x) else x)
aliasing("_neg_view")(lambda x: x.viewed(F.negative, lambda _, new: F.negative(new)))


@aliasing("real prims::real")
def real(x: Tensor) -> Tensor:
    return x.viewed(F.real, lambda base, new: F.complex(new, F.imag(base))) if _is_complex(x) else x


aliasing("imag prims::imag")(lambda x: x.viewed(F.imag, lambda base, new: F.complex(F.real(base), new)))


def as_pairs(x: Any) -> Any:
    """Complex numbers as a last axis of two real ones."""
    return F.stack([F.real(x), F.imag(x)], -1)


def from_pairs(x: Any) -> Any:
    assume(compute("eq", dim(x, -1), 2), "complex numbers need a last axis of size 2")
    return F.complex(F.select(x, -1, 0), F.select(x, -1, 1))


aliasing("view_as_real")(lambda x: x.viewed(as_pairs, lambda _, new: from_pairs(new), contiguous=x.contiguous))
aliasing("view_as_complex")(lambda x: x.viewed(from_pairs, lambda _, new: as_pairs(new), contiguous=x.contiguous))
