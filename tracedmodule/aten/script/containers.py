"""TorchScript's ops on lists, tuples and dicts."""

from __future__ import annotations

import functools

from tracedmodule.aten.calling import call
from tracedmodule.aten.dtypes import cast
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.script.limits import MAX_STEPS
from tracedmodule.aten.script.numbers import Operation, all_of, any_of, to_bool
from tracedmodule.aten.script.values import (
    NUMBER_DTYPES,
    Dict,
    List,
    Raised,
    ScriptValue,
    as_row,
    concrete,
    items_of,
    number_kind,
)
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops.sizes import compute
from tracedmodule.ops.types import Symbolic

# The ops that change their first argument.
WRITING = frozenset(
    "append extend insert pop remove clear reverse sort add_ mul_ _set_item Delete update setdefault popitem".split()  # noqa: SIM905
)
_ON_ONE_ITEM = frozenset("len append extend add_ insert pop _set_item Delete get setdefault __is__ __isnot__".split())  # noqa: SIM905


def walked_by(name: str, args: list[ScriptValue]) -> list[ScriptValue]:
    """The arguments that an op may go through, item by item. That leaves out a container of which it needs one item."""
    if not args or not isinstance(args[0], List | Dict):
        return args
    is_lookup = name == "__getitem__" and not isinstance(args[-1], Symbolic)
    return args[1:] if is_lookup or name in _ON_ONE_ITEM or (name == "__contains__" and type(args[0]) is Dict) else args


def equal(a: ScriptValue, b: ScriptValue) -> ScriptValue:
    """`a == b` as one bool, which may be symbolic."""
    if a is b and number_kind(a) is not float:
        return True
    if number_kind(a) and number_kind(b):
        return compute("eq", a, b)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return to_bool(call("eq", (a, b)))
    if isinstance(a, List | tuple) and isinstance(b, List | tuple):
        left, right = items_of(a), items_of(b)
        return len(left) == len(right) and all_of(map(equal, left, right))
    if isinstance(a, Dict) and isinstance(b, Dict):
        same_keys = a.entries.keys() == b.entries.keys()
        return same_keys and all_of(equal(item, b.entries[key]) for key, item in a.entries.items())
    return type(a) is type(b) and bool(a == b)


def _item(sequence: List | tuple[ScriptValue, ...], index: ScriptValue) -> ScriptValue:
    if isinstance(sequence, List) and sequence.known is None:
        return sequence.row(index)
    items = items_of(sequence)
    kinds = {number_kind(item) for item in items} if isinstance(index, Symbolic) else set()
    if kinds in ({int}, {float}, {bool}):
        return F.item(F.select(F.stack([as_row(item) for item in items]), 0, index))
    return items[_position(items, index)]


def _position(items: list[ScriptValue], index: ScriptValue) -> int:
    position: int = concrete(index)
    if not -len(items) <= position < len(items):
        raise Raised("list index out of range")
    return position


def _set_item(target: List, index: ScriptValue, item: ScriptValue) -> List:
    items = target.editable()
    items[_position(items, index)] = item
    return target


def _append(target: List, item: ScriptValue) -> List:
    if target.known is not None:
        target.known.append(item)
        return target
    row = as_row(item)
    if (row.dtype, row.ndim + 1) != (target.stacked.dtype, target.stacked.ndim):
        target.editable().append(item)
    else:
        target.stacked = F.concatenate([target.stacked, F.expand_dims(row, 0)], 0)
    return target


def _extend(target: List, more: List) -> List:
    for item in list(more.items()):
        _append(target, item)
    return target


def _clear(target: List) -> None:
    target.known = []


def _copy(source: List) -> List:
    return List.of_rows(source.stacked, source.kind) if source.known is None else _like(source, source.known)


def _like(source: List, items: list[ScriptValue]) -> List:
    made = List(items)
    made.kind = source.kind
    return made


def _pop(target: List, index: ScriptValue = -1) -> ScriptValue:
    if target.known is None and type(index) is int and index in (0, -1):
        item = target.row(index)
        target.stacked = F.slice(target.stacked, 0, *((None, -1) if index else (1, None)))
        return item
    items = target.editable()
    return items.pop(_position(items, index))


def _slice(source: ScriptValue, start: ScriptValue = None, stop: ScriptValue = None, step: ScriptValue = 1) -> List:
    if source.known is None:
        return List.of_rows(F.slice(source.stacked, 0, start, stop, concrete(step)), source.kind)
    return _like(source, source.known[concrete(start) : concrete(stop) : concrete(step)])


def _reverse(target: List) -> None:
    if target.known is None:
        target.stacked = F.slice(target.stacked, 0, None, None, -1)
    else:
        target.known.reverse()


