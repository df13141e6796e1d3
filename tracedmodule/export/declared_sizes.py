"""Which guards a program's declared input shapes can stand for, found by following sizes through its steps."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

from tracedmodule.backends.program import Program, Step, Var, new_var
from tracedmodule.errors import OpError
from tracedmodule.ops import catalog as F
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType

_STAND_INS = range(2**23, 2**24)  # large enough not to meet by chance, and small enough to multiply


@attrs.define(eq=False)
class _Term:
    """A scalar that varies from run to run. One that is the length of an axis `is_size`."""

    is_size: bool
    name: str | None = None  # of an input's axis
    equals: _Term | int | None = None


def _root(term: Any) -> Any:
    while isinstance(term, _Term) and term.equals is not None:
        term = term.equals
    return term


class DeclaredSizes:
    """Each dynamic size of an input has a name, and those that a guard makes equal share the first one's.

    `unchecked` has the guards that say more than those shapes and the guards before them do.
    """

    def __init__(self, program: Program, names: Sequence[str]) -> None:
        self.unchecked: list[Step] = []
        inputs = zip(names, program.inputs, strict=True)
        self._inputs = {name: var for name, var in inputs if isinstance(var.type, TensorType)}
        # By a variable's id, and its axis if it is a tensor.
        self._terms: dict[tuple[int, int | None], Any] = {
            (id(var), axis): _Term(True, f"{name}_{axis}")
            for name, var in self._inputs.items()
            for axis in range(var.type.rank)
        }
        self._declared = list(self._terms.values())
        self._results: dict[tuple[Any, ...], _Term] = {}
        self._formulas: dict[_Term, tuple[Any, ...]] = {}
        self._facts: set[Any] = set()
        for step in program.steps:
            self._follow(step)

    def shapes(self) -> dict[str, list[str | int]]:
        """The shape of each input that is a tensor."""
        inputs = self._inputs.items()
        return {name: [getattr(size, "name", size) for size in self._shape(var)] for name, var in inputs}

    def _term(self, value: Any, axis: int | None = None) -> Any:
        if not isinstance(value, Var):
            return value
        return _root(self._terms.setdefault((id(value), axis), _Term(axis is not None)))

    def _shape(self, var: Any) -> list[Any]:
        return [self._term(var, axis) if size is None else size for axis, size in enumerate(var.type.shape)]

    def _follow(self, step: Step) -> None:
        if step.op is F.guard:
            self._assume(step)
        elif step.op is F.size:
            self._terms[id(step.outputs[0]), None] = self._shape(step.args[0])[step.args[1]]
        elif step.op is F.size_math:
            formula = (step.args[0], *map(self._term, step.args[1]))
            result = self._results.setdefault(formula, _Term(False))
            self._terms[id(step.outputs[0]), None], self._formulas[result] = result, formula
        elif isinstance(step.op, Op) and step.op.has_subgraphs:
            self.unchecked += [inner for side in step.subgraphs() for inner in side.all_steps() if inner.op is F.guard]
        elif isinstance(step.op, Op):
            for var, shape in zip(step.outputs, self._result_shapes(step.op, step.args), strict=False):
                sizes = ((axis, size) for axis, size in enumerate(shape) if getattr(size, "is_size", False))
                self._terms |= {(id(var), axis): size for axis, size in sizes}

    def _assume(self, guard: Step) -> None:
        condition = self._term(guard.args[0])
        function, *operands = map(_root, self._formulas.get(condition, (None,)))
        checked = condition in self._facts or (function == "eq" and self._equate(*operands))
        self._facts.add(condition)
        if not checked:
            self.unchecked.append(guard)

    def _equate(self, *sides: Any) -> bool:
        """Take two scalars as equal from here on. Returns whether they were, or the declared shapes can say so."""
        numbers = [side for side in sides if type(side) is int and side >= 0]
        declared = [term for term in self._declared if term in sides]
        found = [side for side in sides if isinstance(side, _Term) and side.is_size and not side.name]
        if sides[0] == sides[1]:
            return True
        match [*numbers, *declared, *found]:
            case [kept, _Term() as replaced]:
                replaced.equals = kept
                return not found
        return False

    def _result_shapes(self, op: Op, args: tuple[Any, ...]) -> list[list[Any]]:
        """What an op's results take over from its arguments' sizes, with None for the rest."""
        if op is F.slice:  # the one rule that picks the smaller of two sizes
            x, axis, start, stop, step = args
            shape, stop = self._shape(x), self._term(stop)
            fits = stop == shape[axis] or self._results.get(("le", stop, shape[axis])) in self._facts
            shape[axis] = stop if fits and self._term(start) in (None, 0) and self._term(step) == 1 else None
            return [shape]
        if op is F.broadcast_to:
            return [[self._term(size) for size in args[1]]]
        # A rule works on numbers, so each size is given one of its own, to see where it comes out.
        numbers = random.Random(0)
        stand_ins: dict[_Term, int] = defaultdict(lambda: numbers.choice(_STAND_INS))

        def number(term: Any) -> Any:
            return stand_ins[term] if isinstance(term, _Term) else term

        def static(var: Var) -> Any:
            if isinstance(var.type, TensorType):
                return new_var(var.type.with_shape(map(number, self._shape(var))))
            return number(self._term(var)) if getattr(self._term(var), "is_size", True) else var

        try:
            results = op.infer(op.map_values(args, static))
        except OpError:
            return []
        terms = {stand_in: term for term, stand_in in stand_ins.items()}
        return [[terms.get(size) for size in getattr(result, "shape", ())] for result in results]
