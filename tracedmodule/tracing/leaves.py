"""Copies of a model's own containers, with other leaves in them."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import Callable, Mapping
from typing import Any

from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.pytree import ATOMS, MAX_NESTING
from tracedmodule.graph.results import Record, absent_fields, name_of
from tracedmodule.ops.types import SCALAR_TYPES, is_value
from tracedmodule.ops.user_code import CONTAINER_CLASSES


def is_number(value: Any) -> bool:
    """Whether this is a Python bool, int or float, and no proxy."""
    return type(value) in SCALAR_TYPES


def has_free_order(container: Any) -> bool:
    """Whether this is a mapping whose keys a caller could give in another order. Fields keep that of their class."""
    cls = type(container)
    has_fields = cls is Record or cls in CONTAINER_CLASSES or dataclasses.is_dataclass(cls)
    return issubclass(cls, dict | UserDict) and not has_fields and len(container) > 1


def map_leaves(
    value: Any,
    function: Callable[[Any], Any],
    is_leaf: Callable[[Any], bool] = is_value,
    finish: Callable[[Any], Any] = lambda container: container,
    within: tuple[int, ...] = (),
) -> Any:
    """`value` with `function` applied to its leaves, in `pytree.flatten`'s order.

    Unlike a filled pytree spec, it keeps the model's own classes. Each container is a copy, passed through `finish`.
    """
    if is_leaf(value):
        return function(value)
    if type(value) in ATOMS or isinstance(value, Owner) or id(value) in within or len(within) > MAX_NESTING:
        return value
    copied = copy_with(value, lambda key, child: map_leaves(child, function, is_leaf, finish, (*within, id(value))))
    return value if copied is value else finish(copied)


def copy_with(item: Any, visit: Callable[[Any, Any], Any]) -> Any:
    """A copy of a container that has `visit(key, child)` for each child. Anything else comes back as it is."""
    cls = type(item)
    if cls in CONTAINER_CLASSES:
        container = CONTAINER_CLASSES[cls].value
        children, aux = container.flatten(item)
        return container.unflatten([visit(*entry) for entry in enumerate(children)], aux)
    if cls is Record:
        return Record({key: visit(key, child) for key, child in item.items()}, name_of(item), absent_fields(item))
    if issubclass(cls, Mapping):
        mapping = copy.copy(item) if issubclass(cls, dict | UserDict) else {}
        for key, child in list(item.items()):
            mapping[key] = visit(key, child)
        return mapping
    if dataclasses.is_dataclass(cls):
        instance = copy.copy(item)
        for field in dataclasses.fields(item):
            object.__setattr__(instance, field.name, visit(field.name, getattr(item, field.name)))
        return instance
    if issubclass(cls, tuple):
        children = [visit(*entry) for entry in enumerate(item)]
        return (
            cls(children) if hasattr(cls, "n_fields") or not hasattr(cls, "_fields") else tuple.__new__(cls, children)
        )
    if issubclass(cls, list | deque):
        items = copy.copy(item)
        for index, child in enumerate(item):
            items[index] = visit(index, child)
        return items
    if cls is slice:
        return slice(*(visit(name, getattr(item, name)) for name in ("start", "stop", "step")))
    return item