def _repeated(source: List, times: ScriptValue) -> List:
    items, count = source.items(), concrete(times)
    if len(items) * count > MAX_STEPS:
        raise Unsupported(f"a list is longer than the limit of {MAX_STEPS:,}")
    return List(items * count)


def _repeat(target: List, times: ScriptValue) -> List:
    target.known = _repeated(target, times).known
    return target


def _index(source: List, item: ScriptValue) -> int:
    for position, other in enumerate(source.items()):
        if concrete(equal(other, item)):
            return position
    raise Raised("the item is not in the list")


def _sort_key(item: ScriptValue) -> ScriptValue:
    return tuple(map(_sort_key, item)) if isinstance(item, tuple) else concrete(item)


def _sum(source: List) -> ScriptValue:
    start = 0.0 if source.kind_of_numbers() is float else 0
    if source.known is None:
        return F.item(F.sum(cast(source.stacked, NUMBER_DTYPES[type(start)])))
    return functools.reduce(functools.partial(compute, "add"), source.known, start)


def _folded(function: str) -> Operation:
    def operation(source: List, other: List | None = None) -> ScriptValue:
        if other is not None:
            return {"min": min, "max": max}[function](source, other, key=lambda one: _sort_key(tuple(one.items())))
        if source.known is None:
            return F.item(getattr(F, function)(source.stacked))
        items = source.known
        if not items:
            raise Raised(f"{function}() of an empty list")
        return functools.reduce(functools.partial(compute, function), items)

    return operation


def _length(sequence: List | tuple[ScriptValue, ...]) -> ScriptValue:
    return sequence.length() if isinstance(sequence, List) else len(sequence)


SEQUENCE_OPS: dict[str, Operation] = {
    "len": _length,
    "list": _copy,
    "copy": _copy,
    "Size": lambda sizes: sizes,
    "append": _append,
    "extend": _extend,
    "add_": _extend,
    "add": lambda a, b: _extend(_copy(a), b),
    "mul": _repeated,
    "mul_": _repeat,
    "insert": lambda target, index, item: target.editable().insert(concrete(index), item),
    "pop": _pop,
    "Delete": _pop,
    "remove": lambda target, item: _pop(target, _index(target, item)),
    "clear": _clear,
    "reverse": _reverse,
    "sort": lambda target, reverse=False: target.editable().sort(key=_sort_key, reverse=concrete(reverse)),
    "sorted": lambda source: List(sorted(source.items(), key=_sort_key)),
    "slice": _slice,
    "index": _index,
    "count": lambda source, item: sum(concrete(equal(other, item)) for other in source.items()),
    "all": lambda source: all_of(map(to_bool, source.items())),
    "any": lambda source: any_of(map(to_bool, source.items())),
    "min": _folded("min"),
    "max": _folded("max"),
    "sum": _sum,
    "dict": lambda pairs: Dict((concrete(key), item) for key, item in pairs.items()),
    "_set_item": _set_item,
    "__getitem__": _item,
    "__contains__": lambda source, item: any_of([equal(other, item) for other in items_of(source)]),
}


def _entry(source: Dict, key: ScriptValue) -> ScriptValue:
    key = concrete(key)
    if key not in source.entries:
        raise Raised(f"KeyError: {key!r}")
    return source.entries[key]


def _pop_entry(target: Dict, key: ScriptValue, *default: ScriptValue) -> ScriptValue:
    return target.entries.pop(concrete(key), *(default or [_entry(target, key)]))


def _pop_first_entry(target: Dict) -> tuple[ScriptValue, ScriptValue]:
    """Python's `popitem` takes the last one."""
    if not target.entries:
        raise Raised("popitem() of an empty dict")
    key = next(iter(target.entries))
    return key, target.entries.pop(key)


DICT_OPS: dict[str, Operation] = {
    "len": lambda source: len(source.entries),
    "keys": lambda source: List(source.entries),
    "values": lambda source: List(source.entries.values()),
    "items": lambda source: List(source.entries.items()),
    "get": lambda source, key, default=None: source.entries.get(concrete(key), default),
    "copy": lambda source: Dict(source.entries.items()),
    "dict": lambda source: Dict(source.entries.items()),
    "update": lambda target, more: target.entries.update(more.entries),
    "setdefault": lambda target, key, default: target.entries.setdefault(concrete(key), default),
    "pop": _pop_entry,
    "popitem": _pop_first_entry,
    "Delete": _pop_entry,
    "clear": lambda target: target.entries.clear(),
    "_set_item": lambda target, key, item: target.entries.update({concrete(key): item}),
    "__getitem__": _entry,
    "__contains__": lambda source, key: concrete(key) in source.entries,
}
