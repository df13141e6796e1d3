"""The places in a model that can hold state, and their values as a structure with tensors and numbers in it."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from tracedmodule.graph.pytree import ATOMS, MAX_NESTING
from tracedmodule.ops.views import Family
from tracedmodule.tracing.attribute_tables import AttributeTable
from tracedmodule.tracing.leaves import copy_with


class _Missing(enum.Enum):
    ABSENT = "an attribute or item that does not exist"
    CONTENTS = "the key of a place that is a whole container"


ABSENT = _Missing.ABSENT


def last_attribute(path: str) -> str:
    return path.rpartition(".")[2].partition("[")[0]


@attrs.frozen(eq=False)
class Place:
    """One attribute or item, or all the contents of a list, set or deque. `path` is how the model's code writes it."""

    holder: Any
    key: Any
    path: str

    @classmethod
    def entry(cls, holder: Any, key: Any, path: str) -> Place:
        return cls(holder, key, f"{path}{key}" if path.endswith(".") else f"{path}[{key!r}]")

    @classmethod
    def contents(cls, holder: Any, path: str) -> Place:
        return cls(holder, _Missing.CONTENTS, path)

    @property
    def is_contents(self) -> bool:
        return self.key is _Missing.CONTENTS

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.holder is other.holder and self.key == other.key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def get(self) -> Any:
        if self.is_contents:
            return copy.copy(self.holder)
        if isinstance(self.holder, AttributeTable):
            return self.holder.get(self.key, ABSENT)
        return dict.get(self.holder, self.key, ABSENT) if isinstance(self.holder, dict) else self.holder[self.key]

    def set(self, value: Any) -> None:
        if self.is_contents:
            self.holder.clear()
            (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(value)
        elif value is ABSENT:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value


@attrs.frozen
class StateValue:
    """What a place holds. `leaves` are its tensors and numbers by their paths: as Nodes, if they are a graph's state.

    `structure` describes the rest, and is equal for values that differ only in their leaves. `real` is a copy of the
    value with the example's own tensors and numbers.
    """

    leaves: dict[str, Any]
    structure: tuple[Any, ...]
    real: Any
    examples: dict[str, Any]  # the leaves of `real`
    families: dict[str, Family]  # of the leaves that are traced arrays
    origin: int = 0  # of all its leaves

    def strings(self) -> dict[str, str]:
        return {part[0]: part[1] for part in self.structure if type(part) is tuple and type(part[1]) is str}


class StateWalk:
    """A copy of a value with `replace(path, leaf)` for each leaf, in `result`, and the `structure` that was met.

    It enters objects of any class, but not those for which `is_fixed` holds, such as the modules of the model.
    """

    def __init__(
        self,
        value: Any,
        path: str,
        replace: Callable[[str, Any], Any],
        is_leaf: Callable[[Any], bool],
        is_fixed: Callable[[Any], bool],
    ) -> None:
        self._replace, self._is_leaf, self._is_fixed = replace, is_leaf, is_fixed
        self.structure: list[Any] = []
        self.result = self._visit(value, path, ())

    def _visit(self, item: Any, path: str, within: tuple[int, ...]) -> Any:
        if self._is_leaf(item):
            self.structure.append(path)
            return self._replace(path, item)
        if type(item) in ATOMS or isinstance(item, set | frozenset):
            self.structure.append((path, copy.copy(item)))
            return item
        if id(item) not in within and len(within) < MAX_NESTING:
            self.structure.append((path, type(item)))
            inner = (*within, id(item))
            copied = copy_with(item, lambda key, child: self._visit(child, f"{path}[{key!r}]", inner))
            if copied is not item or isinstance(item, tuple):
                return copied
            if self._can_enter(item):
                copied = copy.copy(item)
                vars(copied).update({k: self._visit(v, f"{path}.{k}", inner) for k, v in vars(item).items()})
                return copied
        self.structure.append((path, _Identity(item)))
        return item

    def _can_enter(self, item: Any) -> bool:
        is_code = isinstance(item, type | enum.Enum | FunctionType | MethodType | ModuleType)
        return hasattr(item, "__dict__") and not is_code and not self._is_fixed(item)


class _Identity:
    """An object that is not taken apart. A dtype, a device and the like may be made anew, and still be equal."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Identity):
            return False
        is_equal = type(self.value) is type(other.value) and (self.value == other.value) is True
        return is_equal or self.value is other.value

    __hash__ = None  # type: ignore[assignment]
