"""TorchScript's ops on numbers, which may be symbolic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable

from tracedmodule.aten.script.values import NumberTensor, ScriptValue, concrete, number_kind
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.ops.sizes import compute
from tracedmodule.ops.types import Symbolic

Operation = Callable[..., ScriptValue]


def as_number(value: ScriptValue) -> ScriptValue:
    """The number in a tensor of one element. Anything else stays as it is."""
    if isinstance(value, NumberTensor) and not value.memory.family.writes and not value.rank:
        return value.number
    return F.item(value.value) if isinstance(value, Tensor) else value


def to_bool(value: ScriptValue) -> ScriptValue:
    value = as_number(value)
    return value if number_kind(value) is bool else compute("ne", value, 0)


def to_int(value: ScriptValue) -> ScriptValue:
    value = as_number(value)
    if not isinstance(value, Symbolic):
        return int(value)
    return value if number_kind(value) is int else compute("trunc", value)


def to_float(value: ScriptValue) -> ScriptValue:
    value = as_number(value)
    return value if number_kind(value) is float else compute("float", value)


def negated(test: ScriptValue) -> ScriptValue:
    return compute("not", test)


def all_of(tests: Iterable[ScriptValue]) -> ScriptValue:
    return _joined("and", list(tests), decisive=False)


def any_of(tests: Iterable[ScriptValue]) -> ScriptValue:
    return _joined("or", list(tests), decisive=True)


def _joined(function: str, tests: list[ScriptValue], decisive: bool) -> ScriptValue:
    if any(test is decisive for test in tests):
        return decisive
    open_ones = [test for test in tests if isinstance(test, Symbolic)]
    return functools.reduce(functools.partial(compute, function), open_ones) if open_ones else not decisive


def choose(test: ScriptValue, if_true: ScriptValue, if_false: ScriptValue) -> ScriptValue:
    """One of two numbers of the same kind."""
    if number_kind(if_true) is bool:
        return any_of([all_of([test, if_true]), if_false is not False and all_of([negated(test), if_false])])
    return compute("where", test, if_true, if_false)


def _wrapping(function: str) -> Operation:
    """TorchScript's ints have 64 bits."""

    def operation(a: ScriptValue, b: ScriptValue) -> ScriptValue:
        result = compute(function, a, b)
        return (result + 2**63) % 2**64 - 2**63 if type(result) is int else result

    return operation


def _bitwise(function: str, of_bools: Operation) -> Operation:
    return lambda a, b: of_bools([a, b]) if number_kind(a) is number_kind(b) is bool else compute(function, a, b)


def _shift(function: str) -> Operation:
    return lambda a, count: _wrapping(function)(a, compute("pow", 2, compute("min", count, 64)))


def _on_values(function: Operation) -> Operation:
    """For a function that graphs have no op for."""
    return lambda *operands: function(*map(concrete, operands))


def _range_length(start: ScriptValue, stop: ScriptValue, step: ScriptValue) -> ScriptValue:
    short_of_stop = compute("floordiv", compute("sub", start, stop), step)
    return compute("max", compute("neg", short_of_stop), 0)


def _is_infinite(x: ScriptValue) -> ScriptValue:
    return compute("eq", compute("abs", x), math.inf)


def _logarithm(x: ScriptValue, base: ScriptValue = None) -> ScriptValue:
    return compute("log", x) if base is None else compute("truediv", compute("log", x), compute("log", base))


def _round(x: ScriptValue, digits: ScriptValue = None) -> ScriptValue:
    return to_float(compute("round", x)) if digits is None else float(round(concrete(x), concrete(digits)))


_RARE = "asinh acosh atanh atan2 expm1 erfc gamma lgamma degrees radians copysign fmod gcd modf frexp ldexp"

OPS: dict[str, Operation] = {
    **{name: functools.partial(compute, name) for name in SIZE_FUNCTIONS if name != "where"},
    **{name: _on_values(getattr(math, name)) for name in _RARE.split()},
    **{name: _wrapping(name) for name in ("add", "sub", "mul")},
    "div": functools.partial(compute, "truediv"),
    "remainder": functools.partial(compute, "mod"),
    "pow": lambda base, exponent: compute("pow", to_float(base), exponent),
    "log": _logarithm,
    "round": _round,
    "fabs": lambda x: compute("abs", to_float(x)),
    "divmod": lambda a, b: (compute("floordiv", a, b), compute("mod", a, b)),
    "isnan": lambda x: compute("ne", x, x),
    "isinf": _is_infinite,
    "isfinite": lambda x: compute("lt", compute("abs", x), math.inf),
    "bitwise_not": _on_values(operator.invert),
    **{function.__name__: _on_values(function) for function in (chr, hex, oct, bin)},
    "__not__": negated,
    "__and__": _bitwise("and", all_of),
    "__or__": _bitwise("or", any_of),
    "__xor__": functools.partial(compute, "xor"),
    "__lshift__": _shift("mul"),
    "__rshift__": _shift("floordiv"),
    "__range_length": _range_length,
    "__derive_index": lambda index, start, step: compute("add", start, compute("mul", index, step)),
}
