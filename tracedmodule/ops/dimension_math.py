"""`size_math` on expressions: building them, and finding their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.ops import scalars
from tracedmodule.ops.dimensions import (
    Atom,
    Dimension,
    Expression,
    Formula,
    Symbol,
    Term,
    choice,
    dimension,
    kind_of,
)
from tracedmodule.ops.types import SCALAR_TYPES

CHOICES = ("min", "max", "broadcast")
OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "neg")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_MAX_POWER = 8


def compute(function: str, *operands: Any) -> Any:
    """A function of `size_math`, or "broadcast", on numbers and expressions. It gives a number where it can.

    Raises `ArithmeticError` or `ValueError` where Python's own arithmetic does, and for too long an expression.
    """
    are_integers = all(kind_of(operand) is int for operand in operands)
    if are_integers and function in CHOICES:
        return choice(function, operands)
    is_constant = not any(isinstance(operand, Expression) for operand in operands)
    if is_constant or (are_integers and function in _ARITHMETIC):
        return scalars.SIZE_FUNCTIONS[function][0](*operands)
    kind = scalars.size_math.rule(function, [SCALAR_TYPES[kind_of(operand)] for operand in operands]).kind
    short = _integer_shortcut(function, operands) if are_integers else _logical_shortcut(function, operands, kind)
    if short is not None:
        return short
    formula = Formula(function, operands, kind)
    return dimension(formula) if kind is int else formula


def _integer_shortcut(function: str, operands: Sequence[Any]) -> Term | None:
    first = operands[0]
    if function in _ROUNDINGS:
        return first  # type: ignore[no-any-return]
    if function == "abs":
        return choice("max", (first, -first))
    if function == "pow" and type(operands[1]) is int and 0 <= operands[1] <= _MAX_POWER:
        return math.prod([first] * operands[1])
    return None


def _logical_shortcut(function: str, operands: Sequence[Term], kind: type) -> Term | None:
    match function, operands:
        case "not", [Formula(function="not", operands=[inner])] if kind_of(inner) is bool:
            return inner
        case "not", [Formula() as inner] if is_integer_comparison(inner):  # NaN makes this untrue of floats
            return Formula(OPPOSITES[inner.function], inner.operands, bool)
        case ("and" | "or", [bool() as known, other] | [other, bool() as known]) if kind is bool:
            return other if known == (function == "and") else known
        case "where", [test, if_true, if_false] if kind_of(if_true) is kind_of(if_false) is kind:
            if isinstance(test, bool):
                return if_true if test else if_false
            return if_true if kind is int and if_true == if_false else None
    return None


def is_integer_comparison(formula: Formula) -> bool:
    return formula.function in OPPOSITES and all(kind_of(operand) is int for operand in formula.operands)


def map_atoms(value: Dimension, function: Callable[[Atom], Any]) -> Any:
    """A polynomial with `function(atom)` in the place of each of its atoms."""
    return sum(math.prod(map(function, monomial), start=factor) for monomial, factor in value.terms.items())


def evaluate(term: Term, value_of: Callable[[Symbol], Any], apply: Callable[..., Any] = compute) -> Any:
    """A term's value, from its symbols' values, which may be expressions too.

    `apply(function, *operands)` does each step that is no `+` or `*`.
    """
    if isinstance(term, Symbol):
        return value_of(term)
    if isinstance(term, Dimension):
        return map_atoms(term, lambda atom: evaluate(atom, value_of, apply))
    if isinstance(term, Formula):
        return apply(term.function, *(evaluate(operand, value_of, apply) for operand in term.operands))
    return term
