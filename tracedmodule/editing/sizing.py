"""Working out a run's sizes from its inputs' shapes, without computing any tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracedmodule.editing.sites import Side, ports
from tracedmodule.graph import inference
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import dispatch, scalars
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import type_of
from tracedmodule.runtime.flatten import Chain


class _Sizing(dispatch.Recorder):
    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op is scalars.size and (known := type_of(args[0]).shape[args[1]]) is not None:
            return known
        if op.host and op in (scalars.size_math, scalars.guard) and not op.has_stand_ins(args):
            return op.host(*args)
        return inference.INFERENCE.apply(op, args)

    def call_opaque(self, callee: Any, args: Any, kwargs: Any, result: Any, results: Any) -> list[Any]:
        return [inference.stand_in(type_) for type_ in results]


def run_sizes(exprs: Iterable[Expr], values: dict[Node, Any], read: Callable[[Node], Any] | None = None) -> None:
    """Add these Exprs' outputs to `values`: a number for each size that shapes decide, and else a stand-in.

    Guards on such sizes are checked. `read` gives the value of an input, by default from `values`.
    """
    with dispatch.interpreting(_Sizing()):
        for expr in exprs:
            given = map(read or values.__getitem__, expr.inputs)
            values.update(zip(expr.outputs, expr.interpret(*given), strict=True))


def sized_ports(graph: InternalGraph, inputs: Sequence[Any], chain: Chain, side: Side) -> list[Any]:
    """What `run_sizes` finds for a site's ports, when a graph has these inputs after `self`."""
    values = dict(zip(graph.inputs, (graph.owner, *inputs), strict=True))
    run_sizes(graph.body, values)
    if len(chain) > 1 and (inner := chain[0].graph):
        return sized_ports(inner, [values[node] for node in ports(graph, chain[:1], "input")], chain[1:], side)
    return [values[node] for node in ports(graph, chain, side)]
