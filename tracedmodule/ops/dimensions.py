"""Expressions for dynamic sizes, and for the scalars and conditions that are computed from them.

An integer expression is a `Dimension`: a polynomial with integer coefficients, in one canonical form. Its variables,
the *atoms*, are `Symbol`s, and `Formula`s for what is no polynomial, such as `n // 2`. A bool or float expression is a
bare atom. An expression with no symbol in it is always a plain Python number.

Nothing here knows a fact about a symbol; `dimension_facts.Facts` does. A division is taken to have succeeded, so
`(a * b) // b` is `a`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

MAX_WEIGHT = 48  # of an expression, about its number of names. It bounds the time and the depth of all work on one

Number: TypeAlias = bool | int | float
Monomial: TypeAlias = tuple["Atom", ...]  # a product, with its greatest atom first; () is 1

_serials = itertools.count()
_SUM, _PRODUCT, _POWER, _NAME = 4, 5, 6, 7  # how tightly each form of text binds
_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INFIX = {name: (sign, 0) for name, sign in _OPERATORS.items()} | {"or": ("|", 1), "xor": ("^", 2), "and": ("&", 3)}
_INFIX |= {"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "truediv": ("/", _PRODUCT)}
_INFIX |= {"floordiv": ("//", _PRODUCT), "mod": ("%", _PRODUCT), "pow": ("**", _POWER)}


class Expression:
    """A scalar that varies from run to run. `kind` is int, bool or float, and `symbols` has all that it mentions.

    `==` compares forms: True means equal in every run, and False says nothing. There is no truth value and no `<`,
    so code that would branch on the value raises `TypeError`. Building one past `MAX_WEIGHT` raises `OverflowError`.
    """

    __slots__ = ("_hash", "key", "kind", "symbols")
    key: tuple[int, int, str, Any]  # the newest symbol, the weight, and the form. It sorts a whole after its parts
    kind: type
    symbols: frozenset[Symbol]

    def _identify(self, kind: type, name: str, form: Any, parts: Iterable[Term], weight: int = 1) -> None:
        inner = [part for part in parts if isinstance(part, Expression)]
        weight += sum(part.key[1] for part in inner)
        if weight > MAX_WEIGHT:
            raise OverflowError("the expression of a size is too long")
        self.kind, self.key = kind, (max(part.key[0] for part in inner), weight, name, form)
        self.symbols = inner[0].symbols.union(*(part.symbols for part in inner[1:]))
        self._hash = hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._hash == other._hash and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the value of {self} is not known until the model runs")

    def __repr__(self) -> str:
        return text(self)


class Symbol(Expression):
    """A scalar of which nothing is known, except that one which `is_size` is not negative.

    `place` is the input's name and axis, for a size of an input; the axis is None for a scalar input. Any other
    symbol has no place, and stands for something that the analysis cannot follow, such as a count of nonzero elements.
    """

    __slots__ = ("is_size", "name", "place")

    def __init__(
        self, name: str, kind: type = int, *, is_size: bool = False, place: tuple[str, int | None] | None = None
    ) -> None:
        self.name, self.kind, self.is_size, self.place = name, kind, is_size, place
        self.key = (next(_serials), 1, "", ())
        self._hash = hash(self.key)
        self.symbols = frozenset([self])


class Formula(Expression):
    """A function of `size_math` applied to operands, or "broadcast", the size that its operands broadcast to."""

    __slots__ = ("function", "operands")

    def __init__(self, function: str, operands: Iterable[Term], kind: type = int) -> None:
        self.function, self.operands = function, tuple(operands)
        self._identify(kind, function, tuple(map(sort_key, self.operands)), self.operands)


class Dimension(Expression):
    """An integer expression. It has Python's `+`, `-`, `*`, `//` and `%`, so a shape rule can take it for an int.

    `terms` gives each monomial's coefficient, with the greatest monomial first.
    """

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        form = tuple((tuple(atom.key for atom in monomial), factor) for monomial, factor in terms.items())
        digits = sum(factor.bit_length() for factor in terms.values()) // 64
        self._identify(int, "+", form, itertools.chain.from_iterable(terms), 1 + digits)

    def __add__(self, other: Integer) -> Integer:
        added = terms_of(other)
        return polynomial([*self.terms.items(), *added.items()]) if added else self

    def __mul__(self, other: Integer) -> Integer:
        if type(other) is int and other:  # the order of the terms stays
            return self if other == 1 else Dimension({monomial: k * other for monomial, k in self.terms.items()})
        pairs = itertools.product(self.terms.items(), terms_of(other).items())
        return polynomial((_monomial(left + right), j * k) for (left, j), (right, k) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dimension:
        return Dimension({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Integer) -> Integer:
        return self + -other

    def __rsub__(self, other: Integer) -> Integer:
        return -self + other

    def __floordiv__(self, other: Integer) -> Integer:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Integer) -> Integer:
        return _floor_divide(other, self)

    def __mod__(self, other: Integer) -> Integer:
        return _remainder(self, other)

    def __rmod__(self, other: Integer) -> Integer:
        return _remainder(other, self)


Atom: TypeAlias = Symbol | Formula
Integer: TypeAlias = int | Dimension
Term: TypeAlias = Number | Expression  # any scalar


def sort_key(term: Term) -> tuple[int, int, str, Any]:
    """Equal only for terms of one form. It tells 1 from 1.0 and True."""
    return term.key if isinstance(term, Expression) else (-1, 0, repr(term), ())


def kind_of(term: Term) -> type:
    return term.kind if isinstance(term, Expression) else type(term)


def terms_of(value: Integer) -> Mapping[Monomial, int]:
    if isinstance(value, Dimension):
        return value.terms
    if type(value) is not int:
        raise TypeError(f"a size cannot be combined with a {type(value).__name__}")
    return {(): value} if value else {}


def _monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=sort_key, reverse=True))


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Integer:
    """The sum of monomials, each with a coefficient."""
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    order = sorted(filter(sums.get, sums), key=lambda monomial: [atom.key for atom in monomial], reverse=True)
    if not order or not order[0]:
        return sums.get((), 0)
    return Dimension({monomial: sums[monomial] for monomial in order})


def dimension(atom: Atom) -> Dimension:
    """An integer atom, in the form that has arithmetic."""
    return Dimension({(atom,): 1})


def atom_of(term: Term) -> Atom | None:
    """The atom that is all of `term`, if there is one."""
    if not isinstance(term, Dimension):
        return term if isinstance(term, Symbol | Formula) else None
    monomial, factor = leading_term(term)
    return monomial[0] if len(term.terms) == len(monomial) == factor == 1 else None


def leading_term(value: Integer) -> tuple[Monomial, int]:
    """The greatest monomial, and its coefficient."""
    return next(iter(terms_of(value).items()), ((), 0))


def divide_term(term: tuple[Monomial, int], divisor: tuple[Monomial, int]) -> Integer | None:
    """The quotient of two monomials with their coefficients, or None if it is not exact."""
    left = list(term[0])
    for atom in divisor[0]:
        if atom not in left:
            return None
        left.remove(atom)
    return None if term[1] % divisor[1] else polynomial([(tuple(left), term[1] // divisor[1])])


def _exact_quotient(value: Integer, divisor: Integer) -> Integer | None:
    """Long division of polynomials; None if it leaves a remainder."""
    quotient: Integer = 0
    while value != 0:
        step = divide_term(leading_term(value), leading_term(divisor))
        if step is None:
            return None
        quotient, value = quotient + step, value - step * divisor
    return quotient


def _floor_divide(value: Integer, divisor: Integer) -> Integer:
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if isinstance(divisor, Dimension):
        exact = _exact_quotient(value, divisor)
        return dimension(Formula("floordiv", (value, divisor))) if exact is None else exact
    if divisor < 0:
        return -value // -divisor
    terms = terms_of(value).items()
    whole = polynomial((monomial, k // divisor) for monomial, k in terms if not monomial or k % divisor == 0)
    rest = value - whole * divisor
    return whole + _divide_rest(rest, divisor) if isinstance(rest, Dimension) else whole


def _divide_rest(value: Dimension, divisor: int) -> Integer:
    """`value // divisor`, where the positive divisor divides none of the coefficients."""
    if leading_term(value)[1] < 0:
        return -((divisor - 1 - value) // divisor)
    common = math.gcd(divisor, *(factor for monomial, factor in value.terms.items() if monomial))
    if common > 1:
        return polynomial((monomial, k // common) for monomial, k in value.terms.items()) // (divisor // common)
    offset = value.terms.get((), 0)
    match atom_of(value - offset):
        case Formula(function="floordiv", operands=(Dimension() as inner, int() as first)) if first > 0:
            return (inner + offset * first) // (first * divisor)
    return dimension(Formula("floordiv", (value, divisor)))


def _remainder(value: Integer, divisor: Integer) -> Integer:
    rest = value - divisor * (value // divisor)
    return dimension(Formula("mod", (value, divisor))) if isinstance(rest, Dimension) else rest


def choice(function: str, operands: Iterable[Integer]) -> Integer:
    """The "min", the "max" or the "broadcast" of integers. Each of these is equal to one of its operands."""
    flat: set[Any] = set()
    for operand in operands:
        atom = atom_of(operand)
        flat.update(atom.operands if isinstance(atom, Formula) and atom.function == function else [operand])
    numbers = [operand for operand in flat if isinstance(operand, int)]
    kept: list[Integer] = sorted(flat.difference(numbers), key=sort_key)
    if function == "broadcast":
        fixed: list[Integer] = [number for number in numbers if number != 1]
        kept = fixed[:1] or kept or [1]
    elif numbers:
        kept.append(min(numbers) if function == "min" else max(numbers))
    return kept[0] if len(kept) == 1 else dimension(Formula(function, kept))


def text(term: Term, name: Callable[[Symbol], str] = lambda symbol: symbol.name) -> str:
    """A term as Python code, such as `x.shape[2] // 2 > 1`. `name` says how to write each symbol."""

    def write(part: Term, needed: int) -> str:
        words, binding = form(part)
        return words if binding >= needed else f"({words})"

    def form(part: Term) -> tuple[str, int]:
        part = atom if (atom := atom_of(part)) is not None else part
        if isinstance(part, Symbol):
            return name(part), _NAME
        if isinstance(part, Dimension):
            return write_sum(part), _SUM if len(part.terms) > 1 or leading_term(part)[1] < 0 else _PRODUCT
        if not isinstance(part, Formula):
            return repr(part), _SUM if repr(part).startswith("-") else _NAME
        if part.function == "not":
            return f"not {write(part.operands[0], _NAME)}", -1
        if part.function not in _INFIX:
            return f"{part.function}({', '.join(write(operand, 0) for operand in part.operands)})", _NAME
        (sign, binding), (left, right) = _INFIX[part.function], part.operands
        chains = binding in (_SUM, _PRODUCT)
        return f"{write(left, binding + (not chains))} {sign} {write(right, binding + 1)}", binding

    def write_sum(total: Dimension) -> str:
        words = ""
        oldest_first = reversed(total.terms.items())
        for monomial, factor in sorted(oldest_first, key=lambda term: (term[1] < 0, not term[0])):
            shows_factor = abs(factor) != 1 or not monomial
            is_bare = len(monomial) == 1 and not shows_factor and (bool(words) or factor > 0)
            factors = [write(atom, _PRODUCT if is_bare else _POWER) for atom in reversed(monomial)]
            words += (" - " if factor < 0 else " + ") + " * ".join([str(abs(factor))] * shows_factor + factors)
        return words[3:] if words.startswith(" + ") else f"-{words[3:]}"

    return form(term)[0]
