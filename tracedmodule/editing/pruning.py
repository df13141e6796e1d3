"""Dropping the weights, children and graphs that an edited copy of a model no longer uses."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from tracedmodule.graph import finalize, verifier
from tracedmodule.graph.captured_members import anchor_captured, captured_places
from tracedmodule.graph.expr import GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import all_modules, graphs_of, members, revision_of
from tracedmodule.graph.nodes import ModuleNode
from tracedmodule.nn.module import roles_of
from tracedmodule.runtime import state_store
from tracedmodule.runtime.flatten import run_by_user_code
from tracedmodule.runtime.traced_module import TracedModule, runtime_of

Member = tuple[int, str]  # a module's id, and the name of its attribute


def reachable(graphs: Iterable[InternalGraph]) -> list[InternalGraph]:
    """These graphs, and all that they call."""
    found = list(graphs)
    seen = set(found)
    for graph in found:
        for called in (called for expr in graph.body.snapshot() for called in expr.subgraphs):
            if called not in seen:
                seen.add(called)
                found.append(called)
    return found


def usage(model: TracedModule) -> set[InternalGraph | Member]:
    """The graphs that some call of the model runs, and the members that these read or keep as state."""
    graphs = reachable(graphs_of(model))
    reads = [expr for graph in graphs for expr in graph.body.snapshot() if isinstance(expr, GetAttr)]
    holders = [(expr.inputs[0], expr.name) for expr in reads]
    return {
        *graphs,
        *_state_members(model),
        *_captured_members(set(graphs)),
        *((id(node.owner), name) for node, name in holders if isinstance(node, ModuleNode)),
    }


def _captured_members(graphs: set[InternalGraph]) -> Iterator[Member]:
    """The members that the branches and loops among these graphs use."""
    for module in {id(graph.owner): graph.owner for graph in graphs}.values():
        places = captured_places(module)
        yield from ((id(holder), name) for constant, holder, name in places if constant.top_graph in graphs)


def _state_members(model: TracedModule) -> Iterator[Member]:
    """The attributes that hold the state, and those that lead to them."""
    holders: set[int] = set()
    for module in all_modules(model):  # each comes after its children
        names = [cell.name for cell in state_store.own_cells(module)]
        names += [name for name, member in vars(module).items() if id(member) in holders]
        if names:
            holders.add(id(module))
        yield from ((id(module), name) for name in names)


def parts(model: TracedModule) -> set[InternalGraph | Member]:
    """All the graphs and members of a model."""
    modules = all_modules(model)
    return {*(g for m in modules for g in graphs_of(m)), *((id(m), name) for m in modules for name, _ in members(m))}


def prune(model: TracedModule, spared: Collection[InternalGraph | Member] = ()) -> None:
    """Remove the graphs and members of traced modules that no call uses. A leaf stays whole, with all that it holds."""
    modules, kept = all_modules(model), usage(model).union(spared)
    whole = set(map(id, run_by_user_code(modules)))
    for module in modules:
        if isinstance(module, TracedModule) and id(module) not in whole:
            graphs_of(module)[:] = [graph for graph in graphs_of(module) if graph in kept]
            for name, _ in list(members(module)):
                if (id(module), name) not in kept and name in vars(module):
                    del vars(module)[name]
                    roles_of(module).pop(name, None)
            revision_of(module).advance_members()


def finish(model: TracedModule) -> TracedModule:
    """Number and verify an edited copy."""
    anchor_captured(model)
    finalize.renumber(model)
    runtime_of(model).mark_verified(verifier.verify(model))
    return model
