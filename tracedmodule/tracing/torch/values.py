"""Nested arguments and results as a torch model sees them."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

from tracedmodule.graph import pytree
from tracedmodule.ops import user_code


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def is_cache(value: Any) -> bool:
    """Whether this is one of transformers' key-value caches. A model that has not imported that package has none."""
    return isinstance(value, getattr(sys.modules.get("transformers.cache_utils"), "Cache", ()))


def has_cache(value: Any) -> bool:
    return bool(pytree.flatten(value, is_cache, opaque=True)[1])


def without_caches(value: Any, is_leaf: Callable[[Any], bool], *, opaque: bool = False) -> tuple[Any, list[Any]]:
    """`trees.flatten`, with None in the place of each key-value cache."""
    template, leaves = pytree.flatten(value, lambda item: is_leaf(item) or is_cache(item), opaque=opaque)
    plain = pytree.fill(template, [None if is_cache(leaf) else leaf for leaf in leaves], registered=False)
    return pytree.flatten(plain, is_leaf)


class Replacer:
    """Puts `function(leaf)` in the place of each leaf of a nested value, whose containers keep their classes.

    Mutable containers are copied, unless `in_place`: a module may add to a list that its caller goes on to read.
    """

    def __init__(
        self, function: Callable[[Any], Any], is_leaf: Callable[[Any], bool] = is_tensor, *, in_place: bool = False
    ) -> None:
        self._function, self._is_leaf, self._in_place = function, is_leaf, in_place
        self._changes: list[tuple[Any, Any, Any, Any]] = []

    def __call__(self, value: Any) -> Any:
        if self._is_leaf(value):
            return self._function(value)
        if type(value) in user_code.CONTAINER_CLASSES:
            container = user_code.CONTAINER_CLASSES[type(value)].value
            children, aux = container.flatten(value)
            return container.unflatten([self(child) for child in children], aux)
        if isinstance(value, tuple):
            items = [self(item) for item in value]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return value._make(items) if hasattr(value, "_make") else type(value)(items)
        if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
            return self(dict(value))
        entries = _entries(value)
        target = value if self._in_place or not entries else copy.copy(value)
        for key, old in entries.items():
            if (new := self(old)) is not old:
                _put(target, key, new)
                self._changes.append((target, key, old, new))
        return target

    def undo(self) -> None:
        """Put back each item that still lies where this left it."""
        for target, key, old, new in self._changes:
            if _entries(target).get(key) is new:
                _put(target, key, old)


def _entries(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict(value.items())
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def _put(container: Any, key: Any, item: Any) -> None:
    if isinstance(container, list | MutableMapping):
        container[key] = item
    else:
        object.__setattr__(container, key, item)
