"""From a graph to a `Program`: calls of traced modules are expanded, and layers become their ops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tracedmodule.backends.program import ModuleCall, Program, Step, UserCall, Var, new_var
from tracedmodule.graph import inference, pytree
from tracedmodule.graph.calls import Call, Callee, CallMethod, callee_name, checked_result
from tracedmodule.graph.evaluator import Evaluator
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, graphs_of, join, members, named_modules, type_name
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import dispatch, scalars
from tracedmodule.ops.control_flow import operand_types
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import Type, Value, admits, type_of
from tracedmodule.runtime.observers import read_only
from tracedmodule.utils.call_stack import with_room


def _user_call(callee: Callee, call: pytree.Spec, result: pytree.Spec, results: Sequence[Type]) -> UserCall:
    def run(*leaves: object) -> tuple[Value, ...]:
        args, kwargs = pytree.fill(call, [read_only(leaf) for leaf in leaves])
        return tuple(checked_result(callee, callee(*args, **kwargs), result, results))

    return UserCall(callee_name(callee), run)


class Lowering(dispatch.Recorder, Evaluator[Any]):
    """Makes one program. `to_torch` extends it."""

    def __init__(self, paths: dict[int, str], watched: Collection[Node] = ()) -> None:
        self.program = Program()
        self.paths = paths  # of modules and weights, by id
        self.watched, self.seen = watched, dict[Node, Any]()
        self.constants: dict[int, Var] = {}
        self.path, self.depth = "", 0

    def lower(self, graph: InternalGraph, given: Sequence[Type] = ()) -> Program:
        """A subgraph that is `given` operands of these types guards each size that only its own inputs fix."""
        program, ports = self.program, graph.inputs[1:]
        types = [port.type for port in ports]
        for number, found in enumerate(given):
            if not admits(types[number], found):
                types[number] = found
        program.inputs = [new_var(found, port.name) for found, port in zip(types, ports, strict=True)]
        with dispatch.interpreting(self):
            call = self._enter(graph.owner, program.inputs)
            for port, var in zip(ports, program.inputs, strict=True):
                inference.admit(join(self.path, port.name), port.type, var)
            program.outputs = self._leave(call, self.run_graph(graph, [graph.owner, *program.inputs]), "")
        return program

    def _subgraph(self, module: Owner, given: Sequence[Type]) -> Program:
        lowering = Lowering(self.paths)
        lowering.path = self.path
        return lowering.lower(graphs_of(module)[0], given)

    def var_for(self, value: Any) -> Any:
        if isinstance(value, Var | Program):
            return value
        if id(value) not in self.constants:
            plain = as_tensor(value)
            array = value if value.dtype == plain.dtype else plain  # `to_torch` knows a weight by its identity
            self.constants[id(value)] = var = new_var(type_of(array), self.paths.get(id(value), ""), array)
            self.program.constants.append(var)
        return self.constants[id(value)]

    def _step(self, op: Op | UserCall, args: tuple[object, ...], outputs: list[Var]) -> list[Var]:
        self.program.steps.append(Step(op, args, tuple(outputs), self.expr, self.path))
        return outputs

    def _op_step(self, op: Op, args: tuple[object, ...], outputs: list[Var]) -> list[Var]:
        if op.has_subgraphs:
            given = operand_types(op, args, [var.type for var in outputs])
            args = tuple(self._subgraph(arg, given) if isinstance(arg, Owner) else arg for arg in args)
        return self._step(op, op.map_values(op.with_tensor_operands(args), self.var_for), outputs)

    def apply(self, op: Op, args: tuple[object, ...]) -> Any:
        return op.pack(self._op_step(op, args, [new_var(result) for result in op.infer(args)]))

    def call_opaque(
        self, callee: Callee, args: object, kwargs: object, result: pytree.Spec, results: Sequence[Type]
    ) -> list[Var]:
        call, leaves = pytree.flatten((args, kwargs))
        user = _user_call(callee, call, result, results)
        return self._step(user, tuple(map(self.var_for, leaves)), [new_var(type_) for type_ in results])

    def _enter(self, module: Owner, inputs: Sequence[object]) -> ModuleCall:
        self.path = self.paths.get(id(module), join(self.path, type_name(module)))
        variables = tuple(map(self.var_for, inputs))
        call = ModuleCall(type_name(module), self.path, self.depth, len(self.program.steps), variables)
        self.program.calls.append(call)
        self.depth += 1
        return call

    def _leave(self, call: ModuleCall, outputs: Sequence[object], path: str) -> list[Any]:
        call.stop, call.outputs = len(self.program.steps), tuple(map(self.var_for, outputs))
        self.path, self.depth = path, call.depth
        return list(call.outputs)

    def run_op(self, call: Call, inputs: list[Any]) -> list[Var]:
        assert call.op is not None
        outputs = [new_var(node.type, node.name) for node in call.outputs]  # they may say more than inference can
        if call.op in scalars.ON_SIZES and all(
            isinstance(value, Var) for value in inputs
        ):  # there is nothing to convert
            return self._step(call.op, call.bound_args(inputs), outputs)
        return self._op_step(call.op, call.bound_args(inputs), outputs)

    def run_user_call(self, call: Call, inputs: list[Any]) -> list[Any]:
        return self._module_call(call, inputs) if isinstance(call, CallMethod) else call.interpret(*inputs)

    def run_layer_call(self, call: CallMethod, inputs: list[Any]) -> list[Any]:
        return self._module_call(call, inputs)

    def run_graph_call(self, call: CallMethod, inputs: list[Any]) -> list[Any]:
        return self._module_call(call, inputs)

    def _module_call(self, expr: CallMethod, given: list[Any]) -> list[Any]:
        path = self.path
        call = self._enter(given[0], given[1:])
        outputs = super().run_graph_call(expr, given) if expr.graph else expr.interpret(*given)
        return self._leave(call, outputs, path)

    def enter_graph(self, graph: InternalGraph, arguments: Sequence[Node], values: Sequence[object]) -> None:
        for port, argument, value in zip(graph.inputs[1:], arguments, values, strict=True):
            inference.admit(join(self.path, port.name), port.type, value, argument.type)

    def leave_graph(self, graph: InternalGraph, values: dict[Node, Any]) -> None:
        self.seen |= {node: values[node] for node in self.watched if node in values}


def member_paths(root: Owner) -> dict[int, str]:
    """The first path of each module and weight in the tree, by its id."""
    paths: dict[int, str] = {}
    for path, module in named_modules(root):
        paths[id(module)] = path
        for name, value in members(module):
            if not isinstance(value, Owner) and id(value) not in paths:
                paths[id(value)] = join(path, name)
    return paths


def lower(graph: InternalGraph, watched: Collection[Node] = ()) -> Program:
    """The program of a verified graph. It also gives the `watched` Nodes' values, as outputs after the graph's.

    A Node of a graph that is called several times gives its last value.
    """
    lowering = Lowering(member_paths(graph.owner), watched)
    program = with_room(lowering.lower, graph)
    program.outputs += [lowering.var_for(lowering.seen[node]) for node in watched]
    return program
