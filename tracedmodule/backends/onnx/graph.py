"""An ONNX graph under construction, and the vocabulary in which translations add to the current one.

A variable's name is that of its ONNX value, and a Python scalar is a tensor of rank 0 there.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from tracedmodule.backends.onnx.dtype_emulation import carrier, data_inputs
from tracedmodule.backends.onnx.fusion_barriers import Barriers
from tracedmodule.backends.program import Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import BOOL, INT64, Array, DType
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import INT, ScalarType, TensorType, Type, type_of, widened

if TYPE_CHECKING:
    from tracedmodule.backends.onnx.known_sizes import KnownSizes

Value: TypeAlias = Any  # a `Var`, whose operators add ops to the current graph
Translate: TypeAlias = Callable[[Op, tuple[Any, ...]], Any]


class Graph(dispatch.Interpreter):
    """The nodes of a model or of one of its subgraphs. As the interpreter, it hands each op to `translate`."""

    def __init__(self, translate: Translate, parent: Graph | None = None) -> None:
        self.translate, self.is_subgraph = translate, parent is not None
        self.nodes: list[onnx.NodeProto] = []
        self.checks: list[Value] = []  # bools that are false where the NumPy backend would raise
        self.place: str = parent.place if parent else ""  # the module being translated, for naming
        # The whole model shares one set of names and initializers, and a subgraph may reuse its parents' nodes.
        self.names: set[str] = parent.names if parent else set()
        self.initializers: dict[str, Array] = parent.initializers if parent else {}
        self.barriers: Barriers = parent.barriers if parent else Barriers(self.initializers)
        self.known_sizes: KnownSizes | None = parent.known_sizes if parent else None
        self._serial: Iterator[int] = parent._serial if parent else itertools.count()
        self._literals: dict[Any, Value] = parent._literals if parent else {}
        self._made: ChainMap[Any, list[str]] = parent._made.new_child() if parent else ChainMap()

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        return self.translate(op, args)

    def claim(self, wish: str) -> str:
        """A name that nothing else in the model has: `wish` itself, if it is free."""
        name = wish
        while not name or name in self.names:
            name = f"{wish}_{next(self._serial)}"
        self.names.add(name)
        return name

    def initializer(self, array: Array, wish: str) -> str:
        name = self.claim(wish)
        self.initializers[name] = array
        return name

    def literal(self, array: Array) -> Value:
        """A small constant, stored once, whose value translations may read."""
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = new_var(type_of(array), self.initializer(array, "constant"), array)
        return self._literals[key]

    def node(self, operator: str, inputs: Sequence[str], count: int = 1, **attributes: Any) -> list[str]:
        """The names of a node's outputs. A node that the graph already has is not added again, unless it draws."""
        key = (operator, *inputs, count, repr(attributes))
        if key not in self._made or operator.startswith("Random"):
            self._made[key] = [self.claim(f"{self.place}/{operator}") for _ in range(count)]
            self.nodes.append(helper.make_node(operator, inputs, self._made[key], self._made[key][0], **attributes))
        return self._made[key]

    def finish(self, name: str, inputs: list[onnx.ValueInfoProto], outputs: dict[str, Value]) -> onnx.GraphProto:
        """The graph without its dead nodes. The keys of `outputs` are names that were claimed for them."""
        nodes = self.nodes + [helper.make_node("Identity", [x.name], [port]) for port, x in outputs.items()]
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(names_read([node]))
        return helper.make_graph(kept[::-1], name, inputs, [describe(port, x.type) for port, x in outputs.items()])

    def as_subgraph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> onnx.GraphProto:
        ports = {self.claim("result"): new_var(loosened(x.type), x.name) for x in outputs}
        return self.finish(self.claim("body"), [describe(x.name, x.type) for x in inputs], ports)


