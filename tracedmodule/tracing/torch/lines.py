"""Which line of the model's code an op, a guard or an error comes from."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch

import tracedmodule
from tracedmodule.errors import TraceError
from tracedmodule.tracing.reachable_state import Line
from tracedmodule.tracing.state import located

_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_CALL_MACHINERY = os.path.join(_LAYERS, "module.py")
_OURS = os.path.dirname(tracedmodule.__file__) + os.sep
_PLUMBING = (_TORCH, _OURS, contextlib.__file__, "<")
_FRAME = re.compile(r'File "(.+)", line (\d+)')
ENTRY = "call_model"  # our function that calls the model: no frame beyond it is the model's


def is_users(path: str) -> bool:
    """Whether code from this file is part of a model, and not torch's or ours."""
    return not path.startswith(_PLUMBING) or path.startswith(("<stdin>", "<string>", "<ipython", "<python-input"))


def _choose(innermost_first: Iterable[tuple[str, int, str]]) -> Line | None:
    """The innermost line that the user wrote, or failing that the innermost in one of torch's layers."""
    layer = None
    for path, number, function in innermost_first:
        if function == ENTRY and path.startswith(_OURS):
            return layer
        if is_users(path):
            return Line(path, number)
        if layer is None and path.startswith(_LAYERS) and path != _CALL_MACHINERY:
            layer = Line(path, number)
    return layer


def current_line() -> Line | None:
    """The line of the model that is running now."""
    frames = traceback.walk_stack(sys._getframe(1))
    return _choose((frame.f_code.co_filename, number, frame.f_code.co_name) for frame, number in frames)


def line_of_error(error: BaseException) -> Line | None:
    """The line of the model from which this was raised."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return _choose((frame.f_code.co_filename, number, frame.f_code.co_name) for frame, number in frames)


def line_of_node(node: torch.fx.Node) -> Line | None:
    """The line of the model that made a node of an exported graph."""
    return _choose((path, int(number), "") for path, number in reversed(_FRAME.findall(node.stack_trace or "")))


def as_stack_trace(line: Line) -> str:
    """The inverse of `line_of_node`."""
    return f'  File "{line.path}", line {line.number}, in forward\n'


def line_that_causes(happened: Callable[[], bool], run: Callable[[], Any]) -> Line | None:
    """The line of the model after which `happened()` is first true, in one more run."""
    last: Line | None = None
    found = False

    def watch(frame: FrameType, event: str, arg: Any) -> Any:
        nonlocal last, found
        if found or not is_users(frame.f_code.co_filename):
            return None
        found = happened()
        if not found:
            last = Line(frame.f_code.co_filename, frame.f_lineno)
        return watch

    previous = sys.gettrace()
    sys.settrace(watch)
    try:
        run()
    finally:
        sys.settrace(previous)
    return last if found else None


def refusal(message: str, line: Line | None) -> TraceError:
    return located(message, line) if line else TraceError(message)


def at(line: Line | None) -> str:
    """Words that end a sentence about this line."""
    return f" at {line}" if line else ""
