"""The inputs and outputs of an exported method. ONNX has no state, so the caller carries it from call to call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from tracedmodule.backends.program import Program, Var, new_var
from tracedmodule.errors import BackendError
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.printer import printable
from tracedmodule.graph.state_ports import StatePorts
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.types import TensorType, Type, type_of
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.lowering import Lowering, member_paths
from tracedmodule.runtime.state import first_values

_STEADY = (
    "Give the original model's state its lasting form before tracing, such as a tensor of zeros, "
    "or call that model once first"
)


def _state(graph: InternalGraph) -> StatePorts:
    return graph.signature.state or StatePorts()


def _written_types(graph: InternalGraph) -> dict[str, Type]:
    """The entries that a graph leaves a tensor or a number in."""
    ports = _state(graph)
    nodes = graph.outputs[len(graph.outputs) - len(ports.writes) :]
    numbers = {path: type_of(value) for path, value in ports.sets.items() if not isinstance(value, str | None)}
    return {path: node.type for path, node in zip(ports.writes, nodes, strict=True)} | numbers


def _may_be_none(graph: InternalGraph) -> set[str]:
    """The entries that are None at some time, under any of the model's methods."""
    cleared = {path for other in graphs_of(graph.owner) for path, value in _state(other).sets.items() if value is None}
    return cleared | {path for path, value in first_values(graph.owner).items() if value is None}


def _without_sizes(found: Type) -> Type:
    return found.with_shape([None] * found.rank) if isinstance(found, TensorType) else found


class Variant(NamedTuple):
    """One graph as a program with all of the method's ports. It fits where the flags have these values."""

    program: Program
    flags: tuple[bool, ...]


class Ports:
    """The ports that all the graphs of a method share. Raises `BackendError` if there are none.

    The inputs are the arguments, the entries that are read, and a flag for each that a graph expects to be None.
    The outputs are the results, the entries that are written, and a flag for each of those that can be None.
    """

    def __init__(self, graphs: Sequence[InternalGraph]) -> None:
        self._name = f"{graphs[0].qualname}.{graphs[0].method}"
        states = list(map(_state, graphs))
        for graph in graphs:
            self._require_exportable(graph, graphs[0])
        arguments = zip(*(Entry(graph).types for graph in graphs), strict=True)
        self._arguments = [self._common("an argument", each) for each in arguments]
        found: dict[str, list[Type]] = {}
        for graph in graphs:
            read = {path: node.type for path, node in graph.state_inputs().items()}
            for path, type_ in (*read.items(), *_written_types(graph).items()):
                found.setdefault(path, []).append(type_)
        self._types = {path: self._common(f"the state {path}", each) for path, each in found.items()}
        self._tested = list(dict.fromkeys(path for state in states for path in state.expects))
        if unfit := [path for path in self._tested if all(path in state.expects for state in states)]:
            self._refuse(f"needs the state {unfit} to be None")
        changed = dict.fromkeys(path for state in states for path in (*state.writes, *state.sets))
        self._written = [path for path in changed if path in self._types]
        may_be_none = _may_be_none(graphs[0])
        self._flagged = [path for path in changed if path in may_be_none or path in self._tested]
        kept = [path for path in changed if any(path not in state.paths() for state in states)]
        self._read = list(dict.fromkeys([*(path for state in states for path in state.reads), *kept]))
        if unfit := [path for path in kept if path in may_be_none]:
            self._refuse(f"only sometimes uses the state {unfit}, which can be None")
        self.inputs = [*(f"state.{path}" for path in self._read), *(f"has_state.{path}" for path in self._tested)]
        self.outputs = [f"new_state.{path}" for path in self._written]
        self.outputs += [f"new_has_state.{path}" for path in self._flagged]

    def _refuse(self, reason: str, advice: str = _STEADY) -> NoReturn:
        raise BackendError(printable(f"ONNX cannot express {self._name}, which {reason}. {advice}"))

    def _require_exportable(self, graph: InternalGraph, first: InternalGraph) -> None:
        entry, state = Entry(graph), _state(graph)
        if entry.refusal:
            raise BackendError(printable(f"{graph.qualname} cannot be exported on its own: {entry.refusal}"))
        if entry.missed_edit:
            raise BackendError(entry.missed_edit)
        unfit = [path for path, value in state.expects.items() if value is not None]
        if unfit := [*unfit, *(path for path, value in state.sets.items() if isinstance(value, str))]:
            self._refuse(f"keeps text or a fixed number in the state {unfit}", "Keep a tensor there")
        if graph is not first and repr(graph.signature.arguments) != repr(first.signature.arguments):
            self._refuse("has graphs for different arguments", "Trace the one call that you need")
        if graph is not first and _result_form(graph) != _result_form(first):
            self._refuse("returns another structure, dtype or rank in some states")

    def _common(self, what: str, found: Sequence[Type]) -> Type:
        if len(set(map(_without_sizes, found))) > 1:
            self._refuse(f"has {what} as {' and as '.join(dict.fromkeys(map(str, found)))}")
        common: Type = functools.reduce(types.widened, found)
        return common

    def input_types(self) -> list[Type]:
        return [*self._arguments, *(self._types[path] for path in self._read), *[types.BOOL] * len(self._tested)]

    def variant(self, graph: InternalGraph) -> Variant:
        state, count = _state(graph), len(self._arguments)
        lowering = Lowering(member_paths(graph.owner))
        program = lowering.lower(graph, [*self._arguments, *(self._types[path] for path in state.reads)])
        values: dict[str, Var | None] = dict(zip(state.reads, program.inputs[count:], strict=True))
        read = [values.setdefault(path, new_var(self._types[path])) for path in self._read]
        program.inputs[count:] = [*read, *(new_var(types.BOOL) for _ in self._tested)]  # type: ignore[list-item]
        values |= dict.fromkeys(state.expects)
        values.update(zip(state.writes, program.outputs[len(program.outputs) - len(state.writes) :], strict=True))
        del program.outputs[pytree.slot_count(graph.signature.result) :]
        with dispatch.interpreting(lowering):
            values |= {path: None if value is None else _number(value) for path, value in state.sets.items()}
            for path in self._written:
                value = values[path]
                program.outputs.append(lowering.var_for(_placeholder(self._types[path]) if value is None else value))
            program.outputs += [_number(values[path] is not None) for path in self._flagged]
        return Variant(program, tuple(path not in state.expects for path in self._tested))


def _result_form(graph: InternalGraph) -> tuple[str, list[Type]]:
    results = graph.outputs[: pytree.slot_count(graph.signature.result)]
    return repr(graph.signature.result), [_without_sizes(node.type) for node in results]


def _number(value: bool | int | float | str) -> Var:
    """A variable for a Python number, in the program that is being lowered."""
    number: Var = F.item(np.asarray(value))
    return number


def _placeholder(found: Type) -> object:
    """What a port gives for an entry that is None."""
    if isinstance(found, TensorType):
        return np.zeros([size or 0 for size in found.shape], found.dtype)
    return _number(found.kind())  # type: ignore[union-attr]
