"""A plan for large tensors on NumPy, whose elementwise steps write over an input that nothing will read again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.parts import BLOCKWISE
from tracedmodule.backends.program import Program, Step
from tracedmodule.backends.registry import Backend
from tracedmodule.ops.table import Op
from tracedmodule.runtime.plan import Plan

LARGE = 2**16  # bytes; below this, a new array costs less than asking whether one is needed


class InPlacePlan(Plan):
    """It relies on the NumPy kernels' promise: a result is fresh memory, unless its op is a view."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self._last_reader = {id(var): step for step in program.steps for var in step.inputs()}
        self._private = {id(step.outputs[0]) for step in program.steps if _computes(step) and len(step.outputs) == 1}
        self._private -= {id(var) for step in program.steps if _may_keep(step) for var in step.inputs()}
        self._private -= set(map(id, program.outputs))
        super().__init__(program, backend)

    def _function(self, step: Step) -> Callable[..., Any]:
        function = super()._function(step)
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if is_ufunc or getattr(function, "func", function) in BLOCKWISE:
            result: Any = step.outputs[0]
            for place, var in enumerate(step.args):
                if id(var) in self._private and self._last_reader[id(var)] is step and var.dtype == result.dtype:
                    return _writing_over(function, place)
        return function


def _computes(step: Step) -> bool:
    return isinstance(step.op, Op) and not (step.op.view or step.op.host)


def _may_keep(step: Step) -> bool:
    """Whether something may still refer to the step's inputs after it."""
    return not isinstance(step.op, Op) or step.op.view or step.op.name == "cond"


def _writing_over(elementwise: Callable[..., Any], place: int) -> Callable[..., Any]:
    def kernel(*arrays: Any) -> Any:
        target = arrays[place]
        if target.nbytes >= LARGE and target.flags.carray and np.broadcast(*arrays).shape == target.shape:
            return elementwise(*arrays, out=target)
        return elementwise(*arrays)

    return kernel
