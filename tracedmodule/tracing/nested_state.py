"""A traced module with state, called inside another trace.

Its graph runs on proxies, and reads and rebinds the module's entries as a plain model's code would. So they are found,
and become state of the outer model, in the same way as any other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner
from tracedmodule.ops import dispatch
from tracedmodule.ops.generator import known_draws
from tracedmodule.ops.types import TensorType, Type, type_of
from tracedmodule.runtime import state_store
from tracedmodule.runtime.inputs import Entry, input_value
from tracedmodule.runtime.traced_module import runtime_of
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.proxy import Proxy, real


def call_with_state(module: Owner, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    runtime = runtime_of(module)
    example_args, example_kwargs = map_leaves((args, kwargs), real)

    def attempt(graph: InternalGraph) -> InternalGraph:
        values = Entry(graph).values(example_args, example_kwargs, state=lambda path: real(runtime.read_state(path)))
        with known_draws(), np.errstate(all="ignore"):
            graph.interpret(module, *values)
        return graph

    with dispatch.interpreting(dispatch.EAGER):
        graph = runtime.first_that_fits(method, attempt)
    outputs = graph.interpret(module, *Entry(graph).values(args, kwargs, _input, runtime.read_state))
    outputs = list(map(_own_copy, outputs))
    written = state_store.new_state(graph, outputs)
    state_store.commit((state_store.cell_at(module, path), value) for path, value in written.items())
    return graph.pack_result(outputs)


def _input(name: str, value: Any, declared: Type) -> Any:
    return value if isinstance(value, Proxy) else input_value(name, value, declared)


def _own_copy(value: Any) -> Any:
    """A result shares no memory with an input, a weight or the state."""
    return np.copy(value) if isinstance(type_of(value), TensorType) else value
