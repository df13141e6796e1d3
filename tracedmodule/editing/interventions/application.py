"""Writing a recorded intervention into a copy of the model.

The module tree is kept. A call whose graph must change gets a graph of its own, and a value gets from one module to
another through captured ports. Only where two calls would each need the other's value are the calls inlined.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tracedmodule.editing import pruning
from tracedmodule.editing.sites import Side, Site, Sites, ports
from tracedmodule.errors import GraphError
from tracedmodule.graph import pytree, search, verifier
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.edit import surgery, variants
from tracedmodule.graph.edit.insertion import Inserter
from tracedmodule.graph.edit.rewiring import CycleError, Rewiring, hoist
from tracedmodule.graph.edit.transaction import Transaction, transaction
from tracedmodule.graph.evaluator import Evaluator
from tracedmodule.graph.expr import Constant, Expr, GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.types import Type
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.flatten import Chain, Inlining
from tracedmodule.runtime.traced_module import TracedModule


class Port(NamedTuple):
    site: Site
    side: Side
    number: int

    def __str__(self) -> str:
        return f"the {self.side} of {self.site}" + f" (number {self.number})" * bool(self.number)


class Script(NamedTuple):
    """An intervention, as the Nodes of a graph whose inputs are the ports that it `reads`."""

    reads: dict[Node, Port]
    writes: dict[Port, Node]
    saves: list[Node]
    checks: list[Expr]  # the guards and the calls of wrapped functions, which run even if nothing uses them

    def ports_behind(self, exprs: Iterable[Expr]) -> set[Port]:
        return {self.reads[n] for expr in search.ancestors(exprs) for n in expr.outputs if n in self.reads}


class _Scope:
    """A graph that runs exactly once in a run, through `call` in its parent's, and so can be changed alone."""

    def __init__(self, graph: InternalGraph, parent: _Scope | None = None, call: CallMethod | None = None) -> None:
        self.graph, self.parent, self.call = graph, parent, call
        self.values: dict[Node, Any] = {}  # for the script's Nodes
        self._children: dict[int, _Scope] = {}
        self._routed: dict[Node, Node] = {}
        self._calls = {call.id: call for call in graph.body if isinstance(call, CallMethod)}  # a copy keeps the ids

    def locate(self, chain: Chain) -> tuple[_Scope, Chain]:
        """The scope that makes a call, and the call's Expr there."""
        own = tuple(self._calls[call.id] for call in chain[:1])
        return self._child(own[0]).locate(chain[1:]) if len(chain) > 1 else (self, own)

    def _child(self, call: CallMethod) -> _Scope:
        if call.id not in self._children:
            shared = call.graph
            assert shared is not None
            if len(shared.callers()) > 1:
                own = shared.clone()
                own.ids = shared.ids
                own.attach(shared.owner)
                call.set_graph(own)
                verifier.verify_graph(own)
            self._children[call.id] = _Scope(call.graph or shared, self, call)
        return self._children[call.id]

    def lineage(self) -> list[_Scope]:
        return [self, *(self.parent.lineage() if self.parent else ())]

    def route(self, rewiring: Rewiring, home: _Scope, node: Node) -> Node:
        """This graph's Node for one of another scope's."""
        if home is self:
            return node
        if node not in self._routed:
            above = home.lineage()
            if self in above:
                child = above[above.index(self) - 1]
                assert child.call is not None
                child.graph.return_expr.set_inputs([*child.graph.outputs, child.route(rewiring, home, node)])
                self._routed[node] = self.graph.new_output(child.call, node.type, "routed")
            else:
                assert self.parent is not None and self.call is not None
                rewiring.connect(self.call, [*self.call.inputs, self.parent.route(rewiring, home, node)])
                self._routed[node] = self.graph.new_input("routed", node.type)
            self.graph.added_ports.add(self._routed[node])
        return self._routed[node]


