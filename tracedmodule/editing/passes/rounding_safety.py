"""Where a pass may round differently from the original, and where that could give another answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.expr import Expr, Input
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.table import Rounding

RoundingOf = Callable[[Expr], Rounding]


def _is_float(node: Node) -> bool:
    return isinstance(node, TensorNode) and dtypes.kind(node.type.dtype) in dtypes.INEXACT


def sensitive_nodes(graphs: Iterable[InternalGraph], rounding_of: RoundingOf) -> set[Node]:
    """The floats that lead to an op which magnifies their rounding, such as `floor` or `sin`, other than by a sum."""
    return _sources(graphs, rounding_of, {Rounding.JUMPS, Rounding.MAGNIFIES}, through_sums=False)


def repeatable_nodes(graphs: Sequence[InternalGraph], rounding_of: RoundingOf) -> set[Node]:
    """More floats, for a pass that changes arithmetic which every backend rounds just as the original model does.

    A difference can bring out such a change too. A sum need not hide it, since an outer product has only one term.
    """
    differences = _sources(graphs, rounding_of, {Rounding.JUMPS, Rounding.CANCELS}, through_sums=False)
    return differences | _sources(graphs, rounding_of, {Rounding.MAGNIFIES}, through_sums=True)


def _fed_by(expr: Expr) -> list[Node]:
    return [*expr.inputs, *(output for subgraph in expr.subgraphs for output in subgraph.outputs)]


def _sources(
    graphs: Iterable[InternalGraph], rounding_of: RoundingOf, kinds: set[Rounding], *, through_sums: bool
) -> set[Node]:
    """The floats from which the ops of these kinds get their inputs."""
    pending = [node for graph in graphs for expr in graph.body if rounding_of(expr) in kinds for node in _fed_by(expr)]
    found: set[Node] = set()
    entered: set[InternalGraph] = set()
    while pending:
        node = pending.pop()
        if node in found or not _is_float(node):
            continue
        found.add(node)
        expr, graph = node.expr, node.top_graph
        if type(expr) is Input and graph not in entered:
            entered.add(graph)
            pending += [given for caller in graph.callers() for given in caller.inputs]
            if graph.signature.state:  # what one call leaves, another takes
                pending += [kept for other in graphs_of(graph.owner) for kept in other.state_outputs().values()]
        elif isinstance(expr, CallMethod) and expr.graph:
            pending.append(expr.graph_results(expr.graph, expr.graph.outputs)[expr.outputs.index(node)])
        elif isinstance(expr, Call) and (through_sums or rounding_of(expr) is not Rounding.REORDERS):
            pending += _fed_by(expr)
    return found


def rounded(exact: Array, dtype: DType) -> Array | None:
    """Float64 values in a narrower dtype, or None if they overflow it, or lose more than its precision to underflow."""
    with np.errstate(all="ignore"):
        result = np.asarray(exact).astype(dtype)
        error = np.abs(result.astype(np.float64) - exact).max(initial=0)
    precision = 2.0**-7 if dtypes.name_of(dtype) == "bfloat16" else float(np.finfo(dtype).eps)
    return result if np.isfinite(error) and error <= precision * np.abs(exact).max(initial=0) else None
