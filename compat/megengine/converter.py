"""Replays MegEngine's graphs on types, so that the adapters record ours."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule import nn
from tracedmodule.compat.megengine import calls, shims
from tracedmodule.compat.megengine.adapters.opdefs import Fields
from tracedmodule.compat.megengine.adapters.registry import FORWARDS, FUNCTIONS, METHODS, OPDEFS, Adapter
from tracedmodule.compat.megengine.arrays import PickledDType, is_shape
from tracedmodule.compat.megengine.calls import Converted, Parameters, Port, Recorder
from tracedmodule.compat.megengine.errors import REFUSALS, Allowance, Unsupported, malformed, quoted, supported
from tracedmodule.compat.megengine.module_tree import Members, ModuleTree
from tracedmodule.compat.megengine.stand_ins import (
    StandIn,
    StoredExpr,
    StoredGraph,
    StoredModule,
    StoredNode,
    StoredTree,
    dotted,
)
from tracedmodule.compat.megengine.structures import Structures, leaves_of, mapped
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.graph import trees
from tracedmodule.graph.inference import stand_in
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node
from tracedmodule.nn.module import Module
from tracedmodule.ops import dispatch, user_code
from tracedmodule.ops.types import TensorType

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_QAT_HELPER = "megengine.module.qat.module."


def _recorded(node: StoredNode) -> tuple[Port, tuple[int, ...]]:
    """The type that a node had when traced, with every size left open, and the shape."""
    dtype, shape = node.field("_dtype", PickledDType), node.state.get("_shape")
    if not is_shape(shape):
        raise malformed("a node has a strange shape")
    return Port(TensorType(dtype.plain, (None,) * len(shape)), dtype.quantised), shape


def _recorded_tensor(node: StoredNode) -> Tensor:
    """A tensor that stands for a node, and belongs to no graph."""
    port, shape = _recorded(node)
    tensor = port.tensor(stand_in(port.type))
    tensor.example = shape
    return tensor


def _function_name(name: str) -> str:
    """A function's name in the table of adapters. Releases differ in which file of the package defines some."""
    if name.startswith(_QAT_HELPER):
        return f"qat.{name.removeprefix(_QAT_HELPER)}"
    if name.startswith("megengine.functional.quantized."):
        return name.removeprefix("megengine.functional.")
    return name.rpartition(".")[2] if name.startswith("megengine.functional.") else name


def _adapter(table: dict[str, Adapter], name: str) -> Adapter:
    supported(name in table, "")
    return table[name]


