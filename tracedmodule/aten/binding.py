"""Choosing an op's overload from the values of a call, and putting them in the order of its adapter.

Both depend only on the kinds of the values, so each is worked out once, as a `Plan`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.aten import registry, signatures
from tracedmodule.aten.errors import NoAdapter
from tracedmodule.aten.signatures import Parameter, Signature
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.types import ScalarType, Symbolic

Kind = str | frozenset[str]  # of a value, or of the items of a list
Convert = Callable[[Any], Any]

_BARE = "the model writes to a tensor that the trace cannot follow; write to a clone() of it"
_PLAIN: dict[type, Kind] = {
    **{cls: cls.__name__ for cls in (bool, int, float, complex, str)},
    Tensor: "Tensor",
    type(None): "None",
}
_NUMBERS = frozenset({"bool", "int", "float", "complex"})
# The kinds of value that each kind of parameter takes: exactly, and after a conversion that torch also makes.
_EXACT = {"Tensor": {"Tensor"}, "Scalar": _NUMBERS, "float": {"float", "int"}}
_CONVERTED = {
    "Tensor": _NUMBERS,
    "Scalar": {"Tensor"},
    "int": {"Tensor", "bool"},
    "float": {"Tensor", "bool"},
    "bool": {"int"},
}
_OTHER_NAMES = {"self": ("input", "x", "a", "x1"), "other": ("x2",), "dim": ("axis",), "keepdim": ("keepdims",)}
_AXES = frozenset({"dim", "dims", "dim0", "dim1", "dim2", "start_dim", "end_dim", "dimension"})


class Source(NamedTuple):
    """Where one argument of an adapter comes from: a position or a keyword of the call, or else the default."""

    parameter: Parameter
    place: int | str | None
    convert: Convert | None


class Plan(NamedTuple):
    signature: Signature
    adapter: registry.Adapter
    sources: tuple[Source, ...]
    by_name: tuple[bool, ...]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The adapter's arguments, with handles for tensors."""
        positional, named = [], {}
        for (parameter, place, convert), by_name in zip(self.sources, self.by_name, strict=True):
            value = parameter.default if place is None else kwargs[place] if isinstance(place, str) else args[place]
            if convert is not None:
                value = convert(value)
            if by_name:
                named[parameter.name] = value
            else:
                positional.append(value)
        return positional, named


def kind_of(value: Any) -> Kind:
    plain = _PLAIN.get(type(value))
    if plain is not None:
        return plain
    if isinstance(value, Symbolic):
        return value.type.kind.__name__ if isinstance(value.type, ScalarType) else "Tensor"
    if isinstance(value, list | tuple | range):
        return frozenset(str(kind_of(item)) for item in value)
    if isinstance(value, np.generic):
        return kind_of(value.item())
    if isinstance(value, Tensor | np.ndarray):
        return "Tensor"
    return "dtype" if isinstance(value, np.dtype) else "str" if isinstance(value, str) else "object"


