"""State that lies in no dict: an object's slots, and the counters in classes, closures, globals and hooks."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator, MutableMapping
from types import CodeType
from typing import Any


class AttributeTable(MutableMapping[str, Any]):
    """Some attributes of an object, as a mapping. `renamed` gives the attribute for a key, if the two differ."""

    def __init__(self, holder: object, names: Iterable[str], *, renamed: str | None = None) -> None:
        self._holder, self._attributes = holder, {name: renamed or name for name in names}

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._holder, self._attributes[name])
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        setter: Any = setattr if isinstance(self._holder, type) else object.__setattr__
        setter(self._holder, self._attributes[name], value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self._holder, self._attributes[name])

    def __iter__(self) -> Iterator[str]:
        return (name for name, attribute in self._attributes.items() if hasattr(self._holder, attribute))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Globals:
    """A module's variables, or the items of another dict, as attributes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


@functools.lru_cache(maxsize=1024)
def counted_names(code: CodeType) -> frozenset[str]:
    """The variables, attributes and keys to which some code assigns the result of an operator, as in `calls += 1`."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("SWAP", "EXTENDED_ARG")]
    stores = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
    after_operators = [later for step, later in itertools.pairwise(steps) if step.opname == "BINARY_OP"]
    names = [step.argval for step in after_operators if step.opname in stores]
    if any(step.opname == "STORE_SUBSCR" for step in after_operators):
        names += [constant for constant in code.co_consts if type(constant) is str]
    return frozenset(names)
