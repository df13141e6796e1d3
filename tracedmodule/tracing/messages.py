"""Telling whether a model makes a piece of text only for a log or an error message, which no answer depends on."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
from types import FrameType

# The functions whose text arguments are only ever shown.
_NAMES = "print warn debug info warning error warning_once info_once _assert _check _check_with torch_compilable_check"
_SHOWING = frozenset(_NAMES.split())


@functools.lru_cache(maxsize=64)
def _message_spans(source: str) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Where the f-strings, and the `"..." % values` and `"...".format(...)`, that such functions get start and end."""
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except SyntaxError:
        return []
    showing = [call for call in calls if getattr(call.func, "attr", getattr(call.func, "id", None)) in _SHOWING]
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
    """Whether the instruction that this frame is running is part of such a text."""
    line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return any(start <= (line or 0, column or 0) < end for start, end in _message_spans(source))
