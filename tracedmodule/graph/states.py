"""The fields of every state. `__getstate__` gives one of these, a dict of plain data.

Arrays, modules and graphs stand in a state's `refs` list and are named by their index there; a file replaces each of
them by its place in a table. An Expr's state says what it does, and its graph's state where it stands. So the many
Exprs that do the same, as in a model's repeated layers, have one state in a file, which is checked once.
"""

from types import UnionType
from typing import Any, TypedDict, TypeVar, get_args, get_origin

from tracedmodule.errors import FormatError, VersionError

STATE_VERSION = 1  # states change together, with the format


class ExprState(TypedDict):
    version: int
    kind: str  # the class's name
    inputs: int  # how many
    outputs: list[Any]  # [dtype or "int", "float", "bool", "module", shape or None, example or None]
    file: str | None
    line: int
    kept: bool


class ConstantState(ExprState):
    refs: list[Any]


class GetAttrState(ExprState):
    name: str


class CallState(ExprState):
    target: str  # "op", "function" or "module"
    name: str | None  # of the op or function
    target_version: int | None
    method: str | None
    graph: int | None  # which of a traced module's graphs is called
    args: list[Any]  # empty for an op, whose arguments all go by name
    kwargs: dict[str, Any]
    result: Any


class GraphState(TypedDict):
    version: int
    method: str
    qualname: str
    positional: list[str]
    arguments: dict[str, Any]
    defaults: dict[str, Any]
    result: Any
    ordered: bool
    refusal: str | None
    notes: list[str]
    exprs: list[Any]  # the state of each Input, then of the other Exprs in run order; in a file, its index
    expr_ids: list[int]
    node_ids: list[int]  # of all the Exprs' outputs, in that order; a Node's place is its index here
    node_names: list[str]
    operands: list[int]  # the places of all the Exprs' inputs, in that order
    outputs: list[int]  # places


class ModuleState(TypedDict):
    version: int
    category: str  # "traced", "layer" or "user"; "plain" never reaches a file
    name: str
    type_version: int
    members: dict[str, Any]
    roles: dict[str, Any]  # name: [role, requires_grad], where these are not the defaults
    graphs: list[int]
    refs: list[Any]


class RecordState(TypedDict):
    version: int
    requires: list[str]
    extra: dict[Any, Any]
    tensors: list[Any]  # [key, dtype, shape]
    exprs: list[Any]
    graphs: list[Any]
    modules: list[Any]  # each after all that it refers to, so the last is the model
    examples: list[Any]  # [template of (args, kwargs, result), the tensor for each slot]


STATES: tuple[type, ...] = (ExprState, ConstantState, GetAttrState, CallState, GraphState, ModuleState, RecordState)
S = TypeVar("S")

# For the names and types of each set of fields that has passed, of which a model has very few: the fields that are
# lists or dicts, with the type of their items or keys.
_SEEN: dict[tuple[Any, ...], list[tuple[str, type]]] = {}
_MOST_SEEN = 1024


def _check_fields(cls: type, plain: dict[Any, Any]) -> list[tuple[str, type]]:
    fields: dict[str, Any] = cls.__annotations__
    if odd := plain.keys() ^ fields.keys():
        raise FormatError(f"a {cls.__name__} has missing or unknown fields: {sorted(map(str, odd))[:5]}")
    for name, declared in fields.items():
        allowed = get_args(declared) if isinstance(declared, UnionType) else [get_origin(declared) or declared]
        if declared is not Any and type(plain[name]) not in allowed:
            raise FormatError(f"the field {name!r} of a {cls.__name__} has the wrong type")
    items = [(name, get_args(declared)[0]) for name, declared in fields.items() if get_origin(declared) in (list, dict)]
    return [(name, item_type) for name, item_type in items if item_type is not Any]


def checked(cls: type[S], plain: Any) -> S:
    """`plain` itself, if it has exactly the fields of this state, with their types, and today's version."""
    if type(plain) is not dict:
        raise FormatError(f"a {cls.__name__} is not a map")
    form = (cls, *plain, *map(type, plain.values()))
    containers = _SEEN.get(form)
    if containers is None:
        containers = _check_fields(cls, plain)
        if len(_SEEN) < _MOST_SEEN:
            _SEEN[form] = containers
    for name, item_type in containers:
        for item in plain[name]:
            if type(item) is not item_type:
                raise FormatError(f"an item in the field {name!r} of a {cls.__name__} has the wrong type")
    if plain["version"] != STATE_VERSION:
        raise VersionError(f"a {cls.__name__} has version {plain['version']}, and this release reads {STATE_VERSION}")
    return plain  # type: ignore[return-value]
