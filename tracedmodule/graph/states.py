"""The fields of every state. `__getstate__` gives one of these as a dict of plain data.

A state names a Node by its id. Arrays, modules and graphs stand in its `refs` list and are named by their index
there; a file replaces each of them by its place in a table.
"""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar

import attrs

from tracedmodule.errors import FormatError, VersionError

STATE_VERSION = 1  # states change together, with the format

_state = attrs.define(eq=False, repr=False, kw_only=True, on_setattr=attrs.setters.NO_OP)


@_state
class State:
    version: int = STATE_VERSION


@_state
class ExprState(State):
    kind: str  # the class's name
    id: int
    inputs: list[int]
    outputs: list[Any]  # [id, name, dtype or "int", "float", "bool", "module", shape or None, example or None]
    file: str | None
    line: int
    kept: bool


@_state
class ConstantState(ExprState):
    refs: list[Any]


@_state
class GetAttrState(ExprState):
    name: str


@_state
class CallState(ExprState):
    target: str  # "op", "function" or "module"
    name: str | None  # of the op or function
    target_version: int | None
    method: str | None
    graph: int | None  # which of a traced module's graphs is called
    args: list[Any]  # empty for an op, whose arguments all go by name
    kwargs: dict[str, Any]
    result: Any


@_state
class GraphState(State):
    method: str
    qualname: str
    positional: list[str]
    arguments: dict[str, Any]
    defaults: dict[str, Any]
    result: Any
    ordered: bool
    refusal: str | None
    notes: list[str]
    inputs: list[Any]
    exprs: list[Any]
    outputs: list[int]


@_state
class ModuleState(State):
    category: str  # "traced", "layer" or "user"; "plain" never reaches a file
    name: str
    type_version: int
    members: dict[str, Any]
    roles: dict[str, Any]  # name: [role, requires_grad], where these are not the defaults
    graphs: list[int]
    refs: list[Any]


STATES = (ExprState, ConstantState, GetAttrState, CallState, GraphState, ModuleState)
S = TypeVar("S", bound=State)
_TYPES = {"int": int, "str": str, "bool": bool, "list": list, "dict": dict, "None": type(None)}
_ITEM_TYPES = {"list[int]": int, "list[str]": str, "dict[str, Any]": str}


@cache
def _fields(cls: type) -> dict[str, tuple[tuple[type, ...], type | None]]:
    """For each field, the types that it may have (none for any), and the type of its items or keys."""

    def outer(text: str) -> tuple[type, ...]:
        return () if text == "Any" else tuple(_TYPES[part.partition("[")[0]] for part in text.split(" | "))

    return {field.name: (outer(field.type), _ITEM_TYPES.get(field.type)) for field in attrs.fields(cls)}


def as_plain(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in _fields(type(state))}


def from_plain(cls: type[S], plain: Any) -> S:
    """Check plain data against a state's fields."""
    fields = _fields(cls)
    if type(plain) is not dict or plain.keys() != fields.keys():
        odd = sorted(map(str, plain.keys() ^ fields.keys()))[:5] if type(plain) is dict else "all"
        raise FormatError(f"a {cls.__name__} has missing or unknown fields: {odd}")
    for name, (allowed, item_type) in fields.items():
        value = plain[name]
        if allowed and (type(value) not in allowed or (item_type and value and set(map(type, value)) != {item_type})):
            raise FormatError(f"the field {name!r} of a {cls.__name__} has the wrong type")
    if plain["version"] != STATE_VERSION:
        raise VersionError(f"a {cls.__name__} has version {plain['version']}, and this release reads {STATE_VERSION}")
    return cls(**plain)