class Converter:
    """Converts one file. Whatever it cannot convert is listed in `problems`, and the rest is still looked at."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance, self.structures = allowance, Structures(allowance)
        self.tree = ModuleTree(self.structures, self._call_module)
        self.problems: dict[str, None] = {}
        self._converted: dict[tuple[Any, ...], Converted] = {}
        self._graphs: dict[StoredModule, dict[str, tuple[StoredTree, StoredGraph, StoredTree]]] = {}
        self._recorders: list[Recorder] = []

    def convert(self, root: StoredModule) -> Module:
        graphs = list(self._graphs_of(root).values())
        if not graphs:
            raise malformed("its top module has no graph")
        module = self.tree.module(root, graphs[0][1].field("_name", str))
        for arg_def, graph, out_def in graphs:
            inputs = [_recorded_tensor(node) for node in graph.items("_inputs", StoredNode)[1:]]
            (_, *args), kwargs = self._arguments(self.structures.with_constants(arg_def, [None, *inputs]))
            if any(isinstance(leaf, np.ndarray) for leaf in leaves_of((args, kwargs))):
                self.problems["an argument that was traced as a NumPy array, and not as a Tensor"] = None
            self._traced_graph(self.tree.value_of(root), graph, out_def, tuple(args), kwargs)
        return module

    # Graphs

    def _graphs_of(self, stored: StoredModule) -> dict[str, tuple[StoredTree, StoredGraph, StoredTree]]:
        """A traced module's graphs, each between the TreeDefs of its arguments and result, by the former's key."""
        if stored not in self._graphs:
            graphs, results = stored.field("argdef_graph_map", dict), stored.field("argdef_outdef_map", dict)
            kinds = [(graphs, StoredGraph), (results, StoredTree)]
            if not all(isinstance(k, StoredTree) and isinstance(v, kind) for m, kind in kinds for k, v in m.items()):
                raise malformed("a traced module has strange graphs")
            out_defs = {self.structures.key(arg_def): out_def for arg_def, out_def in results.items()}
            keyed = {self.structures.key(arg_def): (arg_def, graph) for arg_def, graph in graphs.items()}
            if not keyed.keys() <= out_defs.keys():
                raise malformed("a graph has no TreeDef for its result")
            self._graphs[stored] = {key: (*pair, out_defs[key]) for key, pair in keyed.items()}
        return self._graphs[stored]

    def _graph(self, module: Members, variant: Any, parameters: Parameters, call: Arguments, body: Any) -> Converted:
        """The module's graph for arguments like these, which `body(args, kwargs)` fills if there is none yet."""
        leaves = leaves_of(call)
        ports = (
            Port.of(leaf) if isinstance(leaf, Tensor) else leaf._stored
            for leaf in leaves
            if isinstance(leaf, Tensor | Members)
        )
        key = (module._stored, variant, repr(calls.template_of(call)), *ports)
        if key not in self._converted:
            self.allowance.spend(len(leaves), len(self._recorders))
            graph = InternalGraph(self.tree.module(module._stored, ""), qualname=self.tree.paths[module._stored])
            self._recorders.append(Recorder(graph, self.allowance))
            try:
                self._converted[key] = calls.convert(self._recorders[-1], parameters, *call, body)
            finally:
                self._recorders.pop()
        return self._converted[key]

    def _traced_graph(
        self, module: Members, graph: StoredGraph, out_def: StoredTree, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Converted:
        def body(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            inputs = [leaf for leaf in leaves_of((module, args, kwargs)) if isinstance(leaf, Tensor | Members)]
            return self.structures.filled(out_def, self._replay(graph, inputs))

        return self._graph(module, graph, self._parameters(module._stored, graph, args), (args, kwargs), body)

    def _parameters(self, stored: StoredModule, graph: StoredGraph, args: tuple[Any, ...]) -> Parameters:
        """From the `argspec` that a top module has since 1.7, or else from the names of the graph's inputs."""
        spec = stored.state.get("argspec")
        match self.structures.plain(spec.args) if isinstance(spec, StandIn) else None:
            case ([_, *names], rest, _, None | tuple() as defaults, _, None | dict() as keyword_defaults, _) if all(
                type(name) is str for name in (*names, *(keyword_defaults or ()))
            ):
                given = dict(zip(reversed(names), reversed(defaults or ()), strict=False)) | (keyword_defaults or {})
                extra = [f"{rest if type(rest) is str else 'args'}_{i}" for i in range(len(args) - len(names))]
                return Parameters(names + extra, given)
        inputs, names, place = graph.items("_inputs", StoredNode), [], 1
        self.allowance.spend(len(inputs))
        for number, argument in enumerate(args):
            count = sum(isinstance(leaf, Tensor | Members) for leaf in leaves_of(argument))
            name = inputs[place].field("_name", str) if count and place < len(inputs) else f"args_{number}"
            names.append(re.sub(r"_\d+$", "", name) if count and not isinstance(argument, Tensor) else name)
            place += count
        return Parameters(names, {})

    def _replay(self, graph: StoredGraph, inputs: list[Any]) -> list[Any]:
        nodes = graph.items("_inputs", StoredNode)
        if len(nodes) != len(inputs):
            raise malformed("a graph is given the wrong number of inputs")
        values = dict(zip(nodes, inputs, strict=True))

        def values_of(holder: StandIn, key: str) -> list[Any]:
            used = holder.items(key, StoredNode)
            self.allowance.spend(1 + len(used))
            if not all(node in values for node in used):
                raise malformed("a node is used before any Expr makes it")
            return [values[node] for node in used]

        recorder = self._recorders[-1]
        for expr in graph.items("_exprs", StoredExpr):
            outputs, start = expr.items("outputs", StoredNode), len(recorder.added)
            self.allowance.spend(len(outputs))
            results = self._results(expr, values_of(expr, "inputs"), outputs)
            fresh = set(recorder.added[start:])
            for node, result in zip(outputs, results, strict=True):
                values[node] = result
                if isinstance(result, Tensor):
                    _describe(result, node, fresh)
        outputs = values_of(graph, "_outputs")
        if not all(isinstance(output, Tensor) for output in outputs):
            raise malformed("a graph returns a module")
        return outputs

    # Exprs

    def _results(self, expr: StoredExpr, inputs: list[Any], outputs: list[StoredNode]) -> list[Any]:
        """A value for each output. If the Expr is not supported, they are made up from the types in the file."""
        if expr.kind in ("GetAttr", "Constant"):
            return self._fetch(expr, inputs, outputs)
        subject, run = self._step(expr, inputs, outputs)
        try:
            results = calls.tensors_in(run())
            supported(len(results) == len(outputs), f"it gives {len(results)} results here, not {len(outputs)}")
            return results
        except REFUSALS as error:
            reason = (
                str(error) if isinstance(error, Unsupported) else f"it cannot take its arguments: {quoted(str(error))}"
            )
            self.problems[f"{subject}: {reason}" if reason else subject] = None
        ports = [
            _recorded(node)[0] if node.state.get("_dtype") else Port(TensorType(np.dtype("f4"), ())) for node in outputs
        ]
        return [port.tensor(self._recorders[-1].input("unknown", port.type)) for port in ports]

    def _fetch(self, expr: StoredExpr, inputs: list[Any], outputs: list[StoredNode]) -> list[Any]:
        if expr.kind == "Constant":
            found = self.tree.value_of(expr.field("value", StandIn))
        else:
            found = inputs[0] if len(inputs) == 1 else None
            for name in expr.field("name", str).split("."):
                found = found.member(name) if isinstance(found, Members) and found.has(name) else None
        if not isinstance(found, Tensor | Members) or len(outputs) != 1:
            raise malformed(f"a {expr.kind} gives neither a tensor nor a module")
        return [found]

    def _step(self, expr: StoredExpr, inputs: list[Any], outputs: list[StoredNode]) -> tuple[str, Callable[[], Any]]:
        """What to call the Expr in a message, and the function that converts it."""
        if expr.kind == "Apply":
            state = expr.field("opdef_state", dict)
            name = dotted(state.get("opdef_type")).rpartition(".")[2]
            fields = Fields(self.structures.plain(state) | {"output_count": len(outputs)})
            return f"the OpDef {quoted(name)}", lambda: self._apply(name, fields, inputs)
        args, kwargs = self._arguments(
            self.structures.filled(expr.field("arg_def", StoredTree), self._leaves(expr, inputs))
        )
        if expr.kind == "CallFunction":
            name = dotted(expr.state.get("func"))
            if not name.startswith("megengine."):
                found = user_code.DEFINITIONS["function"].get(name)
                function = found.value if found else user_code.UserFunction(name, 1)
                return f"the function {quoted(name)}", lambda: self._call_users(function, args, kwargs, expr)
            call = shims.Call(_function_name(name), args, kwargs)
            return f"the function {quoted(name)}", functools.partial(_call_function, call, expr.release)
        method = expr.field("method", str)
        if method == "__call__" and args and isinstance(module := args[0], Members):
            return f"the module {quoted(module._stored.name)}", lambda: self._call_module(
                module, args[1:], kwargs, expr
            )
        return f"the tensor method {quoted(method)}", lambda: _call_method(method, args, kwargs)

    def _leaves(self, expr: StoredExpr, inputs: list[Any]) -> list[Any]:
        """The inputs, with the constants in their places among them."""
        constants = self.structures.plain(expr.state.get("const_val"))
        if not (
            type(constants) is list and all(type(c) is tuple and len(c) == 2 and type(c[0]) is int for c in constants)
        ):
            raise malformed("a call has strange constants")
        placed, remaining = dict(constants), iter(inputs)
        return [placed[i] if i in placed else next(remaining, None) for i in range(len(inputs) + len(placed))]

    @staticmethod
    def _arguments(value: Any) -> Arguments:
        match value:
            case (tuple(args), dict(kwargs)) if (
                type(args) is tuple and args + tuple(kwargs) and all(type(key) is str for key in kwargs)
            ):
                return args, kwargs
        raise malformed("a call has strange arguments")

    def _apply(self, name: str, fields: Fields, inputs: list[Any]) -> Any:
        supported(not name.endswith("RNG") and name != "Dropout", "it is random")
        with self._recorders[-1].applying_opdefs():
            return _adapter(OPDEFS, name)(fields, *inputs)

    def _call_users(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], expr: StoredExpr | None) -> Any:
        """Record a call of a user's function or module, whose result has the types that the file gives."""
        if expr is None:
            raise Unsupported("one of its own parts is a user's module")
        supported(not any(isinstance(leaf, Members) for leaf in leaves_of((args, kwargs))), "it is given a module")
        ports = [_recorded(node)[0] for node in expr.items("outputs", StoredNode)]
        slots = [trees.Slot(number) for number in range(len(ports))]
        result = self.structures.filled(expr.field("out_def", StoredTree), slots) if ports else None
        given = mapped((args, kwargs), lambda leaf: leaf.value if isinstance(leaf, Tensor) else _as_argument(leaf))
        nodes = self._recorders[-1].call_opaque(callee, *given, result, [port.type for port in ports])
        return [port.tensor(node) for port, node in zip(ports, nodes, strict=True)]

    def _call_module(
        self, module: Members, args: tuple[Any, ...], kwargs: dict[str, Any], expr: StoredExpr | None = None
    ) -> Any:
        stored, recorder = module._stored, self._recorders[-1]
        supported(not (module._forward_hooks or module._forward_pre_hooks), "it has hooks")
        if stored.is_users:
            return self._call_users(module._converted, args, kwargs, expr)
        if stored.is_traced:
            found = expr and self._graphs_of(stored).get(self.structures.key(expr.field("arg_def", StoredTree)))
            if not found:
                raise Unsupported("it was not traced with these arguments")
            callee = self._traced_graph(module, found[1], found[2], args, kwargs)
            return calls.call(recorder, self.tree.module(stored, ""), callee, args, kwargs)
        forward = functools.partial(_adapter(FORWARDS, stored.builtin), module)
        if module._converted is None:
            return forward(*args, **kwargs)
        if stored in self.tree.leaves:
            match [*args, *kwargs.values()]:
                case [Tensor() as x] if self.tree.leaves[stored].takes(x):
                    result = recorder.call_module(module._converted, (x.stored,), {})
                    return x.renamed(result) if type(module._converted) in (nn.Identity, nn.Dropout) else x.like(result)
            return forward(*args, **kwargs)  # where the layer would not give MegEngine's result, it is left out
        call = mapped((args, kwargs), lambda leaf: Tensor.constant(leaf) if isinstance(leaf, np.ndarray) else leaf)
        parameters = _parameters_of(forward, len(args))
        callee = self._graph(module, None, parameters, call, lambda args, kwargs: forward(*args, **kwargs))
        return calls.call(recorder, module._converted, callee, *call)


def _as_argument(leaf: Any) -> Any:
    return leaf if isinstance(leaf, np.ndarray) else calls.template_of(leaf)


def _parameters_of(forward: Adapter, count: int) -> Parameters:
    found = list(inspect.signature(forward).parameters.values())
    if found[0].kind is found[0].VAR_POSITIONAL:
        return Parameters([f"{found[0].name}_{place}" for place in range(count)], {})
    return Parameters([p.name for p in found], {p.name: p.default for p in found if p.default is not p.empty})


def _call_function(call: shims.Call, release: tuple[int, ...]) -> Any:
    name, args, kwargs = shims.upgraded(call, release)
    return _adapter(FUNCTIONS, name)(*args, **kwargs)


def _call_method(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    supported(method == "__new__" or isinstance(args[0], Tensor), "it is not called on a tensor")
    with dispatch.spelled_as(method):
        return _adapter(METHODS, method)(*args, **kwargs)


def _describe(tensor: Tensor, stored: StoredNode, fresh: set[Any]) -> None:
    """Give a result the shape that MegEngine saw, and its Node, if the last Expr made it, MegEngine's name."""
    shape, name, node = stored.state.get("_shape"), stored.state.get("_name"), tensor._stored
    tensor.example = shape if is_shape(shape) and len(shape) == tensor.rank else None
    if isinstance(node, Node) and node.expr in fresh:
        node._example = tensor.example
        if type(name) is str and 0 < len(name) < 1000 and name != node.name:
            node.name = node.top_graph._fresh_name(name)
