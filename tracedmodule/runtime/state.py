"""Module state: what one call writes, and a later one reads. docs/state.md describes it for users.

Graphs stay pure. A tracer or an archive reader builds a top graph with an input for each entry that it reads, and
then says what those are:

    state.add_entry(traced, "norm.total", np.zeros(3, "float32"))
    state.add_entry(traced, "history", None)
    state.declare(first, reads={"norm.total": a}, writes={"norm.total": b, "history": c}, expects={"history": None})
    state.declare(later, reads={"norm.total": d, "history": e}, writes={"norm.total": f, "history": g})
    variants.join([first, later])    # from graph.edit: an edit must reach both

A call runs the first graph that fits both its arguments and the state. A child's graph gets state from its parent
through captured ports, and declares nothing. Declare after all tidying, and before `finalize.finish_model`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, named_modules, revision_of
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.state_ports import CONSTANT_TYPES, StateConstant, StatePorts
from tracedmodule.nn import weights
from tracedmodule.nn.module import Role, roles_of
from tracedmodule.ops.generator import Generator
from tracedmodule.ops.types import type_of
from tracedmodule.runtime import state_store
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.state_store import StateValue, as_value, cell_at, is_attribute, own_copy
from tracedmodule.runtime.traced_module import TracedModule, runtime_of

# For tracers and readers


def add_entry(root: TracedModule, path: str, first: object) -> None:
    """Give a model an entry, whose first and present values are copies of `first`. An existing entry is left alone.

    `first` is an array, a torch tensor, a Python number, a string or None. `path` starts at the model and is dotted
    as in `state_dict`, such as "layers.0.tail". Where it names an attribute of a traced module, that attribute holds
    the present value from now on: a weight keeps its role, and anything else stays out of `state_dict`. Any other
    text will do for a place inside a helper object, such as "decoder.cache.keys[0]".
    """
    cell, value = cell_at(root, path), as_value(path, first)
    if cell.name in cell.store.first:
        return
    old = cell.table.get(cell.name)
    if isinstance(old, Owner):
        raise GraphError(f"{path} is a module, so it cannot be state. Give each tensor in it an entry of its own")
    if is_attribute(cell.name) and not isinstance(old, np.ndarray):
        roles_of(cell.module).setdefault(cell.name, Role("non_persistent", False))
    cell.store.first[cell.name], cell.table[cell.name] = value, own_copy(value)
    revision_of(cell.module).advance_members()


def remove_entry(root: TracedModule, path: str) -> None:
    """Take back `add_entry`. A weight stays, with its present value."""
    cell = cell_at(root, path)
    del cell.store.first[cell.name]
    role = roles_of(cell.module).get(cell.name)
    if not is_attribute(cell.name) or (
        role and role.name == "non_persistent" and not isinstance(cell.present, np.ndarray)
    ):
        del cell.table[cell.name]
        roles_of(cell.module).pop(cell.name, None)
    revision_of(cell.module).advance_members()


def remove_unused_entries(root: TracedModule) -> None:
    """Remove the entries that no graph declares."""
    graphs = [graph for module in all_modules(root) for graph in graphs_of(module)]
    declared = [(graph, path) for graph in graphs if graph.signature.state for path in graph.signature.state.paths()]
    used = {(id(cell.store), cell.name) for cell in (cell_at(graph.owner, path) for graph, path in declared)}
    for path, cell in state_store.cells(root).items():
        if (id(cell.store), cell.name) not in used:
            remove_entry(root, path)


def first_values(root: Owner) -> dict[str, StateValue]:
    """The model's entries by their paths, with the values that `reset_state` gives them. Do not write to these."""
    return {path: cell.first for path, cell in state_store.cells(root).items()}


def describe(root: Owner) -> list[dict[str, str]]:
    """For each entry, its `path` and what it holds at `first` and at `present`: a tensor's type, or the value."""

    def text(value: object) -> str:
        return str(type_of(value)) if isinstance(value, np.ndarray | np.generic) else repr(value)

    cells = state_store.cells(root).items()
    return [{"path": path, "first": text(cell.first), "present": text(cell.present)} for path, cell in cells]


