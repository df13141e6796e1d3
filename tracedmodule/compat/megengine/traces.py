"""What a stored traced module records of its graphs, calls and nodes, read and checked."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tracedmodule.compat.megengine.calls import Arguments, Parameters, Port, tensors_in
from tracedmodule.compat.megengine.errors import malformed
from tracedmodule.compat.megengine.placeholders import (
    Placeholder,
    StoredExpr,
    StoredGraph,
    StoredModule,
    StoredNode,
    StoredTree,
)
from tracedmodule.compat.megengine.structures import Structures
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.compat.pickled_arrays import PickledDType, is_shape
from tracedmodule.graph.inference import symbolic_value
from tracedmodule.ops.types import TensorType


class Trace(NamedTuple):
    """One graph of a module, with the TreeDefs of its arguments and its result."""

    graph: StoredGraph
    arg_def: StoredTree
    out_def: StoredTree


def traced_shape(node: StoredNode) -> tuple[int, ...] | None:
    shape = node.state.get("_shape")
    return shape if is_shape(shape) else None


def traced_port(node: StoredNode) -> Port:
    """The dtype and rank that a node had when traced. MegEngine holds a graph to none of its sizes."""
    dtype, shape = node.field("_dtype", PickledDType), traced_shape(node)
    if shape is None:
        raise malformed("a node has a strange shape")
    return Port(TensorType(dtype.plain, (None,) * len(shape)), dtype.quantised)


def _example_input(node: StoredNode) -> Tensor:
    port = traced_port(node)
    tensor = port.tensor(symbolic_value(port.type))
    tensor.example = traced_shape(node)
    return tensor


def _are_names(names: Any) -> bool:
    return all(type(name) is str and len(name) < 1000 for name in names)


def _as_arguments(value: Any) -> Arguments:
    match value:
        case (tuple(args), dict(kwargs)) if type(args) is tuple and _are_names(kwargs):
            return args, kwargs
    raise malformed("a call has strange arguments")


class Traces:
    """Reads the traced modules of one pickle."""

    def __init__(self, structures: Structures) -> None:
        self.structures = structures
        self._known: dict[StoredModule, dict[str, Trace]] = {}

    def of(self, module: StoredModule) -> dict[str, Trace]:
        """The module's traces, by the `Structures.key` of their arguments."""
        if module not in self._known:
            out_defs = {key: out_def for key, _, out_def in self._keyed(module, "argdef_outdef_map")}
            self._known[module] = {}
            for key, arg_def, graph in self._keyed(module, "argdef_graph_map"):
                if not (isinstance(graph, StoredGraph) and isinstance(out_defs.get(key), StoredTree)):
                    raise malformed("a traced module has a strange graph")
                self._known[module][key] = Trace(graph, arg_def, out_defs[key])
        return self._known[module]

    def _keyed(self, module: StoredModule, name: str) -> list[tuple[str, StoredTree, Any]]:
        entries = module.field(name, dict)
        if not all(isinstance(arg_def, StoredTree) for arg_def in entries):
            raise malformed(f"the {name} of a traced module has a strange key")
        return [(self.structures.key(arg_def), arg_def, value) for arg_def, value in entries.items()]

    def called_by(self, expr: StoredExpr, module: StoredModule) -> Trace | None:
        return self.of(module).get(self.structures.key(expr.field("arg_def", StoredTree)))

    def example_arguments(self, trace: Trace) -> Arguments:
        """The arguments after `self` that a top graph was traced with. Their tensors belong to no graph."""
        inputs = [_example_input(node) for node in trace.graph.items("_inputs", StoredNode)[1:]]
        args, kwargs = _as_arguments(self.structures.with_constants(trace.arg_def, [None, *inputs]))
        return args[1:], kwargs

    def arguments(self, expr: StoredExpr, inputs: list[Any]) -> Arguments:
        """The arguments of a call: its inputs, with its constants in their places among them."""
        constants = self.structures.plain(expr.field("const_val", list))
        if not all(type(pair) is tuple and len(pair) == 2 and type(pair[0]) is int for pair in constants):
            raise malformed("a call has strange constants")
        placed, remaining = dict(constants), iter(inputs)
        leaves = [placed[i] if i in placed else next(remaining, None) for i in range(len(inputs) + len(placed))]
        return _as_arguments(self.structures.filled(expr.field("arg_def", StoredTree), leaves))

    def parameters(self, module: StoredModule, trace: Trace, args: tuple[Any, ...]) -> Parameters:
        """From the `argspec` that a top module has since 1.7, or else from the names of the graph's inputs."""
        spec = module.state.get("argspec")
        match self.structures.plain(spec.args) if isinstance(spec, Placeholder) else None:
            case ([_, *names], rest, _, None | tuple() as last, _, None | dict() as keyword_only, _):
                defaults = dict(zip(reversed(names), reversed(last or ()), strict=False)) | (keyword_only or {})
                if not _are_names([*names, *defaults, rest or "args"]):
                    raise malformed("a module has a strange argspec")
                return Parameters(names + [f"{rest or 'args'}_{i}" for i in range(len(args) - len(names))], defaults)
        inputs, names, place = trace.graph.items("_inputs", StoredNode), [], 1
        for number, argument in enumerate(args):
            count = len(tensors_in(argument))
            name = inputs[place].field("_name", str) if count and place < len(inputs) else f"args_{number}"
            # The tensors of a list or dict called `parts` are called `parts_0`, `parts_1` and so on.
            names.append(re.sub(r"_\d+$", "", name) if count and not isinstance(argument, Tensor) else name)
            place += count
        return Parameters(names, {})
