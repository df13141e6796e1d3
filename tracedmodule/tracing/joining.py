"""Making one graph of two recordings that took the two sides of a branch, with `cond` round just what differs.

The Exprs of the two graphs are aligned. An aligned pair stays one Expr, and where its inputs differ between the two
sides, a `cond` computes them. The guard at which the sides part becomes that `cond`'s test. If nothing else differs,
the guard just goes. Any alignment gives a right graph; a good one keeps the `cond`s small.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import attrs

from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.expr import Expr, Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import control_flow, dispatch, scalars, types
from tracedmodule.ops.types import TensorType, Type
from tracedmodule.runtime.traced_module import TracedModule


class Split(NamedTuple):
    """The first graph is the right one where `test`, a Node of it, has the value `on_first`."""

    test: Node
    on_first: bool


class _Choice(NamedTuple):
    """Before the Expr `before` of the first graph, run each side's `guards`, and choose its inputs in `slots`."""

    before: Expr
    slots: dict[int, tuple[Node, Node]]
    guards: tuple[list[Expr], list[Expr]]


@attrs.define
class Join:
    """How to make the `first` graph do the work of the second too. Finding that out changes nothing."""

    first: InternalGraph
    split: Split | None
    paired: dict[Node, Node] = attrs.Factory(dict)  # for a Node of the second graph, the same one in the first
    choices: list[_Choice] = attrs.Factory(list)
    opposed: list[Call] = attrs.Factory(list)  # the first graph's guards whose opposites the second has
    own: list[Expr] = attrs.Factory(list)  # its Exprs that the second lacks
    children: list[Join] = attrs.Factory(list)

    def apply(self) -> None:
        for child in self.children:
            child.apply()
        for other, node in self.paired.items():
            node.type = types.widened(node.type, other.type)
        for choice in self.choices:
            self._choose(choice)
        for guard in self.opposed:
            self._replace_opposed(guard)
        own = set(self.own)
        for expr in reversed(self.first.body.snapshot()):
            is_unaligned = not isinstance(expr, Call) or _is_negation(expr)
            if expr in own or (is_unaligned and not expr.outputs[0].uses):
                self.first.erase(expr)

    def _replace_opposed(self, guard: Call) -> None:
        """A later test that came out the other way on the other side must go with the first, as it did in both."""
        assert self.split is not None
        test, holds = _tested(guard)
        if test is not self.split.test:
            with dispatch.interpreting(_builder_before(self.first, guard)):
                agrees = scalars.size_math("eq" if holds == self.split.on_first else "ne", (test, self.split.test))
                scalars.guard(agrees, guard.args_spec[1])
        self.first.erase(guard)

    def _choose(self, choice: _Choice) -> None:
        assert self.split is not None
        shared = {node: node for node in self.paired.values()}
        wanted = list(zip(*choice.slots.values(), strict=True)) or [(), ()]
        sides = [_Side(known, *work) for known, *work in zip((shared, self.paired), wanted, choice.guards, strict=True)]
        operands = list(dict.fromkeys(node for side in sides for node in side.operands))
        branches = [side.branch(operands) for side in sides]
        builder = _builder_before(self.first, choice.before)
        with dispatch.interpreting(builder):
            results = control_flow.cond(self.split.test, *branches[:: 1 if self.split.on_first else -1], operands)
        for slot, result in zip(choice.slots, results, strict=True):
            choice.before.set_input(slot, result)


def _builder_before(graph: InternalGraph, expr: Expr) -> Builder:
    builder = Builder(graph, None if expr is graph.return_expr else expr)
    builder.source = expr.source
    return builder


