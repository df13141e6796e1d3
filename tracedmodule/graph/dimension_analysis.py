"""The dimension analysis: an expression for every dynamic size, found by running the ops' own shape rules.

It is never saved. It works on *descriptions* of values:

- a tensor is a `TensorType`, each of whose sizes is an int or a `Dimension`, and never None;
- a scalar is a Python number or an `Expression`;
- a module is itself.

Each dynamic size of an input is a symbol. What cannot be followed, such as the length of `nonzero` or the value of
`item`, gets a symbol of its own. Everything that it says holds for every run that gets as far as it has been fed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tracedmodule.errors import GraphError, GuardError, OpError
from tracedmodule.graph import pytree
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.evaluator import Evaluator
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, graphs_of
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.ops import control_flow, dimensions, dispatch, rules, scalars
from tracedmodule.ops.dimension_facts import Facts
from tracedmodule.ops.dimension_math import compute
from tracedmodule.ops.dimensions import Dimension, Expression, Symbol, Term, dimension, kind_of, sort_key
from tracedmodule.ops.kinds import subgraph_type
from tracedmodule.ops.operators import ScalarLike, TensorLike
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import SCALAR_TYPES, ModuleType, ScalarType, Symbolic, TensorType, Type, type_of

Description: TypeAlias = Any  # a TensorType, a Term or a module
Place: TypeAlias = tuple[str, int | None]  # an input's name and axis; the axis is None for a scalar input


class DimensionAnalysis(Evaluator[Description]):
    """Descriptions of values, and the `facts` that guards and ops have established so far.

    There are three ways to feed it: a whole graph (`run`), one Expr (`step`), or one op (`apply`).
    The first two keep each Node's description in `values`. A graph that is called twice has its last call's there.

    >>> from tracedmodule.ops import catalog as F
    >>> analysis = DimensionAnalysis()
    >>> x = analysis.input("x", TensorType(np.dtype("float32"), (None, None)))
    >>> [y] = analysis.apply(F.linear, (x, np.ones((4, 3), "float32"), None))
    >>> [z] = analysis.apply(F.reshape, (y, (-1, 2)))
    >>> z.shape, analysis.fixed_by_ops
    ((2 * x.shape[0], 2), {('x', 1): 3})
    >>> [several] = analysis.apply(F.size_math, ("gt", (x.shape[0], 1)))
    >>> analysis.text(several), analysis.decide(several), analysis.input_sizes(several)
    ('x.shape[0] > 1', None, [('x', 0)])
    >>> analysis.assume(several)
    >>> analysis.decide(compute("ge", z.shape[0], 4))
    True

    Unless it `enters_calls`, it knows of a module's result only the type. Then all that it proves stays true
    when a child is replaced.
    """

    def __init__(self, *, enters_calls: bool = True) -> None:
        self.enters_calls = enters_calls
        self.facts = Facts()
        self.values: dict[Node, Description] = {}
        self.inputs: dict[Place, Term] = {}  # the symbol of each dynamic size of an input, and of each scalar input
        self.fixed_by_ops: dict[Place, int] = {}  # the inputs' sizes that an op, and no guard before it, has fixed
        self.failure: Exception | None = None  # why no run gets past one of the Exprs that were fed
        self._results: dict[tuple[Any, ...], list[Description]] = {}
        self._version = 0  # of the facts that `_results` were found with

    # Questions. Each takes a Node that has been fed, or a description.

    def value(self, value: Node | Description) -> Description:
        """The simplest description that the facts now give, in the inputs' symbols wherever it can be."""
        found = self.values[value] if isinstance(value, Node) else value
        if type(found) is TensorType:
            return found.with_shape(map(self.facts.simplify, found.shape))
        return self.facts.simplify(found)

    def size(self, tensor: Node | TensorType, axis: int) -> Term:
        """The expression of one axis."""
        size: Term = self.value(tensor).shape[axis]
        return size

    def text(self, scalar: Node | Term) -> str:
        """A scalar for a person to read, such as `x.shape[2] // 2 > 1`. A condition once assumed is just `True`."""
        return dimensions.text(self.value(scalar))

    def decide(self, condition: Node | Term) -> bool | None:
        """True or False if that is proved of a scalar, and None if it is not known."""
        return self.facts.decide(self.value(condition))

    def symbols(self, scalar: Node | Term) -> list[Symbol]:
        """The symbols that a scalar depends on, oldest first. One with no `place` is not an input's."""
        found = self.value(scalar)
        return sorted(found.symbols, key=sort_key) if isinstance(found, Expression) else []

    def input_sizes(self, scalar: Node | Term) -> list[Place] | None:
        """The sizes of inputs that decide a scalar, or None if it depends on something else too, such as a value."""
        places = [symbol.place for symbol in self.symbols(scalar)]
        return None if None in places else [place for place in places if place]

    # Feeding

    def input(self, name: str, type_: Type) -> Description:
        """Describe an input of the top graph, with a new symbol for each dynamic size."""
        found = _with_symbols(type_, name, is_input=True)
        sizes = enumerate(found.shape) if type(found) is TensorType else [(None, found)]
        self.inputs |= {(name, axis): size for axis, size in sizes if isinstance(size, Expression)}
        return found

    def unknown(self, type_: Type, name: str) -> Description:
        """Describe a value of which only the type is known. A tensor's sizes may also be expressions."""
        return _with_symbols(type_, name, is_input=False)

    def assume(self, condition: Node | Term) -> None:
        """Take a scalar as true from here on, as after a guard."""
        self.facts.assume(self.value(condition))

    def apply(self, op: Op, args: tuple[Any, ...]) -> list[Description]:
        """The results of an op, for bound arguments in which descriptions or arrays stand for the values.

        What the op enforces, and a guard's condition, become facts.
        Raises `OpError` or `GuardError` if no run gets past the op.
        """
        if op is scalars.size:
            return [self.facts.simplify(args[0].shape[args[1]])]
        if op is scalars.size_math:
            return [self._compute(*args)]
        if op is scalars.guard:
            if self.facts.decide(args[0]) is False:
                raise GuardError(args[1])
            self.facts.assume(args[0])
            return []
        if op is control_flow.cond:
            return self._choose(*args)
        try:
            results = self._remembered(op, args)
        except TypeError:  # an array cannot be hashed
            results = self._remembered(op, op.map_values(args, describe_array))
        if op is control_flow.scan:
            results = self._with_scan_length(results, *args[1:3])
        return [self.unknown(result, f"<the result of {op.name}>") for result in results]

    def step(self, expr: Expr) -> None:
        """Describe the outputs of an Expr, whose inputs are in `values`."""
        self.run_exprs([expr], self.values)

    def run(self, graph: InternalGraph, inputs: Sequence[Description]) -> list[Description]:
        """Describe a graph's outputs, from its inputs after `self`."""
        self.enter_graph(graph, (), inputs)
        return self.run_graph(graph, [graph.owner, *inputs])

    def enter(self, graph: InternalGraph, inputs: Sequence[Description]) -> None:
        """Describe a graph's own inputs after `self`, so that `step` can follow."""
        self.enter_graph(graph, (), inputs)
        self.values.update(zip(graph.inputs, (graph.owner, *inputs), strict=True))

    # The evaluator's hooks

    def enter_graph(self, graph: InternalGraph, arguments: Sequence[Node], values: Sequence[Description]) -> None:
        """A call checks the static sizes of a graph's inputs, so those become facts."""
        for node, given in zip(graph.inputs[1:], values, strict=True):
            if type(given) is TensorType:
                for declared, size in zip(node.type.shape, given.shape, strict=True):
                    if declared is not None and isinstance(size, Dimension):
                        self.facts.equate(size, declared)

    def leave_graph(self, graph: InternalGraph, values: dict[Node, Description]) -> None:
        self.values.update(values)

    def run_read(self, expr: Expr, inputs: list[Description]) -> Sequence[Description]:
        """Describe the outputs by their types alone."""
        outputs = expr.outputs
        return [node.owner if type(node) is ModuleNode else self.unknown(node.type, node.name) for node in outputs]

    def run_user_call(self, call: Call, inputs: list[Description]) -> Sequence[Description]:
        return self.run_read(call, inputs)

    def run_op(self, call: Call, inputs: list[Description]) -> Sequence[Description]:
        op = call.op
        if op is None or (op.has_subgraphs and op is not control_flow.scan and not self.enters_calls):
            return self.run_read(call, inputs)
        return self._attempt(call, self.apply, op, call.bound_args(inputs))

    def run_graph_call(self, call: CallMethod, inputs: list[Description]) -> Sequence[Description]:
        return super().run_graph_call(call, inputs) if self.enters_calls else self.run_read(call, inputs)

    def run_layer_call(self, call: CallMethod, inputs: list[Description]) -> Sequence[Description]:
        return self._attempt(call, self._call_layer, call, inputs) if self.enters_calls else self.run_read(call, inputs)

    def _attempt(self, call: Call, function: Callable[..., list[Description]], *args: object) -> Sequence[Description]:
        try:
            return function(*args)
        except (
            GraphError,
            GuardError,
            OpError,
            ArithmeticError,
        ) as error:  # no run gets further, so any description is true
            self.failure = self.failure or error
            return self.run_read(call, [])

    def _call_layer(self, call: CallMethod, given: list[Description]) -> list[Description]:
        args, kwargs = pytree.fill((call.args_spec[1:], call.kwargs_spec), list(map(_Described.of, given)))
        with dispatch.interpreting(_LayerInterpreter(self)):
            return list(map(_description, call.flat_results(given[0].forward(*args, **kwargs))))

    def _compute(self, function: str, operands: Sequence[Term]) -> Term:
        try:
            result: Term = self.facts.simplify(compute(function, *operands))
        except (ArithmeticError, ValueError):  # too long an expression, or arithmetic that fails in every run
            types = [SCALAR_TYPES[kind_of(operand)] for operand in operands]
            result = self.unknown(scalars.size_math.rule(function, types), f"<the result of {function}>")
        return result

    def _choose(
        self, condition: Term, if_true: Owner, if_false: Owner, operands: Sequence[Description]
    ) -> list[Description]:
        """The results of `cond`. Where either side may run, only what both sides give is known, and no fact is kept."""
        inputs = [self.value(describe_array(operand)) for operand in operands]
        verdict = self.facts.decide(condition)
        if verdict is not None:
            return self.run(graphs_of(if_true if verdict else if_false)[0], inputs)
        sides = [DimensionAnalysis().run(graphs_of(side)[0], inputs) for side in (if_true, if_false)]
        return [self._common(self.value(one), self.value(other)) for one, other in zip(*sides, strict=True)]

    def _with_scan_length(self, results: list[Type], carried: Sequence[Any], xs: Sequence[Any]) -> list[Any]:
        """The results after the carried ones have a row for each of `xs`, whatever the step does."""
        length = self.size(describe_array(xs[0]), 0)
        stacked: list[Any] = results[len(carried) :]
        return [*results[: len(carried)], *(found.with_shape((length, *found.shape[1:])) for found in stacked)]

    def _common(self, one: Description, other: Description) -> Description:
        if type(one) is TensorType:
            one = one.with_shape(m if m == n else None for m, n in zip(one.shape, other.shape, strict=True))
        elif sort_key(one) == sort_key(other):
            return one
        return self.unknown(one if type(one) is TensorType else _plain_type(one), "<the result of cond>")

    def _remembered(self, op: Op, args: tuple[Any, ...]) -> list[Type]:
        """An op's result types, with None for what has no expression. Models repeat a few calls many times."""
        results = self._results.get((op, args)) if self._version == self.facts.version else None
        if results is None:
            results = self._run_rule(op, args)
            if self._version != self.facts.version:
                self._version, self._results = self.facts.version, {}
            self._results[op, args] = results
        return results

    def _run_rule(self, op: Op, args: tuple[Any, ...]) -> list[Type]:
        given: list[Description] = []
        op.map_values(args, lambda value: given.append(self.value(value)))
        token = rules.FACTS.set(self.facts)
        try:
            results = op.unpack(op.rule(*_rule_arguments(op, op.map_values(args, self.value), op.has_subgraphs)))
        except (TypeError, OverflowError):  # the rule needs numbers, or an expression grew too long
            results = op.unpack(op.rule(*_rule_arguments(op, args, plain=True)))
        finally:
            rules.FACTS.reset(token)
        for result in results:
            for size in getattr(result, "shape", ()):
                if type(size) is Dimension:
                    self.facts.assume_size(size)
        self._note_fixed_sizes(given)
        return [self.value(result) for result in results]

    def _note_fixed_sizes(self, given: list[Description]) -> None:
        """See which symbols in an op's arguments have just become numbers."""
        sizes = [size for value in given for size in getattr(value, "shape", [value]) if type(size) is Dimension]
        for symbol in sorted({symbol for size in sizes for symbol in size.symbols}, key=sort_key):
            if symbol.place in self.inputs and type(number := self.facts.simplify(self.inputs[symbol.place])) is int:
                self.fixed_by_ops[symbol.place] = number


