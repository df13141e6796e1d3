"""The values in an intervention's block. They act as arrays do, also in place and through views, and are recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tracedmodule.errors import GraphError
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import numpy_api
from tracedmodule.ops.numpy_api import attributes
from tracedmodule.ops.numpy_api.ufuncs import IN_PLACE
from tracedmodule.ops.operators import Operable, ScalarLike, TensorLike
from tracedmodule.ops.views import Family, Memory, View
from tracedmodule.tracing.views import is_indexing, method_label

if TYPE_CHECKING:
    from tracedmodule.editing.interventions.recording import BlockRecorder


class Deferred(Operable):
    """A placeholder for a tensor that is computed when the block ends. It has no example, so `if` cannot test it."""

    __slots__ = ("_node", "_recording", "_saved")

    def __init__(self, recording: BlockRecorder, node: Node) -> None:
        self._recording, self._node = recording, node
        self._saved: Node | None = None

    @property
    def type(self) -> Any:
        return self._node.type

    def _current(self) -> Node:
        return self._node

    def save(self) -> Any:
        """Keep the value as it is now, for `.value`. Returns a copy, which writes to this one do not change."""
        recording = self._recording
        if recording.saved is None:
            raise GraphError("tm.edit runs nothing, so there is no value to save; use tm.intervene or tm.extract")
        copy = recording.proxy(recording.node(self))
        self._saved = copy._saved = copy._node
        recording.saved[copy._node] = None
        return copy

    @property
    def value(self) -> Any:
        """The saved value, once the `with` block has ended."""
        recording = self._recording
        if self._saved is None or recording.saved is None:
            raise GraphError("this value was not kept; call .save() on it inside the block of tm.intervene")
        if not recording.ran:
            raise GraphError("the model has not run, so .value is not known; read it after the `with` block ends")
        return recording.saved[self._saved]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._recording.call(ufunc.__name__, numpy_api.ufunc, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._recording.call(
            function.__name__, lambda *a, **k: numpy_api.function(function, a, k), *args, **kwargs
        )

    def __repr__(self) -> str:
        return f"<proxy {self.type}>"


class DeferredScalar(Deferred, ScalarLike):
    __slots__ = ()

    def _operate(self, method: str, *others: Any) -> Any:
        return self._recording.call(method, super()._operate, method, *others)


class DeferredMemory(Memory):
    """A Memory with no array. One that may lie in others has `overlaps`, and is useless once those are written."""

    __slots__ = ("overlaps",)

    def __init__(self, whole: DeferredTensor, overlaps: Sequence[Memory] = ()) -> None:
        super().__init__(Family(frozen="is read-only, or may be a view" if overlaps else None), whole)
        self.overlaps = overlaps

    def is_stale(self) -> bool:
        return any(other.writes != other.family.writes for other in self.overlaps)


class DeferredTensor(Deferred, TensorLike):
    """A tensor in a Memory, or a view of one. `views.relate` says which, from the call that made it."""

    __slots__ = ("_contiguous", "_is_scalar", "_memory", "_view", "_writes")

    def __init__(self, recording: BlockRecorder, node: Node) -> None:
        super().__init__(recording, node)
        self._memory: DeferredMemory | None = None  # made when it is first shared or written
        self._view: View | None = None
        self._writes = 0  # those that the Memory had taken when `_node` was read from it
        self._contiguous = True  # surely in C order, so that a reshape is a view
        self._is_scalar = False  # a NumPy scalar, which `+=` replaces

    def _own_memory(self) -> DeferredMemory:
        if self._memory is None:
            self._memory = DeferredMemory(self._recording.proxy(self._node))
        return self._memory

    def _look_into(self, base: DeferredTensor, view: View | None) -> None:
        self._memory, self._view = base._own_memory(), view
        self._writes = self._memory.writes

    def _overlap(self, others: Sequence[DeferredTensor]) -> None:
        """Take this as a tensor that may or may not share memory with the others."""
        memories = [other._own_memory() for other in others]
        overlaps = [Memory(memory.family, None) for memory in memories]
        overlaps += [further for memory in memories for further in memory.overlaps]
        self._memory = DeferredMemory(self._recording.proxy(self._node), overlaps)

    def _current(self) -> Node:
        memory = self._memory
        if memory is not None and memory.is_stale():
            raise GraphError(f"{self!r} may share memory with a value that was written since; take a .copy() of it")
        if memory is not None and memory.writes != self._writes:
            with self._recording.adapting():
                self._node, self._writes = memory.read(self._view)._current(), memory.writes
        return self._node

    def _write(self, new: Any) -> None:
        memory, recording = self._own_memory(), self._recording
        if memory.family.frozen:
            raise GraphError(f"{self!r} {memory.family.frozen}; write to a .copy() of it, or to the original")
        memory.write(self._view, recording.proxy(recording.node(new)))
        with recording.adapting():
            memory.read(None)  # so that a write which does not fit fails on its own line

    def _is_part(self, base: DeferredTensor, key: object) -> bool:
        """Whether this is the view that `base[key]` gave, for this very key."""
        view = self._view
        return (
            view is not None and self._memory is base._memory and view.parent is base._view and is_indexing(view, key)
        )

    def _operate(self, method: str, *others: Any) -> Any:
        return self._recording.call(method, numpy_api.operator, method, self, *others)

    def __getitem__(self, key: Any) -> Any:
        return self._recording.call("__getitem__", numpy_api.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, DeferredTensor) and value._is_part(self, key):
            return  # the second half of `x[key] += y`, whose first half has written through the view
        self._recording.call("__setitem__", numpy_api.setitem, self, key, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if attributes.is_method(name):
            return partial(self._recording.call, method_label(name), partial(attributes.method, name), self)
        return self._recording.call(name, lambda x: numpy_api.attribute(x, name), self)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


def _in_place(method: str) -> Callable[[DeferredTensor, Any], Any]:
    return lambda self, other: NotImplemented if self._is_scalar else self._operate(method, other)


for _method in IN_PLACE:
    setattr(DeferredTensor, _method, _in_place(_method))
