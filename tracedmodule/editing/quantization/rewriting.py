"""Putting stored weights in a model, and making each read of one give floats again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tracedmodule.editing.quantization.rounding import Stored
from tracedmodule.editing.quantization.uses import looks_up_rows
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.expr import Constant, Expr, GetAttr
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, members
from tracedmodule.graph.nodes import Node
from tracedmodule.nn.module import role_of, set_member
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch
from tracedmodule.runtime.traced_module import TracedModule

SUFFIXES = ("", "_scale", "_zero")  # of the names of a stored weight's arrays


class _Read(NamedTuple):
    """The Nodes of a stored weight in one graph. `axis` is where a user of it has the output features."""

    stored: Stored
    values: Node
    scale: Node | None
    zero: Node | None
    axis: int


def store(model: TracedModule, stored: Mapping[int, Stored]) -> None:
    """Replace the arrays with these ids. Only traced modules may hold them."""
    modules = all_modules(model)
    exprs = (expr for module in modules for graph in graphs_of(module) for expr in graph.body)
    reads = [(expr, id(expr.member())) for expr in exprs if isinstance(expr, GetAttr | Constant)]
    for module in modules:
        _replace_members(module, stored)
    for expr, key in reads:
        if key in stored:
            _rewrite(expr, stored[key])


def _replace_members(module: Owner, stored: Mapping[int, Stored]) -> None:
    for name, old in members(module):
        if id(old) in stored:
            role = role_of(module, name, old)  # type: ignore[arg-type]
            new = stored[id(old)]
            for suffix, array in zip(SUFFIXES, new[:3], strict=True):
                if array is not None:
                    set_member(module, name + suffix, array, role.name, role.requires_grad and new.scale is None)


def _rewrite(expr: GetAttr | Constant, stored: Stored) -> None:
    graph, old = expr.top_graph, expr.outputs[0]
    builder = _builder_before(expr)

    def fetch(suffix: str, array: Any) -> Any:
        if array is None:
            return None
        return builder.member(expr.inputs[0], expr.name + suffix) if type(expr) is GetAttr else builder.constant(array)

    read = _Read(stored, *map(fetch, SUFFIXES, stored), stored.axis)  # type: ignore[call-arg]
    _fuse_users(old, read)
    if old.uses:
        with dispatch.interpreting(builder):
            graph.replace_all_uses(old, _floats(read))
    graph.erase(expr)


def _builder_before(expr: Expr) -> Builder:
    builder = Builder(expr.top_graph, expr)
    builder.source = expr.source
    return builder


def _floats(read: _Read) -> Any:
    """The whole weight, in its first dtype and shape."""
    stored = read.stored
    if read.scale is None:
        return F.astype(read.values, stored.dtype)
    floats = F.dequantize(read.values, read.scale, read.zero)
    if read.zero is None:
        return floats
    order = [stored.axis, *(axis for axis in range(len(stored.shape)) if axis != stored.axis)]
    floats = floats if len(order) == 2 else F.reshape(floats, [stored.shape[axis] for axis in order])
    return F.transpose(floats, [order.index(axis) for axis in range(len(order))]) if stored.axis else floats


def _fuse_users(matrix: Node, read: _Read) -> None:
    """Let each product or lookup that takes this matrix take the stored form, so that it is never widened whole."""
    if len(read.stored.shape) != 2:
        return
    for user in dict.fromkeys(matrix.users):
        if user.parent is None:  # it also took the matrix's transpose, as in `w @ w.T`, and was replaced for that
            continue
        if not isinstance(user, Call) or user.op is None or user.kept or len(user.outputs) != 1:
            continue
        graph, result = user.top_graph, user.outputs[0]
        if user.op is F.transpose and user.named_args["axes"] in (None, (1, 0)):
            _fuse_users(result, read._replace(axis=1 - read.axis))
            if not result.uses:
                graph.erase(user)
            continue
        with dispatch.interpreting(_builder_before(user)):
            new = _fused(user, matrix, read)
        if new is not None:
            name, new.type = result.name, result.type
            graph.replace_all_uses(result, new)
            graph.erase(user)
            new.name = name


def _fused(user: Call, matrix: Node, read: _Read) -> Any:
    """What stands for a call's result, or None if it must get the whole weight."""
    assert user.op is not None
    given, args = user.named_args, user.bound_args(user.inputs)
    is_half = read.scale is None
    if user.op is F.linear and given["weight"] is matrix and (read.axis == 0 or is_half):
        return _linear(given["x"], read, 0, given["bias"])
    if user.op is F.matmul and given["y"] is matrix and (read.axis == 1 or is_half):
        return _linear(given["x"], read, 1, None)
    is_lookup = user.op is F.embedding or looks_up_rows(user.op, args)
    if is_lookup and read.axis == read.stored.axis == 0 and read.zero is None:
        rows = [
            user.op(*(part if arg is matrix else arg for arg in args))
            for part in (read.values, read.scale)
            if part is not None
        ]
        return F.astype(rows[0], read.stored.dtype) if is_half else F.dequantize(*rows)
    return None


def _linear(x: Node, read: _Read, axis: int, bias: Node | None) -> Any:
    """A product with the matrix, whose output features lie on `axis` as the user has it."""
    own_axis = axis if read.axis == read.stored.axis else 1 - axis
    values, scale = read.values, read.scale
    if own_axis == 1 and read.zero is None:  # int4 is always stored with a row for each feature
        values, scale = F.transpose(values), None if scale is None else F.transpose(scale)
    return F.quantized_linear(x, values, scale, read.zero, bias)