def describe_inputs(analysis: DimensionAnalysis, graph: InternalGraph) -> list[Description]:
    """Describe each input after `self`, with new symbols."""
    nodes, names = graph.inputs[1:], graph.signature.input_names()
    names += [node.name for node in nodes[len(names) :]]
    return [analysis.input(name, node.type) for name, node in zip(names, nodes, strict=True)]


def _with_symbols(type_: Type, name: str, *, is_input: bool) -> Description:
    def size(axis: int) -> Dimension:
        return dimension(Symbol(f"{name}.shape[{axis}]", is_size=True, place=(name, axis) if is_input else None))

    if isinstance(type_, ScalarType):
        symbol = Symbol(name, type_.kind, place=(name, None) if is_input else None)
        return dimension(symbol) if type_.kind is int else symbol
    if isinstance(type_, ModuleType):
        return type_.module
    if all(known is not None for known in type_.shape):
        return type_
    return type_.with_shape(size(axis) if known is None else known for axis, known in enumerate(type_.shape))


def describe_array(value: object) -> Description:
    """The description of an array. Anything else is given back as it is."""
    return type_of(value) if isinstance(value, np.ndarray | np.generic) else value


def _plain_type(value: Description) -> Type:
    """The type that a Node for this value could have."""
    if type(value) is TensorType:
        return value.with_shape(map(rules.static, value.shape))
    return ModuleType(value) if isinstance(value, Owner) else SCALAR_TYPES[kind_of(value)]


