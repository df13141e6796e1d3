"""What must follow when an Expr gets other inputs: a run order that fits, and new types for all that comes after."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tracedmodule.errors import GraphError, GuardError, MissingDefinitionError
from tracedmodule.graph import opaque_types, pytree, search
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.edit.transaction import Transaction
from tracedmodule.graph.expr import Expr, Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import ModuleNode, Node, Use
from tracedmodule.graph.printer import printable
from tracedmodule.ops import types
from tracedmodule.ops.types import Type
from tracedmodule.ops.user_code import UserFunction


class CycleError(GraphError):
    """An Expr would take a value that is computed from its own result."""


def hoist(changes: Transaction, expr: Expr, before: Expr) -> None:
    """Make `expr` run earlier than `before`, moving only what it needs."""
    late = search.ancestors([expr], since=before.order)
    if before in late:
        raise CycleError(f"`{before}` cannot take a value from `{expr}`, which depends on it: that would be a cycle")
    for moved in search.in_order(late):
        changes.move(moved, before)


class Rewiring:
    """Changes edges, and on `settle` carries the new types as far as they go, into and out of called graphs."""

    def __init__(self, changes: Transaction) -> None:
        self._changes = changes
        # The Exprs whose types must be found again, each with whether it got a value of quite another type.
        self._stale: defaultdict[InternalGraph, dict[Expr, bool]] = defaultdict(dict)

    def redirect(self, old: Node, new: Node, uses: Iterable[Use]) -> None:
        """Make these uses of `old` take `new`."""
        ordered = sorted(uses, key=lambda use: use[0].order)
        if ordered and type(old) is not type(new):
            raise GraphError(f"{old!r} cannot be replaced by {new!r}, which is another kind of value")
        for user, _ in ordered:
            hoist(self._changes, new.expr, user)
            if old.type != new.type:
                self.mark(user, unlike=isinstance(new, ModuleNode) or not types.compatible(old.type, new.type))
        if ordered:
            self._changes.replace_all_uses(old, new, ordered)

    def connect(self, expr: Expr, inputs: Sequence[Node]) -> None:
        """Give an Expr all its inputs anew, leaving the types alone."""
        for node in inputs:
            hoist(self._changes, node.expr, expr)
        self._changes.set_inputs(expr, inputs)

    def mark(self, expr: Expr, *, unlike: bool) -> None:
        stale = self._stale[expr.top_graph]
        stale[expr] = unlike or stale.get(expr, False)

    def retype(self, node: Node, new: Type) -> list[Expr]:
        """Give a Node another type. Returns the Exprs that this concerns."""
        if new == node.type:
            return []
        if type(new) is not type(node.type):
            raise GraphError(f"{node.name} would be {new}, not {node.type}")
        unlike = not types.compatible(node.type, new)
        self._changes.touch(node.top_graph.owner)
        self._changes.set(node, "type", new)
        if unlike:
            self._changes.set(node, "_example", None)
        users = [expr for expr, _ in node._uses]
        for user in users:
            self.mark(user, unlike=unlike)
        return users

    def settle(self) -> None:
        """Raises `GraphError` if some Expr cannot take what now reaches it."""
        while self._stale:
            graph = next(iter(self._stale))
            if (unlike := self._settle_graph(graph)) is not None:
                for caller in graph.callers():
                    self.mark(caller, unlike=unlike)

    def _settle_graph(self, graph: InternalGraph) -> bool | None:
        """Returns None if the types of the graph's outputs stay, and else whether they are now quite other ones."""
        stale = self._stale[graph]
        queue = [(expr.order, id(expr), expr) for expr in stale]
        heapq.heapify(queue)
        while queue:
            expr = heapq.heappop(queue)[2]
            if expr in stale and expr is not graph.return_expr:
                for user in self._update(expr, stale.pop(expr)):
                    heapq.heappush(queue, (user.order, id(user), user))
        return self._stale.pop(graph).get(graph.return_expr)

    def _update(self, expr: Expr, unlike: bool) -> list[Expr]:
        try:
            inferred = self._infer(expr, unlike)
            if len(inferred) != len(expr._outputs):
                raise GraphError(f"it would give {len(inferred)} results, not {len(expr._outputs)}")
            return [user for pair in zip(expr._outputs, inferred, strict=True) for user in self.retype(*pair)]
        except (GraphError, GuardError) as error:
            place = printable(f"in {expr.top_graph.qualname}, `{expr}`")
            raise GraphError(f"{place} does not fit the edit: {error}") from error

    def _infer(self, expr: Expr, unlike: bool) -> Sequence[Type]:
        if not isinstance(expr, Call):
            return expr.infer_types()
        self._changes.set(expr, "_callee", expr._callee)  # it changes by itself if another module is now called
        if isinstance(expr, CallMethod) and (graph := expr.graph):
            graph._add_caller(expr)
            self._enter(expr, graph)
        inferred = expr.infer_types()
        return (_probed(expr) or inferred) if unlike else inferred

    def _enter(self, call: CallMethod, graph: InternalGraph) -> None:
        """Carry types into a container, such as a Sequential, that has no other call.

        Any other graph keeps its inputs' types, since its trace may have worked numbers out from them.
        """
        ports = zip(graph._inputs[1:], call.graph_inputs(graph, call._inputs), strict=True)
        misfits = {node: p.type for node, p in ports if isinstance(p, Node) and not types.compatible(node.type, p.type)}
        if misfits and len(graph.callers()) == 1 and not any(expr.kind is Kind.OP_CALL for expr in graph.body):
            for node, type_ in misfits.items():
                self.retype(node, type_)
            self._settle_graph(graph)


def _probed(call: Call) -> Sequence[Type] | None:
    """The types that a user's code now returns, or None for other calls and for code that is not registered."""
    if call.kind is not Kind.USER_CALL:
        return None
    callee, args = (call.called_module, call.args[1:]) if isinstance(call, CallMethod) else (call.target, call.args)
    assert isinstance(callee, UserFunction | Owner)
    with suppress(MissingDefinitionError):
        spec, results = opaque_types.result_of(callee, args, call.kwargs)
        pytree.match(call.result_spec, pytree.fill(spec, results, registered=False), "its result", {})
        return results
    return None
