"""Which axes of the inputs may vary, and the examples on which to find out how."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.utils._sympy.functions import FloorDiv

from tracedmodule.errors import TraceError
from tracedmodule.tracing.dynamic_shapes import dynamic_axes
from tracedmodule.tracing.torch.capture import Capture
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.recording import Axis
from tracedmodule.tracing.torch.source import Source

_UNBOUNDED = 2**62


def requested(source: Source, dynamic_shapes: Any) -> dict[Axis, Any]:
    """The `Dim` or name for each axis that may vary. Without `dynamic_shapes`, that is `Dim.AUTO` for all."""
    markers = dynamic_axes(source.signature, [tensor.dim() for tensor in source.tensors], dynamic_shapes)
    found = {(number, axis): dim for number, dims in enumerate(markers) for axis, dim in dims.items()}
    return dict.fromkeys(found, Dim.AUTO) if dynamic_shapes is None else found


def promises(captured: Capture, dims: Mapping[Axis, Any], names: Sequence[str]) -> list[Assumption]:
    """The bounds and equalities that the `Dim`s state. Raises if the model fixes an axis that had to vary."""
    sizes, conditions = captured.sizes(), []
    roots: dict[Any, Any] = {}  # the size that each name stands for
    for (number, axis), dim in sorted(dims.items(), key=lambda entry: hasattr(entry[1], "root")):
        size = sizes[number, axis]
        if size.is_Integer and getattr(dim, "type", None) is not Dim.AUTO.type:
            raise TraceError(
                f"dynamic_shapes lets {names[number]}.shape[{axis}] vary, but the model works only with {size} there"
            )
        low, high = getattr(dim, "min", None) or 0, getattr(dim, "max", None) or _UNBOUNDED
        conditions += [sympy.Ge(size, low), sympy.Le(size, high) if high < _UNBOUNDED else sympy.true]
        if hasattr(dim, "root"):
            offset, factor = dim.fn(0), dim.fn(1) - dim.fn(0)
            root = roots.setdefault(dim.root.__name__, FloorDiv(size - offset, sympy.Integer(factor)))
            conditions.append(sympy.Eq(size, dim.fn(root)))
        elif isinstance(dim, str | Dim):
            conditions.append(sympy.Eq(size, roots.setdefault(getattr(dim, "__name__", dim), size)))
    return [Assumption(condition) for condition in conditions]


def examples(source: Source, dynamic: set[Axis]) -> Iterator[tuple[list[torch.Tensor], set[Axis]]]:
    """Inputs to export with, and the axes that vary in them, from the most general to the example itself.

    Export would fix an axis of size 1, so it is given the example twice along each such axis that the model allows.
    """
    ones = {(number, axis) for number, axis in dynamic if source.tensors[number].shape[axis] == 1}
    fixed = {(number, axis) for number, axis in dynamic if source.tensors[number].shape[axis] <= 1}
    tried: list[set[Axis]] = [set()]
    for grown in _growths(source, ones):
        if grown not in tried:
            tried.append(grown)
            yield _doubled(source, grown), dynamic - (fixed - grown)
    yield source.tensors, dynamic - fixed


def _growths(source: Source, ones: set[Axis]) -> Iterator[set[Axis]]:
    if ones and _accepts(source, ones):
        yield ones
    leading = {axis for axis in ones if axis[1] == 0}
    grown: set[Axis] = set()
    same_place = ({other for other in ones if other[1] == place} for place in sorted({axis[1] for axis in ones}))
    for group in (*same_place, *({axis} for axis in sorted(ones))):
        if not group <= grown and _accepts(source, grown | group):
            grown |= group
    yield from (grown, grown & leading, grown - leading)


def _doubled(source: Source, axes: set[Axis]) -> list[torch.Tensor]:
    return [
        tensor.repeat([2 if (number, axis) in axes else 1 for axis in range(tensor.dim())])
        for number, tensor in enumerate(source.tensors)
    ]


def _accepts(source: Source, axes: set[Axis]) -> bool:
    try:
        source.answer(_doubled(source, axes))
    except Exception:  # the model's own way of saying that such an axis must be 1
        return False
    return True
