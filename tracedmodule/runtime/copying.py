"""Copies of a model that share its arrays, for the functions that give an edited model and spare the original."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from tracedmodule.graph import finalize, verifier
from tracedmodule.graph.captured_members import is_subgraph
from tracedmodule.graph.module_base import Owner, graphs_of, holdings
from tracedmodule.nn import weights
from tracedmodule.runtime import state_store
from tracedmodule.runtime.attachments import Attachments
from tracedmodule.runtime.traced_module import TracedModule, runtime_of

T = TypeVar("T")


def from_state(cls: type[T], state: Mapping[str, object]) -> T:
    instance = cls.__new__(cls)
    instance.__setstate__(state)  # type: ignore[attr-defined]
    return instance


def _copy_module(module: Owner, copies: dict[int, Any]) -> Owner:
    """One module with new graphs, which holds the copy of whatever has one in `copies`."""
    copies |= {id(graph): graph.clone(copies) for graph in graphs_of(module)}
    state: Any = module.__getstate__()
    state["refs"] = [copies.get(id(value), value) for value in state["refs"]]
    return from_state(type(module), state)


def copy_subgraph(module: Owner) -> Owner:
    """The module of a branch or a loop's body, and those of the ones inside it, round the same weights and children."""
    inner = (constant.value for graph in graphs_of(module) for constant in graph.constants() if is_subgraph(constant))
    copy = _copy_module(module, {id(held): copy_subgraph(held) for held in inner})
    for graph in graphs_of(copy):
        verifier.verify_graph(graph)
    return copy


def copy_model(root: TracedModule, copies: dict[int, Any] | None = None) -> TracedModule:
    """New modules and graphs round the same arrays, with the metadata, backend and state, but no examples.

    `copies` is filled with the copy of each module and graph, under the original's id.
    """
    copies = {} if copies is None else copies
    modules: list[Owner] = []
    originals = verifier.verify(root, repair=True)
    weights.check_files(state_store.hidden_arrays(originals))
    with state_store.held_still(originals):
        for module in originals:
            weights.check_files(holdings(module))
            modules.append(copies.setdefault(id(module), _copy_module(module, copies)))
    entries = [cell for module in modules for cell in state_store.own_cells(module)]
    state_store.commit((cell, state_store.own_copy(cell.present)) for cell in entries if cell.name in cell.table)
    finalize.share_ids(modules)
    copy: TracedModule = copies[id(root)]
    runtime_of(copy).attachments, runtime_of(copy).backend = (
        Attachments(*runtime_of(root).attachments[:2]),
        runtime_of(root).backend,
    )
    verifier.verify(copy)
    return copy
