"""`extract`: the part of a model between named sites."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from tracedmodule.editing import pruning
from tracedmodule.editing.extraction.lost_sizes import Cut, restate_guards, restate_sizes
from tracedmodule.editing.sites import Key, Site, Sites, entry_graphs, require_traced, result_spec
from tracedmodule.errors import GraphError
from tracedmodule.graph import finalize, pytree, search
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.edit.transaction import apart
from tracedmodule.graph.expr import Expr, GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of, named_modules
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.printer import printable
from tracedmodule.ops import scalars, types
from tracedmodule.runtime import attachments, state, state_store
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.flatten import Chain, Inlining
from tracedmodule.runtime.traced_module import TracedModule

_SHOWN = 6


def _descendants(graph: InternalGraph, is_source: Callable[[Expr], bool], *, through_sizes: bool = True) -> set[Expr]:
    """The Exprs that are sources, or are computed from one."""
    found: set[Expr] = set()
    for expr in search.exprs(graph, recursive=False):
        follows = through_sizes or not (isinstance(expr, Call) and expr.op is scalars.size)
        if is_source(expr) or (follows and any(node.expr in found for node in expr.inputs)):
            found.add(expr)
    return found


def _enclosing(chains: Iterable[Chain]) -> set[Chain]:
    """These calls, and all that they are inside."""
    return {chain[:length] for chain in set(chains) for length in range(len(chain) + 1)}


def _guards(exprs: Iterable[Expr]) -> list[Expr]:
    return [expr for expr in exprs if isinstance(expr, Call) and expr.op is scalars.guard]


def _gives_python_values(call: CallMethod) -> bool:
    """Whether the caller may have built on something that the call's guards fixed: a number, or a list's length."""
    return any(type(part) in (bool, int, float, complex, str, list) for part in pytree.parts(call.result_spec))


class _Part(Inlining):
    """A copy of a graph with new inputs for the `given` sites, and what in it the `wanted` ones need.

    An item of `given` is a site's call, or None for the model's own argument of that name. All calls but
    the `whole` ones are inlined. With `keeps_state`, the new state is needed too.
    """

    def __init__(
        self,
        source: InternalGraph,
        wanted: Mapping[Key, Chain],
        given: Mapping[str, Chain | None],
        whole: Collection[Chain],
        keeps_state: bool,
    ) -> None:
        super().__init__(source, lambda chain: chain not in whole)
        self._wanted, self._given = wanted, given
        self._ends, self._starts = set(wanted.values()), {chain: name for name, chain in given.items()}
        self._chains: dict[Expr, Chain] = {}
        self._inputs: dict[Chain, Sequence[Node]] = {}
        self._outputs: dict[Chain, list[Node]] = {}
        self._replaced: dict[Node, Node] = {}  # for each new input, the value that it stands for
        self._originals: dict[tuple[Expr, int], Node] = {}  # see `Cut`
        self._horizon: Expr | None = None  # the last Expr that runs before a wanted site is complete
        self._last_given: Expr | None = None  # the same for the given sites
        self.run()
        self._keeps_state = keeps_state
        self._old_state = [self.copies[node] for node in source.state_inputs().values()]
        self._new_state = list(self.graph.state_outputs().values()) if keeps_state else []
        if keeps_state and self.graph.body:
            self._horizon = self.graph.return_expr.previous
        self._find_needs()
        self._keep_guards()

    def entered(self, chain: Chain, inputs: Sequence[Node]) -> None:
        self._inputs[chain] = inputs

    def made(self, chain: Chain, expr: Expr) -> None:
        self._chains[expr] = chain

    def left(self, chain: Chain, outputs: list[Node]) -> list[Node]:
        if chain in self._starts:
            outputs = list(outputs)
            for slot in range(pytree.slot_count(result_spec(self.source, chain))):
                old = outputs[slot]
                outputs[slot] = self._builder.input(self._starts[chain], old.type, old.example)
                self._replaced[outputs[slot]] = old
        last = self.graph.return_expr.previous if self.graph.body else None
        self._last_given = last if chain in self._starts else self._last_given
        self._horizon = last if chain in self._ends else self._horizon
        self._outputs[chain] = outputs
        return outputs

    def _value(self, chain: Chain) -> Any:
        return pytree.fill(result_spec(self.source, chain), self._outputs[chain], registered=False)

    def _find_needs(self) -> None:
        """Find the Exprs that are `_live`, those `_lacking` an input that is gone, and those computed from weights."""
        graph, signature = self.graph, self.source.signature
        own = pytree.fill(signature.arguments, graph.inputs[1:], registered=False)
        self._arguments = {name: own[name] if c is None else self._value(c) for name, c in self._given.items()}
        self._result = {key: self._value(chain) for key, chain in self._wanted.items()}
        named = set(pytree.flatten(self._arguments)[1]) if self._given else set(graph.inputs)
        named.update(self._old_state)
        self._unnamed = {node.expr for node in graph.inputs[1:] if node not in named}
        results = [*pytree.flatten(self._result)[1], *self._new_state]
        if self._crosses(results):
            if self._lacks_only_sizes(results):
                restate_sizes(self._cut(), self._live)
            if self._crosses(results):
                raise self._crossing_error(results)
        self._weighted = _descendants(graph, lambda expr: isinstance(expr, GetAttr))

    def _crosses(self, results: Sequence[Node]) -> bool:
        self._lacking = _descendants(self.graph, self._unnamed.__contains__)
        self._live = search.ancestors(node.expr for node in results)
        return not self._live.isdisjoint(self._lacking)

    def _lacks_only_sizes(self, results: Sequence[Node]) -> bool:
        """Whether the results need the shapes of the inputs that are gone, and none of their elements."""
        on_elements = _descendants(self.graph, self._unnamed.__contains__, through_sizes=False)
        return on_elements.isdisjoint(node.expr for node in results)

    def _until(self, last: Expr | None) -> list[Expr]:
        return [expr for expr in self.graph.body if last and expr.order <= last.order]

    def _active_calls(self, sites: Iterable[Chain], needed: Iterable[Expr]) -> set[Chain]:
        return _enclosing([*sites, *(self._chains[expr] for expr in needed if expr in self._chains)])

    def _matters(self, guard: Expr, active: Collection[Chain]) -> bool:
        """Whether a guard is in a call that is needed, or in one on whose Python results the caller may have built."""
        chain = self._chains[guard]
        idle = next((call for depth, call in enumerate(chain, 1) if chain[:depth] not in active), None)
        return idle is None or _gives_python_values(idle)

    def _cut(self) -> Cut:
        before = self._until(self._last_given)
        sites = [chain for chain in self._starts if chain is not None]
        first_half = self._active_calls(sites, search.ancestors(node.expr for node in self._replaced.values()))
        early = {guard for guard in _guards(before) if self._matters(guard, first_half)}
        gone = self._unnamed | {node.expr for node in self._old_state}
        inputs = [node for node in self.graph.inputs[1:] if node.expr not in gone]
        return Cut(self.graph, inputs, self._replaced, self._lacking, set(before), early, self._originals)

    def _keep_guards(self) -> None:
        """Make the guards that matter `_live`, or list them as `_lost` with the model's inputs.

        One inside a call that nothing needs can go, if it would take weights along and the caller cannot depend on it.
        """
        graph = self.graph
        active = self._active_calls(self._ends, self._live)
        on_values = _descendants(graph, lambda expr: isinstance(expr, Call) and expr.op is scalars.item)
        earlier = self._until(self._horizon)
        kept: list[Expr] = [expr for expr in graph.body if isinstance(expr, CallMethod) and expr.graph]
        kept += [expr for expr in earlier if expr.kept and expr not in self._lacking]
        self._lost: list[Expr] = []
        for guard in _guards(earlier):
            matters = self._matters(guard, active)
            if guard not in self._lacking:
                if matters or guard in on_values or guard not in self._weighted:
                    kept.append(guard)
            elif matters:
                self._lost.append(guard)
        self._live |= search.ancestors(kept)

    def _crossing_error(self, results: Sequence[Node]) -> GraphError:
        starts = {node.expr for node in self._replaced}
        after = _descendants(self.graph, starts.__contains__)
        taken = [node for expr in search.in_order(self._live & after) for node in expr.inputs]
        crossing = {node: None for node in (*taken, *results) if node.expr in self._lacking and node.expr not in after}
        paths = {id(module): path for path, module in named_modules(self.graph.owner)}
        makers = {n: paths.get(id(c[-1].called_module)) for c, nodes in self._outputs.items() if c for n in nodes}
        arguments = [node.name for node in self.graph.inputs[1:] if node.expr in self._live & self._lacking]
        lines = [
            f"the output of {makers[node]!r}" if makers.get(node) else printable(f"{node.name}: {node.type}")
            for node in list(crossing)[:_SHOWN]
        ]
        lines += [f"and {len(crossing) - _SHOWN} more"] * (len(crossing) > _SHOWN)
        return GraphError(
            "these values cross the cut, but inputs= does not name them:\n  " + "\n  ".join(lines) + "\n"
            f"Add the modules that give them, or the model's arguments that they come from: {arguments}"
        )

    def needs_state(self) -> bool:
        """Whether the state has a say in the results, or in a guard that matters to them."""
        needed = self._live | search.ancestors(self._lost)
        return any(node.expr in needed for node in self._old_state)

    def whole_calls(self) -> set[Chain]:
        """The calls that can stay calls, since all that they take and do is needed and no site is inside them."""

        def costs(expr: Expr) -> bool:
            return expr not in self._live and (expr in self._lacking or expr in self._weighted)

        def computes(expr: Expr) -> bool:
            return isinstance(expr, Call) and expr.op not in (scalars.size, scalars.size_math)

        sites = [chain for chain in (*self._ends, *self._starts) if chain]
        dropped = [chain for expr, chain in self._chains.items() if expr not in self._live and computes(expr)]
        broken = _enclosing([*dropped, *(chain[:-1] for chain in sites)]) | self._starts.keys()
        needed = _enclosing(self._chains[expr] for expr in self._live if expr in self._chains)
        return {chain for chain in needed - broken if chain and not any(costs(n.expr) for n in self._inputs[chain])}

    def finish(self) -> None:
        """Drop all that is not needed, and give the graph its signature."""
        graph = self.graph
        spec, results = pytree.flatten(self._result)
        graph.return_expr.set_inputs([*results, *self._new_state])
        graph.signature = graph.signature.replace(result=spec)
        guards = restate_guards(self._cut(), self._lost) if self._lost else []
        live = self._live | search.ancestors(guards)
        for expr in reversed(graph.body):
            if expr not in live:
                graph.erase(expr)
        if self.source.signature.state and not self._keeps_state:
            graph.keep_inputs([node for node in graph.inputs[1:] if node not in set(self._old_state)])
            graph.signature = graph.signature.replace(state=None, variant=None)
        if self._given:
            arguments, inputs = pytree.flatten(self._arguments)
            graph.keep_inputs(inputs)
            parameters = {"positional": tuple(arguments), "arguments": arguments, "defaults": {}, "ordered": False}
            graph.signature = graph.signature.replace(**parameters)
        self.replace_source()


def _given(sites: Sites, keys: Sequence[Key]) -> dict[str, Chain | None]:
    """For each of the new module's parameters, the call whose output it takes, or None for the model's argument."""
    given: dict[str, Chain | None] = {}
    for site in map(Site.of, keys):
        name = f"{site.path}_{site.call}" if site.call else site.path
        is_argument = name in sites.graph.signature.arguments and sites.get(site) is None
        chain = None if is_argument else sites.find(site)
        if name in given or (chain is not None and chain in given.values()):
            raise GraphError(f"inputs= names {site} twice")
        given[name] = chain
    return given


def _require_distinct(half: TracedModule) -> None:
    """What chose between the model's traces lies before the cut, so the half must be able to choose by types."""
    finalize.merge_equal_graphs(half)
    for one, other in itertools.combinations([[node.type for node in g.inputs[1:]] for g in graphs_of(half)], 2):
        if len(one) == len(other) and all(map(types.compatible, one, other)):
            raise GraphError(
                "the model has several traces that differ after the cut, and the values at the cut do not say which "
                "is meant. Cut a model that has one trace"
            )