def names_read(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


def tensor_type(found: Type) -> TensorType:
    """The type of the ONNX tensor that holds a value."""
    if isinstance(found, ScalarType):
        return TensorType(np.dtype(found.kind), ())
    assert isinstance(found, TensorType)
    return found


def loosened(found: Type) -> Type:
    return found.with_shape([None] * found.rank) if isinstance(found, TensorType) else found


def element_type(dtype: DType) -> int:
    name = {"float32": "float", "float64": "double"}.get(dtypes.name_of(dtype), dtypes.name_of(dtype))
    code: int = getattr(onnx.TensorProto, name.upper())
    return code


def describe(name: str, found: Type, sizes: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    held = tensor_type(found)
    return helper.make_tensor_value_info(name, element_type(held.dtype), held.shape if sizes is None else sizes)


def current() -> Graph:
    graph = dispatch.current()
    assert isinstance(graph, Graph)
    return graph


def tensor(value: Any, dtype: DType | None = None) -> Value:
    """A variable, array or number as a tensor variable, cast to `dtype` if one is given."""
    if not isinstance(value, Var):
        return current().literal(np.asarray(value, dtype))
    held = tensor_type(value.type)
    if dtype is None or dtype == held.dtype:
        return value if held is value.type else new_var(held, value.name, value.constant)
    if value.constant is not None:
        with np.errstate(all="ignore"):
            return current().literal(value.constant.astype(dtype))
    return emit_all("Cast", [value], [held.with_dtype(dtype)], to=element_type(dtype))[0]


def vector(sizes: Iterable[Any]) -> Value:
    """Sizes, static or dynamic, as the int64 vector in which ONNX takes shapes and axes."""
    sizes = list(sizes)
    if not any(isinstance(size, Var) for size in sizes):
        return tensor(sizes, INT64)
    parts = [emit("Unsqueeze", tensor(size), [0], rank=1) if isinstance(size, Var) else [size] for size in sizes]
    return emit("Concat", *parts, axis=0, dtype=INT64, rank=1)


def emit_all(operator: str, inputs: Sequence[Any], results: Sequence[Type], **attributes: Any) -> list[Value]:
    """Add a node in the inputs' own dtypes. An input of None is left out."""
    graph = current()
    values: list[Value] = [None if x is None else tensor(x) for x in inputs]
    role = graph.barriers.role(operator, values, in_subgraph=graph.is_subgraph)

    def name_of(x: Value) -> str:
        if not graph.barriers.separates(x, operator, role):
            return str(x.name)
        return graph.node("Reshape", [x.name, vector([0] * x.ndim).name])[0]  # a 0 keeps its axis's size

    names = ["" if x is None else name_of(x) for x in values]
    while not names[-1]:  # ONNX Runtime can crash on a trailing blank
        names.pop()
    outputs = graph.node(operator, names, len(results), **attributes)
    graph.barriers.note(outputs[0], role)
    return list(map(new_var, results, outputs))


def emit(operator: str, *inputs: Any, dtype: DType | None = None, rank: int | None = None, **attributes: Any) -> Value:
    """Add a node with one output, running it in a wider dtype if ONNX Runtime lacks the inputs' own.

    The result has the dtype of the data and their highest rank, unless `dtype` or `rank` says otherwise.
    """
    values = [None if x is None else tensor(x) for x in inputs]
    data = {i: values[i] for i in data_inputs(operator, len(values)) if i < len(values) and values[i] is not None}
    first: Value = next(iter(data.values()))
    wide = carrier(operator, first.dtype)
    if wide != first.dtype:
        values = [tensor(x, wide) if i in data else x for i, x in enumerate(values)]
    shape = (None,) * (max(x.ndim for x in values if x is not None) if rank is None else rank)
    (result,) = emit_all(operator, values, [TensorType(wide if dtype is None else dtype, shape)], **attributes)
    return tensor(result, first.dtype) if dtype is None else result


def check(condition: Any) -> None:
    """Require a bool, or every element of a bool tensor, to be true, where ONNX would go on without an error."""
    if condition is not True:
        held = tensor(condition)
        current().checks.append(F.all(held) if held.ndim else held)


def all_checks() -> Value:
    """Whether every check of the current graph holds."""
    checks = list({condition.name: condition for condition in current().checks}.values())
    return F.all(F.stack(checks)) if checks else tensor(True)


def branch(condition: Any, *sides: Callable[[], Sequence[Value]]) -> list[Value]:
    """The values of the first side if the bool `condition` holds, and of the second if not. Only one side runs."""
    if isinstance(condition, bool):
        return list(sides[not condition]())
    outer = current()
    graphs, results = [Graph(outer.translate, outer) for _ in sides], []
    for graph, side in zip(graphs, sides, strict=True):
        with dispatch.interpreting(graph):
            results.append([*side(), all_checks()])
    first, second = (graph.as_subgraph([], values) for graph, values in zip(graphs, results, strict=True))
    types = [widened(a.type, b.type) for a, b in zip(*results, strict=True)]
    *values, passed = emit_all("If", [condition], types, then_branch=first, else_branch=second)
    check(passed)
    return values


def loop(count: Any, states: Sequence[Value], body: Callable[..., Sequence[Value]]) -> list[Value]:
    """The states after `states = body(i, *states)` for each `i` below `count`. Checks in the body are dropped.

    Whatever `body` returns after the states is stacked along a new first axis. Its other sizes are unreliable when
    `count` is zero, so reshape it.
    """
    outer = current()
    graph = Graph(outer.translate, outer)
    types = [INT, TensorType(BOOL, ()), *(loosened(state.type) for state in states)]
    turn, going, *inner = inputs = [new_var(found, graph.claim("state")) for found in types]
    with dispatch.interpreting(graph):
        results = body(turn, *inner)
    stacked = [TensorType(x.dtype, (None,) * (x.ndim + 1)) for x in results[len(states) :]]
    subgraph = graph.as_subgraph(inputs, [going, *results])
    return emit_all("Loop", [count, True, *states], [*(x.type for x in states), *stacked], body=subgraph)