class _Side:
    """The Exprs that one side alone needs for some Nodes and guards. `known` maps the others to the joined graph's."""

    def __init__(self, known: dict[Node, Node], wanted: Sequence[Node], guards: Sequence[Expr]) -> None:
        self._known, self._wanted = known, wanted
        self.operands: dict[Node, None] = {}
        exprs, pending = set(guards), [*wanted, *(node for guard in guards for node in guard.inputs)]
        for node in pending:
            if _is_read(node):
                continue
            if node in known:
                self.operands[known[node]] = None
            elif node.expr not in exprs:
                exprs.add(node.expr)
                pending += node.expr.inputs
        self._exprs = sorted(exprs, key=lambda expr: expr.order)

    def branch(self, operands: list[Node]) -> TracedModule:
        module = TracedModule("Branch")
        builder = Builder(InternalGraph(module))
        ports = {node: builder.input(node.name, node.type, node.example) for node in operands}
        made: dict[Node, Node] = {}

        def inside(node: Node) -> Node:
            if _is_read(node):
                return builder.node_for(_member(node))
            return ports[self._known[node]] if node in self._known else made[node]

        with dispatch.interpreting(builder):
            for expr in self._exprs:
                builder.source = expr.source
                made.update(zip(expr.outputs, _repeated(builder, expr, list(map(inside, expr.inputs))), strict=True))
        builder.finish(Signature.of(None, list(ports.values()), {})[0], tuple(map(inside, self._wanted)))
        return module


def _repeated(builder: Builder, expr: Expr, inputs: list[Node]) -> Sequence[Node]:
    """Add a copy of an Expr, in which the call of a child stays one."""
    if expr.kind is not Kind.GRAPH_CALL:
        return expr.interpret(*inputs)
    assert isinstance(expr, CallMethod)
    specs = expr.args_spec[1:], expr.kwargs_spec
    args, kwargs = pytree.fill(specs, inputs, registered=False)
    return builder.add_graph_call(inputs[0], expr.subgraphs[0], args, kwargs, inputs[1 + pytree.slot_count(specs) :])


def _is_read(node: Node) -> bool:
    """Whether this is a module, a weight or a constant."""
    return isinstance(node, ModuleNode) or node.expr.kind in (Kind.MEMBER, Kind.CONSTANT)


def _member(node: Node) -> Any:
    return node.owner if isinstance(node, ModuleNode) else node.expr.member()


