"""The containers that stand for a model's own result classes, which a loaded file does not need."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from operator import itemgetter
from typing import Any

from tracedmodule.graph.pickled import Pickled


class Record(Pickled, dict[str, Any]):
    """A `ModelOutput` or dataclass: a mapping that also takes attributes and integer indices."""

    def __init__(self, items: Any = (), name: str = "Record", absent: Iterable[str] = ()) -> None:
        super().__init__(items)
        self._name, self._absent = name, tuple(absent)  # a ModelOutput leaves out the fields that are None

    def __getitem__(self, key: Any) -> Any:
        return self.to_tuple()[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name in self or name in vars(self).get("_absent", ()):
            return self.get(name)
        raise AttributeError(f"the result has no field {name!r}; it has {', '.join(self)}")

    def to_tuple(self) -> tuple[Any, ...]:
        """The values, in the order of their keys."""
        return tuple(self.values())

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{key}={value!r}' for key, value in self.items())})"


class Named(Pickled, tuple[Any, ...]):
    """A namedtuple made without `collections.namedtuple`, which would evaluate names that a file gave."""

    __slots__ = ()
    _fields: tuple[str, ...]
    _name: str

    def __new__(cls, *items: object) -> Named:
        return super().__new__(cls, items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: object) -> Named:
        return type(self)(*(self._asdict() | changes).values())

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{key}={value!r}' for key, value in self._asdict().items())})"


@lru_cache(maxsize=256)
def _named_class(name: str, fields: tuple[str, ...]) -> type:
    getters = {field: property(itemgetter(i)) for i, field in enumerate(fields) if not field.startswith("_")}
    return type("NamedTuple", (Named,), {**getters, "__slots__": (), "_fields": fields, "_name": name})


def named_tuple(name: str, fields: tuple[str, ...], items: Iterable[object]) -> Any:
    return _named_class(name, fields)(*items)


def name_of(result: Record | Named) -> str:
    """The name of the original class. This is a function, since any attribute could be one of the result's fields."""
    return result._name


def absent_fields(record: Record) -> tuple[str, ...]:
    return record._absent
