"""Finding the arrays that a model uses as the weight of a linear map, a convolution or an embedding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.graph.module_base import graphs_of
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.table import Op
from tracedmodule.runtime.lowering import lower
from tracedmodule.runtime.traced_module import TracedModule

# For each op, its parameters that may be a weight, each with the axis of the output features.
_WEIGHTS: dict[Op, dict[str, int]] = {
    F.linear: {"weight": 0},
    F.matmul: {"x": 0, "y": 1},
    F.conv: {"weight": 0},
    F.conv_transpose: {"weight": 1},
    F.embedding: {"weight": 0},
}
_KEEP_AXES = (F.astype, F.detach, F.slice)


class Use(NamedTuple):
    array: Array
    axis: int  # of the output features, or of an embedding's rows
    is_embedding: bool


class _Origin(NamedTuple):
    """A variable is made of this array's elements alone. `axes` has the array's axis for each of its own."""

    array: Array
    axes: tuple[int, ...]


def weight_uses(model: TracedModule) -> dict[int, Use]:
    """By the id of each such array: its use as an embedding if it has one, and otherwise its first."""
    uses: dict[int, Use] = {}
    for graph in graphs_of(model):
        _search(lower(graph), {}, uses)
    return uses


def _search(program: Program, given: Mapping[int, _Origin], uses: dict[int, Use]) -> None:
    arrays = {id(var): var.constant for var in program.constants if var.constant is not None}
    origins = {key: _Origin(array, tuple(range(array.ndim))) for key, array in arrays.items() if _may_be_weight(array)}
    origins |= given
    for step in program.steps:
        for subgraph in step.subgraphs():
            _search(subgraph, _passed(step, subgraph, origins), uses)
        first = origins.get(id(step.args[0])) if step.args else None
        if first and step.op in _KEEP_AXES:
            origins[id(step.outputs[0])] = first
        elif first and step.op is F.transpose:
            order = step.argument("axes") or range(len(first.axes))[::-1]
            origins[id(step.outputs[0])] = first._replace(axes=tuple(first.axes[axis] for axis in order))
        for var, axis, is_embedding in _weights_of(step):
            origin = origins.get(id(var))
            if origin and (id(origin.array) not in uses or is_embedding):
                uses[id(origin.array)] = Use(origin.array, origin.axes[axis], is_embedding)


def _may_be_weight(array: Array) -> bool:
    return array.ndim >= 2 and array.size > 0 and dtypes.kind(array.dtype) == "f"


def _passed(step: Step, subgraph: Program, origins: Mapping[int, _Origin]) -> dict[int, _Origin]:
    """The origins of a subgraph's inputs. A row of a scanned tensor has fewer axes, and is left out."""
    pairs = zip(step.operands(), subgraph.inputs, strict=True)
    known = [(origins[id(operand)], port) for operand, port in pairs if id(operand) in origins]
    return {id(port): origin for origin, port in known if port.type.rank == len(origin.axes)}


def _weights_of(step: Step) -> list[tuple[Var, int, bool]]:
    if not isinstance(step.op, Op):
        return []
    if looks_up_rows(step.op, step.args):
        return [(step.args[0], 0, True)]
    weights = [(step.argument(name), axis) for name, axis in _WEIGHTS.get(step.op, {}).items()]
    is_embedding = step.op is F.embedding
    return [(var, axis, is_embedding) for var, axis in weights if step.op is not F.matmul or var.type.rank == 2]


def looks_up_rows(op: Op | None, args: tuple[Any, ...]) -> bool:
    """Whether this is `table[indices]` on a matrix, which is how a NumPy model writes an embedding."""
    is_lookup = (op is F.take and args[2] == 0) or (op is F.index and len(args[1]) == 1)
    return is_lookup and args[0].type.rank == 2
