"""The fields of every state. `__getstate__` gives one of these as a dict of plain data.

A state names a Node by its id. Arrays, modules and graphs stand in its `refs` list and are named by their index
there; a file replaces each of them by its place in a table.
"""

from __future__ import annotations

from typing import Any, TypeVar

import attrs

from tracedmodule.errors import FormatError, VersionError

STATE_VERSION = 1  # states change together, with the format


@attrs.define(eq=False, repr=False, kw_only=True)
class State:
    version: int = STATE_VERSION


@attrs.define(eq=False, repr=False, kw_only=True)
class ExprState(State):
    kind: str  # the class's name
    id: int
    inputs: list[int]
    outputs: list[Any]  # [id, name, dtype or "int", "float", "bool", "module", shape or None, example or None]
    file: str | None
    line: int
    kept: bool


@attrs.define(eq=False, repr=False, kw_only=True)
class ConstantState(ExprState):
    refs: list[Any]


@attrs.define(eq=False, repr=False, kw_only=True)
class GetAttrState(ExprState):
    name: str


@attrs.define(eq=False, repr=False, kw_only=True)
class CallState(ExprState):
    target: str  # "op", "function" or "module"
    name: str | None  # of the op or function
    target_version: int | None
    method: str | None
    graph: int | None  # which of a traced module's graphs is called
    args: list[Any]  # empty for an op, whose arguments all go by name
    kwargs: dict[str, Any]
    result: Any


@attrs.define(eq=False, repr=False, kw_only=True)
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


@attrs.define(eq=False, repr=False, kw_only=True)
class ModuleState(State):
    category: str  # "traced", "layer" or "user"; "plain" never reaches a file
    name: str
    type_version: int
    members: dict[str, Any]
    roles: dict[str, Any]  # name: [role, requires_grad], where these are not the defaults
    graphs: list[int]
    refs: list[Any]


@attrs.define(eq=False, repr=False, kw_only=True)
class RecordState(State):
    requires: list[str]
    extra: dict[Any, Any]
    tensors: list[Any]  # [key, dtype, shape]
    graphs: list[Any]
    modules: list[Any]  # each after all that it refers to, so the last is the model
    examples: list[Any]  # [template of (args, kwargs, result), the tensor for each slot]


STATES = (ExprState, ConstantState, GetAttrState, CallState, GraphState, ModuleState, RecordState)
S = TypeVar("S", bound=State)
_TYPES = {"int": int, "str": str, "bool": bool, "list": list, "dict": dict, "None": type(None)}
_ITEM_TYPES = {"list[int]": int, "list[str]": str, "dict[str, Any]": str}


def _outer_types(annotation: Any) -> tuple[type, ...]:
    return () if annotation == "Any" else tuple(_TYPES[part.partition("[")[0]] for part in annotation.split(" | "))


# For each field of each state: the types that it may have (none for any), and the type of its items or keys.
_FIELDS: dict[type, dict[str, tuple[tuple[type, ...], type | None]]] = {
    cls: {field.name: (_outer_types(field.type), _ITEM_TYPES.get(field.type)) for field in attrs.fields(cls)}
    for cls in STATES
}
_ITEMS = {cls: [(name, item) for name, (_, item) in fields.items() if item] for cls, fields in _FIELDS.items()}
_SEEN_FORMS: set[tuple[Any, ...]] = set()  # the names and types of fields that have passed; a model has very few


def as_plain(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in _FIELDS[type(state)]}


def _check_fields(cls: type, plain: Any) -> None:
    fields = _FIELDS[cls]
    if type(plain) is not dict or plain.keys() != fields.keys():
        odd = sorted(map(str, plain.keys() ^ fields.keys()))[:5] if type(plain) is dict else "all"
        raise FormatError(f"a {cls.__name__} has missing or unknown fields: {odd}")
    for name, (allowed, _) in fields.items():
        if allowed and type(plain[name]) not in allowed:
            raise FormatError(f"the field {name!r} of a {cls.__name__} has the wrong type")


def from_plain(cls: type[S], plain: Any) -> S:
    """Check plain data against a state's fields."""
    form = (cls, *plain, *map(type, plain.values())) if type(plain) is dict else None
    if form not in _SEEN_FORMS:
        _check_fields(cls, plain)
        if form and len(_SEEN_FORMS) < 1024:
            _SEEN_FORMS.add(form)
    for name, item_type in _ITEMS[cls]:
        for item in plain[name]:
            if type(item) is not item_type:
                raise FormatError(f"an item in the field {name!r} of a {cls.__name__} has the wrong type")
    if plain["version"] != STATE_VERSION:
        raise VersionError(f"a {cls.__name__} has version {plain['version']}, and this release reads {STATE_VERSION}")
    return cls(**plain)
