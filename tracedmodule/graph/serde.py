"""Saved state as plain data: the fields of every state, and the encoding of the values in them.

`__getstate__` gives one of these states. Arrays, modules and graphs stand in its `refs` list and are named by their
index there; a file replaces each of them by its place in a table. An Expr's state holds the operation, and its graph's
state the connections. So the many Exprs that do the same, as in a model's repeated layers, have one state in a file,
which is checked once. docs/format.md lists the tags of the encoding.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, TypedDict, TypeVar, get_args, get_origin

import numpy as np

from tracedmodule.errors import FormatError, VersionError
from tracedmodule.graph.pytree import MAX_NESTING, Packed, Slot, Token, slot
from tracedmodule.ops import dtypes
from tracedmodule.ops.types import MAX_INT_BITS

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
    examples: list[Any]  # [spec of (args, kwargs, result), the tensor for each slot]


STATES: tuple[type, ...] = (ExprState, ConstantState, GetAttrState, CallState, GraphState, ModuleState, RecordState)
S = TypeVar("S")

# Fields that only a model with some feature has. Each is named after its feature, which the record then requires.
FEATURE_FIELDS: dict[type, frozenset[str]] = {
    GraphState: frozenset({"state", "variant"}),
    ModuleState: frozenset({"state"}),
}

# For the names and types of each set of fields that has passed, of which a model has very few: the fields that are
# lists or dicts, with the type of their items or keys.
_SEEN: dict[tuple[object, ...], list[tuple[str, type]]] = {}
_MOST_SEEN = 1024


def _check_fields(cls: type, plain: dict[Any, Any]) -> list[tuple[str, type]]:
    fields: dict[str, Any] = cls.__annotations__
    if odd := (plain.keys() ^ fields.keys()) - FEATURE_FIELDS.get(cls, frozenset()):
        raise FormatError(f"a {cls.__name__} has missing or unknown fields: {sorted(map(str, odd))[:5]}")
    for name, declared in fields.items():
        allowed = get_args(declared) if isinstance(declared, UnionType) else [get_origin(declared) or declared]
        if declared is not Any and type(plain[name]) not in allowed:
            raise FormatError(f"the field {name!r} of a {cls.__name__} has the wrong type")
    items = [(name, get_args(declared)[0]) for name, declared in fields.items() if get_origin(declared) in (list, dict)]
    return [(name, item_type) for name, item_type in items if item_type is not Any]


def checked(cls: type[S], plain: object) -> S:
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


# Values

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_UNCHANGED = _PLAIN - {int}  # an int may be too large for msgpack
_TOO_DEEP = f"a value is nested deeper than the limit of {MAX_NESTING}"


def _checked_int(value: int) -> int:
    if value.bit_length() > MAX_INT_BITS:
        raise FormatError(f"an integer has more than the limit of {MAX_INT_BITS} bits")
    return value


def encode_each(values: Iterable[object], refs: list[Any] | None = None, depth: int = 0) -> list[Any]:
    return [value if type(value) in _UNCHANGED else encode(value, refs, depth) for value in values]


def encode_named(values: Mapping[str, object], refs: list[Any] | None = None) -> dict[str, Any]:
    return {name: value if type(value) in _UNCHANGED else encode(value, refs) for name, value in values.items()}


def encode(value: Any, refs: list[Any] | None = None, depth: int = 0) -> Any:
    """Plain data, in which every list starts with a tag. Any other object is added to `refs`, and named by index."""
    cls = type(value)
    if cls in _UNCHANGED or (cls is int and -(2**63) <= value < 2**63):
        return value
    if depth > MAX_NESTING:
        raise FormatError(_TOO_DEEP)
    if cls is Slot:
        return ["slot", value.number]
    if cls is int:
        return ["int", hex(_checked_int(value))]
    if cls is tuple or cls is list:
        return [cls.__name__, *encode_each(value, refs, depth + 1)]
    if cls is dict:
        return ["dict", *encode_each([part for pair in value.items() for part in pair], refs, depth + 1)]
    if cls is slice:
        return ["slice", *encode_each((value.start, value.stop, value.step), refs, depth + 1)]
    if cls is Packed:
        return [value.kind, value.name, encode(value.aux, None, depth + 1), *encode_each(value.items, refs, depth + 1)]
    if cls is Token:
        return ["token", value.text, value.exact]
    if cls is complex:
        return ["complex", value.real, value.imag]
    if value is ...:
        return ["ellipsis"]
    if isinstance(value, np.dtype) and dtypes.name_of(value) in dtypes.NAMES:
        return ["dtype", dtypes.name_of(value)]
    if isinstance(value, np.generic) and dtypes.name_of(value.dtype) in dtypes.NAMES:
        return ["scalar", dtypes.name_of(value.dtype), encode(value.item(), None, depth + 1)]
    if refs is None:
        raise FormatError(f"a {cls.__qualname__} cannot be stored in a graph")
    refs.append(value)
    return ["ref", len(refs) - 1]


def decode_each(items: Iterable[object], refs: Sequence[object] = (), depth: int = 0) -> tuple[Any, ...]:
    values = []
    for item in items:
        values.append(item if type(item) in _PLAIN else decode(item, refs, depth))
    return tuple(values)


def decode_named(items: dict[str, Any], refs: Sequence[object] = ()) -> dict[str, Any]:
    values = items.copy()
    for name, item in items.items():
        if type(item) not in _PLAIN:
            values[name] = decode(item, refs)
    return values


def decode(data: object, refs: Sequence[object] = (), depth: int = 0) -> Any:
    """The inverse of `encode`. Data that `encode` could not have made is a `FormatError`."""
    if type(data) is list and data:
        if depth > MAX_NESTING:
            raise FormatError(_TOO_DEEP)
        tag, last = data[0], data[-1]
        if tag == "slot" and len(data) == 2 and type(last) is int and last >= 0:
            return slot(last)
        if tag == "tuple":
            return decode_each(data[1:], refs, depth + 1)
        if tag == "ref" and len(data) == 2 and type(last) is int and 0 <= last < len(refs):
            return refs[last]
        if type(tag) is str:
            return _decode_tagged(tag, list(decode_each(data[1:], refs, depth + 1)))
    elif type(data) in _PLAIN:
        return data
    raise FormatError("a value is not in the format's encoding")


def _decode_tagged(tag: str, items: list[Any]) -> Any:
    match tag, items:
        case "dtype", [str(name)] if name in dtypes.NAMES:
            return dtypes.from_name(name)
        case "list", _:
            return items
        case "dict", _ if len(items) % 2 == 0:
            return dict(zip(items[::2], items[1::2], strict=True))
        case "slice", [start, stop, step]:
            return slice(start, stop, step)
        case "registered", [str(name), aux, *rest]:
            return Packed(tag, name, aux, tuple(rest))
        case "namedtuple" | "record", [str(name), (tuple(fields), tuple(absent)), *rest] if all(
            type(field) is str for field in fields + absent
        ) and len(set(fields)) == len(fields) == len(rest):
            return Packed(tag, name, (fields, absent), tuple(rest))
        case "token", [str(text), bool(exact)]:
            return Token(text, exact)
        case "complex", [float(real), float(imag)]:
            return complex(real, imag)
        case "int", [str(digits)]:
            return _checked_int(int(digits, 16))
        case "ellipsis", []:
            return ...
        case "scalar", [str(name), int() | float() | complex() as number] if name in dtypes.NAMES:
            return dtypes.from_name(name).type(number)
    raise FormatError(f"a value tagged {tag[:40]!r} is not in the format's encoding")
