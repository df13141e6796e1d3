"""The sizes of a model's tensors in terms of its inputs' sizes, so that it seldom has to read a tensor's shape.

A `Shape` node is one more reader of a tensor, and so keeps ONNX Runtime from fusing the nodes on both sides of it.
"""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import Any

from tracedmodule.backends.onnx.graph import Value, current, emit
from tracedmodule.backends.program import Step, Var, new_var
from tracedmodule.errors import OpError
from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis
from tracedmodule.ops import scalars
from tracedmodule.ops.dimensions import Dimension, Formula, Symbol, Term, atom_of
from tracedmodule.ops.dtypes import INT64
from tracedmodule.ops.sizes import compute, product
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import INT, TensorType, Type


def measured(x: Value, axis: int) -> Value:
    return emit("Gather", emit("Shape", x, dtype=INT64, rank=1), axis % x.ndim, rank=0)


class KnownSizes:
    """Follows the steps of the main graph, as they are translated.

    Each step is analysed alone. ONNX goes on after a check has failed, so nothing that one enforces is taken as a fact.
    """

    def __init__(self) -> None:
        self._described: dict[int, Description] = {}  # by the id of a program's variable
        self._shapes: dict[str, tuple[Term, ...]] = {}  # by the name of an ONNX value
        self._holders: dict[Symbol, tuple[Value, int]] = {}  # the first tensor and axis that has each symbol's size
        self._computed: dict[tuple[object, Term], Any] = {}

    def result_types(self, step: Step) -> list[Type]:
        """The types of the step's results, with each size that turns out to be static."""
        analysis = DimensionAnalysis()
        results = [analysis.unknown(var.type, var.name) for var in step.outputs]
        if isinstance(step.op, Op) and not step.op.has_subgraphs and step.op is not scalars.guard:
            with suppress(OpError):  # no run gets further
                results = analysis.apply(step.op, step.op.map_values(step.args, self._description))
        self._described.update(zip(map(id, step.outputs), results, strict=True))
        return list(map(_narrowed, step.outputs, results))

    def note(self, var: Var, value: Value) -> None:
        """Say which ONNX value holds a variable of the program."""
        if isinstance(var.type, TensorType) and value.name:
            shape = self._shapes.setdefault(value.name, self._description(var).shape)
            for axis, size in enumerate(shape):
                if isinstance(symbol := atom_of(size), Symbol):
                    self._holders.setdefault(symbol, (value, axis))

    def size(self, x: Value, axis: int) -> Any:
        size = self._shapes[x.name][axis] if x.name in self._shapes else None
        return self._value(size) if size is not None and self._is_computable(size) else measured(x, axis)

    def _description(self, var: Var) -> Description:
        if id(var) not in self._described:
            self._described[id(var)] = DimensionAnalysis().unknown(var.type, var.name)
        return self._described[id(var)]

    def _is_computable(self, term: Term) -> bool:
        if isinstance(term, Dimension):
            return all(self._is_computable(atom) for monomial in term.terms for atom in monomial)
        if isinstance(term, Formula):
            by_number = term.function == "floordiv" and type(term.operands[1]) is int
            return (by_number or term.function == "broadcast") and all(map(self._is_computable, term.operands))
        return type(term) is int or term in self._holders

    def _value(self, term: Any) -> Any:
        """A subgraph has its own values, since another one cannot read them."""
        key = current(), term
        if key not in self._computed:
            self._computed[key] = self._compute(term)
        return self._computed[key]

    def _compute(self, term: Any) -> Any:
        if isinstance(term, Symbol):
            size = measured(*self._holders[term])
            return new_var(INT, size.name)
        if isinstance(term, Dimension):
            addends = [product([factor, *map(self._value, monomial)]) for monomial, factor in term.terms.items()]
            return functools.reduce(functools.partial(compute, "add"), addends)
        if not isinstance(term, Formula):
            return term
        operands = list(map(self._value, term.operands))
        if term.function == "floordiv":
            return compute("floordiv", *operands)
        return functools.reduce(lambda one, other: compute("where", one == 1, other, one), operands)


def _narrowed(var: Var, found: Description) -> Type:
    declared: Type = var.type
    if not isinstance(declared, TensorType):
        return declared
    pairs = zip(declared.shape, found.shape, strict=True)
    return declared.with_shape(size if known is None and type(size) is int else known for known, size in pairs)
