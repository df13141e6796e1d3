"""The names by which `inspect`, the viewer and ONNX show which dynamic sizes are equal.

Axis 1 of the input `mask` is `mask_1`. A size that is known to be equal to an earlier one has that one's name.
"""

from __future__ import annotations

import re
from typing import TypeAlias

from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis, describe_inputs
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.printer import format_signature
from tracedmodule.ops import dimensions
from tracedmodule.ops.dimensions import Expression, Symbol, atom_of
from tracedmodule.ops.dtypes import name_of
from tracedmodule.ops.types import TensorType

NamedSize: TypeAlias = int | str | None
NamedShape: TypeAlias = list[NamedSize]
_LONGEST_NAME = 80
_MAX_EXPRS = 100_000  # past this, calls are not entered, so that a small file cannot take minutes to describe


def dotted(path: str) -> str:
    """A place such as `batch['ids'][0]`, as `batch.ids.0`."""
    return re.sub(r"""\[(['"]?)(.*?)\1\]""", r".\2", path).removeprefix(".")


def _symbol_name(symbol: Symbol) -> str:
    name, axis = symbol.place or (symbol.name, None)
    return dotted(name) if axis is None else f"{dotted(name)}_{axis}"


def size_name(analysis: DimensionAnalysis, size: Description) -> NamedSize:
    """A size's one value, or else its name or short formula, such as `x_2 // 2`. None if the inputs do not tell it."""
    for candidate in (analysis.value(size), size):
        if not isinstance(candidate, Expression):
            return int(candidate)
        name = dimensions.text(candidate, _symbol_name)
        if len(name) <= _LONGEST_NAME and all(symbol.place for symbol in candidate.symbols):
            return name
    return None


def output_shape(analysis: DimensionAnalysis, output: Description) -> NamedShape | None:
    """None for a scalar."""
    return [size_name(analysis, size) for size in output.shape] if isinstance(output, TensorType) else None


def input_shape(analysis: DimensionAnalysis, given: Description) -> NamedShape | None:
    """As `output_shape`, but a size that only a weight fixes keeps its name, since weights can be replaced."""

    def name(size: Description) -> NamedSize:
        symbol = atom_of(size)
        is_weights = isinstance(symbol, Symbol) and symbol.place in analysis.fixed_by_ops
        return dimensions.text(size, _symbol_name) if is_weights else size_name(analysis, size)

    return list(map(name, given.shape)) if isinstance(given, TensorType) else None


def _expanded_length(graph: InternalGraph, lengths: dict[InternalGraph, int]) -> int:
    if graph not in lengths:
        called = [inner for expr in graph.body.snapshot() for inner in expr.subgraphs]
        lengths[graph] = len(graph.body) + sum(_expanded_length(inner, lengths) for inner in called)
    return lengths[graph]


class NamedSignature:
    """The shapes of a graph's inputs after `self`, and of its outputs, with None in the place of a scalar's.

    `text` is such as `forward(x: float32[x_0, 6]) -> float32[x_0, 3]`.
    """

    def __init__(self, graph: InternalGraph) -> None:
        is_small = _expanded_length(graph, {}) * len(graphs_of(graph.owner)) <= _MAX_EXPRS
        analysis = DimensionAnalysis(enters_calls=is_small)
        given = describe_inputs(analysis, graph)
        results = analysis.run(graph, given)
        self.inputs = [input_shape(analysis, each) for each in given]
        self.outputs = [output_shape(analysis, each) for each in results]
        self.input_types = list(map(_type_text, graph.inputs[1:], self.inputs))
        self.output_types = list(map(_type_text, graph.outputs, self.outputs))
        self.text = format_signature(graph, (self.input_types, self.output_types))


def _type_text(node: Node, shape: NamedShape | None) -> str:
    if shape is None:
        return str(node.type)
    sizes = (fixed if size is None else size for size, fixed in zip(shape, node.type.shape, strict=True))
    return f"{name_of(node.type.dtype)}[{', '.join('?' if size is None else str(size) for size in sizes)}]"
