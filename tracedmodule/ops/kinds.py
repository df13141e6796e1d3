"""The kinds of an op's parameters: the annotation that declares each, and the values that it takes.

A rule is annotated with the aliases here, and receives a type in place of every tensor and dynamic scalar.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from tracedmodule.errors import OpError
from tracedmodule.ops.dtypes import as_dtype
from tracedmodule.ops.types import INT, ModuleType, ScalarType, Symbolic, TensorType, Type


class SubgraphType(NamedTuple):
    """The flat inputs and outputs of a module that an op calls."""

    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]


@runtime_checkable
class Subgraph(Protocol):
    """What an op's `Branch` parameter takes. The method is private, since a public one would hide a module's child."""

    def _subgraph_type(self) -> SubgraphType | None:
        """None for a module that has no graph."""


Tensor: TypeAlias = TensorType  # all Tensor, Tensors and Operand parameters of an op share one dtype
Tensors: TypeAlias = tuple[TensorType, ...]
Operand: TypeAlias = TensorType  # or a Python scalar or a size, which takes the shared dtype
OwnTensor: TypeAlias = TensorType  # has a dtype of its own, as indices and masks do
OwnTensors: TypeAlias = tuple[TensorType, ...]
Size: TypeAlias = int | ScalarType
Sizes: TypeAlias = tuple[Size, ...]
Bounds: TypeAlias = tuple[Size | None, ...]
Scalar: TypeAlias = bool | int | float | complex | ScalarType
Scalars: TypeAlias = tuple[Scalar, ...]
Values: TypeAlias = tuple[TensorType | Scalar, ...]
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Branch: TypeAlias = SubgraphType

NUMBERS = (bool, int, float, complex)


class Kind(NamedTuple):
    """How one parameter is printed, checked and passed."""

    label: str
    normalise: Callable[[Any], Any]
    tensor: bool = False  # kernels receive it by position
    shared: bool = False  # has the op's shared dtype
    dynamic: bool = False  # may hold proxies
    many: bool = False


def as_tensor(value: Any) -> Any:
    """A proxy as it is, and anything else as a plain array of one of our dtypes. Raises `OpError`."""
    if isinstance(value, Symbolic):
        if not isinstance(value.type, TensorType):
            raise OpError(f"expected a tensor, got {value!r}")
        return value
    if isinstance(value, np.ndarray) and type(value).__name__ in ("MaskedArray", "matrix"):
        raise OpError(f"a {type(value).__name__} has arithmetic of its own; pass a plain array")
    array = np.asarray(value)
    dtype = as_dtype(array.dtype)
    return array if array.dtype == dtype else array.astype(dtype)


def _scalar(value: Any) -> Any:
    if isinstance(value, Symbolic):
        if not isinstance(value.type, ScalarType):
            raise OpError(f"expected a number, got {value!r}")
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) not in NUMBERS:
        raise OpError(f"expected a number, got a {type(value).__name__}")
    return value


def _operand(value: Any) -> Any:
    if type(value) in NUMBERS or (isinstance(value, Symbolic) and isinstance(value.type, ScalarType)):
        return value
    return as_tensor(value)


def _int(value: Any) -> int:
    number = operator.index(value)
    if not -(2**63) <= number < 2**63:
        raise OpError("expected an integer of at most 64 bits")
    return int(number)


def _size(value: Any) -> Any:
    if isinstance(value, Symbolic):
        if value.type != INT:
            raise OpError(f"expected an integer size, got {value!r}")
        return value
    return _int(value)


def _float(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise OpError("expected a number, got text")
    return float(value)


def _bool(value: Any) -> bool:
    if not isinstance(value, bool | int | np.bool_):
        raise OpError(f"expected True or False, got a {type(value).__name__}")
    return bool(value)


def _str(value: Any) -> str:
    if not isinstance(value, str):
        raise OpError(f"expected a string, got a {type(value).__name__}")
    return str(value)


def _dtype(value: Any) -> Any:
    if value is None:
        raise OpError("expected a dtype, got None")
    return as_dtype(value)


def _branch(value: Any) -> Any:
    subgraph_type(value)
    return value


def subgraph_type(value: object) -> SubgraphType:
    """What a traced module, or the proxy for one, takes and gives. Raises `OpError` for anything else."""
    if isinstance(value, Symbolic) and isinstance(value.type, ModuleType):
        value = value.type.module
    found = value._subgraph_type() if isinstance(value, Subgraph) else None
    if found is None:
        raise OpError("expected a traced module")
    return found


def _optional(one: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else one(value)


def _many(one: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda values: tuple(map(one, values)) if isinstance(values, tuple | list | range) else (one(values),)


KINDS: dict[str, Kind] = {
    "Tensor": Kind("Tensor", as_tensor, tensor=True, shared=True, dynamic=True),
    "Tensors": Kind("Tensor[]", _many(as_tensor), tensor=True, shared=True, dynamic=True, many=True),
    "Operand": Kind("Tensor", _operand, tensor=True, shared=True, dynamic=True),
    "OwnTensor": Kind("Tensor", as_tensor, tensor=True, dynamic=True),
    "OwnTensors": Kind("Tensor[]", _many(as_tensor), tensor=True, dynamic=True, many=True),
    "Size": Kind("Size", _size, dynamic=True),
    "Sizes": Kind("Size[]", _many(_size), dynamic=True, many=True),
    "Bounds": Kind("Size?[]", _many(_optional(_size)), dynamic=True, many=True),
    "Scalar": Kind("Scalar", _scalar, dynamic=True),
    "Scalars": Kind("Scalar[]", _many(_scalar), dynamic=True, many=True),
    "Values": Kind("Value[]", _many(_operand), dynamic=True, many=True),
    "Branch": Kind("Module", _branch, dynamic=True),
    "int": Kind("int", _int),
    "Ints": Kind("int[]", _many(_int), many=True),
    "float": Kind("float", _float),
    "Floats": Kind("float[]", _many(_float), many=True),
    "bool": Kind("bool", _bool),
    "str": Kind("str", _str),
    "DType": Kind("dtype", _dtype),
}
KINDS |= {
    f"{name} | None": kind._replace(label=f"{kind.label}?", normalise=_optional(kind.normalise))
    for name, kind in KINDS.items()
}
