"""What export assumed about sizes: reduced to the fewest conditions, and put into words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import sympy
from torch.utils._sympy.functions import Max, Min
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tracedmodule.tracing.reachable_state import Line
from tracedmodule.tracing.torch.lines import at


class Assumption(NamedTuple):
    """A sympy condition on the sizes of the inputs, and the line of the model that needed it."""

    condition: Any
    line: Line | None = None


def reduce(recorded: Iterable[Assumption], ranges: Mapping[Any, Any]) -> tuple[list[Assumption], list[Assumption]]:
    """The assumptions to guard, and those that exclude only sizes of 1, which are worth probing.

    `ranges` has torch's bounds on each symbol. Sizes count from 1, since torch reasons as if none were 0.
    """
    lines: dict[Any, Line | None] = {}
    for condition, line in recorded:
        for part in _parts(condition):
            lines.setdefault(part, line)
    lows = {symbol: int(max(bounds.lower, 1)) for symbol, bounds in ranges.items()}
    highs = {symbol: min([bounds.upper, *_limits(symbol, lines)]) for symbol, bounds in ranges.items()}
    from_one = {symbol: ValueRanges(1 if low == 2 else low, highs[symbol]) for symbol, low in lows.items()}
    from_two = {symbol: ValueRanges(max(low, 2), max(highs[symbol], 2)) for symbol, low in lows.items()}

    def bound(condition: Any, symbol: Any, outside: int) -> Assumption:
        causes = (line for part, line in lines.items() if fails(part, {symbol: sympy.Integer(outside)}))
        return Assumption(condition, next(causes, None))

    kept: list[Assumption] = []
    size_one: list[Assumption] = []
    for symbol, low in lows.items():
        if low > 1:
            (size_one if low == 2 else kept).append(bound(sympy.Ge(symbol, low), symbol, low - 1))
        if (high := highs[symbol]) != int_oo:
            kept.append(bound(sympy.Le(symbol, high), symbol, high + 1))
    for condition, line in lines.items():
        if not _proved(condition, from_one):
            (size_one if _proved(condition, from_two) else kept).append(Assumption(condition, line))
    return kept, size_one


def _limits(symbol: Any, conditions: Iterable[Any]) -> Iterator[Any]:
    """The numbers that these conditions say outright that a symbol does not exceed."""
    for condition in conditions:
        if isinstance(condition, sympy.Le | sympy.Ge) and condition.lts == symbol and condition.gts.is_Integer:
            yield condition.gts


def _parts(condition: Any) -> Iterator[Any]:
    for part in sympy.And.make_args(condition):
        if part is not sympy.true:
            yield _plainer(part)


def _plainer(condition: Any) -> Any:
    """`a <= b` for `a == min(a, b)`, which is how a slice's limit arrives."""
    if isinstance(condition, sympy.Or):
        return sympy.Or(*map(_plainer, condition.args))
    if isinstance(condition, sympy.Eq):
        for size, extreme in (condition.args, condition.args[::-1]):
            if isinstance(extreme, Min | Max) and len(extreme.args) == 2 and size in extreme.args:
                (limit,) = set(extreme.args) - {size}
                return (sympy.Le if isinstance(extreme, Min) else sympy.Ge)(size, limit)
    return condition


def fails(condition: Any, sizes: Mapping[Any, Any]) -> bool:
    """Whether the condition is known to be false for these values of its symbols."""
    try:
        return condition.xreplace(sizes) is sympy.false
    except ZeroDivisionError:
        return True


def may_turn_on_zero(test: Any) -> bool:
    """Whether a test could come out otherwise for a size of 0 alone. Sympy folds `size == 0` to False at once."""
    if not isinstance(test, sympy.logic.boolalg.Boolean) or test.is_Symbol:
        return False
    at_zero, at_one = (fails(test, dict.fromkeys(test.free_symbols, sympy.Integer(size))) for size in (0, 1))
    return at_zero != at_one or not test.free_symbols


def _proved(condition: Any, ranges: Mapping[Any, Any]) -> bool:
    """Whether interval arithmetic shows that the condition holds throughout these ranges."""
    if not condition.free_symbols <= ranges.keys():
        return False
    forms = [condition]
    if condition.is_Relational:  # intervals do not see that both sides of `a * b != b` share `b`
        forms.append(type(condition)(sympy.factor_terms(condition.lhs - condition.rhs), 0, evaluate=False))
    try:
        return any(bound_sympy(form, dict(ranges)).lower is sympy.true for form in forms)
    except (KeyError, NotImplementedError):  # a function whose bounds torch does not know
        return False


class _Printer(PythonPrinter):  # type: ignore[misc]
    def __init__(self, names: Mapping[Any, str]) -> None:
        super().__init__()
        self._names = names

    def _print(self, expr: Any, **options: Any) -> Any:
        return self._names[expr] if expr in self._names else super()._print(expr, **options)

    def _print_Not(self, expr: Any) -> str:
        return f"not ({self._print(expr.args[0])})"


def as_python(expr: Any, names: Mapping[Any, str]) -> str:
    """An expression as a user would write it, given a name such as `x.shape[0]` for each size."""
    return str(_Printer(names).doprint(expr))


def message(claim: str, line: Line | None) -> str:
    """The text of a guard's error."""
    return f"the trace assumed that {claim}{at(line)}. To run such an input, trace again with one as the example"
