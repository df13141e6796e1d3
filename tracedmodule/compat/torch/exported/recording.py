"""Replaying an exported graph through the ATen adapters, into one flat graph of ours."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tracedmodule import aten
from tracedmodule.compat.allowance import malformed
from tracedmodule.compat.torch.exported import expressions, schema
from tracedmodule.compat.torch.exported.module_tree import ModuleTree, Stack
from tracedmodule.compat.torch.exported.schema import Foreign, Graph, Name, Size
from tracedmodule.errors import FormatError, OpError
from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import join, type_name
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, scalars, types, user_code
from tracedmodule.ops.dtypes import BOOL, FLOAT32
from tracedmodule.ops.sizes import assume, compute
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import Symbolic, TensorType, Type
from tracedmodule.runtime.traced_module import TracedModule

# A program may become OPS_BASE of our ops, and OPS_PER_NODE more for each of its nodes.
OPS_BASE, OPS_PER_NODE = 20_000, 100
MAX_DEPTH = 20  # of subgraphs within subgraphs
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+\.\w+)")
_HIGHER_ORDER = ("torch.ops.higher_order.", "torch._higher_order_ops.")
_SCALAR_FUNCTION = re.compile(r"(?:_operator|math|builtins|torch)\.(\w+)")
_FRAME = re.compile(r'File "(?:[^"\n]{0,999}[/\\])?([^"/\\\n]{1,99})", line (\d{1,9})')
_OPERAND = "a branch or a loop writes to one of its operands"


class Session:
    """What the graphs of one program share. `problems` has the places of each thing that is not supported."""

    def __init__(self, tree: ModuleTree) -> None:
        self.tree = tree
        self.problems: dict[str, dict[str, None]] = {}
        self.trains = False  # some op is in training mode
        self.ops_left = OPS_BASE


class Recorder(Builder):
    """Records one graph. `stacks` says in which calls of modules each Expr was made."""

    def __init__(self, session: Session, graph: InternalGraph, depth: int = 0, outer: Stack = ()) -> None:
        super().__init__(graph)
        self.stacks: dict[Expr, Stack] = {}
        self._session, self._depth, self._stack = session, depth, outer
        self._recorded: dict[Node, tuple[Graph, Name]] = {}  # where export has the sizes of its example

    def apply(self, op: Op, args: tuple[object, ...]) -> Any:
        self._session.ops_left -= 1
        if self._session.ops_left < 0:
            raise FormatError(f"it expands to over the limit of {OPS_BASE:,} ops and {OPS_PER_NODE} for each node")
        return super().apply(op, args)

    def concretize(self, value: Any, use: str) -> Any:
        """A rank or a number of results depends on a size. It is then what it was for export's example."""
        example = self._example(value)
        assume(compute("eq", value, example), "a rank or a number of results is not what it was in export's example")
        return example

    def _example(self, value: Any) -> Any:
        if not isinstance(value, Node):
            return value
        expr = value.expr
        if isinstance(expr, Call) and expr.op is scalars.size_math:
            return compute(expr.named_args["function"], *map(self._example, expr.named_args["operands"]))
        is_size = isinstance(expr, Call) and expr.op is scalars.size
        measured, axis = (expr.inputs[0], expr.named_args["axis"]) if is_size else (value, 0)
        if measured in self._recorded and not isinstance(value, TensorNode):
            graph, name = self._recorded[measured]
            size = graph.sizes(name)[axis]
            example = size.example if isinstance(size, Size) else size
            if example is not None:
                return example
        raise aten.Unsupported("it needs a number that is known only while the model runs")

    # Graphs

    def run(self, graph: Graph, inputs: Sequence[Any], depth: int = 0) -> list[Any]:
        """Record a graph's nodes, given a handle or a scalar for each input. Gives those for its outputs."""
        if self._depth + depth > MAX_DEPTH:
            raise FormatError(f"its subgraphs are nested deeper than the limit of {MAX_DEPTH}")
        if len(inputs) != len(graph.inputs):
            raise malformed("a graph is given too many or too few inputs")
        self._session.ops_left += OPS_PER_NODE * len(graph.nodes)
        values = {name: value for name, value in zip(graph.inputs, inputs, strict=True) if type(name) is Name}
        for name, value in values.items():
            self._remember(graph, name, value)
        outer = self._stack
        for node in graph.nodes:
            self._locate(node, outer)
            try:
                results = self._checked(graph, node, self._call(node, values, depth))
            except (aten.Unsupported, OpError) as problem:
                results = self._skip(graph, node, values, problem)
            values.update(results)
            self._place_added()
        self._stack = outer
        return [_resolved(output, values) for output in graph.outputs]

    def _locate(self, node: schema.Node, outer: Stack) -> None:
        self._place_added()
        self._stack = self._session.tree.stacks.get(node.modules) or outer
        frame = _FRAME.match(node.stack_trace, max(node.stack_trace.rfind('File "'), 0))
        self.source = (frame[1], int(frame[2])) if frame else None

    def _place_added(self) -> None:
        self.stacks.update(dict.fromkeys(self.added, self._stack))
        self.added.clear()

    def _remember(self, graph: Graph, name: Name, value: Any) -> None:
        node = value.memory.whole if isinstance(value, aten.Tensor) and value.view is None else value
        if isinstance(node, aten.Tensor):
            node = node.value
        if isinstance(node, Node):
            self._recorded.setdefault(node, (graph, name))

    def _checked(self, graph: Graph, node: schema.Node, result: Any) -> dict[Name, Any]:
        """The results by their names, each with all that export knows of its type."""
        names, values = _flat(node.outputs), _flat(result)
        if not any(type(name) is Name for name in names):
            return {}
        if len(names) != len(values):
            raise aten.Unsupported(f"torch gives {len(names)} results here, and our ops would give {len(values)}")
        results = {name: value for name, value in zip(names, values, strict=True) if type(name) is Name}
        for name, value in results.items():
            if name.kind == "tensor" and not isinstance(value, aten.Tensor):
                raise aten.Unsupported("torch gives a tensor here, and our ops would not")
            if name.kind == "tensor" and value.missing:
                continue
            if name.kind == "tensor":
                _narrow(value, _type_of(graph, name))
            self._remember(graph, name, value)
        return results

    def _skip(self, graph: Graph, node: schema.Node, values: dict[Name, Any], problem: Exception) -> dict[Name, Any]:
        """Note a problem, and record a call in its place that raises when it runs. So later nodes are checked too."""
        given = [values.get(name) for name in _flat([*node.args, *node.kwargs.values()]) if type(name) is Name]
        names = [name for name in _flat(node.outputs) if type(name) is Name]
        what = f"{node.target.removeprefix('torch.ops.')[:200]}: {problem}"
        results = self.unsupported(what, given, [_nearest_type(graph, name) for name in names])
        return dict(zip(names, map(handle, results), strict=True))

    def unsupported(self, what: str, given: Sequence[Any], results: Sequence[Type]) -> list[Node]:
        place = join(type_name(self._session.tree.root), self._stack[-1].path if self._stack else "").rstrip(".")
        self._session.problems.setdefault(what, {})[place] = None
        inputs = [value.memory.whole if isinstance(value, aten.Tensor) else value for value in given]
        callee = user_code.UserFunction(f"{user_code.UNSUPPORTED}{what} (in {place})", 1)
        slots = tuple(map(pytree.Slot, range(len(results))))
        return self.call_opaque(callee, [value for value in inputs if isinstance(value, Node)], {}, slots, results)

    # Nodes

    def _call(self, node: schema.Node, values: dict[Name, Any], depth: int) -> Any:
        args = _resolved(node.args, values)
        kwargs = {key: _resolved(value, values) for key, value in node.kwargs.items()}
        if node.target.startswith(_HIGHER_ORDER):
            return self._higher_order(node.target.rpartition(".")[2], args, depth)
        if found := _OPERATOR.fullmatch(node.target):
            named = dict(zip(node.names, args, strict=True)) | kwargs
            in_training = named.get("train") is True or named.get("training") is True
            self._session.trains |= in_training and named.get("p") != 0
            return aten.call(f"{found[1]}::{found[2]}", args, kwargs)
        found = _SCALAR_FUNCTION.fullmatch(node.target)
        are_scalars = all(isinstance(value, int | float | Symbolic) for value in _flat(args))
        if found and found[1] in expressions.FUNCTIONS and are_scalars and not kwargs:
            return expressions.FUNCTIONS[found[1]](*args)
        raise aten.Unsupported("it is not an operator that has an adapter")

    def _higher_order(self, name: str, args: list[Any], depth: int) -> Any:
        match name, args:
            case "wrap_with_set_grad_enabled", [bool(), Graph() as body, *operands]:
                return self.run(body, operands, depth + 1)
            case "wrap_with_autocast", [_, _, False, _, Graph() as body, *operands]:
                return self.run(body, operands, depth + 1)
            case "wrap_with_autocast", _:
                raise aten.Unsupported(
                    "autocast changes dtypes while the model runs. Export after run_decompositions()"
                )
            case "cond", [test, Graph() as if_true, Graph() as if_false, list(operands)]:
                values = _values(operands)
                branches = [self._subgraph("Branch", body, _types(values), depth) for body in (if_true, if_false)]
                results = F.cond(_truth(test), *branches, values)
            case "while_loop", [Graph() as test, Graph() as step, list(carried), list(captured)]:
                first, others = _values(carried), _values(captured)
                given = _types([*first, *others])
                bodies = self._subgraph("Test", test, given, depth), self._subgraph("Step", step, given, depth)
                results = F.while_loop(*bodies, first, others)
            case "scan", [Graph() as step, list(carried), list(xs), list(captured)]:
                results = self._scan(step, _values(carried), _values(xs), _values(captured), depth)
            case "map_impl", [Graph() as step, list(xs), list(captured)]:
                results = self._scan(step, [], _values(xs), _values(captured), depth)
            case _:
                raise aten.Unsupported("of torch's control flow, cond, while_loop, scan and map are supported")
        return [handle(result) for result in results]

    def _scan(self, step: Graph, carried: list[Any], xs: list[Any], captured: list[Any], depth: int) -> Any:
        rows = [x.with_shape(x.shape[1:]) for x in _types(xs)]
        body = self._subgraph("Step", step, [*_types(carried), *rows, *_types(captured)], depth)
        return F.scan(body, carried, xs, captured)

    def _subgraph(self, name: str, graph: Graph, given: Sequence[Type], depth: int) -> TracedModule:
        module = TracedModule(name)
        recorder = Recorder(self._session, InternalGraph(module), self._depth + depth + 1, self._stack)
        with dispatch.interpreting(recorder):
            inputs = [recorder.input(f"args_{number}", type_) for number, type_ in enumerate(given)]
            outputs = recorder.run(graph, [handle(node, _OPERAND) for node in inputs])
            results = [value if types.is_value(value) else F.item(F.full((), value)) for value in _values(outputs)]
            recorder.finish(Signature.of(None, inputs, {})[0], tuple(results))
        remove_unused(recorder.graph)
        return module


