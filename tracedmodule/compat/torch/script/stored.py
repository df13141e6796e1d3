"""TorchScript's values as plain data, which is how a module keeps its attributes and describes its state.

None, a number and a string stand for themselves. Anything else is a list that starts with a tag.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from tracedmodule.aten import Unsupported
from tracedmodule.aten.script import strings
from tracedmodule.aten.script.evaluator import Evaluator
from tracedmodule.aten.script.values import Device, Dict, EnumMember, Fields, Instance, List, PendingText, ScriptValue

Stored: TypeAlias = Any
ATOMS = (type(None), bool, int, float, complex, str)


class Description(NamedTuple):
    """What the archive says of one module, besides its weights and children.

    With `is_pending`, some `__setstate__` has yet to run. The module's own takes the attribute `SAVED_STATE`.
    """

    class_name: str
    attributes: dict[str, Stored]
    is_pending: bool = False


SAVED_STATE = "saved_state"


def encode(value: ScriptValue, leaf: Callable[[ScriptValue], Stored | None]) -> Stored:
    """`leaf` is asked first for each value. It has to answer for every tensor and every symbolic value."""
    if (answer := leaf(value)) is not None:
        return answer
    if type(value) in ATOMS:
        return value
    match value:
        case PendingText():
            return strings.text_of(value)
        case Device():
            return ["device", value.name]
        case EnumMember():
            return ["enum", value.class_name, value.value]
        case Fields():
            return ["fields", value.script_class.name, [encode(item, leaf) for item in value]]
        case tuple():
            return ["tuple", [encode(item, leaf) for item in value]]
        case List():
            return ["list", [encode(item, leaf) for item in value.items()]]
        case Dict():
            return ["dict", [[key, encode(item, leaf)] for key, item in value.entries.items()]]
    if type(value) is not Instance:
        raise Unsupported(f"an attribute cannot keep a {type(value).__name__} from one call to the next")
    name = value.script_class and value.script_class.name
    return ["object", name, {key: encode(item, leaf) for key, item in value.entries.items()}]


def decode(stored: Stored, script: Evaluator, leaf: Callable[[list[Any]], ScriptValue]) -> ScriptValue:
    """`leaf` gets the lists whose tags are not known here."""

    def inner(part: Stored) -> ScriptValue:
        return decode(part, script, leaf)

    match stored:
        case ["device", name]:
            return Device(name)
        case ["enum", name, value]:
            return EnumMember(name, value)
        case ["fields", name, items]:
            return Fields.of(script.code.class_named(name), map(inner, items))
        case ["tuple", items]:
            return tuple(map(inner, items))
        case ["list", items]:
            return List(map(inner, items))
        case ["dict", pairs]:
            return Dict((key, inner(item)) for key, item in pairs)
        case ["object", name, entries]:
            return Instance(name and script.code.class_named(name), {key: inner(item) for key, item in entries.items()})
        case ["pending", name, state]:
            made = Instance(script.code.class_named(name))
            script.call(script.code.class_named(name).methods["__setstate__"], [made, inner(state)], {})
            return made
        case list():
            return leaf(stored)
    return stored


def for_user(stored: Stored, members: dict[str, Any]) -> Any:
    """An attribute as Python's own containers. An object is a dict of its attributes."""
    match stored:
        case ["tensor", name]:
            return members[name]
        case ["tuple", items] | ["fields", _, items]:
            return tuple(for_user(item, members) for item in items)
        case ["list", items]:
            return [for_user(item, members) for item in items]
        case ["dict", pairs]:
            return {key: for_user(item, members) for key, item in pairs}
        case ["object", _, entries]:
            return {key: for_user(item, members) for key, item in entries.items()}
        case [*_, last]:
            return for_user(last, members)
    return stored
