"""Copies of a model's own containers, with other leaves in them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from tracedmodule.graph.module_base import MAX_NESTING, Owner
from tracedmodule.graph.results import Record
from tracedmodule.ops.types import is_value
from tracedmodule.ops.user_code import CONTAINER_CLASSES


def map_leaves(
    value: Any,
    function: Callable[[Any], Any],
    is_leaf: Callable[[Any], bool] = is_value,
    finish: Callable[[Any], Any] = lambda container: container,
) -> Any:
    """`value` with `function` applied to its leaves, in `trees.flatten`'s order.

    Unlike a filled template, it keeps the model's own classes. Each container is a copy, passed through `finish`.
    """

    def visit(item: Any, within: tuple[int, ...]) -> Any:
        if is_leaf(item):
            return function(item)
        if isinstance(item, Owner) or id(item) in within or len(within) > MAX_NESTING:
            return item
        copied = _copy_with(item, lambda child: visit(child, (*within, id(item))))
        return item if copied is item else finish(copied)

    return visit(value, ())


def _copy_with(item: Any, visit: Callable[[Any], Any]) -> Any:
    cls = type(item)
    if cls in CONTAINER_CLASSES:
        container = CONTAINER_CLASSES[cls].value
        children, aux = container.flatten(item)
        return container.unflatten([visit(child) for child in children], aux)
    if cls is Record:
        return Record({key: visit(child) for key, child in item.items()}, item._name, item._absent)
    if issubclass(cls, Mapping):
        mapping = copy.copy(item) if issubclass(cls, dict) else {}
        mapping.update({key: visit(child) for key, child in item.items()})
        return mapping
    if dataclasses.is_dataclass(cls):
        instance = copy.copy(item)
        for field in dataclasses.fields(item):
            object.__setattr__(instance, field.name, visit(getattr(item, field.name)))
        return instance
    if issubclass(cls, tuple):
        children = [visit(child) for child in item]
        return tuple.__new__(cls, children) if hasattr(cls, "_fields") else cls(children)
    if issubclass(cls, list):
        items = copy.copy(item)
        items[:] = map(visit, item)
        return items
    return slice(visit(item.start), visit(item.stop), visit(item.step)) if cls is slice else item
