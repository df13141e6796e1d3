"""The guards that let a real value leave the graph, and the words in which they say what was assumed."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tracedmodule.graph.nodes import Node
from tracedmodule.ops import catalog as F
from tracedmodule.ops import scalars, sizes
from tracedmodule.ops.dtypes import FLOAT64
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import BOOL, FLOAT
from tracedmodule.tracing.proxy import AS_COUNT, AS_LENGTH, FROM_VALUES, Proxy, input_bit
from tracedmodule.tracing.reachable_state import Line, Spot
from tracedmodule.tracing.source_code import text_of

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SYMBOLS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "&", "or": "|", "xor": "^"}
_LONGEST_TEXT = 80


def describe(value: Any, input_names: list[str]) -> str:
    """A proxy as the user might write it, or else by the inputs that it comes from."""
    if not isinstance(value, Proxy):
        return repr(value)
    if value._text:
        return value._text
    names = [name for number, name in enumerate(input_names) if value._origin & input_bit(number)]
    if not names:
        return f"<a value computed {'earlier' if value._origin & FROM_VALUES else 'from the weights'}>"
    return f"<a value computed from {'' if value._origin & FROM_VALUES else 'the sizes of '}{', '.join(names)}>"


def scalar_text(op: Op, args: tuple[Any, ...], input_names: list[str]) -> str | None:
    """How to write the result of an op on sizes, if that is short."""
    if op is scalars.size:
        text = f"{describe(args[0], input_names)}.shape[{args[1]}]"
    elif op is scalars.size_math:
        parts = [describe(operand, input_names) for operand in args[1]]
        text = f"({f' {_SYMBOLS[args[0]]} '.join(parts)})" if args[0] in _SYMBOLS else f"{args[0]}({', '.join(parts)})"
    else:
        return None
    return text if len(text) <= _LONGEST_TEXT else None


class Assumption(NamedTuple):
    """Why a guard is there: `use` on `line` needed the value of a proxy from `origin`, and `claim` is what it was."""

    claim: str
    use: str
    line: Line
    origin: int
    spot: Spot


def pinned(proxy: Proxy, input_names: list[str]) -> tuple[Any, str]:
    """The condition that a scalar, or a tensor of one element, has the example's value; and that in words."""
    scalar, subject = values.number(proxy), describe(proxy, input_names)
    seen = values.number(proxy._value)
    if scalar.type == BOOL:
        return scalar if seen else sizes.compute("not", scalar), f"{subject} is {seen}"
    if math.isnan(seen):
        return sizes.compute("ne", scalar, scalar), f"{subject} is NaN"
    condition = sizes.compute("eq", scalar, seen)
    if seen == 0 and scalar.type == FLOAT:  # 0.0 equals -0.0, but the code that gets it can tell them apart
        negative = F.item(F.signbit(F.full((), scalar, FLOAT64)))
        condition = sizes.compute("and", condition, sizes.compute("eq", negative, math.copysign(1, seen) < 0))
    return condition, f"{subject} == {seen!r}"


def with_source(claim: str, line: Line) -> str:
    """A claim about a value that has no name means little without the line's own text."""
    text = text_of(line) if "<a value computed" in claim else ""
    return f"{claim} in `{text}`" if text else claim


LOOP_ADVICE = "if this is the length of a loop, write that loop with tm.scan or tm.while_loop"


def is_loop_length(assumption: Assumption) -> bool:
    return assumption.use in (AS_COUNT, AS_LENGTH)


def tests_equality(condition: Node) -> bool:
    """Whether a guard's condition is `a == b` or `a != b`, or the negation of one."""
    expr = condition.expr
    function = expr.named_args["function"] if getattr(expr, "op", None) is scalars.size_math else None
    return tests_equality(expr.inputs[0]) if function == "not" else function in ("eq", "ne")
