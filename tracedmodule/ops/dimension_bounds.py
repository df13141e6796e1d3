"""Proving inequalities between integer expressions, by intervals and by eliminating one variable at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from tracedmodule.ops.dimension_math import CHOICES
from tracedmodule.ops.dimensions import (
    Atom,
    Dimension,
    Formula,
    Integer,
    Monomial,
    Symbol,
    atom_of,
    dimension,
    kind_of,
    leading_term,
    polynomial,
    terms_of,
)

Interval: TypeAlias = tuple[float, float]  # each end is an int or an infinity
_EVERYTHING: Interval = (-math.inf, math.inf)
# A proof that needs more than these is given up, so the time for each question is bounded.
_MAX_DEPTH, _MAX_STEPS, _MAX_LEMMAS = 5, 40, 8


def _times(a: Interval, b: Interval) -> Interval:
    ends = [m * n if m and n else 0 for m in a for n in b]
    return min(ends), max(ends)


def _reduced(value: Integer) -> Integer:
    """An expression with the smallest coefficients that is negative exactly when `value` is."""
    terms = terms_of(value).items()
    common = math.gcd(*(factor for monomial, factor in terms if monomial))
    return value if common <= 1 else polynomial((monomial, factor // common) for monomial, factor in terms)


def _integer_operands(atom: Atom) -> tuple[str, tuple[Any, ...]]:
    """The function and the operands of a formula on integers. The test of a "where" is left out."""
    if isinstance(atom, Formula):
        operands = atom.operands[1:] if atom.function == "where" else atom.operands
        if all(kind_of(operand) is int for operand in operands):
            return atom.function, operands
    return "", ()


class Bounds:
    """Expressions that are known not to be negative, and what follows from them."""

    def __init__(self) -> None:
        self._intervals: dict[Atom, Interval] = {}
        self._lemmas: dict[Atom, list[Dimension]] = {}  # those that relate atoms, under each of their atoms
        self._steps = 0

    def add(self, value: Integer) -> None:
        """Take it that `value >= 0`."""
        value = _reduced(value)
        if not isinstance(value, Dimension):
            return
        offset, (monomial, sign) = value.terms.get((), 0), leading_term(value)
        if (atom := atom_of((value - offset) * sign)) is not None:
            low, high = self._atom_interval(atom)
            self._intervals[atom] = (max(low, -offset), high) if sign > 0 else (low, min(high, offset))
            if isinstance(atom, Formula):  # say it of the operands too
                for lemma in self._definition(atom):
                    if lemma.terms.get(monomial, 0) * sign < 0:
                        self.add(lemma + value * abs(lemma.terms[monomial]))
            return
        for atom in {atom for monomial in value.terms for atom in monomial}:
            self._lemmas.setdefault(atom, []).append(value)

    def interval(self, value: Integer) -> Interval:
        """A least and a greatest value. They are quick to find, and may be far from the best."""
        low: float = 0
        high: float = 0
        for monomial, factor in terms_of(value).items():
            least, most = self._term_interval(monomial, factor)
            low, high = low + least, high + most
        return low, high

    def _term_interval(self, monomial: Monomial, factor: int) -> Interval:
        found: Interval = (factor, factor)
        for atom in monomial:
            found = _times(found, self._atom_interval(atom))
        return found

    def _atom_interval(self, atom: Atom) -> Interval:
        low, high = self._intervals.get(atom, _EVERYTHING)
        if isinstance(atom, Symbol):
            return max(low, 0) if atom.is_size else low, high
        least, most = self._formula_interval(atom)
        return max(low, least), min(high, most)

    def _formula_interval(self, atom: Formula) -> Interval:
        function, operands = _integer_operands(atom)
        if not operands:
            return _EVERYTHING
        lows, highs = zip(*map(self.interval, operands), strict=True)
        if function in ("min", "max"):
            choose = min if function == "min" else max
            return choose(lows), choose(highs)
        if function in ("broadcast", "where"):
            return max(min(lows), 0) if function == "broadcast" else min(lows), max(highs)
        if function == "mod" and lows[1] >= 0:
            return 0, max(highs[1] - 1, 0)
        if function == "floordiv" and type(divisor := operands[1]) is int and divisor > 0:
            low, high = (end if math.isinf(end) else end // divisor for end in (lows[0], highs[0]))
            return low, high
        if function == "floordiv" and min(lows) >= 0:
            return 0, highs[0]
        return _EVERYTHING

    def _definition(self, atom: Atom) -> list[Dimension]:
        """Expressions that are not negative because of what `atom` means."""
        function, operands = _integer_operands(atom)
        whole, found = dimension(atom), []
        if function in ("min", "max"):
            found = [operand - whole if function == "min" else whole - operand for operand in operands]
        elif function == "floordiv" and self.interval(operands[1])[0] >= 0:
            remainder = operands[0] - whole * operands[1]
            found = [remainder, operands[1] - 1 - remainder]
        return [lemma for lemma in found if isinstance(lemma, Dimension)]

    def proves(self, value: Integer) -> bool:
        """Whether `value >= 0` follows."""
        low, high = self.interval(value)
        if low >= 0 or high < 0:
            return low >= 0
        self._steps = 0
        return self._refutes(-1 - value, ())

    def _refutes(self, claim: Integer, used: tuple[Integer, ...]) -> bool:
        """Whether `claim >= 0` is impossible. Each step adds a lemma that cancels the claim's greatest monomial."""
        claim = _reduced(claim)
        low, high = self.interval(claim)
        self._steps += 1
        if high < 0:
            return True
        if low >= 0 or len(used) >= _MAX_DEPTH or self._steps > _MAX_STEPS:
            return False
        monomial, factor = leading_term(claim)
        for lemma in self._lemmas_for(monomial):
            opposite = terms_of(lemma).get(monomial, 0)
            cancels = opposite * factor < 0 and lemma not in used
            if cancels and self._refutes(claim * abs(opposite) + lemma * abs(factor), (*used, lemma)):
                return True
        function, operands = _integer_operands(monomial[0])
        if function not in (*CHOICES, "where"):
            return False
        others, whole = polynomial([(monomial[1:], factor)]), dimension(monomial[0])
        return all(self._refutes(claim + (operand - whole) * others, (*used, whole)) for operand in operands)

    def _lemmas_for(self, monomial: Monomial) -> Iterator[Integer]:
        for place, atom in enumerate(monomial):
            known = self._lemmas.get(atom, [])[-_MAX_LEMMAS:]
            own: list[Integer] = [*known, *self._definition(atom)]
            low, high = self._atom_interval(atom)
            own += [(dimension(atom) - int(end)) * sign for end, sign in ((low, 1), (high, -1)) if math.isfinite(end)]
            yield from own
            others = monomial[:place] + monomial[place + 1 :]
            if others and self._term_interval(others, 1)[0] >= 0:
                yield from (lemma * polynomial([(others, 1)]) for lemma in own)
