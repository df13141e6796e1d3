"""The containers of a program's arguments and results, from torch's description of a pytree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tracedmodule.compat.allowance import malformed
from tracedmodule.compat.torch.exported import schema
from tracedmodule.compat.torch.exported.schema import Json, typed
from tracedmodule.graph.pytree import ATOMS, MAX_NESTING
from tracedmodule.graph.results import Record, named_tuple

_LISTS = ("builtins.list", "collections.deque", "torch.fx.immutable_collections.immutable_list")
_DICTS = ("builtins.dict", "collections.OrderedDict", "torch.fx.immutable_collections.immutable_dict")
_END = object()


def unflatten(spec: str, leaves: Sequence[object], named_tuples: Json) -> Any:
    """The value that has these leaves. A class of the model's own becomes a `Record`, or a tuple if it has no keys."""
    remaining = iter(leaves)
    value = _build(schema.parse(spec)[1], remaining, named_tuples, 0)
    if next(remaining, _END) is not _END:
        raise malformed("the graph has more inputs or outputs than its signature")
    return value


def _build(spec: Json, leaves: Iterator[object], named_tuples: Json, depth: int) -> Any:
    if depth >= MAX_NESTING:
        raise malformed(f"an argument or result is nested deeper than the limit of {MAX_NESTING}")
    if spec["type"] is None:
        leaf = next(leaves, _END)
        if leaf is _END:
            raise malformed("the graph has fewer inputs or outputs than its signature")
        return leaf
    kind, context = typed(spec["type"], str), spec["context"]
    items = [_build(child, leaves, named_tuples, depth + 1) for child in spec["children_spec"]]
    if kind in _LISTS:
        return items
    if kind in _DICTS:
        return _mapping(schema.parse(context), items)
    if kind == "collections.defaultdict":
        return _mapping(context["dict_context"], items)
    if kind == "collections.namedtuple" and context in named_tuples:
        fields = _mapping(named_tuples[context]["field_names"], items)
        return named_tuple(context.rpartition(".")[2], tuple(typed(field, str) for field in fields), items)
    return _of_own_class(kind.rpartition(".")[2], context, items)


def _mapping(keys: Json, items: list[Any]) -> dict[Any, Any]:
    if not all(type(key) in ATOMS for key in keys) or len(set(keys)) != len(keys):
        raise malformed("a dict among the arguments or results has a strange key")
    return dict(zip(keys, items, strict=True))


def _are_names(values: object) -> bool:
    return type(values) is list and all(type(value) is str for value in values)


def _of_own_class(name: str, context: Json, items: list[Any]) -> Any:
    match schema.parse(context) if type(context) is str and context.startswith("[") else context:
        case [list(present), list(absent)] if _are_names(present + absent) and len(present) == len(items):
            return Record(_mapping(present, items), name, absent)  # a dataclass
        case list(keys) if keys and _are_names(keys) and len(keys) == len(items):
            return Record(_mapping(keys, items), name)  # such as transformers' ModelOutput
    return tuple(items)
