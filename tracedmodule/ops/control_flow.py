"""Ops that call traced modules, their subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from tracedmodule.ops import types
from tracedmodule.ops.kinds import Branch, Scalar, Values
from tracedmodule.ops.rules import require
from tracedmodule.ops.table import Rounding, op
from tracedmodule.ops.types import TensorType, Type


def _types(values: Values) -> list[Type]:
    return [value if isinstance(value, Type) else types.type_of(value) for value in values]


def _listed(found: Sequence[Type]) -> str:
    return f"({', '.join(map(str, found))})"


def _without_sizes(found: Sequence[Type]) -> list[Type]:
    return [each.with_shape([None] * each.rank) if isinstance(each, TensorType) else each for each in found]


def _check_call(name: str, subgraph: Branch, given: Sequence[Type]) -> None:
    fits = len(subgraph.inputs) == len(given) and all(map(types.compatible, subgraph.inputs, given))
    require(fits, f"{name} takes {_listed(subgraph.inputs)}, but it is given {_listed(given)}")


@op(
    rounding=Rounding.STABLE,
    host=lambda condition, if_true, if_false, operands: tuple((if_true if condition else if_false)(*operands)),
)
def cond(condition: Scalar, if_true: Branch, if_false: Branch, operands: Values) -> Values:
    """Call one of two traced modules on `operands`. Both return a flat tuple, of the same dtypes and ranks."""
    _check_call("a branch", if_true, _types(operands))
    _check_call("a branch", if_false, _types(operands))
    require(
        _without_sizes(if_true.outputs) == _without_sizes(if_false.outputs),
        f"the branches return different dtypes or ranks: {_listed(if_true.outputs)} and {_listed(if_false.outputs)}",
    )
    return tuple(map(types.widened, if_true.outputs, if_false.outputs))