def handle(value: Any, frozen: str | None = None, *, contiguous: bool = False) -> Any:
    """What `aten.call` takes for a Node."""
    return aten.Tensor(value, frozen=frozen, contiguous=contiguous) if isinstance(value, TensorNode) else value


def remove_unused(graph: InternalGraph) -> None:
    """Drop what the adapters made in vain. Guards stay, and so do the calls that are not supported."""
    for expr in reversed(graph.body.snapshot()):
        stays = isinstance(expr, Call) and (expr.op is None or expr.op.kept or expr.op.has_subgraphs)
        if not stays and not any(node.uses for node in expr.outputs):
            graph.erase(expr)


def _resolved(argument: Any, values: dict[Name, Any]) -> Any:
    if type(argument) is Name:
        if argument not in values:
            raise malformed("a node uses a value that nothing before it gives")
        return values[argument]
    if type(argument) is Foreign:
        raise aten.Unsupported(f"it takes {argument.what}")
    return [_resolved(item, values) for item in argument] if type(argument) is list else argument


def _flat(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if type(value) in (list, tuple) else [value]


def _values(handles: Sequence[Any]) -> list[Any]:
    return [item.value if isinstance(item, aten.Tensor) else item for item in handles]


def _types(values: Sequence[Any]) -> list[Any]:
    return [types.type_of(value) for value in values]


def _truth(test: Any) -> Any:
    return F.item(F.astype(test.value, BOOL)) if isinstance(test, aten.Tensor) else test


def _type_of(graph: Graph, name: Name) -> Type:
    try:
        return graph.type_of(name)
    except FormatError as error:
        raise aten.Unsupported(str(error)) from None


def _nearest_type(graph: Graph, name: Name) -> Type:
    try:
        return graph.type_of(name)
    except FormatError:
        return TensorType(FLOAT32, (None,) * min(len(graph.sizes(name)), types.MAX_RANK))


def _narrow(tensor: aten.Tensor, recorded: Type) -> None:
    if tensor.type == recorded:
        return
    if not types.compatible(tensor.type, recorded):
        raise aten.Unsupported(f"torch gives {recorded} for these arguments, and our ops would give {tensor.type}")
    if isinstance(node := tensor.value, Node) and isinstance(node.expr, Call):
        tensor.type = node.type = types.narrowed(node.type, recorded)
