"""torch's mutable tensors, on a graph whose values never change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.aten.errors import Unsupported
from tracedmodule.ops.types import TensorType, type_of
from tracedmodule.ops.views import Family, Memory, View


class Tensor:
    """A handle on a `view` of a `memory`. Its `value` is a proxy, a Node or an array, and follows every write.

    `frozen` is the message with which a write is refused. `contiguous` says that torch holds the elements in C order
    for every input. An op with several results gives one that it cannot compute as a handle with no `type`, whose
    `missing` is the error that any use of it raises.
    """

    __slots__ = ("__weakref__", "_likely_copy", "_value", "_writes", "contiguous", "memory", "missing", "type", "view")

    type: TensorType

    def __init__(self, value: Any, *, frozen: str | None = None, contiguous: bool = False) -> None:
        self._place(Memory(Family(frozen=frozen), value), None, value, contiguous)

    @classmethod
    def on(cls, memory: Memory, view: View | None = None, *, value: Any = None, contiguous: bool = False) -> Tensor:
        """A handle on an existing Memory. `value` is what the view holds now, if the caller has that."""
        tensor = cls.__new__(cls)
        tensor._place(memory, view, _read(memory, view) if value is None else value, contiguous)
        return tensor

    def _place(self, memory: Memory, view: View | None, value: Any, contiguous: bool) -> None:
        self.memory, self.view, self.contiguous = memory, view, contiguous
        self._value, self._writes, self._likely_copy = value, memory.family.writes, False
        self.missing = value if type(value) is Unsupported else None
        self.type = None if self.missing else type_of(value)  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<aten.Tensor {self.type}>"

    @property
    def rank(self) -> int:
        if self.missing:
            raise Unsupported(str(self.missing))
        return len(self.type.shape)

    @property
    def value(self) -> Any:
        """The graph's value after all the writes so far. This may record ops. Set it only to an equal value."""
        if self.missing:
            raise Unsupported(str(self.missing))
        if self._writes != self.memory.family.writes:
            self.value = _read(self.memory, self.view)
        return self._value

    @value.setter
    def value(self, equal: Any) -> None:
        self._value, self._writes = equal, self.memory.family.writes

    def write(self, new: Any) -> None:
        """Make this tensor, and all that share its memory, hold `new`, which has its dtype and shape."""
        if self.memory.family.frozen and not self._likely_copy:
            raise Unsupported(self.memory.family.frozen)
        _require_current(self.memory)
        self.memory.write(self.view, new)
        self.value = new

    def become(self, other: Tensor) -> None:
        """Stand for what another handle does, as after `unsqueeze_`."""
        self._place(other.memory, other.view, other.value, other.contiguous)
        self._likely_copy = other._likely_copy

    def viewed(
        self, get: Callable[[Any], Any], update: Callable[[Any, Any], Any] | None = None, *, contiguous: bool = False
    ) -> Tensor:
        """A view of this tensor. See `View` for the two functions."""
        base = self.value
        value = get(base)
        if value is base:
            return self.alias()
        tensor = Tensor.on(self.memory, View(self.view, get, update), value=value, contiguous=contiguous)
        tensor._likely_copy = self._likely_copy
        return tensor

    def alias(self) -> Tensor:
        """Another handle on the same elements."""
        tensor = Tensor.__new__(Tensor)
        tensor.become(self)
        return tensor

    def view_or_copy(self, value: Any, *, contiguous: bool = False, rearranged: bool = False) -> Tensor:
        """A result that shares this tensor's memory for some sizes or layouts, and not for others.

        One that torch has `rearranged` from a strided view is a copy for all but degenerate inputs, so it may be
        written even if this tensor is frozen. Such a write still leaves this tensor unusable.
        """
        tensor = Tensor.on(Memory(self.memory.family, value), value=value, contiguous=contiguous)
        tensor._likely_copy = self._likely_copy or rearranged
        return tensor


def _require_current(memory: Memory) -> None:
    if memory.writes != memory.family.writes:
        place = f" at {memory.family.written_at}" if memory.family.written_at else ""
        raise Unsupported(
            f"a tensor may share memory with one that was written to{place}: torch decides by sizes and layout whether "
            "reshape(), contiguous() and to() copy. Use clone() before the write, or use only the written tensor"
        )


def _read(memory: Memory, view: View | None) -> Any:
    _require_current(memory)
    return memory.read(view)
