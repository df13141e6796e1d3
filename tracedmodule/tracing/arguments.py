"""A model's arguments: copies with other leaves in them, and which sizes of the inputs are dynamic."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from tracedmodule.errors import TraceError
from tracedmodule.graph import trees
from tracedmodule.graph.owner import MAX_NESTING, Owner
from tracedmodule.graph.results import Record
from tracedmodule.graph.signature import Signature
from tracedmodule.graph.trees import Packed, Slot
from tracedmodule.ops.types import is_value
from tracedmodule.ops.user_code import CONTAINER_CLASSES


def map_leaves(
    value: Any,
    function: Callable[[Any], Any],
    is_leaf: Callable[[Any], bool] = is_value,
    finish: Callable[[Any], Any] = lambda container: container,
) -> Any:
    """`value` with `function` applied to its leaves, in `trees.flatten`'s order.

    Unlike a filled template, it keeps the model's own classes. Each container is a copy, passed through `finish`.
    """

    def visit(item: Any, within: tuple[int, ...]) -> Any:
        if is_leaf(item):
            return function(item)
        if isinstance(item, Owner) or id(item) in within or len(within) > MAX_NESTING:
            return item
        copied = _copy_with(item, lambda child: visit(child, (*within, id(item))))
        return item if copied is item else finish(copied)

    return visit(value, ())


def _copy_with(item: Any, visit: Callable[[Any], Any]) -> Any:
    cls = type(item)
    if cls in CONTAINER_CLASSES:
        container = CONTAINER_CLASSES[cls].value
        children, aux = container.flatten(item)
        return container.unflatten([visit(child) for child in children], aux)
    if cls is Record:
        return Record({key: visit(child) for key, child in item.items()}, item._name, item._absent)
    if issubclass(cls, Mapping):
        mapping = copy.copy(item) if issubclass(cls, dict) else {}
        mapping.update({key: visit(child) for key, child in item.items()})
        return mapping
    if dataclasses.is_dataclass(cls):
        instance = copy.copy(item)
        for field in dataclasses.fields(item):
            object.__setattr__(instance, field.name, visit(getattr(item, field.name)))
        return instance
    if issubclass(cls, tuple):
        return (
            tuple.__new__(cls, [visit(child) for child in item]) if hasattr(cls, "_fields") else cls(map(visit, item))
        )
    if issubclass(cls, list):
        items = copy.copy(item)
        items[:] = map(visit, item)
        return items
    return slice(visit(item.start), visit(item.stop), visit(item.step)) if cls is slice else item


def _is_dynamic(marker: Any) -> bool:
    return not (
        marker is None or marker is False or type(marker) is int or "STATIC" in str(getattr(marker, "type", ""))
    )


def dynamic_axes(signature: Signature, ranks: list[int], spec: Any) -> list[dict[int, Any]]:
    """For each input, its dynamic axes with their markers, from `dynamic_shapes` as `torch.export` writes it."""
    if spec is None:
        return [dict.fromkeys(range(rank), True) for rank in ranks]
    found: list[dict[int, Any]] = [{} for _ in ranks]

    def visit(template: Any, part: Any, path: str) -> None:
        if part is None:
            return
        entries = (
            part if isinstance(part, Mapping) else dict(enumerate(part)) if isinstance(part, tuple | list) else None
        )
        children = _children(template, ranks, named=isinstance(part, Mapping))
        if entries is None or not entries.keys() <= children.keys():
            raise TraceError(f"{path} is {part!r}, but it may have only the entries {list(children)}")
        for key, entry in entries.items():
            if type(template) is not Slot:
                visit(children[key], entry, f"{path}[{key!r}]")
            elif _is_dynamic(entry):
                found[template.number][children[key]] = entry

    visit(signature.arguments, spec, "dynamic_shapes")
    return found


def _children(template: Any, ranks: list[int], *, named: bool) -> dict[Any, Any]:
    """What the entries of one level of `dynamic_shapes` may be called, and the axis or template that each is for."""
    if type(template) is Slot:
        rank = ranks[template.number]
        return {axis: axis % rank for axis in range(-rank, rank)}
    if type(template) is Packed:
        template = trees.fill(template, [Slot(number) for number in range(len(ranks))], registered=False)
        template = template.items if type(template) is Packed else getattr(template, "_asdict", lambda: template)()
    if isinstance(template, dict):
        return template if named else dict(enumerate(template.values()))
    return dict(enumerate(template)) if isinstance(template, tuple | list) else {}
