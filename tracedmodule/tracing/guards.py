"""The guards that let a real value leave the graph, and the words in which they say what was assumed."""

from __future__ import annotations

import math
from typing import Any

from tracedmodule.ops import catalog as F
from tracedmodule.ops import scalars, sizes
from tracedmodule.ops.dtypes import FLOAT64
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import BOOL, FLOAT
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy
from tracedmodule.tracing.reachable_state import Line

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SYMBOLS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "and": "&", "or": "|", "xor": "^"}
_LONGEST_TEXT = 80


def describe(value: Any, input_names: list[str]) -> str:
    """A stand-in as the user might write it, or else by the inputs that it comes from."""
    if not isinstance(value, Proxy):
        return repr(value)
    if value._text:
        return value._text
    names = [name for bit, name in enumerate(input_names, 1) if value._origin >> bit & 1]
    if not names:
        return "<a value computed from the weights>"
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


def pin(proxy: Proxy, use: str, line: Line, input_names: list[str]) -> None:
    """Record a guard that a scalar, or a tensor of one element, has the value that it has in the example."""
    scalar, subject = values.number(proxy), describe(proxy, input_names)
    seen = values.number(proxy._value)
    if scalar.type == BOOL:
        condition, claim = scalar if seen else sizes.compute("not", scalar), f"is {seen}"
    elif math.isnan(seen):
        condition, claim = sizes.compute("ne", scalar, scalar), "is NaN"
    else:
        condition, claim = sizes.compute("eq", scalar, seen), f"== {seen!r}"
        if seen == 0 and scalar.type == FLOAT:  # 0.0 equals -0.0, but the code that gets it can tell them apart
            negative = F.item(F.signbit(F.full((), scalar, FLOAT64)))
            condition = sizes.compute("and", condition, sizes.compute("eq", negative, math.copysign(1, seen) < 0))
    if proxy._origin & FROM_VALUES:
        advice = "keep the value in NumPy calls (np.where for a branch), or move that code into a tm.wrap function"
    else:
        advice = "pass the size itself to NumPy calls, which keeps it dynamic"
    message = (
        f"the trace assumed {subject} {claim}, because of {use} at {line}. "
        f"Trace again with an example like this input (tm.add_trace keeps both), or {advice}"
    )
    scalars.guard(condition, message)
