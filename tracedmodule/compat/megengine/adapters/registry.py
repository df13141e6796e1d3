"""The tables of adapters, and the conversion of a file's arguments to what an adapter's annotations ask for.

An adapter has the signature of the function, method, OpDef or `forward` that it stands for in MegEngine 1.13. It may
return arrays and Nodes, which its callers receive as `Tensor`s.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import MAX_SIZES, Tensor
from tracedmodule.compat.pickled_arrays import Quantised
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.types import Symbolic, is_value

Adapter: TypeAlias = Callable[..., Any]
Tensors: TypeAlias = list[Tensor]
Size: TypeAlias = Any  # an int or a size Node
Sizes: TypeAlias = tuple[Size, ...]  # a single one, or a tensor of them, is taken too
Ints: TypeAlias = tuple[int, ...]
Mode: TypeAlias = str  # in lower case
AnyDType: TypeAlias = DType | Quantised

FUNCTIONS: dict[str, Adapter] = {}
METHODS: dict[str, Adapter] = {}
OPDEFS: dict[str, Adapter] = {}
FORWARDS: dict[str, Adapter] = {}


def as_tensor(value: Any) -> Tensor:
    """What `megengine.Tensor(value)` gives, or `value` itself if it is a tensor."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Symbolic):
        return Tensor(value) if hasattr(value.type, "dtype") else Tensor.of_sizes([value], rank=0)
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        supported(all(as_tensor(item).dtype.kind == "i" for item in value), "a list mixes tensors and other values")
        return Tensor.of_sizes(as_sizes(value))
    supported(_is_numeric(value), f"it is given a {type(value).__name__} in place of a tensor")
    return Tensor.constant(np.asarray(value))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, list | tuple | int | float | np.generic) and _is_numeric(item) for item in value)
    return isinstance(value, int | float | np.ndarray | np.generic)


def as_sizes(value: Any) -> Sizes:
    if isinstance(value, list | tuple):
        return tuple(size for item in value for size in as_sizes(item))
    if isinstance(value, np.ndarray):
        supported(value.size <= 2 * MAX_SIZES, "it is given too many sizes")
        return as_sizes(value.tolist())
    if isinstance(value, Tensor):
        return value.as_sizes()
    return (value if isinstance(value, Symbolic) else _int(value),)


def as_size(value: Any) -> Size:
    sizes = as_sizes(value)
    supported(len(sizes) == 1, "it is given several sizes in place of one")
    return sizes[0]


def _int(value: Any) -> int:
    if isinstance(value, Tensor):
        value = as_size(value)
    supported(not isinstance(value, Symbolic), "one of its settings is computed while the model runs")
    return int(value) if isinstance(value, float | np.floating) else operator.index(value)


def _float(value: Any) -> float:
    supported(isinstance(value, int | float | np.number), "one of its settings is not a plain number")
    return float(value)


def _bool(value: Any) -> bool:
    supported(value is None or isinstance(value, int | np.bool_), "one of its flags is not a plain bool")
    return bool(value)


def _mode(value: Any) -> str:
    supported(isinstance(value, str) and len(value) < 100, "one of its modes is not a short string")
    return str(value.lower())


def _dtype(value: Any) -> AnyDType:
    if isinstance(value, Quantised | np.dtype):
        return value
    supported(isinstance(value, str) and value in dtypes.NAMES, "it is given an unknown dtype")
    return dtypes.from_name(value)


def _plain_dtype(value: Any) -> AnyDType:
    supported(not isinstance(value, Quantised), "it is given a quantised dtype")
    return _dtype(value)


def _tensors(values: Any) -> Tensors:
    supported(isinstance(values, list | tuple), "it is not given a list of tensors")
    return [as_tensor(value) for value in values]


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Any": lambda value: value,
    "Tensor": as_tensor,
    "Tensors": _tensors,
    "Size": as_size,
    "Sizes": as_sizes,
    "Ints": lambda value: tuple(map(_int, as_sizes(value))),
    "int": _int,
    "float": _float,
    "bool": _bool,
    "Mode": _mode,
    "DType": _plain_dtype,
    "AnyDType": _dtype,
}


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    kind, optional, _ = parameter.annotation.partition(" | None")
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple(map(_CONVERSIONS[kind], value))
    return None if optional and value is None else _CONVERSIONS[kind](value)


def _as_results(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return type(result)(map(_as_results, result))
    return Tensor(result) if is_value(result) else result


def adapter(body: Adapter) -> Adapter:
    """Convert the arguments of `body` by its annotations, and its results to `Tensor`s."""
    signature = inspect.signature(body)

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _converted(signature.parameters[name], value)
        return _as_results(body(*bound.args, **bound.kwargs))

    return call


def registered(table: dict[str, Adapter], *names: str) -> Callable[[Adapter], Adapter]:
    """Make an adapter, and enter it in a table under these names."""

    def register(body: Adapter) -> Adapter:
        table.update(dict.fromkeys(names, adapter(body)))
        return table[names[0]]

    return register


def function(body: Adapter) -> Adapter:
    """Register the adapter of the function of the same name in `megengine.functional`."""
    return registered(FUNCTIONS, body.__name__.rstrip("_"))(body)
