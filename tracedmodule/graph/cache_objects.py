"""Recognising the caches of transformers, without importing it. Each counts as a record of its attributes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import lru_cache

_NOT_DATA = {("torch", "dtype"), ("torch", "device"), ("torch", "Stream")}
_BOOKKEEPING = "_is_user_defined"  # which `generate` leaves on a cache that it was given


@lru_cache(maxsize=1024)
def is_cache_class(cls: type) -> bool:
    """Whether this is a cache, or a layer of one. A few models have a class of their own, with no common base."""
    if issubclass(cls, Mapping) or dataclasses.is_dataclass(cls):
        return False
    bases = [base for base in cls.__mro__ if str(base.__module__).startswith("transformers.")]
    return any(base.__module__ == "transformers.cache_utils" or base.__name__.endswith("Cache") for base in bases)


def cache_fields(cache: object) -> dict[str, object]:
    """The attributes that hold the cache's contents: not its devices, dtypes, classes or config."""
    return {name: value for name, value in vars(cache).items() if name != _BOOKKEEPING and _is_data(type(value))}


def _is_data(cls: type) -> bool:
    is_config = hasattr(cls, "model_type")
    return not (issubclass(cls, type) or is_config or (cls.__module__, cls.__name__) in _NOT_DATA)
