"""Which line of the model's code an op, a guard or an error comes from."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterable
from typing import NamedTuple

import torch
import tracedmodule

_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_CALL_MACHINERY = os.path.join(_LAYERS, "module.py")
_OURS = os.path.dirname(tracedmodule.__file__) + os.sep
_PLUMBING = (_TORCH, _OURS, contextlib.__file__, "<")
_FRAME = re.compile(r'File "(.+)", line (\d+)')
ENTRY = "call_model"  # our function that calls the model: no frame beyond it is the model's


class Line(NamedTuple):
    path: str
    number: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.number}"

    def source(self) -> tuple[str, int]:
        """The form that an Expr keeps."""
        return os.path.basename(self.path), self.number

    def as_stack_trace(self) -> str:
        return f'  File "{self.path}", line {self.number}, in forward\n'


def _is_users(path: str) -> bool:
    return not path.startswith(_PLUMBING) or path.startswith(("<stdin>", "<string>", "<ipython", "<python-input"))


def _choose(innermost_first: Iterable[tuple[str, int, str]]) -> Line | None:
    """The innermost line that the user wrote, or failing that the innermost in one of torch's layers."""
    layer = None
    for path, number, function in innermost_first:
        if function == ENTRY and path.startswith(_OURS):
            return layer
        if _is_users(path):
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


def at(line: Line | None) -> str:
    """Words that end a sentence about this line."""
    return f" at {line}" if line else ""
