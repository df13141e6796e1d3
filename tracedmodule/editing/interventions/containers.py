"""The tuples, lists and mappings of a site's values, which can be saved whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.editing.interventions.proxies import Deferred
from tracedmodule.graph import pytree
from tracedmodule.graph.results import Record, absent_fields, name_of


class _Savable:
    """Gives a tuple, list or mapping of proxies their `save` and `value`."""

    __slots__ = ()

    def _each(self, function: Callable[[Deferred], Any]) -> Any:
        spec, leaves = pytree.flatten(self, opaque=True)
        return pytree.fill(spec, [function(leaf) if isinstance(leaf, Deferred) else leaf for leaf in leaves])

    def save(self) -> Any:
        return savable(self._each(Deferred.save))

    @property
    def value(self) -> Any:
        return self._each(lambda proxy: proxy.value)


class _List(_Savable, list[Any]):
    pass


class _Dict(_Savable, dict[Any, Any]):
    pass


class _Record(_Savable, Record):
    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self[name] = value

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in ("save", "value") and name in self else super().__getattribute__(name)


def savable(value: object) -> Any:
    """The value, in which each container also has `save` and `value`, unless it has fields of those names."""
    if isinstance(value, Record):
        return _Record(zip(value, map(savable, value.values()), strict=True), name_of(value), absent_fields(value))
    if isinstance(value, tuple):
        return tuple.__new__(type("tuple", (type(value), _Savable), {"__slots__": ()}), map(savable, value))
    if isinstance(value, dict):
        return _Dict(zip(value, map(savable, value.values()), strict=True))
    return _List(map(savable, value)) if isinstance(value, list) else value
