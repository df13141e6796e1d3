"""Replays MegEngine's graphs on types, so that the adapters record ours."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.compat.allowance import BYTES_PER_STEP, Allowance, quoted
from tracedmodule.compat.megengine import calls, shims
from tracedmodule.compat.megengine.adapters.opdefs import Fields
from tracedmodule.compat.megengine.adapters.registry import FORWARDS, FUNCTIONS, METHODS, OPDEFS, Adapter
from tracedmodule.compat.megengine.calls import Arguments, Converted, Parameters, Port, Recorder
from tracedmodule.compat.megengine.errors import REFUSALS, Unsupported, malformed, supported
from tracedmodule.compat.megengine.module_tree import Members, ModuleTree
from tracedmodule.compat.megengine.placeholders import (
    Placeholder,
    Release,
    StoredExpr,
    StoredModule,
    StoredNode,
    StoredTensor,
    StoredTree,
    dotted,
)
from tracedmodule.compat.megengine.structures import Structures, leaves_of, mapped
from tracedmodule.compat.megengine.tensor import Tensor
from tracedmodule.compat.megengine.traces import Trace, Traces, traced_port, traced_shape
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.nodes import Node
from tracedmodule.nn.module import Module
from tracedmodule.ops import dispatch, user_code
from tracedmodule.ops.dtypes import FLOAT32
from tracedmodule.ops.types import TensorType

_QAT_HELPERS = "megengine.module.qat.module."
_BY_PRODUCT = Port(TensorType(FLOAT32, ()))  # MegEngine records no dtype for some outputs that nothing uses


class Converter:
    """Converts one file. Whatever it cannot convert is listed in `problems`, and the rest is still looked at."""

    def __init__(self, allowance: Allowance, strict: bool) -> None:
        self.allowance, self.structures = allowance, Structures(allowance)
        self.traces = Traces(self.structures)
        self.tree = ModuleTree(self.structures, self._call_builtin, strict)
        self.problems: dict[str, list[str]] = {}  # with the places of each
        self._converted: dict[tuple[Any, ...], Converted] = {}
        self._recorders: list[Recorder] = []  # one for each graph that is being filled, the innermost last

    def convert(self, root: StoredModule) -> Module:
        traces = list(self.traces.of(root).values())
        if not traces:
            raise malformed("its top module has no graph")
        module = self.tree.module(root, traces[0].graph.field("_name", str))
        for trace in traces:
            arguments = self.traces.example_arguments(trace)
            graph = self._graph(self.tree.value_of(root), trace, arguments).graph
            if any(isinstance(leaf, np.ndarray) for leaf in leaves_of(arguments)):
                problem = "an argument that was traced as a NumPy array, and not as a Tensor"
                self._unsupported(Recorder(graph, self.allowance), problem, "its inputs", [], [])
        return module

    # Graphs

    def _graph(self, module: Members, trace: Trace | None, arguments: Arguments) -> Converted:
        """The module's graph for arguments like these, from its trace or else from the adapter of its `forward`.

        This recurses once for each level of calls, so the way back here is kept to four frames.
        """
        ports = map(Port.of, calls.tensors_in(arguments))
        key = (module._stored, trace, repr(calls.spec_of(arguments)), *ports)
        if key in self._converted:
            return self._converted[key]
        self.allowance.spend(len(key), len(self._recorders))
        if trace:
            body: Adapter = functools.partial(self._replay, module, trace)
            parameters = self.traces.parameters(module._stored, trace, arguments[0])
        else:
            body = _forward_of(module)
            parameters = _parameters_of(body, len(arguments[0]))
        graph = InternalGraph(module._converted, qualname=self.tree.paths[module._stored])
        recorder = Recorder(graph, self.allowance)
        self._recorders.append(recorder)
        try:
            with dispatch.interpreting(recorder):
                signature, (args, kwargs) = calls.add_inputs(recorder, parameters, arguments)
                inputs = calls.tensors_in((args, kwargs))
                self._converted[key] = calls.finish(recorder, signature, inputs, body(*args, **kwargs))
        except BaseException:
            graphs_of(graph.owner).remove(graph)  # the call that needed it becomes an unsupported one
            raise
        finally:
            self._recorders.pop()
        return self._converted[key]

    def _replay(self, module: Members, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        graph, inputs = trace.graph, [module, *calls.tensors_in((args, kwargs))]
        nodes = graph.items("_inputs", StoredNode)
        if len(nodes) != len(inputs):
            raise malformed("a graph is given the wrong number of inputs")
        values = dict(zip(nodes, inputs, strict=True))

        def values_of(holder: Placeholder, key: str) -> list[Any]:
            used = holder.items(key, StoredNode)
            self.allowance.spend(1 + len(used))
            if not all(node in values for node in used):
                raise malformed("a node is used before any Expr makes it")
            return [values[node] for node in used]

        added = self._recorders[-1].added
        for expr in graph.items("_exprs", StoredExpr):
            outputs, start = expr.items("outputs", StoredNode), len(added)
            self.allowance.spend(len(outputs))
            results = self._results(expr, values_of(expr, "inputs"), outputs)
            values.update(zip(outputs, results, strict=True))
            _describe(results, outputs, set(added[start:]))
        results = values_of(graph, "_outputs")
        if not all(isinstance(result, Tensor) for result in results):
            raise malformed("a graph returns a module")
        return self.structures.filled(trace.out_def, results)

    # Exprs

    def _results(self, expr: StoredExpr, inputs: list[Any], outputs: list[StoredNode]) -> list[Any]:
        """A value for each output. If the Expr is not supported, they are made up from the types in the file."""
        if expr.kind in ("GetAttr", "Constant"):
            return [self._fetch(expr, inputs)]
        subject, run = self._step(expr, inputs, len(outputs))
        try:
            results = calls.tensors_in(run())
            supported(len(results) == len(outputs), f"it gives {len(results)} results here, not {len(outputs)}")
            _check_ranks(expr, inputs, results)
            return results
        except Unsupported as error:
            problem = f"{subject}: {error}" if str(error) else subject
        except REFUSALS as error:
            problem = f"{subject}: it cannot take its arguments ({quoted(str(error))})"
        ports = [traced_port(node) if node.state.get("_dtype") else _BY_PRODUCT for node in outputs]
        name = outputs[0].state.get("_name") if outputs else None
        place = quoted(name) if isinstance(name, str) else "a call with no result"
        return self._unsupported(self._recorders[-1], problem, place, calls.tensors_in(inputs), ports)

    def _unsupported(
        self, recorder: Recorder, problem: str, place: str, inputs: list[Tensor], ports: list[Port]
    ) -> list[Tensor]:
        """Note a problem, and record a call in its place that raises when it runs."""
        place = f"{place} in {recorder.graph.qualname}"
        self.problems.setdefault(problem, []).append(place)
        callee = user_code.UserFunction(f"{user_code.UNSUPPORTED}{problem} (at {place})", 1)
        result = tuple(map(pytree.Slot, range(len(ports))))
        arguments = [tensor.stored for tensor in inputs]
        nodes = recorder.call_opaque(callee, arguments, {}, result, [port.type for port in ports])
        return [port.tensor(node) for port, node in zip(ports, nodes, strict=True)]

    def _fetch(self, expr: StoredExpr, inputs: list[Any]) -> Tensor | Members:
        if expr.kind == "Constant":
            value = expr.field("value", Placeholder)
            self.allowance.spend(value.array.nbytes // BYTES_PER_STEP if isinstance(value, StoredTensor) else 0)
            found = self.tree.value_of(value)
        else:
            found = inputs[0] if inputs else None
            for name in expr.field("name", str).split("."):
                found = found.member(name) if isinstance(found, Members) and found.has(name) else None
        if not isinstance(found, Tensor | Members):
            raise malformed(f"a {expr.kind} gives neither a tensor nor a module")
        return found

    def _step(self, expr: StoredExpr, inputs: list[Any], count: int) -> tuple[str, Callable[[], Any]]:
        """What to call an Expr with `count` outputs in a message, and the function that converts it."""
        if expr.kind == "Apply":
            state = expr.field("opdef_state", dict)
            name = dotted(state.get("opdef_type")).rpartition(".")[2]
            fields = Fields(self.structures.plain(state) | {"output_count": count})
            return f"the OpDef {quoted(name)}", lambda: self._apply(name, fields, inputs)
        args, kwargs = self.traces.arguments(expr, inputs)
        if expr.kind == "CallFunction":
            name, release = dotted(expr.state.get("func")), expr.release
            subject = f"the function {quoted(name)}"
            if name.startswith("megengine."):
                return subject, lambda: _call_function(name, args, kwargs, release)
            return subject, lambda: self._call_users(_users_function(name), (args, kwargs), expr)
        method = expr.field("method", str)
        if method == "__call__" and args and isinstance(args[0], Members):
            subject = f"the module {quoted(args[0]._stored.name)}"
            return subject, functools.partial(self._call_module, args[0], (args[1:], kwargs), expr)
        return f"the tensor method {quoted(method)}", lambda: _call_method(method, args, kwargs)

    def _apply(self, name: str, fields: Fields, inputs: list[Any]) -> Any:
        supported(not name.endswith("RNG") and name != "Dropout", "it is random")
        with self._recorders[-1].applying_opdefs():
            return _adapter(OPDEFS, name)(fields, *inputs)

    def _call_users(self, callee: Any, arguments: Arguments, expr: StoredExpr) -> Any:
        """Record a call of a user's function or module, whose result has the types that the file gives."""
        ports = [traced_port(node) for node in expr.items("outputs", StoredNode)]
        slots = [pytree.Slot(number) for number in range(len(ports))]
        result = self.structures.filled(expr.field("out_def", StoredTree), slots) if ports else None
        args, kwargs = mapped(arguments, _users_argument)
        nodes = self._recorders[-1].call_opaque(callee, args, kwargs, result, [port.type for port in ports])
        return [port.tensor(node) for port, node in zip(ports, nodes, strict=True)]

    def _call_module(self, module: Members, arguments: Arguments, expr: StoredExpr) -> Any:
        stored = module._stored
        supported(not (module._forward_hooks or module._forward_pre_hooks), "it has hooks")
        supported(not any(isinstance(leaf, Members) for leaf in leaves_of(arguments)), "it is given a module")
        if stored.is_users:
            return self._call_users(module._converted, arguments, expr)
        if not stored.is_traced:
            return self._call_builtin(module, arguments)
        trace = self.traces.called_by(expr, stored)
        if trace is None:
            raise Unsupported("it was not traced with these arguments")
        return calls.call(self._recorders[-1], self._graph(module, trace, arguments), arguments)

    def _call_builtin(self, module: Members, arguments: Arguments) -> Any:
        supported(not module._stored.is_users, "one of its own parts is a user's module")
        (args, kwargs), leaf = arguments, self.tree.leaves.get(module._stored)
        match [*args, *kwargs.values()]:
            case [Tensor() as x] if leaf and leaf.takes(x):
                result = self._recorders[-1].call_module(module._converted, (x.stored,), {})
                return x.renamed(result) if leaf.returns_its_input else x.like(result)
        if leaf or module._converted is None:  # the layer would give another result, or the tree has no such module
            return _forward_of(module)(*args, **kwargs)
        arguments = mapped(arguments, lambda x: Tensor.constant(x) if isinstance(x, np.ndarray) else x)
        return calls.call(self._recorders[-1], self._graph(module, None, arguments), arguments)


