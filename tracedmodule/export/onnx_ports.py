"""The inputs and outputs of an exported graph. ONNX has no state, so the caller carries it from call to call."""

from __future__ import annotations

import numpy as np

from tracedmodule.backends.program import Program, new_var
from tracedmodule.errors import BackendError
from tracedmodule.graph import pytree
from tracedmodule.graph.edit.variants import variants_of
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.printer import printable
from tracedmodule.ops.types import type_of
from tracedmodule.runtime.inputs import Entry

_STEADY = (
    "Give the original model's state its lasting form before tracing, such as zeros in the place of None, "
    "or call that model once first"
)


def require_exportable(graph: InternalGraph) -> None:
    """Raise `BackendError` unless this one graph does all that the user takes its method to do."""
    entry, ports, name = Entry(graph), graph.signature.state, f"{graph.qualname}.{graph.method}"
    if entry.refusal:
        raise BackendError(printable(f"{graph.qualname} cannot be exported on its own: {entry.refusal}"))
    if entry.missed_edit:
        raise BackendError(entry.missed_edit)
    if (count := len(variants_of(graph))) > 1:
        advice = f", chosen by its state. {_STEADY}" if ports else ". Trace the one path that you need"
        raise BackendError(printable(f"an ONNX model has one graph, but {name} has {count}{advice}"))
    if ports:
        unfit = [*ports.expects, *(path for path, value in ports.sets.items() if isinstance(value, str | None))]
        if unfit:
            raise BackendError(
                printable(f"ONNX cannot express how {name} tests or clears the state {unfit}. {_STEADY}")
            )


def connect_state(graph: InternalGraph, program: Program) -> tuple[list[str], list[str]]:
    """Leave the graph's program with its results and then its new state. Gives the names of the state's ports."""
    ports = graph.signature.state
    written = len(ports.writes) if ports else 0
    del program.outputs[pytree.slot_count(graph.signature.result) : len(program.outputs) - written]  # captured outputs
    if ports is None:
        return [], []
    for path, number in ports.sets.items():
        array = np.asarray(number)
        program.constants.append(new_var(type_of(array), path, array))
        program.outputs.append(program.constants[-1])
    return [f"state.{path}" for path in ports.reads], [f"new_state.{path}" for path in (*ports.writes, *ports.sets)]
