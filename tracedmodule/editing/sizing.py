"""Working out a run's sizes from its inputs' shapes, without computing any tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tracedmodule.editing.sites import Side, ports
from tracedmodule.graph import search
from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis, describe_array
from tracedmodule.graph.expr import Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node
from tracedmodule.ops.dimensions import Expression, Number
from tracedmodule.runtime.flatten import Chain


def describe_ports(graph: InternalGraph, inputs: Sequence[object], chain: Chain, side: Side) -> list[Description]:
    """The shapes and sizes at a site's ports, when a graph has these inputs after `self`.

    Raises what the run would, if the inputs' shapes break a guard or an op's rule.
    """
    analysis = DimensionAnalysis()
    analysis.run(graph, list(map(describe_array, inputs)))
    if analysis.failure:
        raise analysis.failure
    if len(chain) > 1 and (inner := chain[0].graph):
        return describe_ports(
            inner, [analysis.value(node) for node in ports(graph, chain[:1], "input")], chain[1:], side
        )
    return [analysis.value(node) for node in ports(graph, chain, side)]


def value_of(size: Node, inputs: Mapping[Node, Description]) -> Number | None:
    """The value of a scalar, from descriptions of its graph's inputs, or None if shapes do not decide it."""
    analysis = DimensionAnalysis()
    analysis.values |= {size.top_graph.inputs[0]: size.top_graph.owner, **inputs}
    for expr in search.in_order(search.ancestors([size.expr])):
        if expr.kind is not Kind.INPUT:
            analysis.step(expr)
    if analysis.failure:
        raise analysis.failure
    found: Number | Expression = analysis.value(size)
    return None if isinstance(found, Expression) else found
