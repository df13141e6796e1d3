"""Torch's symbolic sizes, worked out from the tensors that one graph has at hand.

Export reads a size from any tensor that shares it, often an input of the whole model. Following that would thread
ports through every module, so each size is taken as a sympy expression and computed afresh where it is needed.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch

from tracedmodule.aten import Unsupported
from tracedmodule.ops import sizes
from tracedmodule.ops.scalars import SIZE_FUNCTIONS

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _named(function: str) -> Callable[..., Any]:
    return functools.partial(sizes.compute, function)


def _folded(function: str) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(_named(function), operands)


def _piecewise(*pieces: tuple[Any, Any]) -> Any:
    (value, condition), *rest = pieces
    return sizes.compute("where", condition, value, _piecewise(*rest)) if rest else value


_OPAQUE = [name for name in SIZE_FUNCTIONS if hasattr(torch, f"_sym_{name}")]

# By the name of the class, since torch has its own `Mod`, `Min` and `Max` beside sympy's.
_SYMPY: dict[str, Callable[..., Any]] = {
    **{name: _folded(name.lower()) for name in ("Add", "Mul", "Min", "Max", "And", "Or")},
    **{f"OpaqueUnaryFn_{name}": _named(name) for name in _OPAQUE},
    **{f"BitwiseFn_bitwise_{name}": _named(name) for name in ("and", "or", "xor")},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _named("floordiv")),
    **dict.fromkeys(("Mod", "PythonMod"), _named("mod")),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), _named("pow")),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), _named("truediv")),
    **dict.fromkeys(("FloorToInt", "floor"), _named("floor")),
    **dict.fromkeys(("CeilToInt", "ceiling"), _named("ceil")),
    "Equality": _named("eq"),
    "Unequality": _named("ne"),
    "StrictLessThan": _named("lt"),
    "LessThan": _named("le"),
    "StrictGreaterThan": _named("gt"),
    "GreaterThan": _named("ge"),
    "Not": _named("not"),
    "Abs": _named("abs"),
    "Where": _named("where"),
    "ToFloat": _named("float"),
    "TruncToInt": _named("trunc"),
    "RoundToInt": _named("round"),
    "TruncToFloat": lambda x: sizes.compute("float", sizes.compute("trunc", x)),
    "Identity": lambda x: x,
    "Piecewise": _piecewise,
    "ExprCondPair": lambda value, condition: (value, condition),
}

# The Python functions on sizes that an exported graph calls.
PYTHON_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, name): _named(name) for name in SIZE_FUNCTIONS if hasattr(operator, name)},
    **{getattr(math, name): _named(name) for name in ("floor", "ceil", "trunc", "pow")},
    **{getattr(torch, f"_sym_{name}"): _named(name) for name in _OPAQUE},
    **{getattr(torch, f"sym_{name}"): _named(name) for name in ("min", "max", "float", "not")},
    **{getattr(operator, f"{name}_"): _named(name) for name in ("and", "or", "not")},
    operator.pos: lambda x: x,
    operator.lshift: operator.lshift,
    operator.rshift: operator.rshift,
    round: round,
    torch.sym_int: _named("trunc"),
    torch.sym_ite: _named("where"),
    torch.sym_sum: lambda terms: _folded("add")(*terms),
}


def expression(size: Any) -> Any:
    """A size or number, symbolic or not, as sympy has it."""
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.sympify(size, strict=True)


def hint(fake: Any) -> Any:
    """The shape, or the scalar, that the example gave, where export knows it."""
    if isinstance(fake, torch.Tensor):
        shape = tuple(map(hint, fake.shape))
        return None if None in shape else shape
    value = fake.node.hint if isinstance(fake, SYMBOLIC) else fake
    return value if isinstance(value, int | float) else None


def _constant(expr: Any) -> bool | int | float:
    if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
        return bool(expr)
    return int(expr) if expr.is_Integer else float(expr)


class Sizes:
    """The sizes that one graph can read or compute. `missing` supplies one that it cannot."""

    def __init__(self, missing: Callable[[Any], Any]) -> None:
        self._missing = missing
        self._scalars: dict[Any, Any] = {}
        self._axes: dict[Any, tuple[Any, int]] = {}  # the first tensor seen with each size
        self._nearby: dict[Any, tuple[Any, int]] = {}
        self._inverses: dict[Any, tuple[Any, int, int]] = {}  # for a size `k * core + c`, core: (size, k, c)
        self._computed: dict[Any, Any] = {}

    def add_tensor(self, value: Any, fake: torch.Tensor) -> None:
        for axis, size in enumerate(fake.shape):
            if isinstance(size, torch.SymInt):
                self.add_axis(value, axis, size.node.expr)

    def add_axis(self, value: Any, axis: int, expr: Any) -> None:
        if expr not in self._axes and expr.free_symbols:
            self._axes[expr] = value, axis
            self._invert(expr)

    def add_scalar(self, value: Any, expr: Any) -> None:
        if expr.free_symbols and expr not in self._scalars:
            self._scalars[expr] = value
            self._invert(expr)

    def _invert(self, expr: Any) -> None:
        if expr.is_integer:
            offset, rest = expr.as_coeff_Add()
            factor, core = rest.as_coeff_Mul()
            if core != expr and offset.is_Integer and factor.is_Integer:
                self._inverses.setdefault(core, (expr, int(factor), int(offset)))

    def prefer(self, tensors: Iterable[tuple[Any, torch.Tensor]]) -> None:
        """Read sizes from these tensors where they have them, as a model usually did."""
        self._nearby = {
            size.node.expr: (value, axis)
            for value, fake in reversed(list(tensors))
            for axis, size in enumerate(fake.shape)
            if isinstance(size, torch.SymInt)
        }

    def forget(self) -> None:
        """Read sizes afresh from here on, so that the rest of the graph can be cut from what came before."""
        self._computed.clear()

    def _holds(self, expr: Any) -> bool:
        return expr in self._scalars or expr in self._axes or expr in self._inverses

    def knows(self, expr: Any) -> bool:
        """Whether `value` can do without `missing`."""
        return not expr.free_symbols or self._holds(expr) or (bool(expr.args) and all(map(self.knows, expr.args)))

    def value(self, expr: Any) -> Any:
        """A Python number, or a stand-in for one."""
        if not (expr.free_symbols or expr.args):
            return _constant(expr)
        if expr not in self._computed:
            self._computed[expr] = self._compute(expr)
        return self._computed[expr]

    def _compute(self, expr: Any) -> Any:
        if expr in self._scalars:
            return self._scalars[expr]
        if expr in self._axes:
            return sizes.dim(*self._nearby.get(expr, self._axes[expr]))
        if expr in self._inverses:
            size, factor, offset = self._inverses[expr]
            return sizes.compute("floordiv", sizes.compute("sub", self.value(size), offset), factor)
        if expr.free_symbols and not any(map(self._holds, sympy.preorder_traversal(expr))):
            self.add_scalar(self._missing(expr), expr)
            return self._scalars[expr]
        if type(expr).__name__ not in _SYMPY:
            raise Unsupported(f"arithmetic on sizes with {type(expr).__name__} is not supported")
        return _SYMPY[type(expr).__name__](*map(self.value, expr.args))
