"""From a call's arguments to the values of a graph's inputs, with every assumption about them checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.errors import GraphError, GuardError, OpError
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.printer import printable
from tracedmodule.nn.weights import from_torch
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.kinds import NUMBERS, as_tensor
from tracedmodule.ops.types import ScalarType, Symbolic, TensorType, Type

RETRACE = "Trace again with such an input, or add it to this model with tm.add_trace."
_PREPROCESS = "It takes arrays. tm.preprocess(model, text=...) makes them from texts, and takes image= and audio= too."


def fixed_size_note(name: str, axis: int, size: int, reason: str) -> str:
    """The note in a signature that says why a size of an input is static. A call with another size is told it."""
    return f"the trace assumed that {name}.shape[{axis}] == {size} {reason}"


def _cast(name: str, value: Any, declared: TensorType) -> Array:
    """A list or Python number in the traced dtype, if nothing but float precision is lost."""
    lossy = GuardError(f"{name} cannot become {dtypes.name_of(declared.dtype)} without loss")
    try:
        exact = np.asarray(value)
    except ValueError:
        raise GuardError(f"{name} is a ragged list, but the trace assumed {declared}") from None
    if exact.dtype.kind not in "biufc" or (exact.dtype.kind == "c" and declared.dtype.kind != "c"):
        raise lossy
    with np.errstate(all="ignore"):
        cast = exact.astype(declared.dtype)
    rounds = dtypes.kind(declared.dtype) in dtypes.INEXACT and exact.dtype.kind in dtypes.INEXACT
    if not np.array_equal(*((np.isfinite(cast), np.isfinite(exact)) if rounds else (cast, exact))):
        raise lossy
    return cast


def _array(name: str, value: Any, declared: TensorType) -> Array:
    if type(value) in NUMBERS or isinstance(value, list | tuple | range):
        return _cast(name, value, declared)
    if not hasattr(value, "__array__") or isinstance(value, Symbolic):
        raise GuardError(f"{name} is {pytree.describe(value)}, but the trace assumed {declared}")
    if getattr(getattr(value, "device", None), "type", "cpu") != "cpu":
        raise GuardError(f"{name} is on {value.device}; pass a CPU tensor, or move the model with tm.to_torch")
    try:
        array: Array = as_tensor(from_torch(value))
    except OpError as error:
        raise GuardError(f"{name}: {error}") from None
    return array


def check_type(name: str, declared: TensorType, dtype: Any, shape: Sequence[int]) -> None:
    """Raise `GuardError` for a wrong dtype, rank or fixed size."""
    if dtype != declared.dtype:
        raise GuardError(f"{name} has the dtype {dtype}, but the trace assumed {declared}. Cast it first")
    if len(shape) != len(declared.shape):
        raise GuardError(f"{name} has the shape {tuple(shape)}, but the trace assumed rank {declared.rank}: {declared}")
    for axis, fixed in enumerate(declared.shape):
        if fixed is not None and shape[axis] != fixed:
            raise GuardError(f"{name}.shape[{axis}] is {shape[axis]}, but the trace assumed {fixed}: {declared}")


def input_value(name: str, value: Any, declared: Type) -> Any:
    if isinstance(declared, ScalarType):
        if type(value) is not declared.kind:
            raise GuardError(f"{name} is {pytree.describe(value)}, but the trace assumed a Python {declared}")
        return value
    assert isinstance(declared, TensorType)
    if type(value) is not np.ndarray or value.dtype != declared.dtype:
        value = _array(name, value, declared)
    check_type(name, declared, value.dtype, value.shape)
    return value


ReadState = Callable[[str], object]  # from an entry's path to its value


class Entry:
    """The way into a graph from outside the model. `names` and `types` are those of the arguments' tensors."""

    def __init__(self, graph: InternalGraph) -> None:
        signature = graph.signature
        self.graph, self.names = graph, signature.input_names()
        self.state_types = {path: node.type for path, node in graph.state_inputs().items()}
        self.types = [node.type for node in graph.inputs[1 : len(graph.inputs) - len(self.state_types)]]
        hidden = "its parent passes it values besides its arguments" if len(self.names) < len(self.types) else None
        self.refusal = signature.refusal or hidden
        scalars = [name for name, type_ in zip(self.names, self.types, strict=False) if type(type_) is ScalarType]
        self._scalar_defaults = {name: signature.defaults[name] for name in scalars if name in signature.defaults}
        self.missed_edit = _missed_edit(graph)

    def values(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Any = input_value,
        state: ReadState | None = None,
    ) -> list[Any]:
        """A value for each input after `self`, made by `convert(name, argument, type)`. Raises `GuardError`.

        A graph that uses the model's state needs `state`.
        """
        if self.refusal:
            raise GuardError(printable(f"{self.graph.qualname} cannot be called on its own: {self.refusal}"))
        for name, default in self._scalar_defaults.items():
            if name not in kwargs and name not in self.graph.signature.positional[: len(args)]:
                kwargs = {**kwargs, name: default}
        from_state = self._state_values(state, convert) if self.graph.signature.state else []
        try:
            values = list(map(convert, self.names, self.graph.signature.bind(args, kwargs), self.types))
        except GuardError as error:
            advice = _PREPROCESS if self._has_text_for_tensor(args, kwargs) else self._advice(str(error))
            raise GuardError(printable(f"{self.graph.qualname}: {error}. {advice}")) from None
        if self.missed_edit:
            raise GuardError(self.missed_edit)
        return values + from_state

    def _has_text_for_tensor(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether a text, a file or a list of those stands where a tensor belongs."""
        given = dict(zip(self.graph.signature.positional, args, strict=False)) | dict(kwargs)
        values = (
            given.get(name) for name, type_ in zip(self.names, self.types, strict=False) if type(type_) is TensorType
        )
        firsts = (value[0] if isinstance(value, list | tuple) and value else value for value in values)
        return any(isinstance(value, str | bytes | os.PathLike) for value in firsts)

    def _advice(self, problem: str) -> str:
        start = f"the trace assumed that {problem.partition(' is ')[0]} == "
        notes = (note for note in self.graph.signature.notes if note.startswith((start, "the trace fixed ")))
        return next((f"T{note[1:]}." for note in notes), RETRACE)

    def _state_values(self, read: ReadState | None, convert: Any) -> list[Any]:
        ports = self.graph.signature.state
        if ports is None or read is None:
            raise GraphError(printable(f"{self.graph.qualname} keeps state between calls, which this does not support"))
        try:
            for path, expected in ports.expects.items():
                if not pytree.same_constant(expected, value := read(path)):
                    raise GuardError(
                        f"the state {path} is {pytree.describe(value)}, but the trace assumed {expected!r}"
                    )
            return [_state_value(path, read(path), type_, convert) for path, type_ in self.state_types.items()]
        except GuardError as error:
            raise GuardError(printable(f"{self.graph.qualname}: {error}. tm.reset_state starts afresh")) from None


def _state_value(path: str, value: object, declared: Type, convert: Any) -> Any:
    """Unlike an argument, a number is not cast to a tensor, since the original model may tell the two apart."""
    if isinstance(declared, TensorType) and not hasattr(value, "__array__"):
        raise GuardError(f"the state {path} is {pytree.describe(value)}, but the trace assumed {declared}")
    return convert(f"the state {path}", value, declared)


def _missed_edit(graph: InternalGraph) -> str | None:
    variant = graph.signature.variant
    if variant is None or not variant.missed:
        return None
    return printable(
        f"{graph.qualname} has several graphs, and this call of {graph.method} needs one that an edit did not reach "
        f"({variant.missed[0]}). Use tm.edit on a child, or replace a weight or a child: these reach them all"
    )