def _listed(keys: Any) -> list[Key]:
    match keys:
        case str() | (str(), int()):
            return [keys]
    return list(keys)


def extract(
    traced: TracedModule, outputs: Key | Iterable[Key], *, inputs: Key | Iterable[Key] | None = None
) -> TracedModule:
    """A module that returns `{path: output}` for these modules, and holds only the Exprs and weights that they need.

    A path stands for a module's first call, and `(path, 1)` for its second. With `inputs`, the new module takes
    those modules' outputs, by position or by path, instead of the model's arguments; these may be named too. A size
    from before the cut is computed from theirs, where that is proved right. Any other value that crosses the cut is a
    `GraphError`. The weights' arrays are shared, not copied.

    If the outputs depend on a model's state, the new module has a copy of all of it, and all that updates it.

    >>> import numpy as np, tracedmodule as tm
    >>> x = np.ones((1, 2), "float32")
    >>> model = tm.trace_module(tm.nn.Sequential(tm.nn.Linear(2, 3), tm.nn.ReLU(), tm.nn.Linear(3, 1)), x)
    >>> first, rest = tm.extract(model, ["1"]), tm.extract(model, ["2"], inputs=["1"])
    >>> list(rest.state_dict()), bool(rest(**first(x))["2"] == model(x))
    (['2.weight', '2.bias'], True)
    """
    require_traced(traced)
    outputs, inputs = _listed(outputs), _listed(inputs or ())
    if not outputs:
        raise GraphError("name at least one module whose output is wanted")
    with apart():
        model = _cut(traced, outputs, inputs, keeps_state=False)
        if model is None and inputs:
            raise GraphError(
                "these outputs depend on the model's state, which only a whole call keeps up to date. "
                "Leave out inputs=, or cut after the last module that uses the state"
            )
        model = model or _cut(traced, outputs, inputs, keeps_state=True)
        assert model is not None
        if inputs and len(graphs_of(model)) > 1:
            _require_distinct(model)
        return pruning.finish(model)


def _cut(traced: TracedModule, outputs: list[Key], inputs: list[Key], *, keeps_state: bool) -> TracedModule | None:
    """The pruned copy; or None if it needs the state, and may not keep it."""
    model = copy_model(traced)
    attachments.detach(model, attachments.GENERATION_KEY)  # a part has none of the steps of generation
    graphs_of(model)[:] = entry_graphs(model)
    drops_state = state_store.uses_state(model) and not keeps_state
    for graph in list(graphs_of(model)):
        sites = Sites(graph)
        wanted, given = {key: sites.find(Site.of(key)) for key in outputs}, _given(sites, inputs)
        flat = _Part(graph, wanted, given, (), keeps_state)
        graphs_of(model).remove(flat.graph)
        if drops_state and flat.needs_state():
            return None
        part = _Part(graph, wanted, given, flat.whole_calls(), keeps_state)
        if drops_state and part.needs_state():
            return None
        part.finish()
    if drops_state:
        finalize.merge_equal_graphs(model)
        if len(graphs_of(model)) > 1:  # the state chose between them
            return None
    state.remove_unused_entries(model)
    pruning.prune(model)
    return model
