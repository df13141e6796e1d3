"""The key-value caches of the transformers package, which a trace leaves out."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tracedmodule.graph import pytree


def is_cache(value: Any) -> bool:
    """Whether this is one. A model that has not imported that package has none."""
    return issubclass(type(value), getattr(sys.modules.get("transformers.cache_utils"), "Cache", ()))


def without_caches(value: Any, is_leaf: Callable[[Any], bool]) -> tuple[Any, list[Any], bool]:
    """A pytree spec with None in the place of each cache, its leaves, and whether there was a cache."""
    template, leaves = pytree.flatten(value, lambda item: is_leaf(item) or is_cache(item), opaque=True)
    if not any(map(is_cache, leaves)):
        return template, leaves, False
    plain = pytree.fill(template, [None if is_cache(leaf) else leaf for leaf in leaves], registered=False)
    return *pytree.flatten(plain, is_leaf), True
