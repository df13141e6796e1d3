"""Where a pass may round differently from the source, and where that could give another answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.expr import Expr, Input
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array, DType

# The last bit of an input can change these ops' results by a whole step.
_ROUNDINGS = "floor ceil round trunc floor_divide remainder fmod sign signbit bitcast searchsorted item"
_STEPS = frozenset(f"{_ROUNDINGS} equal not_equal less less_equal greater greater_equal".split())
# These add in an order that no backend promises, so nothing can rely on their results' last bits.
SUMS = frozenset({"conv", "conv_transpose", "linear", "matmul", "einsum", "attention"})


def _is_float(node: Node) -> bool:
    return isinstance(node, TensorNode) and dtypes.kind(node.type.dtype) in dtypes.INEXACT


def sensitive_nodes(graphs: Iterable[InternalGraph], kind_of: Callable[[Expr], str | None]) -> set[Node]:
    """The floats from which a step, such as `floor`, a comparison or a cast to integers, is computed."""
    pending: list[Node] = []
    for expr in (expr for graph in graphs for expr in graph.body):
        kind = kind_of(expr)
        if kind in _STEPS or (kind == "astype" and not _is_float(expr.outputs[0])):
            pending += expr.inputs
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
        elif isinstance(expr, CallMethod) and expr.graph:
            pending.append(expr.graph_results(expr.graph, expr.graph.outputs)[expr.outputs.index(node)])
        elif isinstance(expr, Call) and kind_of(expr) not in SUMS:
            pending += [*expr.inputs, *(output for branch in expr.subgraphs for output in branch.outputs)]
    return found


def rounded(exact: Array, dtype: DType) -> Array | None:
    """Float64 values in a narrower dtype, or None if they overflow it, or lose more than its precision to underflow."""
    with np.errstate(all="ignore"):
        result = np.asarray(exact).astype(dtype)
        error = np.abs(result.astype(np.float64) - exact).max(initial=0)
    precision = 2.0**-7 if dtypes.name_of(dtype) == "bfloat16" else float(np.finfo(dtype).eps)
    return result if np.isfinite(error) and error <= precision * np.abs(exact).max(initial=0) else None
