"""Keep the values at module boundaries apart from the memory that in-place ops write.

A marker stands on an `alias` of a tensor, which changes nothing that the model computes. But once memory is written
in place, functionalisation rebuilds each view of it from the base, and so would route round the marker. A `clone`
there holds, and is the same program unless a write on one side of it is later read on the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves


class _Access(NamedTuple):
    by: Node
    through: Node
    writes: bool


def written_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """What an op writes in place, among its arguments."""
    if not (isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable):
        return []
    parameters = op._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return list(tree_leaves([given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]))


def storages(value: Any) -> set[StorageWeakRef]:
    """The memory behind the dense tensors in a nested value."""
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided)
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}


def separate(graph: torch.fx.Graph, boundaries: Iterable[Node]) -> set[Node]:
    """Turn each of these `alias` nodes into a `clone`, where that is needed and safe. Returns the unsafe ones."""
    memory = {node: storages(node.meta.get("val")) for node in graph.nodes}
    accesses: dict[StorageWeakRef, list[_Access]] = defaultdict(list)
    for node in graph.nodes:
        written = _written_by(node)
        for argument in node.all_input_nodes:
            for storage in memory[argument]:
                accesses[storage].append(_Access(node, argument, any(argument is item for item in written)))
    mutable = {storage for storage, found in accesses.items() if any(access.writes for access in found)}
    entangled = set()
    for boundary in boundaries:
        for storage in memory[boundary] & mutable:
            if _independent(boundary, accesses[storage], memory):
                boundary.target = torch.ops.aten.clone.default
            else:
                entangled.add(boundary)
    return entangled


def _written_by(node: Node) -> list[Any]:
    """A higher-order op has no schema, so it may write any argument if its body writes at all."""
    bodies = (getattr(node.graph.owning_module, used.target) for used in node.all_input_nodes if used.op == "get_attr")
    if any(_written_by(inner) for body in bodies if hasattr(body, "graph") for inner in body.graph.nodes):
        return list(node.all_input_nodes)
    return written_arguments(node.target, node.args, node.kwargs)


def _independent(boundary: Node, accesses: list[_Access], memory: dict[Node, set[StorageWeakRef]]) -> bool:
    """Whether no write through the views of `boundary` is later seen through other views, nor the reverse."""
    views = {boundary}
    written_sides = set()
    start = next(index for index, access in enumerate(accesses) if access.by is boundary)
    for by, through, writes in accesses[start + 1 :]:
        side = through in views
        if (not side) in written_sides:
            return False
        if side and memory[by] & memory[boundary]:
            views.add(by)
        if writes:
            written_sides.add(side)
    return True
