"""Argument trees. A spec is a nested value with a `Slot` in the place of each tensor or size."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tracedmodule.errors import GraphError, GuardError, TraceError
from tracedmodule.graph.cache_objects import cache_fields, is_cache_class
from tracedmodule.graph.results import Record, named_tuple
from tracedmodule.ops import user_code
from tracedmodule.ops.types import is_value

MAX_NESTING = 100  # of arguments, attributes, modules and calls
ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...))


Spec: TypeAlias = object  # a pytree spec: plain data, with Slots, Packeds and Tokens in it


class Slot(NamedTuple):
    """The place of leaf number `number`."""

    number: int


_SLOTS = tuple(map(Slot, range(16)))


def slot(number: int) -> Slot:
    """Nearly every value in a graph is one of the first few, so those are shared."""
    return _SLOTS[number] if number < len(_SLOTS) else Slot(number)


class Packed(NamedTuple):
    """A "namedtuple" or "record" whose `aux` is (fields, absent fields), or a "registered" type with its own."""

    kind: str
    name: str
    aux: Any
    items: tuple[Any, ...]


class Token(NamedTuple):
    """An object that a file cannot hold. An enum member is `exact`, and is known by its name; nothing else matches."""

    text: str
    exact: bool


_NESTED = frozenset({tuple, list, dict, slice, Packed})


def _token(value: object) -> Token:
    if isinstance(value, enum.Enum):
        return Token(f"{type(value).__qualname__}.{value.name}", True)
    return Token(f"<{type(value).__qualname__}>", False)


def _unpack(value: Any) -> Packed | None:
    """One level of a namedtuple, dataclass, registered type or cache of transformers, with its real items."""
    cls = type(value)
    if cls is Packed:
        return value  # type: ignore[no-any-return]
    if cls in user_code.CONTAINER_CLASSES:
        name, _, container = user_code.CONTAINER_CLASSES[cls]
        children, aux = container.flatten(value)
        return Packed("registered", name, aux, tuple(children))
    if cls in _NESTED:
        return None
    if isinstance(value, Record):
        return Packed("record", value._name, (tuple(value), value._absent), value.to_tuple())
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(value)]
        items = dict(value.items()) if isinstance(value, Mapping) else {name: getattr(value, name) for name in names}
        absent = tuple(name for name in names if name not in items)
        return Packed("record", cls.__name__, (tuple(items), absent), tuple(items.values()))
    if isinstance(value, tuple) and (fields := getattr(cls, "_fields", None) or getattr(cls, "__match_args__", None)):
        return Packed("namedtuple", getattr(cls, "_name", cls.__name__), (tuple(fields), ()), tuple(value))
    if is_cache_class(cls):  # type: ignore[arg-type]
        items = cache_fields(value)
        return Packed("record", cls.__name__, (tuple(items), ()), tuple(items.values()))
    return None


def flatten(
    value: object, is_leaf: Callable[[object], bool] = is_value, *, opaque: bool = False
) -> tuple[Any, list[Any]]:
    """A spec and its leaves. An object of an unknown type is a `TraceError`, or with `opaque` a `Token`."""
    if is_leaf(value):
        return slot(0), [value]
    leaves: list[Any] = []

    def visit(item: object, depth: int) -> Spec:
        if is_leaf(item):
            leaves.append(item)
            return slot(len(leaves) - 1)
        if type(item) in ATOMS or isinstance(item, np.dtype | Token):
            return item
        if depth >= MAX_NESTING:
            raise TraceError(f"an argument or result is nested deeper than the limit of {MAX_NESTING}")
        if packed := _unpack(item):
            items = tuple([visit(child, depth + 1) for child in packed.items])
            return packed._replace(aux=_constant(packed.aux), items=items)
        if isinstance(item, tuple | list):
            return (tuple if isinstance(item, tuple) else list)([visit(child, depth + 1) for child in item])
        if isinstance(item, Mapping):
            return {_constant(key): visit(child, depth + 1) for key, child in item.items()}
        if type(item) is slice:
            return slice(*(visit(bound, depth + 1) for bound in (item.start, item.stop, item.step)))
        if isinstance(item, type) and issubclass(item, np.number | np.bool_):
            return np.dtype(item)
        if opaque or isinstance(item, enum.Enum):
            return _token(item)
        raise TraceError(
            f"a {type(item).__qualname__} cannot be an argument or a result. Use tensors, numbers, strings, "
            "tuples, lists, dicts and dataclasses, or register the class with tm.register_supported_type"
        )

    try:
        return visit(value, 0), leaves
    finally:
        visit = None  # type: ignore[assignment]  # it refers to itself, which would keep the leaves alive


def flatten_result(value: object) -> tuple[Any, list[Any]]:
    """`flatten` for what a model's caller gets, which must come back as it was."""
    spec, leaves = flatten(value)
    if found := tokens(spec):
        raise TraceError(f"a file cannot give back the enum member {found[0].text}; return its name or value")
    return spec, leaves


