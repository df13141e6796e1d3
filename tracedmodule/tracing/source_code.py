"""What the source of the model's running line tells: its text, and what the present instruction is for."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import textwrap
from types import CodeType, FrameType

from tracedmodule.graph.printer import printable
from tracedmodule.tracing.reachable_state import Line

# The functions whose text arguments are only ever shown.
_NAMES = "print warn debug info warning error warning_once info_once _assert _check _check_with torch_compilable_check"
_SHOWING = frozenset(_NAMES.split())


_LONGEST_LINE = 100


def source_of(code: CodeType) -> str:
    """The lines of a function, or nothing if the source is not at hand."""
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    return "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last])


def text_of(line: Line) -> str:
    """Empty if the source is not at hand."""
    return printable(textwrap.shorten(linecache.getline(*line), _LONGEST_LINE, placeholder=" ..."))


@functools.lru_cache(maxsize=64)
def _calls(source: str) -> list[ast.Call]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except SyntaxError:
        return []


@functools.lru_cache(maxsize=64)
def _message_spans(source: str) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Where the f-strings, and the `"..." % values` and `"...".format(...)`, that such functions get start and end."""
    showing = [
        call for call in _calls(source) if getattr(call.func, "attr", getattr(call.func, "id", None)) in _SHOWING
    ]
    texts = [
        arg for call in showing for arg in (*call.args, *(named.value for named in call.keywords)) if _is_text(arg)
    ]
    return [((text.lineno, text.col_offset), (text.end_lineno or 0, text.end_col_offset or 0)) for text in texts]


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_text(node.left)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return _is_text(node.func.value)
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def is_making_a_message(frame: FrameType) -> bool:
    """Whether the instruction that this frame is running is part of a text that is only for a log or an error."""
    line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return any(start <= (line or 0, column or 0) < end for start, end in _message_spans(source))


def is_reading_a_callee(frame: FrameType) -> bool:
    """Whether the instruction that this frame is running reads an attribute only to call it."""
    _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    calls = _calls("".join(linecache.getlines(frame.f_code.co_filename)))
    return any((call.func.end_lineno, call.func.end_col_offset) == (line, column) for call in calls)
