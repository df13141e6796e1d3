"""Graphs as text that reads like the Python they stand for. Names from a file are shown escaped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tracedmodule.graph import pytree
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType
from tracedmodule.utils.text import printable as printable

if TYPE_CHECKING:
    from tracedmodule.graph.calls import Call
    from tracedmodule.graph.expr import Expr
    from tracedmodule.graph.internal_graph import InternalGraph
    from tracedmodule.graph.nodes import Node

_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "power": "**",
    "matmul": "@", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
_SIZE_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "and": "&",
    "or": "|", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip


def format_spec(spec: Any, names: list[str]) -> str:
    """A spec, with a name in each slot."""
    cls = type(spec)
    if cls is pytree.Slot:
        return names[spec.number] if spec.number < len(names) else "?"
    if cls is tuple or cls is list:
        items = ", ".join(format_spec(item, names) for item in spec)
        return f"[{items}]" if cls is list else f"({items}{',' * (len(spec) == 1)})"
    if cls is dict:
        return "{" + ", ".join(f"{key!r}: {format_spec(item, names)}" for key, item in spec.items()) + "}"
    if cls is pytree.Packed and spec.kind == "registered":
        return _call(spec.name, spec.items, {}, names)
    if cls is pytree.Packed:
        return _call(spec.name, (), dict(zip(spec.aux[0], spec.items, strict=True)), names)
    if cls is slice:
        return _call("slice", (spec.start, spec.stop, spec.step), {}, names)
    return str(spec.text) if cls is pytree.Token else repr(spec) if cls in pytree.ATOMS else str(spec)


def _call(
    name: str, args: Iterable[pytree.Spec], kwargs: Mapping[str, pytree.Spec], names: list[str], hidden: int = 0
) -> str:
    listed = [format_spec(arg, names) for arg in args]
    listed += [f"{key}={format_spec(arg, names)}" for key, arg in kwargs.items()]
    return f"{name}({', '.join(listed)}{_hidden(names[len(names) - hidden :])})"


def _hidden(names: list[str]) -> str:
    return f"; {', '.join(names)}" if names else ""


def _op_call(expr: Call, op: Op, names: list[str]) -> str:
    args: list[Any] = list(expr.args_spec)
    method = expr._method
    attributes = zip(op.params[op.positional :], args[op.positional :], strict=True)
    kwargs = {param.name: arg for param, arg in attributes if arg != param.default or type(arg) is pytree.Slot}
    tensors = args[: op.positional]
    while tensors and tensors[-1] is None:
        tensors.pop()
    if type(expr).__name__ == "Apply":
        return f"apply({_call(op.name, (), kwargs, names)}, {', '.join(format_spec(t, names) for t in tensors)})"
    if op.name == "size_math" and args[0] in _SIZE_SYMBOLS:
        return f" {_SIZE_SYMBOLS[args[0]]} ".join(format_spec(operand, names) for operand in args[1])
    if method and op.name in _SYMBOLS:
        return f" {_SYMBOLS[op.name]} ".join(format_spec(tensor, names) for tensor in tensors)
    if method:
        return _call(f"{format_spec(tensors[0], names)}.{method}", tensors[1:], kwargs, names)
    return _call(op.name, tensors, kwargs, names)


def format_computation(expr: Any, names: list[str] | None = None) -> str:
    """What an Expr computes, such as `relu(x)`, without its id and outputs. `names` may stand for its inputs."""
    names = names or [str(node) for node in expr._inputs]
    kind = type(expr).__name__
    if kind == "GetAttr":
        return f"{''.join(names)}.{expr.name}"
    if kind == "Constant":
        value = expr.value
        if not hasattr(type(value), "dtype"):
            return f"Constant({value._type_name()})"
        return f"Constant({value.tolist() if 0 < value.size <= 4 else '...'})"
    if not hasattr(expr, "target"):
        return f"{kind}({', '.join(names)})"
    if expr.op:
        return _op_call(expr, expr.op, names)
    if expr.target is not None:
        return _call(expr.target.name, expr.args_spec, expr.kwargs_spec, names)
    hidden = max(0, len(names) - pytree.slot_count((expr.args_spec, expr.kwargs_spec)))
    callee = "".join(names[:1]) + ("" if expr._method == "__call__" else f".{expr._method}")
    return _call(callee, expr.args_spec[1:], expr.kwargs_spec, names, hidden)


def _typed(node: Node) -> str:
    module = getattr(node.type, "module", None)
    return f"{node.name}: {node.type if module is None else module._type_name()}"


def format_expr(expr: Expr) -> str:
    outputs = ", ".join(map(_typed, expr._outputs))
    return printable(f"%{expr.id}: {outputs}{' = ' * bool(outputs)}{format_computation(expr)}")


def format_signature(graph: InternalGraph, texts: tuple[list[str], list[str]] | None = None) -> str:
    """The traced call with its types, such as `forward(x: float32[?, 6], scale=2) -> float32[?, 3]`.

    `texts` has what to write for the types of the inputs after `self`, and for those of the outputs.
    """
    inputs, signature = graph._inputs[1:], graph.signature
    types, results = texts or ([str(node.type) for node in inputs], [str(node.type) for node in graph.outputs])
    listed = [
        f"{name}{': ' if pytree.slot_count(spec) else '='}{format_spec(spec, types)}"
        for name, spec in signature.arguments.items()
    ]
    state = graph.state_inputs()
    ports = [_typed(node) for node in inputs[pytree.slot_count(signature.arguments) : len(inputs) - len(state)]]
    ports += [f"state {path}: {node.type}" for path, node in state.items()]
    ports += [f"state {path}={value!r}" for path, value in signature.state.expects.items()] if signature.state else []
    hidden = _hidden(ports)
    result = format_spec(signature.result, results)
    return printable(f"{graph.method}({', '.join(listed)}{hidden}) -> {result}")


def format_graph(graph: InternalGraph) -> str:
    inputs = ", ".join(
        _typed(n) if isinstance(n.type, TensorType) or i else n.name for i, n in enumerate(graph._inputs)
    )
    outputs, result = [node.name for node in graph.outputs], graph.signature.result
    state = [f"state {path} = {node.name}" for path, node in graph.state_outputs().items()]
    hidden = outputs[pytree.slot_count(result) : len(outputs) - len(state)]
    if ports := graph.signature.state:
        state += [f"state {path} = {value!r}" for path, value in ports.sets.items()]
    returned = format_spec(result, outputs) + _hidden(hidden + state)
    lines = [
        printable(f"{graph.qualname}.{graph.method}({inputs}):"),
        *(f"    {format_expr(expr)}" for expr in graph.body),
        printable(f"    return {returned}"),
    ]
    return "\n".join(lines)
