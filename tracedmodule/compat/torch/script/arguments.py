"""A caller's arguments as a method's annotations want them, and TorchScript's values as pytrees."""

from __future__ import annotations

import ast
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten import Tensor, Unsupported
from tracedmodule.aten.script import strings
from tracedmodule.aten.script.source import Code, Function, ScriptClass, type_parts
from tracedmodule.aten.script.values import Device, Dict, EnumMember, Fields, List, PendingText, ScriptValue
from tracedmodule.errors import GuardError, OpError
from tracedmodule.graph import pytree
from tracedmodule.graph.results import named_tuple
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.types import Symbolic

_NUMBERS = {"int": (numbers.Integral, int), "float": (numbers.Real, float), "bool": (numbers.Integral, bool)}


class Parameters:
    """Those of one method, after `self`."""

    def __init__(self, code: Code, method: Function, title: str) -> None:
        self._code, self._title = code, title
        self.annotations = {parameter.arg: parameter.annotation for parameter in method.parameters[1:]}
        self._required = self.annotations.keys() - method.defaults.keys()

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """The given arguments by name, in the method's order. Raises `GuardError`."""
        given = dict(zip(self.annotations, args, strict=False)) | dict(kwargs)
        if len(given) != len(args) + len(kwargs) or not self._required <= given.keys() <= self.annotations.keys():
            raise GuardError(
                f"{self._title} takes {list(self.annotations)}, and was given {len(args)} arguments by position"
                + (f" and {list(kwargs)} by name" if kwargs else "")
            )
        return {
            name: self._checked(given[name], wanted, name) for name, wanted in self.annotations.items() if name in given
        }

    def _checked(self, value: Any, annotation: ast.expr | None, path: str) -> Any:
        kind, inner = type_parts(annotation)
        if kind in ("Any", "Union", "number"):
            return self._by_value(value, path)
        if kind == "Optional" and inner:
            return None if value is None else self._checked(value, inner[0], path)
        if kind == "Tensor" and hasattr(value, "__array__"):
            return _array(value, path)
        if kind in _NUMBERS:
            number = value.item() if getattr(value, "ndim", None) == 0 else value
            if isinstance(number, _NUMBERS[kind][0]):
                return _NUMBERS[kind][1](number)
        if (kind == "str" and isinstance(value, str)) or (kind == "Device" and value is not None):
            return str(value)
        if kind == "NoneType" and value is None:
            return None
        if kind == "Dict" and isinstance(value, Mapping) and inner:
            return {key: self._checked(item, inner[-1], f"{path}[{key!r}]") for key, item in value.items()}
        if isinstance(named := self._code.find(kind), ScriptClass) and named.base == "NamedTuple":
            kind, inner = "Tuple", list(named.annotations.values())
        if kind in ("List", "Tuple") and isinstance(value, list | tuple):
            wanted = inner[:1] * len(value) if kind == "List" else inner
            if len(wanted) == len(value):
                items = [self._checked(*pair, f"{path}[{n}]") for n, pair in enumerate(zip(value, wanted, strict=True))]
                return items if kind == "List" else tuple(items)
        raise GuardError(f"{self._title}: {path} is {pytree.describe(value)}, and must be of the type {kind}")

    def _by_value(self, value: Any, path: str) -> Any:
        spec, leaves = pytree.flatten(value, lambda part: hasattr(part, "__array__"))
        return pytree.fill(spec, [_array(leaf, path) for leaf in leaves])


def _array(value: Any, path: str) -> Any:
    try:
        return as_tensor(np.asarray(from_torch(value)))
    except OpError as error:
        raise GuardError(f"{path}: {error}") from None


def from_pytree(value: Any) -> ScriptValue:
    """A pytree whose leaves are TorchScript's values already."""
    if isinstance(value, list):
        return List(map(from_pytree, value))
    if isinstance(value, tuple):
        return tuple(map(from_pytree, value))
    return Dict((key, from_pytree(item)) for key, item in value.items()) if isinstance(value, dict) else value


def to_pytree(value: ScriptValue, leaf: Callable[[Any], Any], *, opaque: bool = False) -> Any:
    """`leaf` gets each tensor and symbolic number.

    With `opaque`, whatever a pytree cannot hold, or only under a guard, becomes a `Token`.
    """
    if isinstance(value, (Tensor, Symbolic)):
        return leaf(value)
    inner = functools.partial(to_pytree, leaf=leaf, opaque=opaque)
    if type(value) in pytree.ATOMS:
        return value
    if isinstance(value, Fields):
        return named_tuple(value.script_class.short_name, tuple(value.script_class.annotations), map(inner, value))
    if isinstance(value, tuple):
        return tuple(map(inner, value))
    if isinstance(value, Dict) and all(type(key) in pytree.ATOMS for key in value.entries):
        return {key: inner(item) for key, item in value.entries.items()}
    if isinstance(value, List) and not (opaque and value.known is None):
        return list(map(inner, value.items()))
    if opaque:
        return pytree.Token(f"<{type(value).__name__}>", False)
    if isinstance(value, PendingText | Device):
        return strings.text_of(value)
    if isinstance(value, EnumMember):
        return value.value
    raise Unsupported("it returns an object, and a result can have only tensors, numbers, strings and containers")
