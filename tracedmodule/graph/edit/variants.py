"""An edit is never partial: of the graphs that stand for one method, those that an edit misses stop running.

In a model that generates, all methods stand for `forward`. A file says so only once an edit has missed one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tracedmodule.graph.edit.transaction import Transaction
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, TracedOwner
from tracedmodule.graph.state_ports import Variant

_reaches_all: ContextVar[bool] = ContextVar("reaches_all", default=False)


def join(graphs: Sequence[InternalGraph]) -> None:
    """Say that these top graphs of one module and method are one trace to the user, who did not add them one by one.

    To add a graph to a group later, pass it with the others. It lacks the edits that they have had, so a caller
    must not do that once the model was edited.
    """
    if len(graphs) < 2:
        return
    group = _free_group(graphs[0].owner)
    for graph in graphs:
        graph.signature = graph.signature.replace(variant=Variant(group, _missed(graph)))
        graph.mark_edited()


def _free_group(module: Owner) -> int:
    return max((graph.signature.variant.group for graph in module._graphs if graph.signature.variant), default=-1) + 1


def variants_of(graph: InternalGraph) -> list[InternalGraph]:
    """The graphs of its group, in the order in which calls try them; or just itself."""
    variant = graph.signature.variant
    if variant is None:
        return [graph]
    marks = [(other, other.signature.variant) for other in graph.owner._graphs]
    return [other for other, mark in marks if mark and mark.group == variant.group]


def _is_generator(module: Owner) -> bool:
    return isinstance(module, TracedOwner) and module._generates()


def _peers(graph: InternalGraph) -> list[InternalGraph]:
    """The graphs that an edit of this one must reach too, and itself."""
    return list(graph.owner._graphs) if _is_generator(graph.owner) else variants_of(graph)


@contextmanager
def reaching_all() -> Iterator[None]:
    """For an edit that is itself made in every variant."""
    token = _reaches_all.set(True)
    try:
        yield
    finally:
        _reaches_all.reset(token)


def _ancestry(graphs: Sequence[InternalGraph]) -> dict[InternalGraph, None]:
    """These graphs, and all whose runs may lead to one of them."""
    found, pending = dict.fromkeys(graphs), list(graphs)
    while pending:
        for call in pending.pop().callers():
            if call.top_graph not in found:
                found[call.top_graph] = None
                pending.append(call.top_graph)
    return found


def _counterparts(graph: InternalGraph) -> list[InternalGraph]:
    """The graphs that do this one's work in other variants. The body of a branch or a loop has a module of its own."""
    found, pending = dict[InternalGraph, None](), [graph]
    for current in pending:
        found |= dict.fromkeys(other for other in current.owner._graphs if other.method == current.method)
        found |= dict.fromkeys(_peers(current))
        pending += [call.top_graph for call in current.callers() if getattr(call, "op", None)]
    return list(found)


def note_edit(changes: Transaction, graph: InternalGraph, edit: str) -> None:
    """Stop the variants that run a counterpart of `graph`, and not the edited graph itself.

    `edit` says what was done, without the names of Nodes. A variant runs again once it has had the same edit.
    """
    if _reaches_all.get():
        return
    reached = _ancestry([graph])
    edited = [top for top in reached if top.signature.variant or _is_generator(top.owner)]
    if not edited:
        return
    edit = f"{edit} in {graph.name}.{graph.method}"
    if all(edit in _missed(top) for top in edited):
        for top in edited:
            missed = list(_missed(top))
            missed.remove(edit)
            _set_missed(changes, top, missed)
        return
    concerned = _ancestry(_counterparts(graph))
    for top in dict.fromkeys(other for one in edited for other in _peers(one)):
        if top in concerned and top not in reached:
            _set_missed(changes, top, [*_missed(top), edit])


def note_method_edit(changes: Transaction, graph: InternalGraph, edit: str) -> None:
    """As `note_edit`, for an edit that was made in every top graph of this one's method."""
    for other in _peers(graph):
        if other.method != graph.method:
            _set_missed(changes, other, [*_missed(other), edit])


def _missed(graph: InternalGraph) -> tuple[str, ...]:
    return graph.signature.variant.missed if graph.signature.variant else ()


def _set_missed(changes: Transaction, graph: InternalGraph, missed: Sequence[str]) -> None:
    old = graph.signature.variant
    variant = Variant(old.group if old else _free_group(graph.owner), tuple(missed))
    changes.touch(graph.owner)
    changes.set(graph, "signature", graph.signature.replace(variant=variant))
