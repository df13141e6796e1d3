"""The interpreter under which TorchScript's code becomes a graph.

It works from types. It computes a value of the example only when a decision needs it, and then adds a guard.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.aten import Unsupported
from tracedmodule.aten.script import limits
from tracedmodule.aten.script.evaluator import Evaluator, OverLimit
from tracedmodule.compat.torch.script.journal import Journal
from tracedmodule.errors import InputValueError, TracedModuleError
from tracedmodule.graph import evaluator
from tracedmodule.graph.calls import Call
from tracedmodule.graph.expr import Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, graphs_of
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.ops import control_flow, dispatch, scalars, types
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.operators import TensorLike
from tracedmodule.ops.sizes import compute
from tracedmodule.ops.table import Op
from tracedmodule.tracing.scope import Scope, recorded_number

CALL_AGAIN = "Open the archive itself, and give it such an input before you save it"


class Weight(TensorLike):
    """A module's array. It is symbolic, so that no adapter copies its elements into the graph."""

    __slots__ = ("array", "type")

    def __init__(self, array: Array) -> None:
        self.array, self.type = array, types.type_of(array)


class Body(NamedTuple):
    """A side of a branch, or the step of a loop, while it is recorded. It runs if `test` has the value `side`."""

    scope: Scope
    journal: Journal
    test: Any
    side: bool
    carried: dict[Node, Any]  # for each carried input, its value in the first pass, or None if it has none


class Undecided(Unsupported):
    """A decision needs a value that differs from pass to pass, or that the example does not have."""


class Recorder(dispatch.Recorder):
    def __init__(self, script: Evaluator) -> None:
        self.script = script
        self.scopes: dict[InternalGraph, Scope] = {}
        self.scope: Scope = None  # type: ignore[assignment]
        self.bodies: list[Body] = []
        self.guards = self.decisions = 0  # how many have been recorded, and how many of them hold an example's value
        self._ops = 0
        self._values: dict[Node, Any] = {}

    def enter(self, module: Owner, method: str, qualname: str | None = None) -> Scope:
        """Start a graph, and record into it from here on."""
        self.scope = Scope(InternalGraph(module, method, qualname), self.scope, self.scopes)
        return self.scope

    def new_input(self, scope: Scope, name: str, example: Any) -> Node:
        """An input of the top graph, all of whose sizes are dynamic."""
        found = types.type_of(example)
        if isinstance(found, types.TensorType):
            node = scope.builder.input(name, found.with_shape([None] * found.rank), example.shape)
        else:
            node = scope.builder.input(name, found, example)
        self._values[node] = example
        return node

    def node_for(self, value: Any) -> Node:
        if type(value) in types.SCALAR_TYPES:
            value = recorded_number(value)
        return self.scope.node_for(value.array if type(value) is Weight else value)

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        self._ops += 1
        if self._ops > limits.MAX_OPS:
            raise OverLimit(f"building its graph takes more than the limit of {limits.MAX_OPS:,} ops")
        self.guards += op.kept
        builder = self.scope.builder
        builder.source = self.script.file, self.script.line
        return builder.apply(op, op.map_values(args, self.node_for))

    # The example's values

    def concretize(self, value: Any, use: str) -> Any:
        if not isinstance(value, Node) or not isinstance(value.type, types.ScalarType):
            raise Unsupported(f"{use} needs the elements of a tensor")
        if self._varies_by_pass(value):
            raise Undecided("a value that changes from pass to pass decides the types in a loop")
        seen = self._value(value, self.is_reached())
        if value.type == types.BOOL:
            condition = value if seen else compute("not", value)
        else:
            condition = compute("ne", value, value) if math.isnan(seen) else compute("eq", value, seen)
        self.decisions += 1
        place = f"{self.script.file}:{self.script.line}"
        scalars.guard(condition, f"this graph is for inputs that give {seen!r} for a decision at {place}. {CALL_AGAIN}")
        return seen

    def is_reached(self) -> bool:
        """Whether the example really gets to the code that is being recorded."""
        return all(self._value(body.test, True) == body.side for body in self.bodies)

    def _sources(self, node: Node) -> Sequence[Any]:
        """What a Node is computed from. An input, or a result of a module's call, is a copy of its one source."""
        expr, scope = node.expr, self.scopes[node.top_graph]
        if expr.kind is Kind.GRAPH_CALL and expr.subgraphs[0] in self.scopes:
            place = next(place for place, output in enumerate(expr.outputs) if output is node)
            return [expr.subgraphs[0].outputs[place]]
        if expr.kind is not Kind.INPUT:
            return expr.inputs
        first = next((body.carried[node] for body in self.bodies if node in body.carried), scope.outside.get(node))
        if first is None:
            raise Undecided("a decision needs a value that the first pass of a loop does not have")
        return [first]

    def _varies_by_pass(self, start: Node) -> bool:
        """Sizes are taken to stay the same. If they do not, the guard fails, and the loop is unrolled."""
        loops = [body for body in self.bodies if body.carried]
        pending, seen = [start] if loops else [], set[Node]()
        while pending:
            node = pending.pop()
            if any(node in body.carried for body in loops):
                return True
            is_inside = loops[0].scope in self.scopes[node.top_graph].open_scopes()
            is_size = getattr(node.expr, "target", None) is scalars.size
            if is_inside and node not in seen and not is_size and not isinstance(node, ModuleNode):
                seen.add(node)
                pending += self._sources(node)
        return False

    def _value(self, wanted: Any, may_loop: bool) -> Any:
        """A loop may never end for values that do not reach it."""
        runner, pending = _ExampleRun(may_loop), [wanted]
        try:
            with dispatch.interpreting(dispatch.EAGER), np.errstate(all="ignore"):
                while pending:
                    pending += self._compute(pending.pop(), runner)
        except (ValueError, IndexError, ArithmeticError) as error:
            raise error if isinstance(error, TracedModuleError) else InputValueError(str(error)) from None
        return self._known(wanted)

    def _known(self, value: Any) -> Any:
        return self._values[value] if isinstance(value, Node) else value.array if type(value) is Weight else value

    def _compute(self, node: Any, runner: _ExampleRun) -> list[Node]:
        """Give a Node its value. If that needs others first, give it back, followed by those."""
        if not isinstance(node, Node) or node in self._values:
            return []
        if isinstance(node, ModuleNode):
            self._values[node] = node.owner
            return []
        expr, sources = node.expr, self._sources(node)
        if needed := [source for source in sources if isinstance(source, Node) and source not in self._values]:
            return [node, *needed]
        if expr.kind is Kind.INPUT or (expr.kind is Kind.GRAPH_CALL and expr.subgraphs[0] in self.scopes):
            self._values[node] = self._known(sources[0])
        else:
            runner.run_exprs([expr], self._values)
        return []


class _ExampleRun(evaluator.Evaluator[Any]):
    """Runs subgraphs Expr by Expr, since their modules cannot be planned while the model is being built."""

    def __init__(self, may_loop: bool) -> None:
        self._may_loop = may_loop

    def run_op(self, call: Call, inputs: list[Any]) -> Sequence[Any]:
        op = call.op
        if op is None or op.host is None or not op.has_subgraphs:
            return super().run_op(call, inputs)
        if op in control_flow.LOOPS and not self._may_loop:
            raise Undecided("a decision needs the result of a loop that the example does not reach")
        functions = [functools.partial(self._run, one) if isinstance(one, Owner) else one for one in inputs]
        return list(op.host(*call.bound_args(functions)))

    def _run(self, module: Owner, *values: Any) -> list[Any]:
        return self.run_graph(graphs_of(module)[0], [module, *values])