def _constant(value: object) -> Spec:
    if type(value) is str:
        return value
    spec, leaves = flatten(value)
    if leaves or tokens(spec):
        raise TraceError(f"a key, or a registered type's aux, must be plain data; {value!r} is not")
    return spec


def _rebuild(spec: Any, leaf: Callable[[int], object], pack: Callable[[Packed], object]) -> object:
    cls = type(spec)
    if cls is Slot:
        return leaf(spec.number)
    if cls not in _NESTED:
        return spec
    items = []
    for item in _items(spec):
        items.append(leaf(item.number) if type(item) is Slot else _rebuild(item, leaf, pack))
    if cls is dict:
        return dict(zip(spec, items, strict=True))
    if cls is Packed:
        return pack(spec._replace(items=tuple(items)))
    return slice(*items) if cls is slice else cls(items)


def _instance(packed: Packed) -> object:
    if packed.kind == "registered":
        return user_code.find("type", packed.name).value.unflatten(list(packed.items), packed.aux)
    return _placeholder(packed)


def _placeholder(packed: Packed) -> object:
    if packed.kind == "registered":
        return packed
    fields, absent = packed.aux
    if packed.kind == "record":
        return Record(zip(fields, packed.items, strict=True), packed.name, absent)
    return named_tuple(packed.name, fields, packed.items)


def fill(spec: Spec, leaves: Sequence[object], *, registered: bool = True) -> Any:
    """The value that has `leaves` in the spec's slots.

    Without `registered`, a registered type stays a `Packed`, which `match` accepts, and no user code runs.
    """
    return _rebuild(spec, leaves.__getitem__, _instance if registered else _placeholder)


def fill_tuples(spec: tuple[Any, ...], leaves: Sequence[Any]) -> tuple[Any, ...]:
    """`fill` for an op's arguments, which nest in tuples alone."""
    filled = []
    for item in spec:
        cls = type(item)
        filled.append(leaves[item.number] if cls is Slot else fill_tuples(item, leaves) if cls is tuple else item)
    return tuple(filled)


def renumber(spec: Spec, number: Callable[[int], int]) -> Any:
    """The spec with other numbers in its slots."""
    return _rebuild(spec, lambda old: Slot(number(old)), lambda packed: packed)


def _children(spec: Any) -> Iterator[tuple[str, Spec]]:
    """Each item of one level, with the text that selects it."""
    cls = type(spec)
    if cls is Packed and spec.kind != "registered":
        yield from zip((f".{field}" for field in spec.aux[0]), spec.items, strict=True)
    elif cls is dict:
        yield from ((f"[{key!r}]", item) for key, item in spec.items())
    elif cls is slice:
        yield from ((f".{name}", getattr(spec, name)) for name in ("start", "stop", "step"))
    elif cls in (tuple, list, Packed):
        yield from ((f"[{i}]", item) for i, item in enumerate(spec.items if cls is Packed else spec))


def _items(spec: Any) -> Iterable[Any]:
    """One level of a spec whose class is among `_NESTED`."""
    cls = type(spec)
    if cls is slice:
        return spec.start, spec.stop, spec.step
    items: Iterable[Any] = spec.values() if cls is dict else spec.items if cls is Packed else spec
    return items


def parts(spec: Spec) -> list[Any]:
    """The spec and everything in it, level by level."""
    found = [spec]
    for part in found:
        if type(part) in _NESTED:
            found += _items(part)
    return found


