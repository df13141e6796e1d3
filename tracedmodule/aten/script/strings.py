"""TorchScript's ops on strings, which are never symbolic. Several differ a little from Python's."""

from __future__ import annotations

import operator
import re
from typing import Any

from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.script.limits import MAX_STEPS
from tracedmodule.aten.script.numbers import Operation, to_int
from tracedmodule.aten.script.values import (
    Device,
    List,
    PendingText,
    Raised,
    ScriptValue,
    concrete,
    items_of,
    number_kind,
    parts,
)
from tracedmodule.ops.types import Symbolic

# The methods that mean what Python's do.
_METHODS = (
    "lower upper capitalize title swapcase partition rpartition "
    "isalpha isalnum isdigit isdecimal isnumeric isspace islower isupper istitle isprintable"
)
_SEARCHES = "find rfind index rindex count startswith endswith"
_STRIPPED = " \n\t\f\v"  # torch's default has no carriage return


def text_of(value: ScriptValue, depth: int = 0) -> str:
    """`str(value)`, as torch writes it."""
    value = concrete(value)
    if isinstance(value, PendingText):
        return _filled(value.spec, [text_of(part) for part in value.arguments])
    if type(value) is float:
        return f"{int(value)}." if value.is_integer() and abs(value) < 1e10 else f"{value:.17g}"
    if isinstance(value, List | tuple) and depth < 2:
        inner = ", ".join(text_of(item, depth + 1) for item in items_of(value))
        return _bounded(f"[{inner}]" if isinstance(value, List) else f"({inner}{',' * (len(value) == 1)})")
    if value is None or isinstance(value, int | str | Device):
        return str(value)
    raise Unsupported(f"the text of a {type(value).__name__} is not supported")


def message_of(value: ScriptValue) -> str:
    """The text of an error. It adds no guard, so it has a ? for whatever depends on the input."""
    if isinstance(value, PendingText):
        return _filled(value.spec, [message_of(part) for part in value.arguments])
    return text_of(value) if _is_plain(value) else "?"


def _is_plain(value: ScriptValue) -> bool:
    others = (part for part in parts(value) if not isinstance(part, int | float | str | Device | tuple | None))
    return all(isinstance(part, List) and part.known is not None for part in others)


def _filled(spec: str, texts: list[str]) -> str:
    first, *rest = spec.split("{}")
    return _bounded(first + "".join(text + piece for text, piece in zip(texts, rest, strict=False)))


def _format(spec: str, *arguments: ScriptValue) -> ScriptValue:
    pending = PendingText(spec, arguments)
    return text_of(pending) if _is_plain(arguments) else pending


def _percent_format(spec: str, *given: ScriptValue) -> ScriptValue:
    """`spec % values`. Torch knows no widths and no precisions."""
    values = list(given[0] if len(given) == 1 and isinstance(given[0], tuple) else given)[::-1]
    pieces: list[ScriptValue] = re.split("%(.?)", spec, flags=re.DOTALL)  # each second one is a letter
    for place in range(1, len(pieces), 2):
        if pieces[place] != "%":
            if not values:
                raise Raised("too few arguments for the format string")
            pieces[place] = _converted(pieces[place], values.pop())
    if values:
        raise Raised("too many arguments for the format string")
    return _format("{}" * len(pieces), *pieces)


def _converted(letter: str, value: ScriptValue) -> ScriptValue:
    is_number = number_kind(value) in (int, float)
    if letter == "s" or (letter == "c" and isinstance(value, str) and len(value.encode()) == 1):
        return value
    if letter == "c" and number_kind(value) is int:
        return ascii_only(chr(concrete(value) % 256))
    if letter in ("d", "i") and is_number:
        return to_int(value)
    if letter in ("e", "E", "f", "F") and is_number:
        return format(float(concrete(value)), letter.replace("F", "f"))
    raise Raised(f"%{letter} in a format string cannot write this value")


def _bounded(text: str) -> str:
    _require_short(len(text))
    return text


def _require_short(length: int) -> None:
    if length > MAX_STEPS:
        raise Unsupported(f"a string is longer than the limit of {MAX_STEPS:,}")


def _plain(value: ScriptValue) -> Any:
    return tuple(items_of(value)) if isinstance(value, List) else concrete(value)


def _method(name: str) -> Operation:
    def operation(text: str, *args: ScriptValue) -> ScriptValue:
        result = getattr(ascii_only(text), name)(*map(_plain, args))
        return List(result) if type(result) is list else result

    return operation


def _search(name: str) -> Operation:
    """For torch, an `end` of -1 is the end of the string."""

    def operation(text: str, part: ScriptValue, start: ScriptValue = 0, end: ScriptValue = -1) -> ScriptValue:
        end = concrete(end)
        return _method(name)(text, part, start, end if end >= 0 else max(len(text) + end + 1, 0))

    return operation


def _stripping(name: str) -> Operation:
    return lambda text, characters=_STRIPPED: _method(name)(text, characters)


def _split(text: str, separator: str | None = None, most: ScriptValue = -1) -> ScriptValue:
    """Without a separator, torch ignores the limit."""
    return _method("split")(text, separator, -1 if separator is None else most)


def _split_lines(text: str, keep_ends: ScriptValue = False) -> ScriptValue:
    if concrete(keep_ends):
        raise Unsupported("it cannot keep the ends of the lines")
    return _method("splitlines")(text.replace("\r", "\n"))  # for torch, "\r\n" ends two lines


def _padding(name: str) -> Operation:
    def operation(text: str, width: ScriptValue, *rest: ScriptValue) -> ScriptValue:
        _require_short(concrete(width))
        return _method(name)(text, width, *rest)

    return operation


def ascii_only(text: str) -> str:
    if not text.isascii():
        raise Unsupported("torch treats a string as bytes, so only ASCII strings can be taken apart")
    return text


def _repeated(text: str, times: ScriptValue) -> str:
    _require_short(len(text) * concrete(times))
    return text * int(concrete(times))


def _replace(text: str, old: str, new: str, count: ScriptValue = -1) -> str:
    _require_short(len(text) + text.count(old) * len(new))
    return text.replace(old, new, concrete(count))


def _join(separator: str, texts: ScriptValue) -> str:
    pieces = items_of(texts)
    _require_short(sum(len(piece) + len(separator) for piece in pieces))
    return separator.join(pieces)


def _slice(text: str, *bounds: Symbolic | int | None) -> str:
    return ascii_only(text)[slice(*[*map(concrete, bounds), None, None][:3])]


OPS: dict[str, Operation] = {
    **{name: _method(name) for name in _METHODS.split()},
    **{name: _padding(name) for name in ("ljust", "rjust", "center")},
    **{name: _search(name) for name in _SEARCHES.split()},
    **{name: _stripping(name) for name in ("strip", "lstrip", "rstrip")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "add": lambda a, b: _bounded(a + b),
    "mul": _repeated,
    "len": lambda text: len(text.encode()),
    "list": lambda text: List(ascii_only(text)),
    "format": _format,
    "percentFormat": _percent_format,
    "split": _split,
    "rsplit": lambda text, separator=" ", most=-1: _method("rsplit")(text, separator, most),
    "splitlines": _split_lines,
    "zfill": lambda text, width: _padding("rjust")(text, width, "0"),  # also before a sign
    "isidentifier": lambda text: ascii_only(text).isalnum() and not text[0].isdigit(),
    "replace": _replace,
    "join": _join,
    "slice": _slice,
    "ord": lambda text: ord(ascii_only(text)),
    "device": Device,
    "__contains__": operator.contains,
    "__getitem__": lambda text, index: ascii_only(text)[concrete(index)],
}