def _is_negation(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op is scalars.size_math and expr.args_spec[0] == "not" and bool(expr.inputs)


def _is_guard(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op is scalars.guard and bool(expr.inputs)


def _tested(guard: Expr) -> tuple[Node, bool]:
    """The Node that a guard tests, and the value that it needs."""
    condition = guard.inputs[0]
    return (condition.expr.inputs[0], False) if _is_negation(condition.expr) else (condition, True)


def _steps(graph: InternalGraph) -> list[Call]:
    """The Exprs that are aligned. A negation that only guards use goes with them."""
    calls = [expr for expr in graph.body if isinstance(expr, Call)]
    return [
        call for call in calls if not (_is_negation(call) and all(_is_guard(use[0]) for use in call.outputs[0].uses))
    ]


def _without_sizes(type_: Type) -> Hashable:
    return (type_.dtype, type_.rank) if isinstance(type_, TensorType) else str(type_)


def _label(call: Call) -> Hashable:
    """Equal for two calls that do the same to inputs of the same dtypes and ranks."""
    if _is_guard(call):
        return "guard", call.source
    kinds = tuple(_without_sizes(node.type) for node in (*call.inputs, *call.outputs))
    if call.op is not None and call.op.has_subgraphs:
        modules: Hashable = tuple(map(_outline, call.subgraphs))
    else:
        modules = tuple(id(node.owner) for node in call.inputs if isinstance(node, ModuleNode))
    return id(call.target), repr((call.args_spec, call.kwargs_spec, call.result_spec)), kinds, modules


def _outline(graph: InternalGraph) -> Hashable:
    """Equal for two subgraphs that do just the same."""
    numbers = {node: number for number, node in enumerate(graph.inputs)}
    parts: list[Hashable] = [tuple(node.type for node in graph.inputs[1:])]
    for expr in graph.body:
        if isinstance(expr, Call):
            called = tuple(map(_outline, expr.subgraphs))
            parts.append((_label(expr), called, *(numbers[node] for node in expr.inputs)))
        elif not isinstance(member := expr.member(), Owner):
            parts.append(id(member))
        numbers |= {node: len(numbers) + number for number, node in enumerate(expr.outputs)}
    return *parts, *(numbers[node] for node in graph.outputs)


def _have_one_signature(first: InternalGraph, second: InternalGraph) -> bool:
    def form(graph: InternalGraph) -> Any:
        kinds = [[_without_sizes(node.type) for node in nodes] for nodes in (graph.inputs, graph.outputs)]
        return repr((graph.signature.arguments, graph.signature.result)), kinds, graph.signature.refusal

    return bool(form(first) == form(second))


def plan_join(first: InternalGraph, second: InternalGraph, split: Split | None = None) -> Join | None:
    """How to join two graphs of one module, or None if they differ before any test that tells the sides apart."""
    return _Planner(first, second, split).plan() if _have_one_signature(first, second) else None


class _Planner:
    def __init__(self, first: InternalGraph, second: InternalGraph, split: Split | None) -> None:
        self._join = Join(first, split, dict(zip(second.inputs[1:], first.inputs[1:], strict=True)))
        self._graphs = first, second
        self._guards: tuple[list[Expr], list[Expr]] = [], []  # that only one side has, and no `cond` yet

    def plan(self) -> Join | None:
        join, steps = self._join, [_steps(graph) for graph in self._graphs]
        if join.split is not None:  # the Exprs of a given test are the joined graph's own
            steps[0] = [call for call in steps[0] if call.order > join.split.test.expr.order]
        first_labels, second_labels = (list(map(_label, calls)) for calls in steps)
        matcher = difflib.SequenceMatcher(None, first_labels, second_labels, autojunk=False)
        for tag, start, stop, other_start, other_stop in matcher.get_opcodes():
            ours, theirs = steps[0][start:stop], steps[1][other_start:other_stop]
            groups = [([a], [b]) for a, b in zip(ours, theirs, strict=True)] if tag == "equal" else [(ours, theirs)]
            for one, other in groups:
                if not (tag == "equal" and self._pair(one[0], other[0])) and not self._set_apart(one, other):
                    return None
        returns = [graph.return_expr for graph in self._graphs]
        return join if self._connect(*returns) else None

    def _is_same(self, ours: Node, theirs: Node) -> bool:
        if isinstance(ours, ModuleNode):  # the labels have compared them
            return True
        if _is_read(ours) and _is_read(theirs):
            return _member(ours) is _member(theirs)
        return self._join.paired.get(theirs) is ours

    def _pair(self, ours: Call, theirs: Call) -> bool:
        """Let one Expr stand for two with the same label, if it can."""
        if _is_guard(ours):
            return self._pair_guards(ours, theirs)
        child = plan_join(ours.subgraphs[0], theirs.subgraphs[0]) if ours.kind is Kind.GRAPH_CALL else None
        if (ours.kind is Kind.GRAPH_CALL and child is None) or not self._connect(ours, theirs):
            return False
        self._join.children += [child] if child else []
        self._join.paired.update(zip(theirs.outputs, ours.outputs, strict=True))
        return True

    def _pair_guards(self, ours: Call, theirs: Call) -> bool:
        join, (test, holds), (other_test, other_holds) = self._join, _tested(ours), _tested(theirs)
        if not self._is_same(test, other_test):
            return False
        if holds != other_holds:
            join.split = join.split or Split(test, holds)
            join.opposed.append(ours)
        return True

    def _connect(self, ours: Expr, theirs: Expr) -> bool:
        """Give an aligned pair each side's own inputs, after the guards that only one side has had so far."""
        pairs = enumerate(zip(ours.inputs, theirs.inputs, strict=True))
        slots = {slot: pair for slot, pair in pairs if not self._is_same(*pair)}
        if slots or any(self._guards):
            if self._join.split is None:
                return False
            self._join.choices.append(_Choice(ours, slots, self._guards))
            self._guards = [], []
        return True

    def _set_apart(self, ours: Sequence[Call], theirs: Sequence[Call]) -> bool:
        """Leave Exprs to their own sides. Each may then run more than once, which a draw or a user's code must not."""
        calls = [*ours, *theirs]
        if any(_has_inside(call, _is_unrepeatable) for call in calls):
            return False
        self._join.own += ours
        for waiting, side in zip(self._guards, (ours, theirs), strict=True):
            waiting += [call for call in side if _has_inside(call, lambda inner: inner.is_pinned)]
        return self._join.split is not None or not any(self._guards)


def _is_unrepeatable(call: Call) -> bool:
    return call.kind is Kind.USER_CALL or bool(call.op and call.op.random)


def _has_inside(call: Call, test: Callable[[Call], bool]) -> bool:
    """Whether a call passes a test, or one in the graphs that it runs does."""
    inner = (expr for graph in call.subgraphs for expr in graph.body if isinstance(expr, Call))
    return test(call) or any(_has_inside(expr, test) for expr in inner)
