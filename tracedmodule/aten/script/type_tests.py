"""`isinstance`, which TorchScript keeps for values of the types `Any`, `Optional` and `Union`."""

from __future__ import annotations

import ast

from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.script.source import type_parts
from tracedmodule.aten.script.values import (
    Device,
    Dict,
    EnumMember,
    Fields,
    Instance,
    List,
    NestedTensor,
    PendingText,
    ScriptValue,
    number_kind,
)
from tracedmodule.aten.tensor import Tensor

_NUMBERS: dict[str, list[type]] = {kind.__name__: [kind] for kind in (bool, int, float, complex)}
_NUMBERS["number"] = [int, float, complex]
_CLASSES: dict[str, type | tuple[type, ...]] = {
    "Tensor": (Tensor, NestedTensor),
    "str": (str, PendingText),
    "Device": Device,
    "NoneType": type(None),
    "list": List,
    "tuple": tuple,
    "dict": Dict,
    "Any": object,
}


def is_instance(value: ScriptValue, annotation: ast.expr) -> bool:
    if isinstance(annotation, ast.Tuple):
        return any(is_instance(value, one) for one in annotation.elts)
    name, arguments = type_parts(annotation)
    if name in _NUMBERS:
        return number_kind(value) in _NUMBERS[name]
    if name in _CLASSES:
        return isinstance(value, _CLASSES[name])
    if name in ("Optional", "Union"):
        return (name == "Optional" and value is None) or any(is_instance(value, one) for one in arguments)
    if name == "Tuple":
        return isinstance(value, tuple) and len(value) == len(arguments) and all(map(is_instance, value, arguments))
    if name == "List":
        return isinstance(value, List) and _are_all(value.items(), arguments[0])
    if name == "Dict":
        entries = value.entries if isinstance(value, Dict) else None
        return (
            entries is not None and _are_all([*entries], arguments[0]) and _are_all([*entries.values()], arguments[1])
        )
    if isinstance(value, Instance | Fields):
        return value.script_class is not None and value.script_class.name == name
    return isinstance(value, EnumMember) and value.class_name == name


def _are_all(items: list[ScriptValue], annotation: ast.expr) -> bool:
    if not items:
        raise Unsupported("the code tests the type of the items of an empty container")
    return all(is_instance(item, annotation) for item in items)
