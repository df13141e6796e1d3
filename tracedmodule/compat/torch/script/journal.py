"""What a side of a branch or a pass of a loop changes, kept so that it can be taken back and made again."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tracedmodule.aten import Tensor, Unsupported
from tracedmodule.aten.script.values import UNINITIALIZED, Dict, Instance, List, Mutable, ScriptValue
from tracedmodule.ops.views import Family, Memory

_FIELDS: list[tuple[type, tuple[str, ...]]] = [
    (Tensor, tuple(name for name in Tensor.__slots__ if name != "__weakref__")),
    (Memory, ("whole", "pending", "writes")),
    (Family, ("writes",)),
    (List, ("known", "stacked", "kind")),
    (Mutable, ("entries",)),
]


class Mismatch(Unsupported):
    """The paths through a branch or a loop leave values that no one graph can hold."""


def _copied(value: Any) -> Any:
    return value.copy() if type(value) in (list, dict) else value


def _state(holder: object) -> dict[str, Any]:
    if isinstance(holder, dict):
        return dict(holder)
    names = next(names for cls, names in _FIELDS if isinstance(holder, cls))
    return {name: _copied(getattr(holder, name)) for name in names}


def _restore(holder: object, state: dict[str, Any]) -> None:
    if isinstance(holder, dict):
        holder.clear()
        holder.update(state)
        return
    for name, value in state.items():
        setattr(holder, name, _copied(value))


@dataclass(frozen=True)
class Place:
    """A variable, an attribute, or with no `name` the contents of a list, a dict or a tensor's memory."""

    holder: Any = field(compare=False)
    name: str | None
    identity: int

    @classmethod
    def of(cls, holder: object, name: str | None = None) -> Place:
        return cls(holder, name, id(holder))

    def get(self) -> ScriptValue:
        if self.name is None:
            return self.holder
        try:
            return self.holder[self.name] if isinstance(self.holder, dict) else self.holder.get(self.name)
        except KeyError:
            return UNINITIALIZED

    def set(self, value: ScriptValue) -> None:
        holder = self.holder
        if self.name is not None:
            (holder if isinstance(holder, dict) else holder.entries)[self.name] = value
        elif isinstance(holder, Memory):
            holder.write(None, value)
        else:
            _restore(holder, _state(value))


class Journal:
    """Tell it of each object before that changes. Whatever has a lower `serial` is from outside the body."""

    def __init__(self, variables: dict[str, ScriptValue]) -> None:
        self.serial = Family().serial
        self._before: dict[int, tuple[object, dict[str, Any]]] = {}
        self._after: list[tuple[object, dict[str, Any]]] = []
        self.note(variables)

    def note(self, holder: object) -> None:
        if id(holder) not in self._before:
            self._before[id(holder)] = holder, _state(holder)
        if isinstance(holder, Tensor):  # even a read of a view may change these
            self.note(holder.memory)
        elif isinstance(holder, Memory):
            self.note(holder.family)

    def undo(self) -> None:
        self._after = [(holder, _state(holder)) for holder, _ in self._before.values()]
        for holder, state in self._before.values():
            _restore(holder, state)

    def redo(self) -> None:
        for holder, state in self._after:
            _restore(holder, state)

    def changes(self) -> list[Place]:
        """The places from outside that have changed, and the variables that are new."""
        return [place for holder, state in self._before.values() for place in self._changes(holder, state)]

    def _changes(self, holder: object, before: dict[str, Any]) -> list[Place]:
        if isinstance(holder, dict):
            return _changed_names(holder, holder, before)
        if isinstance(holder, Tensor):
            has_moved = holder.memory is not before["memory"] or holder.view is not before["view"]
            if has_moved and before["memory"].family.serial < self.serial:
                raise Mismatch("a branch or a loop changes the shape of a tensor in place")
        elif isinstance(holder, Memory):
            if holder.family.serial < self.serial and holder.writes != before["writes"]:
                return [Place.of(holder)]
        elif isinstance(holder, Instance) and holder.serial < self.serial:
            return _changed_names(holder, holder.entries, before["entries"])
        elif isinstance(holder, List | Dict) and holder.serial < self.serial:
            return [Place.of(holder)]
        return []

    def first_whole(self, memory: Memory) -> Any:
        return self._before[id(memory)][1]["whole"]


def _changed_names(holder: object, now: dict[str, Any], before: dict[str, Any]) -> list[Place]:
    return [Place.of(holder, name) for name, value in now.items() if name not in before or before[name] is not value]
