"""Running `torch.export` on a source, and what the rest of the importer needs of its result."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import attrs
import torch
from torch.export.graph_signature import InputKind
from torch.fx.experimental import _config as shape_config

from tracedmodule.errors import TraceError
from tracedmodule.graph.signature import Signature
from tracedmodule.tracing.torch import aliasing, state
from tracedmodule.tracing.torch.exporting import exporting
from tracedmodule.tracing.torch.functionalising import functionalised
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.liberties import Liberties
from tracedmodule.tracing.torch.markers import MARK, Call, Markers, SizeUse
from tracedmodule.tracing.torch.recording import Axis, Recording
from tracedmodule.tracing.torch.sizes import SYMBOLIC, expression
from tracedmodule.tracing.torch.source import Source
from tracedmodule.tracing.torch.values import is_tensor
from tracedmodule.tracing.torch.wrapped import FunctionCall

# Sympy's time grows much faster than the arithmetic in guards does. Past this many operations it takes minutes.
_ARITHMETIC_BUDGET = 4000


@attrs.define(eq=False)
class Capture:
    """A functional ATen graph, and what it is a graph of."""

    graph: torch.fx.Graph
    signature: Signature  # with its result, whose slots number the graph's outputs
    inputs: list[torch.fx.Node]
    constants: dict[torch.fx.Node, torch.Tensor]  # for each other placeholder
    assumptions: list[Assumption]
    ranges: dict[Any, Any]
    calls: list[Call] = attrs.Factory(list)
    functions: list[FunctionCall] = attrs.Factory(list)
    size_use: SizeUse = attrs.Factory(SizeUse)

    def sizes(self) -> dict[Axis, Any]:
        """The sympy expression for every axis of every input."""
        shapes = (getattr(node.meta["val"], "shape", ()) for node in self.inputs)
        return {(i, axis): expression(size) for i, shape in enumerate(shapes) for axis, size in enumerate(shape)}


class _Entry(torch.nn.Module):  # type: ignore[misc]
    """What export sees: flat tensors in and out, so that it needs to know none of the model's container classes."""

    def __init__(self, source: Source, recording: Recording) -> None:
        super().__init__()
        self.root = source.root
        self._run = functools.partial(recording.run, source)

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return self._run(tensors)


def capture(
    source: Source, tensors: Sequence[torch.Tensor], dynamic: Collection[Axis], liberties: Liberties, *, hurry: bool
) -> Capture:
    """Export the source on these tensors, letting the `dynamic` axes vary. With `hurry` it may be `TooIntricate`."""
    markers = Markers(source.root, liberties)
    recording = Recording(markers, _ARITHMETIC_BUDGET if hurry else float("inf"))
    shapes = [
        [torch.export.Dim.AUTO if (number, axis) in dynamic else None for axis in range(tensor.dim())]
        for number, tensor in enumerate(tensors)
    ]
    # Without this setting, torch takes every dynamic size to exceed 1, and records no guard where that matters.
    with exporting(), shape_config.patch(backed_size_oblivious=True), torch.random.fork_rng(devices=[]):
        copies = [tensor.detach() for tensor in tensors]  # export leaves attributes on its examples
        entry = _Entry(source, recording)
        functions = [source.function, *(module.forward for module in source.root.modules())]
        # Export's own undoing of writes leaves copies in the place of the model's tuples, lists and dicts.
        with state.restored(source.root), liberties.symbolic_len(functions):
            program = torch.export.export(entry, (copies,), dynamic_shapes=(shapes,) if dynamic else None, strict=False)
        marks = [node.args for node in program.graph.nodes if node.target is MARK]
        marked = {node: call for nodes, call in marks for node in nodes if node.target is torch.ops.aten.alias.default}
        for boundary in aliasing.separate(program.graph, marked):
            markers.calls[marked[boundary]].shares_memory = True
        captured = _read(functionalised(program), attrs.evolve(source.signature, result=recording.result))
    return attrs.evolve(
        captured, calls=markers.calls, functions=recording.functions.calls, size_use=markers.root_size_use
    )


def _read(program: torch.export.ExportedProgram, signature: Signature) -> Capture:
    inputs, constants = [], {}
    held = program.state_dict | program.constants
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind is not InputKind.USER_INPUT:
            if not is_tensor(held.get(spec.target)):
                raise TraceError(f"the model uses {spec.target or spec.arg.name}, which is not a tensor")
            constants[node] = held[spec.target]
        elif isinstance(node.meta["val"], (torch.Tensor, *SYMBOLIC)):
            inputs.append(node)
    captured = Capture(program.graph, signature, inputs, constants, [], {})
    _read_assumptions(captured)
    return captured


def _read_assumptions(captured: Capture) -> None:
    values = [node.meta["val"] for node in captured.inputs]
    sizes = [size for value in values for size in getattr(value, "shape", [value]) if isinstance(size, SYMBOLIC)]
    if sizes:
        shape_env = sizes[0].node.shape_env
        lines = getattr(shape_env.guards, "lines", {})
        captured.assumptions = [Assumption(shape_env.replace(g.expr), lines.get(g.expr)) for g in shape_env.guards]
        symbols = (symbol for size in sizes for symbol in sorted(size.node.expr.free_symbols, key=str))
        captured.ranges = {symbol: shape_env.var_to_range[symbol] for symbol in symbols}
