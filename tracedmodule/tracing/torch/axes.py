"""Which axes of the inputs may vary, and the examples on which to find out how."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy

import torch
from torch.export import Dim
from tracedmodule.errors import GuardError, TraceError
from tracedmodule.graph import trees
from tracedmodule.tracing.torch.capture import Axis, Capture
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.source import Source

_UNBOUNDED = 2**62


def requested(source: Source, dynamic_shapes: Any) -> dict[Axis, Any]:
    """The `Dim` or name for each axis that may vary. Without `dynamic_shapes`, that is `Dim.AUTO` for all."""
    if dynamic_shapes is None:
        specs: dict[int, Any] = {number: [Dim.AUTO] * tensor.dim() for number, tensor in enumerate(source.tensors)}
    else:
        specs = _specs(source, dynamic_shapes)
    found = {}
    for number, spec in specs.items():
        rank, name = source.tensors[number].dim(), source.names[number]
        if not isinstance(spec, Mapping | tuple | list) or (not isinstance(spec, Mapping) and len(spec) != rank):
            raise TraceError(f"dynamic_shapes for {name} must be None, {{axis: size}} or {rank} sizes, not {spec!r}")
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
            if type(axis) is not int or not -rank <= axis < rank:
                raise TraceError(f"dynamic_shapes names the axis {axis!r}, but {name} has {rank} axes")
            if type(dim) is int and dim != source.tensors[number].shape[axis]:
                raise TraceError(f"dynamic_shapes fixes {name}.shape[{axis}] at {dim}, which the example does not have")
            if not (dim is None or dim is False or type(dim) is int or _hint(dim) == "STATIC"):
                found[number, axis % rank] = dim
    return found


def _specs(source: Source, dynamic_shapes: Any) -> dict[int, Any]:
    """What `dynamic_shapes` says of each input, found by following the nesting of the arguments."""
    arguments = source.signature.arguments
    if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) <= len(arguments):
        dynamic_shapes = dict(zip(arguments, dynamic_shapes, strict=False))
    if not isinstance(dynamic_shapes, Mapping) or dynamic_shapes.keys() - arguments.keys():
        raise TraceError(f"dynamic_shapes must give the arguments {list(arguments)} by name or by position")
    specs: dict[int, Any] = {}
    for name, spec in dynamic_shapes.items():
        if spec is not None:
            try:
                trees.match(arguments[name], spec, name, specs)
            except GuardError as error:
                raise TraceError(f"dynamic_shapes is not nested as the arguments are: {error}") from None
    return {number: spec for number, spec in specs.items() if spec is not None}


def _hint(dim: Any) -> str | None:
    """ "AUTO", "DYNAMIC" or "STATIC" for one of those, and None for a `Dim` with a name."""
    return getattr(getattr(dim, "type", None), "name", None)


def promises(captured: Capture, dims: Mapping[Axis, Any], names: Sequence[str]) -> list[Assumption]:
    """The bounds and equalities that the `Dim`s state. Raises if the model fixes an axis that had to vary."""
    sizes, roots, conditions = captured.sizes(), {}, []
    for (number, axis), dim in sorted(dims.items(), key=lambda entry: hasattr(entry[1], "root")):
        size = sizes[number, axis]
        if size.is_Integer and _hint(dim) != "AUTO":
            raise TraceError(
                f"dynamic_shapes lets {names[number]}.shape[{axis}] vary, but the model works only with {size} there"
            )
        low, high = getattr(dim, "min", None) or 0, getattr(dim, "max", None) or _UNBOUNDED
        conditions += [sympy.Ge(size, low), sympy.Le(size, high) if high < _UNBOUNDED else sympy.true]
        if hasattr(dim, "root") and dim.root.__name__ in roots:
            conditions.append(sympy.Eq(size, dim.fn(roots[dim.root.__name__])))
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