def plan_for(op: str, overload: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Plan:
    """How to call an op with these values. Raises `NoAdapter`."""
    return _plan(op, overload, tuple(map(kind_of, args)), tuple((key, kind_of(v)) for key, v in kwargs.items()))


@functools.lru_cache(maxsize=4096)
def _plan(op: str, overload: str, args: tuple[Kind, ...], kwargs: tuple[tuple[str, Kind], ...]) -> Plan:
    candidates = [signature for signature in signatures.of(op) if overload in ("", signature.overload)]
    if not candidates:
        raise NoAdapter("it has no adapter")
    # TorchScript passes keyword-only arguments by position.
    for converts, all_by_position in ((False, False), (False, True), (True, False), (True, True)):
        fitting = [(one, _sources(one, args, dict(kwargs), converts, all_by_position)) for one in candidates]
        fitting = [(signature, sources) for signature, sources in fitting if sources is not None]
        if fitting:
            signature, sources = min(fitting, key=lambda fit: _items_read(fit[1], args, dict(kwargs)))
            return _for_adapter(signature, sources)
    given = [*map(_describe, args), *(f"{name}={_describe(kind)}" for name, kind in kwargs)]
    raise NoAdapter(f"it has no adapter for the arguments ({', '.join(given)})")


def _items_read(sources: Any, args: Sequence[Kind], kwargs: Mapping[str, Kind]) -> int:
    """How many tensors an overload takes as numbers. One that leaves them tensors is the better one."""
    kinds: dict[int | str, Kind] = dict(chain(enumerate(args), kwargs.items()))
    return sum(kinds.get(source.place) == "Tensor" != source.parameter.kind for source in sources)


def _describe(kind: Kind) -> str:
    return kind if isinstance(kind, str) else f"[{', '.join(sorted(kind))}]"


def _sources(
    signature: Signature, args: Sequence[Kind], kwargs: dict[str, Kind], converts: bool, all_by_position: bool
) -> Any:
    """A `Source` for each parameter, or None if the call does not fit. This uses `kwargs` up."""
    if len(args) > sum(all_by_position or not parameter.keyword_only for parameter in signature.parameters):
        return None
    sources = []
    for index, parameter in enumerate(signature.parameters):
        names = (parameter.name, *_OTHER_NAMES.get(parameter.name, ()))
        place = index if index < len(args) else next((name for name in names if name in kwargs), None)
        if place is None:
            if parameter.required and not (converts and parameter.optional):
                return None
            sources.append(Source(parameter._replace(default=None) if parameter.required else parameter, None, None))
            continue
        kind = kwargs.pop(place) if isinstance(place, str) else args[place]
        if not _fits(parameter, kind, converts):
            return None
        sources.append(Source(parameter, place, _converter(parameter, kind)))
    return None if kwargs.keys() - {"requires_grad"} else sources


def _fits(parameter: Parameter, kind: Kind, converts: bool) -> bool:
    if parameter.kind == "placement":
        return kind not in ("Tensor", "dtype") and isinstance(kind, str)
    if kind == "None":
        return parameter.optional
    if parameter.kind == "data":
        return True
    taken = {*_EXACT.get(parameter.kind, {parameter.kind}), *(_CONVERTED.get(parameter.kind, ()) if converts else ())}
    if not isinstance(kind, str):
        return parameter.is_list and kind <= taken | ({"None"} if parameter.kind == "Tensor" else set())
    if parameter.is_list and (parameter.kind == "Tensor" or not (parameter.length or converts)):
        return False
    return kind in taken


def _converter(parameter: Parameter, kind: Kind) -> Convert | None:
    if kind == "None" or parameter.kind == "placement":
        return None
    convert = _axis if parameter.name in _AXES and parameter.kind == "int" else _CONVERTERS[parameter.kind]
    if not parameter.is_list:
        return convert
    if isinstance(kind, str):
        return lambda value: [convert(value)] * (parameter.length or 1)
    return lambda values: list(map(convert, values))


def _for_adapter(signature: Signature, sources: Sequence[Source]) -> Plan:
    adapter = registry.find(signature.name, signature.overload)
    if adapter is None:
        raise NoAdapter("it has no adapter")
    wanted = inspect.signature(adapter.function).parameters
    kept = tuple(one for one in sources if one.parameter.kind != "placement" or one.parameter.name in wanted)
    by_name = tuple(one.parameter.keyword_only or one.parameter.kind == "placement" for one in kept)
    return Plan(signature, adapter, kept, by_name)


def as_handle(value: Any) -> Any:
    """A handle for a bare array or a symbolic tensor. A number stays a number, and None stays None."""
    if type(value) is Tensor or value is None:
        return value
    if kind_of(value) != "Tensor":
        return as_number(value)
    return value if isinstance(value, Tensor) else Tensor(value, frozen=_BARE)


def as_number(value: Any) -> Any:
    """A Python number or a symbolic scalar, also from a tensor of one element."""
    if type(value) is int or type(value) is float:
        return value
    if kind_of(value) == "Tensor":
        value = as_handle(value).value
        return F.item(value) if isinstance(value, Symbolic) else value.item()
    return value.item() if not isinstance(value, Symbolic) and isinstance(value, np.generic) else value


def _integer(value: Any) -> Any:
    value = as_number(value)
    return value + 0 if kind_of(value) == "bool" else value


def _real(value: Any) -> Any:
    value = as_number(value)
    return value if isinstance(value, Symbolic) else float(value)


def _axis(value: Any) -> int:
    return int(as_number(value))


def as_data(items: Any) -> Any:
    """Nested lists of numbers and tensors, with numbers or graph values in them."""
    kind = kind_of(items)
    if not isinstance(kind, str):
        return list(map(as_data, items))
    return as_handle(items).value if kind == "Tensor" else as_number(items)


_CONVERTERS: dict[str, Convert] = {
    "data": as_data,
    "Tensor": as_handle,
    "Scalar": as_number,
    "int": _integer,
    "float": _real,
    "bool": bool,
    "str": str,
    "dtype": dtypes.as_dtype,
}
