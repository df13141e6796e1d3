"""Steps that export's symbolic shapes prove needless. Our own types, which do not relate sizes, cannot."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from tracedmodule.tracing.torch.markers import MARK
from tracedmodule.tracing.torch.sizes import expression

aten = torch.ops.aten
_VIEWS = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)


def _shape(node: Any) -> list[Any]:
    return [expression(size) for size in node.meta["val"].shape]


def changes_nothing(node: Node) -> bool:
    """Whether the node's value is that of its first argument."""
    if node.target in (*_VIEWS, aten.expand.default):
        return _shape(node) == _shape(node.args[0])
    return node.target in (aten.alias.default, aten.clone.default)


def batched_product(node: Any) -> tuple[Node, tuple[Node, Node, Node]] | None:
    """For `addmm(bias, x.view(-1, k), weight).view(*x.shape[:-1], n)`: the product, and `bias, x, weight`."""
    if node.target not in _VIEWS or node.args[0].target is not aten.addmm.default:
        return None
    product = node.args[0]
    bias, rows, weight = product.args
    if rows.target not in _VIEWS or len(product.users) > 1 or len(_shape(bias)) > 1:
        return None
    shape, (inner, outer) = _shape(rows.args[0]), _shape(weight)
    fits = shape[-1:] == [inner] and _shape(node) == [*shape[:-1], outer]
    return (product, (bias, rows.args[0], weight)) if fits and _in_one_call(rows, node) else None


def _in_one_call(first: Node, last: Node) -> bool:
    while last is not first and last.target is not MARK:
        last = last.prev
    return last is first
