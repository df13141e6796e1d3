"""Which neighbouring nodes ONNX Runtime's optimiser must not see as neighbours.

It fuses patterns without checking all that makes the fusion right, and an exported file cannot turn it off. So a
`Reshape` that changes nothing, and copies nothing, stands between such nodes. LayerNorm and RMS norm need none: their
patterns start from `ReduceMean`, which no translation emits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tracedmodule.backends.program import Var
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import TensorType

# The role of a node, and the roles of the readers that it would be fused with.
_FUSED = {
    # The factor moves to the other side of the sum, which may then overflow, or meet an infinity.
    "scale": {"MatMul", "inner MatMul"},
    "MatMul": {"scale"},
    # In a subgraph, a Gemm that takes a Transpose in may then run before its other input is made.
    "inner MatMul": {"scale", "Add"},
    "Conv": {"scale"},
    # `1 / x * y` becomes `y / x`, which loses the overflow and the axes of the 1.
    "reciprocal": {"Mul", "scale"},
    # Whatever has nearly the constants of GELU becomes GELU.
    "Erf": {"Add"},
    "Tanh": {"Add"},
}
# The optimiser may remove these, or move them aside, and so it sees what is behind them.
_TRANSPARENT = {"Transpose", "Cast", "Expand", "Slice", "BatchNormalization"}


def _is_single(x: Var) -> bool:
    return not isinstance(x.type, TensorType) or all(size == 1 for size in x.type.shape)


class Barriers:
    """The role of the node behind each value of a model."""

    def __init__(self, initializers: Mapping[str, Array]) -> None:
        self._initializers = initializers
        self._makers: dict[str, str] = {}

    def role(self, operator: str, inputs: Sequence[Var], *, in_subgraph: bool) -> str:
        if operator == "MatMul" and in_subgraph:
            return "inner MatMul"
        if operator == "FusedMatMul":
            return "MatMul"
        if operator == "Div" and _is_single(inputs[0]):
            return "reciprocal"
        if operator in ("Mul", "Div") and any(_is_single(x) or self._is_unbounded(x) for x in inputs):
            return "scale"
        return self._makers.get(inputs[0].name, operator) if operator in _TRANSPARENT else operator

    def _is_unbounded(self, x: Var) -> bool:
        return x.name in self._initializers and not np.isfinite(self._initializers[x.name]).all()

    def separates(self, x: Var, operator: str, role: str) -> bool:
        """Whether a node of this operator and role must read `x` through a barrier."""
        if operator in _TRANSPARENT or _is_single(x):
            return False
        return role in _FUSED.get(self._makers.get(x.name, ""), ())

    def note(self, name: str, role: str) -> None:
        self._makers[name] = role
