"""Expressions on sizes, in Python's or sympy's notation. They are parsed, and computed only by our ops on scalars."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from tracedmodule.compat.allowance import malformed, quoted
from tracedmodule.errors import FormatError
from tracedmodule.graph.results import Named
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.ops.sizes import compute, dim
from tracedmodule.ops.types import Symbolic

MAX_LENGTH = 20_000  # characters of one expression
Function = Callable[..., Any]


class Unreadable(Exception):
    """An expression uses a name or a form that has no meaning here."""


def _of(name: str) -> Function:
    return functools.partial(compute, name)


def _folded(name: str) -> Function:
    return lambda *operands: functools.reduce(_of(name), operands)


def _named(function: Function, names: str) -> dict[str, Function]:
    return dict.fromkeys(names.split(), function)


# By the last part of the name that Python, sympy or torch has for each.
FUNCTIONS: dict[str, Function] = {
    **{name: _of(name) for name in SIZE_FUNCTIONS},
    **{f"{prefix}{name}": _of(name) for name in ("sqrt", "log2") for prefix in ("sym_", "_sym_", "OpaqueUnaryFn_")},
    **{name.title(): _of(name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "abs")},
    **_named(_folded("add"), "Add"),
    **_named(_folded("mul"), "Mul"),
    **_named(_folded("max"), "Max max sym_max"),
    **_named(_folded("min"), "Min min sym_min"),
    **_named(_folded("and"), "And and_"),
    **_named(_folded("or"), "Or or_"),
    **_named(_of("not"), "Not not_ sym_not"),
    **_named(_of("floordiv"), "FloorDiv CleanDiv"),
    **_named(_of("mod"), "Mod PythonMod"),
    **_named(_of("truediv"), "Rational IntTrueDiv FloatTrueDiv"),
    **_named(_of("pow"), "Pow PowByNatural FloatPow"),
    **_named(_of("floor"), "FloorToInt"),
    **_named(_of("ceil"), "CeilToInt ceiling"),
    **_named(_of("trunc"), "TruncToInt int sym_int"),
    **_named(_of("round"), "RoundToInt"),
    **_named(_of("float"), "ToFloat sym_float"),
    **_named(_of("where"), "sym_ite"),
    **_named(lambda value: value, "Integer Identity pos"),
    "sym_sum": lambda terms: _folded("add")(*terms),
    "lshift": lambda value, bits: compute("mul", value, compute("pow", 2, bits)),
    "rshift": lambda value, bits: compute("floordiv", value, compute("pow", 2, bits)),
}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.And: "And",
    ast.Or: "Or",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Not: "not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise FormatError(f"an expression has {len(text):,} characters, which is over the limit of {MAX_LENGTH:,}")
    if "\\" in text:  # Python's parser would warn of a bad escape
        raise malformed(f"the expression {quoted(text)} has an escape")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise malformed(f"{quoted(text)} is not an expression") from None


def symbols_in(tree: ast.expr) -> set[str]:
    """The symbols of a size's expression, such as `s0`."""
    match tree:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return {name}
        case ast.Call(args=parts):
            return {name for part in parts for name in symbols_in(part)}
    return {name for part in ast.iter_child_nodes(tree) if isinstance(part, ast.expr) for name in symbols_in(part)}


def reads_layout(tree: ast.expr) -> bool:
    """Whether a guard is about a tensor's place in memory, which no result of ours depends on."""
    return any(isinstance(part, ast.Attribute) and part.attr in ("stride", "storage_offset") for part in ast.walk(tree))


def value_of(tree: ast.expr, names: Mapping[str, Any]) -> Any:
    """A number, or a symbolic scalar of the current interpreter. `names` may hold containers of tensors too."""

    def inner(part: ast.expr) -> Any:
        return value_of(part, names)

    def scalar(part: ast.expr) -> Any:
        value = inner(part)
        if not isinstance(value, int | float | Symbolic):
            raise Unreadable
        return value

    match tree:
        case ast.Constant(value=int(constant) | float(constant) | str(constant)):
            return constant
        case ast.Name(id="inf") | ast.Attribute(value=ast.Name(id="math"), attr="inf"):
            return math.inf
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return _item(names, name)
        case ast.Subscript(value=ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]), slice=axis):
            return dim(inner(tensor), scalar(axis))
        case ast.Subscript(value=container, slice=key):
            return _item(inner(container), inner(key))
        case ast.Attribute(value=container, attr=field):
            return _item(inner(container), field)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=args, keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](*map(scalar, args))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return FUNCTIONS[_OPERATORS[type(op)]](scalar(left), scalar(right))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return FUNCTIONS[_OPERATORS[type(op)]](scalar(operand))
        case ast.BoolOp(op=op, values=operands):
            return FUNCTIONS[_OPERATORS[type(op)]](*map(scalar, operands))
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
            values = [scalar(part) for part in (left, *others)]
            return FUNCTIONS["And"](*(compute(_OPERATORS[type(op)], *values[i : i + 2]) for i, op in enumerate(ops)))
        case ast.IfExp(test=test, body=if_true, orelse=if_false):
            return compute("where", scalar(test), scalar(if_true), scalar(if_false))
    raise Unreadable


def _item(container: object, key: object) -> Any:
    if isinstance(container, Named) and type(key) is str:
        container = container._asdict()
    if isinstance(container, Mapping) and isinstance(key, int | str) and key in container:
        return container[key]
    if isinstance(container, tuple | list) and type(key) is int and 0 <= key < len(container):
        return container[key]
    raise Unreadable