def declare(
    graph: InternalGraph,
    *,
    reads: Mapping[str, Node] | None = None,
    writes: Mapping[str, object] | None = None,
    expects: Mapping[str, StateConstant] | None = None,
) -> None:
    """Connect a finished top graph to entries that `add_entry` made. Each argument is keyed by their paths.

    - `reads` has the graph's input for an entry. These move to the end of its inputs. The graph is chosen only while
      the entry fits the input's type, so a size that may change must be dynamic there.
    - `expects` has the None, number or string that an entry must be for the graph to be chosen.
    - `writes` has an entry's value after the call: a Node of the graph, which becomes one more output; an array; or
      None, a number or a string.

    The children on these paths refuse from now on to be called on their own, since that would lose their writes.
    """
    reads, writes, expects = dict(reads or {}), dict(writes or {}), dict(expects or {})
    if graph.signature.state or reads.keys() & expects.keys():
        raise GraphError(f"the state of {graph.qualname} is declared twice")
    given = set(reads.values())
    if len(given) != len(reads) or not given <= set(graph.inputs[1:]):
        raise GraphError(f"each entry that {graph.qualname} reads needs an input of its own")
    if not all(type(value) in CONSTANT_TYPES for value in expects.values()):
        raise GraphError("a graph can expect only None, a number or a string")
    values = {path: value if isinstance(value, Node) else as_value(path, value) for path, value in writes.items()}
    changed = {path: value for path, value in values.items() if value is None or value is not reads.get(path)}
    sets = {path: value for path, value in changed.items() if not isinstance(value, Node | np.ndarray)}
    outputs = {path: Builder(graph).node_for(value) for path, value in changed.items() if path not in sets}
    ports = StatePorts(tuple(reads), tuple(outputs), expects, sets)
    if not ports.paths():
        return
    graph.keep_inputs([*(node for node in graph.inputs[1:] if node not in given), *reads.values()])
    graph.return_expr.set_inputs([*graph.outputs, *outputs.values()])
    graph.signature = graph.signature.replace(state=ports)
    _tie_children(graph, ports.paths())


def _tie_children(top: InternalGraph, paths: list[str]) -> None:
    prefixes = {path[:end]: path for path in paths for end, letter in enumerate(path) if letter == "."}
    modules = named_modules(top.owner, repeats=True)
    holders = {id(module) for path, module in modules if path in prefixes}
    graphs, seen = [top], {top}
    for graph in graphs:
        for unused in state_store.member_reads(graph):
            if not unused.outputs[0].uses:
                graph.erase(unused)
        if id(graph.owner) in holders and not graph.signature.refusal:
            refusal = "it has state, which only a call of the whole model keeps up to date"
            graph.signature = graph.signature.replace(refusal=refusal)
        called = dict.fromkeys(inner for expr in graph.body for inner in expr.subgraphs if inner not in seen)
        graphs += called
        seen.update(called)


def from_first_state(module: TracedModule) -> TracedModule:
    """A view of the module whose calls start at the first state and the seed 0, and leave the module's own alone.

    It is only for calling.
    """
    runtime = runtime_of(module)
    view = module.with_backend(runtime.backend)
    runtime_of(view).private_state, runtime_of(view).generator = {}, Generator()
    runtime_of(view).generator.seed(0)
    if not runtime.watch.ends and not runtime.watch.points:
        runtime_of(view).prepared = runtime.prepare()
    return view


# For users


@functools.singledispatch
def reset(module: object) -> None:
    """`to_torch` registers its modules here."""
    raise TypeError(f"tm.reset_state takes a TracedModule or the result of tm.to_torch, not a {type(module).__name__}")


@reset.register
def _reset_traced(module: TracedModule) -> None:
    modules = all_modules(module)
    weights.check_files(state_store.hidden_arrays(modules))
    with state_store.held_still(modules):
        entries = [cell for held in modules for cell in state_store.own_cells(held)]
        state_store.commit((cell, own_copy(cell.first)) for cell in entries)


def reset_state(module: TracedModule) -> None:
    """Put a module's state back to what it was at tracing. For a module without state, this does nothing.

    It also takes a child, whose part of the state alone is reset, and the result of `tm.to_torch`.
    """
    reset(module)


def fork(module: TracedModule) -> TracedModule:
    """A module with the same graphs, weights and backend, and its own copy of the present state: one for each stream.

    The weights' arrays are shared, and so are the plans, until one of the two is edited.
    """
    if not isinstance(module, TracedModule):
        raise TypeError(f"tm.fork takes a TracedModule, not a {type(module).__name__}; use tm.trace_module first")
    runtime_of(module).prepare()
    copy = copy_model(module)
    runtime_of(copy).inherit(runtime_of(module))
    return copy
