"""What export assumed of the inputs' sizes, as guards. These are the checks that torch makes before it runs one."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.torch.exported import expressions
from tracedmodule.compat.torch.exported.expressions import Unreadable, symbols_in, value_of
from tracedmodule.compat.torch.exported.schema import Json, typed
from tracedmodule.errors import FormatError
from tracedmodule.ops.sizes import assume, compute

_UNBOUNDED = 2**62  # torch 2.4 has a large number in the place of infinity
_ALWAYS_ALLOWED = 2  # export assumes this of every size, and still runs on smaller ones


class InputSize(NamedTuple):
    """An input's dynamic size: what the caller calls it, its value, and export's expression for it."""

    label: str
    value: Any
    text: str


def _require(condition: Any, claim: str) -> None:
    assume(condition, f"the archive was exported for {claim}. Export the model again for other sizes")


def guard_sizes(sizes: Sequence[InputSize], ranges: Mapping[str, Json]) -> None:
    """Check that the sizes are related as their expressions are, and that each symbol lies in its range."""
    symbols: dict[str, Any] = {}
    labels: dict[str, str] = {}
    parsed = [(size, expressions.parse(size.text)) for size in sizes]
    for size, tree in sorted(parsed, key=lambda pair: not _is_symbol(pair[1])):
        unknown = sorted(symbols_in(tree) - symbols.keys())
        if len(unknown) > 1:  # torch checks nothing here either
            continue
        if unknown:
            symbols[unknown[0]], labels[unknown[0]] = _solved(size, tree, unknown[0])
        if not (unknown and _is_symbol(tree)):
            expected = _readable(tree, symbols, size.text)
            _require(compute("eq", size.value, expected), f"{size.label} == {_shown(tree, labels)}")
    for text, bounds in ranges.items():
        tree = expressions.parse(text)
        if symbols_in(tree) <= symbols.keys():  # the others depend on values, and the graph itself checks those
            _guard_range(_readable(tree, symbols, text), _shown(tree, labels), bounds["min_val"], bounds["max_val"])


def _is_symbol(tree: ast.expr) -> bool:
    match tree:
        case ast.Name() | ast.Call(func=ast.Name(id="Symbol")):
            return True
    return False


def _solved(size: InputSize, tree: ast.expr, symbol: str) -> tuple[Any, str]:
    """The symbol's value and label, for a size that is linear in it. The guard that follows makes sure of that."""
    if symbols_in(tree) != {symbol}:
        raise _unreadable(size.text)
    offset, at_one = (_readable(tree, {symbol: value}, size.text) for value in (0, 1))
    factor = at_one - offset
    if type(factor) is not int or factor == 0:
        raise _unreadable(size.text)
    label = f"({size.label} - {offset})" if offset else size.label
    value = compute("floordiv", compute("sub", size.value, offset), factor)
    return value, label if factor == 1 else f"({label} // {factor})"


def _guard_range(value: Any, label: str, least: int | None, most: int | None) -> None:
    if least is not None and least > _ALWAYS_ALLOWED:
        _require(compute("ge", value, least), f"{label} >= {least}")
    if most is not None and most < _UNBOUNDED:
        _require(compute("le", value, most), f"{label} <= {most}")


def _shown(tree: ast.expr, labels: Mapping[str, str]) -> str:
    """An expression with the inputs' sizes in the place of its symbols."""
    match tree:
        case ast.Name() | ast.Call(func=ast.Name(id="Symbol")):
            return labels[symbols_in(tree).pop()]
        case ast.Call(func=ast.Name(id="Integer"), args=[number]):
            return ast.unparse(number)
        case ast.Call(func=ast.Name(id="Add"), args=terms):
            return f"({' + '.join(_shown(term, labels) for term in terms)})"
        case ast.Call(func=ast.Name(id="Mul"), args=factors):
            return " * ".join(_shown(factor, labels) for factor in factors)
    return re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), ast.unparse(tree))


def guard_code(guards: Sequence[str], arguments: Mapping[str, Any], leaves: Sequence[Any]) -> None:
    """Check conditions such as `L['x'].size()[0] % 2 == 0`, where `L` holds the arguments by their names."""
    by_name: dict[str, Any] = {"flat_args": list(leaves), "kwargs": arguments}
    for name, value in arguments.items():
        starred, _, number = name.rpartition("_")  # the items of `*args` are called `args_0` and so on
        if number.isdecimal() and starred not in ("flat_args", "kwargs"):
            by_name.setdefault(starred, {})[int(number)] = value
    for text in guards:
        tree = expressions.parse(typed(text, str))
        if not expressions.reads_layout(tree):
            claim = re.sub(r"\bL\['(\w+)'\]", r"\1", text).replace(".size()[", ".shape[")
            _require(_readable(tree, {"L": {**by_name, **arguments}}, text), claim)


def _readable(tree: ast.expr, names: Mapping[str, Any], text: str) -> Any:
    try:
        return value_of(tree, names)
    except Unreadable:
        raise _unreadable(text) from None


def _unreadable(text: str) -> FormatError:
    return FormatError(f"its sizes must meet {quoted(text)}, which is not a condition that can be checked")