class _Graft:
    """Each port that is written first gets a tap: an Expr that passes its value on, until it is given the new one."""

    def __init__(
        self, graph: InternalGraph, script: Script, copies: Mapping[int, object], changes: Transaction
    ) -> None:
        self._script, self._copies, self._changes, self._rewiring = script, copies, changes, Rewiring(changes)
        self.top = _Scope(graph)
        sites = Sites(graph)
        self._checks = {check: script.ports_behind([check]) for check in script.checks}  # those still to be placed
        self._checks_on: defaultdict[Port, list[Expr]] = defaultdict(list)
        for check, behind in self._checks.items():
            for port in behind:
                self._checks_on[port].append(check)
        self._recorded: defaultdict[tuple[Site, Side], list[Type]] = defaultdict(list)
        for node, port in script.reads.items():
            self._recorded[port.site, port.side].append(node.type)
        roots = [*(node.expr for node in (*script.writes.values(), *script.saves)), *self._checks]
        read = sorted(script.ports_behind(roots))
        chains = {port: sites.find(port.site) for port in (*script.writes, *read)}
        self._places = {port: self.top.locate(chain) for port, chain in chains.items()}
        self._taps: dict[Port, tuple[_Scope, Expr]] = {}
        self._sources: dict[Port, tuple[_Scope, Node]] = {}
        self._tapped: list[Expr] = []
        # One Expr's output is another's input, and an edit of the first comes before all that is done with the second.
        for makes in (True, False):
            now = [port for port, chain in chains.items() if makes == ((port.side == "output") == bool(chain))]
            self._sources |= {port: (self._places[port][0], self._node_at(port)) for port in now}
            for port in (port for port in now if port in script.writes):
                self._tap(port, makes)

    def _node_at(self, port: Port) -> Node:
        scope, chain = self._places[port]
        nodes = ports(scope.graph, chain, port.side)
        recorded = self._recorded[port.site, port.side]
        if len(nodes) != len(recorded) or not types.admits(recorded[port.number], nodes[port.number].type):
            raise GraphError(f"{port} has other types in the model's other traces, so one edit cannot serve them all")
        return nodes[port.number]

    def _tap(self, port: Port, makes: bool) -> None:
        (scope, chain), node = self._places[port], self._sources[port][1]
        if makes:
            uses, before = list(node.uses), (chain[0] if chain else scope.graph.return_expr).next
        else:
            before = chain[0] if chain else scope.graph.return_expr
            uses = [(before, chain[0].input_slots()[port.number] if chain else port.number)]
        tapped = Builder(scope.graph, before).apply(F.detach, (node,))
        scope.graph.replace_all_uses(node, tapped, uses)
        self._taps[port] = scope, tapped.expr
        self._tapped.append(tapped.expr)

    def inline(self) -> None:
        """Bring all the ports into the top graph."""
        touched = {outer.graph for scope, _ in self._places.values() for outer in scope.lineage()}
        inlining = Inlining(self.top.graph, lambda chain: chain[-1].graph in touched)
        top = self.top = _Scope(inlining.run())
        inlining.replace_source()
        self._sources = {port: (top, inlining.copies[node]) for port, (_, node) in self._sources.items()}
        self._taps = {port: (top, inlining.copies[tap.outputs[0]].expr) for port, (_, tap) in self._taps.items()}
        self._tapped += [tap for _, tap in self._taps.values()]

    def _replay(self, scope: _Scope, last: Sequence[Expr]) -> list[Expr]:
        """Compute these of the script's Exprs at the end of a scope's graph. Returns the new Exprs."""
        inserter, values = Inserter(scope.graph, self._changes), scope.values
        calls = []
        for expr in search.in_order(search.ancestors(last)):
            made = next(iter(expr.outputs), None)
            if made is not None and made in values:
                continue
            if made is None or isinstance(expr, Call | GetAttr):
                calls.append(expr)
            elif isinstance(expr, Constant):
                values[made] = self._copies.get(id(expr.value), expr.value)
            else:
                values[made] = scope.route(self._rewiring, *self._sources[self._script.reads[made]])
        with dispatch.interpreting(inserter):
            Evaluator[Any]().run_exprs(calls, values)
        for node in (node for expr in search.in_order(last) for node in expr.outputs):
            values[node] = inserter.node_for(values[node])
        return inserter.added

    def _write(self, port: Port, node: Node) -> None:
        scope, tap = self._taps[port]
        self._replay(scope, [node.expr])
        self._rewiring.connect(tap, [scope.values[node]])
        behind = self._script.ports_behind([node.expr]) | {port}
        waiting = {check for other in behind for check in self._checks_on[other] if check in self._checks}
        ready = [check for check in waiting if self._checks[check] <= behind]  # here they need no further ports
        for check in ready:
            del self._checks[check]
        for expr in self._replay(scope, ready):
            hoist(self._changes, expr, tap)

    def run(self) -> None:
        """Connect the new values, and make the graph return `(result, saved values)` if any are saved."""
        script = self._script
        for port, node in script.writes.items():
            try:
                self._write(port, node)
            except CycleError as error:
                raise CycleError(f"the new value for {port} depends on that site itself, which is a cycle") from error
        self._replay(self.top, [*self._checks, *(node.expr for node in script.saves)])
        if script.saves:
            graph = self.top.graph
            result = pytree.fill(graph.signature.result, graph.outputs, registered=False)
            surgery.reset_outputs(graph, (result, [self.top.values[node] for node in script.saves]))
        for tap in self._tapped:
            surgery.replace_node(tap.top_graph, {tap.outputs[0]: tap.inputs[0]})
            self._changes.erase(tap)


def graft(traced: TracedModule, scripts: Mapping[InternalGraph, Script]) -> TracedModule:
    """A copy of the model with a script in each of these graphs of its own."""

    def attempt(inline: bool) -> TracedModule:
        copies: dict[int, Any] = {}
        model = copy_model(traced, copies)
        with transaction() as changes, variants.reaching_all():
            for graph, script in scripts.items():
                grafted = _Graft(copies[id(graph)], script, copies, changes)
                if inline:
                    grafted.inline()
                grafted.run()
        return pruning.finish(model)

    try:
        return attempt(inline=False)
    except CycleError:
        pass
    return attempt(inline=True)
