"""What is known of the symbols at one point of a run, and the simplest form that this gives each expression."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from tracedmodule.ops.dimension_bounds import Bounds, Interval
from tracedmodule.ops.dimension_math import CHOICES, compute, is_integer_comparison, map_atoms
from tracedmodule.ops.dimensions import (
    Atom,
    Dimension,
    Expression,
    Formula,
    Integer,
    Symbol,
    Term,
    atom_of,
    choice,
    dimension,
    divide_term,
    kind_of,
    leading_term,
    polynomial,
    sort_key,
    terms_of,
)

_MAX_REVISITS = 32  # of earlier facts, after a new equation
_MAX_FACTOR = 64  # of a divisor, that is noted as a divisor too
_FAILURES = (ArithmeticError, ValueError)  # too long an expression, or arithmetic that no run gets past


def _primitive(value: Integer) -> Integer:
    """`value` with the smallest coefficients, of which the first is positive. It is zero exactly when `value` is."""
    terms = terms_of(value)
    common = math.gcd(*terms.values()) * (1 if leading_term(value)[1] > 0 else -1)
    return polynomial((monomial, factor // common) for monomial, factor in terms.items())


def _without_remainder(atom: Atom) -> Integer:
    match atom:
        case Formula(function="mod", operands=(Dimension() | int() as value, Dimension() | int() as divisor)):
            return value - divisor * (value // divisor)
    return dimension(atom)


def constant_divisor(atom: Atom) -> int:
    """The 4 of `n // 4`, and 1 for any other atom."""
    match atom:
        case Formula(function="floordiv", operands=(Dimension(), int() as divisor)):
            return divisor
    return 1


def _as_condition(term: Term) -> Any:
    return term if kind_of(term) is bool else compute("ne", term, 0)


class Facts:
    """Conditions that hold. All that it says is proved, and it says None or changes nothing where it finds no proof.

    `version` grows with each new fact.

    >>> n = dimension(Symbol("n", is_size=True))
    >>> facts = Facts()
    >>> facts.assume(compute("gt", n, 3))
    >>> facts.decide(compute("ge", n // 2, 2)), facts.decide(compute("eq", n, 7)), facts.simplify(compute("min", n, 2))
    (True, None, 2)
    """

    def __init__(self) -> None:
        self.version = 0
        self._bounds = Bounds()
        self._zeros: dict[Atom, list[Dimension]] = {}  # under its greatest atom; each replaces its leading term
        self._nonzeros: set[Integer] = set()
        self._truths: dict[Expression, bool] = {}
        self._mentions: dict[Symbol, list[Term]] = {}
        self._simplest: dict[Expression, Term] = {}

    # Questions

    def decide(self, condition: Term) -> bool | None:
        """True or False if a scalar's truth value is the same in every run that the facts allow, and else None."""
        with suppress(*_FAILURES):
            found = self.simplify(_as_condition(condition))
            return None if isinstance(found, Expression) else bool(found)
        return None

    def holds(self, function: str, *operands: Term) -> bool:
        """Whether a comparison is proved, as in `holds("ge", n, 0)`."""
        with suppress(*_FAILURES):
            return self.decide(compute(function, *operands)) is True
        return False

    def interval(self, value: Integer) -> Interval:
        """A least and a greatest value, each an int or an infinity. They may be far from the best."""
        return self._bounds.interval(self.simplify(value))

    def simplify(self, term: Any) -> Any:
        """The simplest form of a scalar, in the oldest symbols that can express it. It may be a number."""
        if not isinstance(term, Expression):
            return term
        found = self._simplest.get(term)
        if found is None:
            found = self._simplest[term] = term  # this ends any circle of replacements
            with suppress(*_FAILURES):
                found = self._simplify_sum(term) if isinstance(term, Dimension) else self._simplify_atom(term)
            self._simplest[term] = found
        return found

    def _simplify_sum(self, value: Dimension) -> Any:
        total: Integer = map_atoms(value, self._simplify_atom)
        for term in terms_of(total).items():
            for zero in (zero for atom in term[0] for zero in self._zeros.get(atom, ())):
                multiple = divide_term(term, leading_term(zero))
                if multiple is not None:
                    return self.simplify(total - multiple * zero)
        low, high = self._bounds.interval(total)
        return int(low) if low == high else total

    def _simplify_atom(self, atom: Any) -> Any:
        if isinstance(atom, Symbol):
            return dimension(atom) if atom.kind is int else self._truths.get(atom, atom)
        result = compute(atom.function, *map(self.simplify, atom.operands))
        formula: Any = atom_of(result)
        if not isinstance(formula, Formula):
            return result
        if formula.kind is bool:
            verdict = self._compare(formula) if is_integer_comparison(formula) else None
            return self._truths.get(formula, formula) if verdict is None else verdict
        if formula.function in CHOICES and all(kind_of(operand) is int for operand in formula.operands):
            return self._choose(formula.function, list(formula.operands))
        if formula.function == "mod" and formula.kind is int:
            remainder = self.simplify(_without_remainder(formula)) if _without_remainder(formula) != result else result
            return remainder if isinstance(remainder, int) else result
        return (
            self._without_offset(formula) if constant_divisor(formula) > 1 and result == dimension(formula) else result
        )

    def _without_offset(self, quotient: Any) -> Integer:
        """`(n + 1) // 2` is `n // 2` if `n` is known to be even."""
        value, divisor = quotient.operands
        offset = value.terms.get((), 0)
        whole = (value - offset) // divisor
        remainder = self.simplify(value - offset - divisor * whole) if offset and self._zeros else None
        result: Integer = whole + (remainder + offset) // divisor if isinstance(remainder, int) else dimension(quotient)
        return result

    def _choose(self, function: str, operands: list[Any]) -> Integer:
        """A choice, without the operands that cannot win."""
        if function == "broadcast":
            return choice(function, [size for size in operands if self.holds("ne", size, 1)][:1] or operands)
        for loser in reversed(operands.copy()):
            beats = "le" if function == "min" else "ge"
            if any(self.holds(beats, other, loser) for other in operands if other is not loser):
                operands.remove(loser)
        return choice(function, operands)

    def _difference(self, comparison: Any) -> Integer:
        """What a comparison of integers says is zero ("eq"), is not zero ("ne"), or else is not negative."""
        left, right = comparison.operands
        difference = right - left if comparison.function in ("lt", "le") else left - right
        if isinstance(difference, Dimension):
            difference = self.simplify(map_atoms(difference, _without_remainder))
        result: Integer = difference - int(comparison.function in ("lt", "gt"))
        return result

    def _compare(self, comparison: Formula) -> bool | None:
        difference = self._difference(comparison)
        if comparison.function not in ("eq", "ne"):
            return True if self._bounds.proves(difference) else False if self._bounds.proves(-1 - difference) else None
        is_zero = self._is_zero(difference)
        return None if is_zero is None else is_zero == (comparison.function == "eq")

    def _is_zero(self, value: Integer) -> bool | None:
        # With whole multiples of each quotient, the facts about what divides what can apply.
        scale = math.lcm(*(constant_divisor(atom) for monomial in terms_of(value) for atom in monomial))
        scaled = self.simplify(value * scale)
        if isinstance(scaled, int):
            return scaled == 0
        terms, proves = terms_of(value), self._bounds.proves
        has_no_root = terms.get((), 0) % math.gcd(*(factor for monomial, factor in terms.items() if monomial)) != 0
        if has_no_root or _primitive(value) in self._nonzeros or proves(value - 1) or proves(-1 - value):
            return False
        return True if proves(value) and proves(-value) else None

    # New facts

    def equate(self, left: Integer, right: Integer) -> None:
        """Take two integers as equal from here on."""
        with suppress(*_FAILURES):
            self.assume(compute("eq", left, right))

    def assume_size(self, size: Dimension) -> None:
        """Take an integer as not negative from here on."""
        with suppress(*_FAILURES):
            if self._bounds.interval(size)[0] < 0:
                self.assume(compute("ge", size, 0))

    def assume(self, condition: Term) -> None:
        """Take a scalar as true from here on. One that is known to be false is ignored, since no run gets past it."""
        pending = [condition]
        for _ in range(4 * _MAX_REVISITS):
            if not pending:
                break
            with suppress(*_FAILURES):
                fact = self.simplify(_as_condition(pending.pop()))
                if isinstance(fact, Symbol | Formula):
                    try:
                        pending += self._learn(fact)
                    finally:
                        self.version += 1
                        self._simplest.clear()

    def _learn(self, fact: Atom) -> list[Term]:
        """Note a condition that is not yet known. Returns further ones that follow from it."""
        self._truths[fact] = True
        self._truths[compute("not", fact)] = False
        for symbol in fact.symbols:
            self._mentions.setdefault(symbol, []).append(fact)
        match fact:
            case Formula(function="and"):
                return list(fact.operands)
            case Formula(function="not", operands=[Formula(function="or", kind=kind) as either]) if kind is bool:
                return [compute("not", operand) for operand in either.operands]
            case Formula(function="not", operands=[Dimension() as value]):
                return [compute("eq", value, 0)]
            case Formula() if is_integer_comparison(fact):
                difference = self._difference(fact)
                learn = {"eq": self._learn_zero, "ne": self._learn_nonzero}.get(fact.function, self._learn_bound)
                return learn(difference) if isinstance(difference, Dimension) else []
        return []

    def _learn_zero(self, value: Dimension) -> list[Term]:
        zero: Any = _primitive(value)
        monomial, factor = leading_term(zero)
        leading = polynomial([(monomial, factor)])
        low, high = self._bounds.interval(leading)
        self._zeros.setdefault(monomial[0], []).append(zero)
        self._bounds.add(zero)
        self._bounds.add(-zero)
        # What was known of the term that is now replaced must be said of its replacement.
        following = self._mentions.pop(max(monomial[0].symbols, key=sort_key), [])[-_MAX_REVISITS:]
        limits = ((name, int(end)) for name, end in (("ge", low), ("le", high)) if math.isfinite(end))
        following += [compute(name, leading - zero, end) for name, end in limits]
        if factor > 1 and factor == constant_divisor(monomial[0]):  # a multiple of 4 is a multiple of 2
            parts = (part for part in range(2, min(factor, _MAX_FACTOR + 1)) if factor % part == 0)
            following += [compute("eq", (leading - zero) % part, 0) for part in parts]
        return following

    def _learn_nonzero(self, value: Dimension) -> list[Term]:
        self._nonzeros.add(_primitive(value))
        following = [self._bounds.proves(side) and compute("gt", side, 0) for side in (value, -value)]
        return [*following, *self._nonzero_factors(value)]

    def _learn_bound(self, value: Dimension) -> list[Term]:
        if self._bounds.proves(-value):
            return self._learn_zero(value)
        self._bounds.add(value)
        following = self._only_choice(value)
        if _primitive(value) in self._nonzeros:
            following.append(compute("gt", value, 0))
        offset = value.terms.get((), 0)
        return following + (self._nonzero_factors(value - offset) if offset < 0 else [])

    def _only_choice(self, value: Dimension) -> list[Term]:
        """If `value >= 0` rules out all operands of a choice in it but one, as `max(n, 0) > 5` does, it is of that."""
        chosen = leading_term(value)[0][0]
        if not isinstance(chosen, Formula) or chosen.function not in CHOICES or float in map(kind_of, chosen.operands):
            return []
        cases = [
            map_atoms(value, lambda atom, operand=operand: operand if atom == chosen else dimension(atom))  # type: ignore[misc]
            for operand in chosen.operands
        ]
        possible = [case for case in cases if self._bounds.interval(case)[1] >= 0]
        return [compute("ge", possible[0], 0)] if len(possible) == 1 else []

    @staticmethod
    def _nonzero_factors(product: Integer) -> list[Term]:
        """What follows if `product` is not zero."""
        monomial = leading_term(product)[0]
        is_product = len(terms_of(product)) == 1 and len(monomial) > 1
        return [compute("ne", dimension(atom), 0) for atom in monomial] if is_product else []
