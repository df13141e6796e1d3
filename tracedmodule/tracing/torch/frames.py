"""A flat exported graph, cut at its markers into one frame for each call of a module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tracedmodule.tracing.torch.markers import MARK, Call
from tracedmodule.tracing.torch.sizes import PYTHON_FUNCTIONS, expression
from tracedmodule.tracing.torch.wrapped import WRAPPED

aten = torch.ops.aten
ASSERTS = (aten._assert_scalar.default, aten._assert_async.default, aten._assert_async.msg)
_SIZE_READS = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int, aten.sym_storage_offset.default)


@attrs.define(eq=False)
class Frame:
    """The nodes and inner calls of one call, or of the whole graph. A port is a node, or a size in sympy's form."""

    call: Call | None
    parent: Frame | None
    inputs: list[Any]
    outputs: list[Any] = attrs.Factory(list)
    steps: list[Node | Frame] = attrs.Factory(list)
    escapes: dict[Node, None] = attrs.Factory(dict)  # made in here, not returned, and yet used later
    uses_sizes: bool = False

    def lineage(self) -> list[Frame]:
        return [self, *(self.parent.lineage() if self.parent else ())]

    def unmeasured(self) -> set[Node]:
        """The inputs whose sizes decide nothing in this call: it ignores them, or uses them only to mask attention."""
        untouched = (self.inputs[number] for number in self.call.untouched.values()) if self.call else ()
        return {node for node in untouched if all(_leaves_unmeasured(user, node) for user in node.users)}


def _leaves_unmeasured(user: Node, node: Node) -> bool:
    return user.target is MARK or (
        user.target is aten.scaled_dot_product_attention.default and node not in user.args[:3]
    )


def plain_sizes(graph: torch.fx.Graph) -> set[Node]:
    """The nodes that are integer arithmetic on the sizes of the inputs, and so are known by their expressions.

    Floats are left out, since sympy reorders their arithmetic and so changes its rounding.
    """
    found: set[Node] = set()
    for node in graph.nodes:
        value = node.meta.get("val")
        if node.target in _SIZE_READS:
            measured = node.all_input_nodes[0]
            plain = "unbacked_bindings" not in measured.meta and not free_unbacked_symbols(value)
        else:
            plain = node.target in PYTHON_FUNCTIONS and found.issuperset(node.all_input_nodes)
        if plain and isinstance(value, int | torch.SymInt | torch.SymBool):
            found.add(node)
    return found


def _live(graph: torch.fx.Graph, sizes: set[Node]) -> list[Node]:
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.op == "output" or node.target in (MARK, WRAPPED, *ASSERTS):
            needed.add(node)
        if node in needed:
            needed.update(used for used in node.all_input_nodes if used not in sizes)
    return [node for node in graph.nodes if node in needed and node.op not in ("placeholder", "get_attr")]


def _ports(leaves: Sequence[Any], marked: Sequence[Node]) -> list[Any]:
    tensors = iter(marked)
    return [next(tensors) if leaf is None else expression(leaf) for leaf in leaves]


def cut(graph: torch.fx.Graph, inputs: list[Node], calls: Sequence[Call], sizes: set[Node]) -> Frame:
    """The frame of the whole graph, without dead code and without the nodes in `sizes`."""
    frame = top = Frame(None, None, list(inputs))
    made_in: dict[Node, Frame] = {}
    for node in _live(graph, sizes):
        for used in node.all_input_nodes:
            frame.uses_sizes |= used in sizes and bool(expression(used.meta["val"]).free_symbols)
            if made_in.get(used, frame) is not frame:
                _let_out(used, made_in[used], frame)
        if node.op == "output":
            top.outputs = list(node.args[0])
        elif node.target is not MARK:
            frame.steps.append(node)
            made_in[node] = frame
        elif frame.parent and frame.call and frame.call is calls[node.args[1]]:
            frame.outputs = _ports(frame.call.results, node.args[0])
            if frame.call.shares_memory:  # as hidden outputs too, they tell an edit that values bypass this call
                frame.escapes |= dict.fromkeys(node.args[0])
            frame = frame.parent
        else:
            call = calls[node.args[1]]
            inner = Frame(call, frame, _ports(call.arguments, node.args[0]), uses_sizes=call.size_use.reads)
            frame.steps.append(inner)
            frame = inner
    return top


def _let_out(node: Node, maker: Frame, user: Frame) -> None:
    around_user = user.lineage()
    for frame in maker.lineage():
        if frame in around_user:
            break
        if not any(node is output for output in frame.outputs):
            frame.escapes[node] = None
