"""What every tracer and importer does to a model once its graphs are complete."""

from __future__ import annotations

import numpy as np
import xxhash

from tracedmodule.graph import verifier
from tracedmodule.graph.calls import CallMethod
from tracedmodule.graph.captured_members import anchor_captured
from tracedmodule.graph.internal_graph import Ids, InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, members
from tracedmodule.ops import types
from tracedmodule.ops.dtypes import Array, name_of
from tracedmodule.utils.garbage_collection import collector_paused


def content_key(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    """Equal for arrays with the same dtype, shape and bits."""
    return name_of(array.dtype), array.shape, xxhash.xxh3_128_digest(array.ravel().view(np.uint8).data)


def _fingerprint(graph: InternalGraph, weights: set[int]) -> str:
    """Equal for graphs of one module that differ only in ids, places in the source, and sizes."""
    state = graph.__getstate__()
    for expr in state["exprs"]:
        expr["file"] = expr["line"] = None
        expr["outputs"] = [output[0] for output in expr["outputs"]]
        held = expr.get("refs", ())
        expr["refs"] = [id(v) if isinstance(v, Owner) or id(v) in weights else content_key(v) for v in held]
    return repr({**state, "qualname": None, "expr_ids": None, "node_ids": None})


def _absorbs(kept: InternalGraph, other: InternalGraph) -> bool:
    """Let `kept` stand for a graph of the same Exprs, if one of the two takes every input that the other does."""
    pairs = [(a.type, b.type) for a, b in zip(kept._inputs, other._inputs, strict=True)]
    if not (all(types.admits(a, b) for a, b in pairs) or all(types.admits(b, a) for a, b in pairs)):
        return False
    for name, node in kept.names.items():
        node.type = types.widened(node.type, other.names[name].type)
    return True


def merge_equal_graphs(root: Owner) -> None:
    """Make the calls of a shared module that do the same share one graph."""
    modules = all_modules(root)
    weights = {id(member) for module in modules for _, member in members(module)}
    alike: dict[tuple[int, str], list[InternalGraph]] = {}
    merged: dict[InternalGraph, InternalGraph] = {}
    for graph in verifier.graphs_in_order(modules):
        for expr in graph.body:
            if isinstance(expr, CallMethod) and (called := expr.graph) in merged:
                expr.set_graph(merged[called])
        if len(graph.owner._graphs) > 1:
            earlier = alike.setdefault((id(graph.owner), _fingerprint(graph, weights)), [])
            if kept := next((kept for kept in earlier if _absorbs(kept, graph)), None):
                merged[graph] = kept
            else:
                earlier.append(graph)
    for module in modules:
        module._graphs[:] = [graph for graph in module._graphs if graph not in merged]


def share_ids(modules: list[Owner]) -> None:
    """Let later edits take ids that are free in all these modules' graphs."""
    ids = Ids()
    for graph in (graph for module in modules for graph in module._graphs):
        ids.expr, ids.node = max(ids.expr, graph.ids.expr), max(ids.node, graph.ids.node)
        graph.ids = ids


def renumber(root: Owner) -> None:
    """Give every Expr and Node an id that is unique in the model, in run order."""
    ids = Ids()
    done: set[InternalGraph] = set()

    def visit(graph: InternalGraph) -> None:
        done.add(graph)
        graph.ids = ids
        for expr in [node.expr for node in graph._inputs] + graph.body.snapshot():
            expr.id, ids.expr = ids.expr, ids.expr + 1
            for node in expr._outputs:
                node.id, ids.node = ids.node, ids.node + 1
            for called in expr.subgraphs:
                if called not in done:
                    visit(called)

    for module in reversed(all_modules(root)):
        for graph in module._graphs:
            if graph not in done:
                visit(graph)


@collector_paused()
def finish_model(root: Owner, *, simplifies: bool = True, merges: bool = True) -> None:
    """Simplify sizes unless every Expr must stay, merge equal graphs, number the model and verify it."""
    if simplifies:
        from tracedmodule.graph.size_simplification import simplify_sizes  # loading a file does not import it

        simplify_sizes(root)
    if merges:
        merge_equal_graphs(root)
    anchor_captured(root)
    renumber(root)
    verifier.verify(root)