def _adapter(table: dict[str, Adapter], name: str) -> Adapter:
    if name not in table:
        raise Unsupported
    return table[name]


def _forward_of(module: Members) -> Adapter:
    return functools.partial(_adapter(FORWARDS, module._stored.builtin), module)


def _call_function(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], release: Release) -> Any:
    """Adapters go by a function's last name, since releases differ in which file of the package defines some."""
    if name.startswith(_QAT_HELPERS):
        name = f"qat.{name.removeprefix(_QAT_HELPERS)}"
    elif name.startswith("megengine.functional.quantized."):
        name = name.removeprefix("megengine.functional.")
    elif name.startswith("megengine.functional."):
        name = name.rpartition(".")[2]
    name, args, kwargs = shims.upgraded(shims.Call(name, args, kwargs), release)
    return _adapter(FUNCTIONS, name)(*args, **kwargs)


def _call_method(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    supported(method == "__new__" or isinstance(args[0], Tensor), "it is not called on a tensor")
    with dispatch.spelled_as(method):
        return _adapter(METHODS, method)(*args, **kwargs)


def _users_function(name: str) -> Any:
    """A function in a MegEngine file counts as version 1 of the one that is registered under its name."""
    found = user_code.DEFINITIONS["function"].get(name)
    return found.value if found and found.version == 1 else user_code.UserFunction(name, 1)


def _users_argument(leaf: Any) -> Any:
    supported(not isinstance(leaf, Members), "it is given a module")
    if isinstance(leaf, Tensor):
        return leaf.value
    return leaf if isinstance(leaf, np.ndarray) else calls.spec_of(leaf)


def _parameters_of(forward: Adapter, count: int) -> Parameters:
    found = list(inspect.signature(forward).parameters.values())
    if found[0].kind is found[0].VAR_POSITIONAL:
        return Parameters([f"{found[0].name}_{place}" for place in range(count)], {})
    return Parameters([p.name for p in found], {p.name: p.default for p in found if p.default is not p.empty})


def _check_ranks(expr: StoredExpr, inputs: list[Any], results: list[Tensor]) -> None:
    """Hold an adapter to what MegEngine itself gave for such inputs. Earlier releases treated scalars otherwise."""

    def as_traced(values: list[Any], key: str) -> bool:
        shapes = map(traced_shape, expr.items(key, StoredNode))
        return all(isinstance(x, Tensor) and x.rank == len(s or ()) for x, s in zip(values, shapes, strict=True))

    if expr.kind != "Apply" and expr.release >= (1, 13) and as_traced(inputs, "inputs"):
        supported(as_traced(results, "outputs"), "MegEngine gave a result of another rank than is worked out here")


def _describe(results: list[Any], outputs: list[StoredNode], new_exprs: set[Any]) -> None:
    """Give each result the shape that MegEngine saw, and its Node, if one of the new Exprs made it, the name."""
    for tensor, output in zip(results, outputs, strict=True):
        if isinstance(tensor, Tensor):
            shape, node = traced_shape(output), tensor._stored
            tensor.example = shape if shape is not None and len(shape) == tensor.rank else None
            if isinstance(node, Node) and node.expr in new_exprs:
                node.example = tensor.example
                if isinstance(output.state.get("_name"), str) and output.state["_name"] not in ("", node.name):
                    node.name = node.top_graph.fresh_name(output.field("_name", str))