def tokens(spec: Spec) -> list[Token]:
    return [part for part in parts(spec) if type(part) is Token]


def slot_paths(spec: Spec, path: str = "") -> dict[int, str]:
    """Where each slot is, such as `['rest'][2]` or `.logits` after `path`."""
    if type(spec) is Slot:
        return {spec.number: path}
    return {n: place for step, item in _children(spec) for n, place in slot_paths(item, path + step).items()}


def slot_numbers(spec: Any) -> list[int]:
    """In no fixed order."""
    numbers, pending = [], [spec]
    for part in pending:
        cls = type(part)
        if cls is Slot:
            numbers.append(part.number)
        elif cls in _NESTED:
            pending += part if cls is tuple else _items(part)
    return numbers


def slot_count(spec: Spec) -> int:
    return len(slot_numbers(spec))


def check_slots(spec: Spec, count: int, what: str, *, hidden: bool) -> None:
    """The slots must number the first of `count` values, each once; all of them unless some may be hidden."""
    numbers = sorted(slot_numbers(spec))
    if len(numbers) > count or (len(numbers) < count and not hidden) or numbers != [*range(len(numbers))]:
        raise GraphError(f"the slots of {what} do not match its {count} values")


def same_constant(spec: Spec, value: object) -> bool:
    """Whether a model could not tell them apart: 1 is neither 1.0 nor True, and NaN is NaN."""
    if type(spec) is Token:
        return value == spec if type(value) is Token else spec.exact and _token(value) == spec
    if isinstance(spec, np.dtype):
        return isinstance(value, np.dtype | type) and spec == value
    if type(spec) in (float, complex):
        return type(value) is type(spec) and repr(value) == repr(spec)
    return type(value) is type(spec) and bool(value == spec)


def describe(value: Any) -> str:
    """A short text for a spec or a value, for messages."""
    cls = type(value)
    if cls is Slot or is_value(value):
        return "a tensor"
    if cls in (Token, Packed):
        return str(value.text) if cls is Token else f"a {value.name}"
    if isinstance(value, Mapping):
        return f"a mapping with the keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"a sequence of {len(value)}"
    return repr(value)[:80] if cls in ATOMS or isinstance(value, np.dtype | enum.Enum) else f"a {cls.__name__}"


def _items_like(spec: Any, value: object, ordered: bool) -> Sequence[object] | None:
    """The value's items in the spec's order, or None if this level of it is of another form."""
    cls = type(spec)
    if cls is slice:
        return (value.start, value.stop, value.step) if type(value) is slice else None
    packed = _unpack(value)
    if cls is Packed and spec.kind == "registered":
        fits = packed and (packed.name, packed.aux, len(packed.items)) == (*spec[1:3], len(spec.items))
        return packed.items if packed and fits else None
    if packed and packed.kind == "registered":
        return None
    if cls in (tuple, list) or (cls is Packed and not packed and isinstance(value, tuple | list)):
        length = len(spec.items if cls is Packed else spec)
        return value if isinstance(value, tuple | list) and len(value) == length else None
    given = dict(zip(packed.aux[0], packed.items, strict=True)) if packed else value
    keys = list(spec.aux[0] if cls is Packed else spec)
    if not isinstance(given, Mapping) or (list(given) != keys if ordered else set(given) != set(keys)):
        return None
    return [given[key] for key in keys]


def match(spec: Spec, value: object, path: str, leaves: dict[int, Any], *, ordered: bool = False) -> None:
    """Put what `value` has in the place of each slot into `leaves`. Any other difference is a `GuardError`.

    A list passes for a tuple, and a mapping for a record. Keys may come in any order, unless `ordered`.
    """
    if type(spec) is Slot:
        leaves[spec.number] = value
        return
    if type(spec) in _NESTED:
        if (items := _items_like(spec, value, ordered)) is not None:
            for (step, part), item in zip(_children(spec), items, strict=True):
                match(part, item, path + step, leaves, ordered=ordered)
            return
    elif same_constant(spec, value):
        return
    raise GuardError(f"{path} is {describe(value)}, but the trace assumed {describe(spec)}")
