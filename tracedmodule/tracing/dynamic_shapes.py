"""Which sizes of a model's arguments are dynamic, and how they are related, as `dynamic_shapes` says."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.pytree import Packed, Slot
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import sizes
from tracedmodule.tracing.proxy import Proxy

_UNBOUNDED = 2**62


def _is_dynamic(marker: Any) -> bool:
    return not (
        marker is None or marker is False or type(marker) is int or "STATIC" in str(getattr(marker, "type", ""))
    )


def dynamic_axes(signature: Signature, ranks: list[int], wanted: Any) -> list[dict[int, Any]]:
    """For each input, its dynamic axes with their markers, from `dynamic_shapes` as `torch.export` writes it."""
    if wanted is None:
        return [dict.fromkeys(range(rank), True) for rank in ranks]
    found: list[dict[int, Any]] = [{} for _ in ranks]

    def visit(spec: Any, part: Any, path: str) -> None:
        if part is None:
            return
        children = _children(spec, ranks, named=isinstance(part, Mapping))
        entries = dict(enumerate(part)) if isinstance(part, tuple | list) else part
        if not isinstance(entries, Mapping) or not entries.keys() <= children.keys():
            raise TraceError(f"{path} is {part!r}, but it may have only the entries {list(children)}")
        for key, entry in entries.items():
            if type(spec) is not Slot:
                visit(children[key], entry, f"{path}[{key!r}]")
            elif _is_dynamic(entry):
                found[spec.number][children[key]] = entry

    visit(signature.arguments, wanted, "dynamic_shapes")
    return found


def _children(spec: Any, ranks: list[int], *, named: bool) -> dict[Any, Any]:
    """What the entries of one level of `dynamic_shapes` may be called, and the axis or spec that each is for."""
    if type(spec) is Slot:
        rank = ranks[spec.number]
        return {axis: axis % rank for axis in range(-rank, rank)}
    if type(spec) is Packed:
        spec = pytree.fill(spec, [Slot(number) for number in range(len(ranks))], registered=False)
        spec = spec.items if type(spec) is Packed else getattr(spec, "_asdict", lambda: spec)()
    if isinstance(spec, dict):
        return spec if named else dict(enumerate(spec.values()))
    return dict(enumerate(spec)) if isinstance(spec, tuple | list) else {}


def relate_sizes(inputs: list[Proxy], markers: list[dict[int, Any]]) -> None:
    """Guard what the markers promise: equal sizes under one name, a `Dim`'s limits, and derived `Dim`s."""
    named: dict[str, Any] = {}
    for proxy, dynamic in zip(inputs, markers, strict=True):
        for axis, marker in dynamic.items():
            size = sizes.dim(proxy, axis)
            if hasattr(marker, "root"):  # such as `2 * batch + 1`
                offset, factor = marker.fn(0), marker.fn(1) - marker.fn(0)
                if factor != 1:
                    _promise((size - offset) % factor == 0)
                size, marker = (size - offset) // factor, marker.root
            for attribute, compare in (("min", operator.ge), ("max", operator.le)):
                if type(limit := getattr(marker, attribute, None)) is int and 0 < limit < _UNBOUNDED:
                    _promise(compare(size, limit))
            name = marker if isinstance(marker, str) else getattr(marker, "__name__", None)
            if name and named.setdefault(name, size) is not size:
                _promise(size == named[name])


def _promise(holds: Proxy | bool) -> None:
    if not isinstance(holds, Proxy):  # the sizes are fixed
        return
    holds._tracer.compute_steps()
    if not holds._value:
        raise TraceError(f"dynamic_shapes says {holds._text}, which is not true of the example")
    sizes.assume(holds, f"the trace assumed {holds._text}, as dynamic_shapes says. Trace again without it")
