"""Orthogonal polynomials, by their recurrences. The degree may be a tensor, so the steps go up to a guarded bound."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tracedmodule.aten.dtypes import as_tensor, cast, float_type, is_tensor, wide
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.shaping import flatten
from tracedmodule.ops.sizes import compute

_FIRST_BOUND, _HIGHEST_DEGREE = 16, 128


class Recurrence(NamedTuple):
    """`p[0]` is 1, `p[1]` is `slope * x + offset`, and `p[k + 1]` is `(a * x + b) * p[k] - c * p[k - 1]`."""

    slope: float
    offset: float
    factors: Callable[[int], tuple[float, float, float]]  # a, b and c, from k


def _steps_needed(degrees: Any) -> int:
    highest, bound = F.item(F.max(F.pad(flatten(degrees), [1], [0]))), _FIRST_BOUND
    while not compute("lt", highest, bound + 1):
        bound *= 2
        if bound > _HIGHEST_DEGREE:
            raise Unsupported(f"it takes degrees up to {_HIGHEST_DEGREE}")
    return bound


def _evaluate(recurrence: Recurrence, x: Any, degree: Any) -> Any:
    degrees = F.trunc(as_tensor(degree, float_type(x)))
    steps = degree if type(degree) is int and degree <= _HIGHEST_DEGREE else _steps_needed(degrees)
    before, current = 1, F.add(F.multiply(x, recurrence.slope), recurrence.offset)
    result = F.where(F.equal(degrees, 1), current, cast(F.equal(degrees, 0), float_type(x)))
    for k in range(1, steps):
        a, b, c = recurrence.factors(k)
        following = F.multiply(F.add(F.multiply(x, a), b), current)
        before, current = current, F.subtract(following, F.multiply(before, c) if is_tensor(before) else c)
        result = F.where(F.equal(degrees, k + 1), current, result)
    return result


def _register(name: str, recurrence: Recurrence, *, shifted: bool = False) -> None:
    @adapter(f"special_{name}")
    def evaluate(x: Any, degree: Any) -> Any:
        dtype = float_type(x, degree)
        x = as_tensor(x, wide(dtype))
        return cast(_evaluate(recurrence, F.subtract(F.add(x, x), 1) if shifted else x, degree), dtype)


for _kind, _line in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    _register(f"chebyshev_polynomial_{_kind}", Recurrence(*_line, lambda k: (2, 0, 1)))
    _register(f"shifted_chebyshev_polynomial_{_kind}", Recurrence(*_line, lambda k: (2, 0, 1)), shifted=True)
_register("hermite_polynomial_h", Recurrence(2, 0, lambda k: (2, 0, 2 * k)))
_register("hermite_polynomial_he", Recurrence(1, 0, lambda k: (1, 0, k)))
_register("laguerre_polynomial_l", Recurrence(-1, 1, lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1))))
_register("legendre_polynomial_p", Recurrence(1, 0, lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1))))