def _rule_arguments(op: Op, args: tuple[Any, ...], plain: bool) -> list[Any]:
    """What an op's rule takes. Only integers keep their expressions, and if they must be `plain`, nothing does."""

    def convert(value: Description) -> Any:
        if isinstance(value, Owner):
            return subgraph_type(value)
        return value if not plain and type(value) in (TensorType, Dimension) else _plain_type(value)

    converted = list(op.map_values(args, convert))
    operands = [index for index, param in enumerate(op.params) if param.kind.shared and not param.kind.many]
    dtypes = [converted[index].dtype for index in operands if type(converted[index]) is TensorType]
    for index in operands:
        if converted[index] is not None and type(converted[index]) is not TensorType:
            converted[index] = TensorType(dtypes[0], ())
    return converted


class _Described(Symbolic):
    """A description in the form that a layer's `forward` and a pytree take."""

    __slots__ = ("description", "type")

    def __init__(self, description: Description) -> None:
        self.description, self.type = description, _plain_type(description)

    @staticmethod
    def of(description: Description) -> _Described:
        return (_DescribedTensor if type(description) is TensorType else _DescribedScalar)(description)


class _DescribedTensor(_Described, TensorLike):
    __slots__ = ()


class _DescribedScalar(_Described, ScalarLike):
    __slots__ = ()


def _description(value: Any) -> Description:
    return value.description if isinstance(value, _Described) else describe_array(value)


class _LayerInterpreter(dispatch.Interpreter):
    def __init__(self, analysis: DimensionAnalysis) -> None:
        self._analysis = analysis

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        return op.pack(list(map(_Described.of, self._analysis.apply(op, op.map_values(args, _description)))))
