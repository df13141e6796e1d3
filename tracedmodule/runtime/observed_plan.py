"""Running a program under observers."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from tracedmodule.backends.program import ModuleCall, Program, Step, UserCall
from tracedmodule.backends.registry import Backend
from tracedmodule.ops.kinds import NUMBERS
from tracedmodule.ops.table import Op
from tracedmodule.runtime import observers
from tracedmodule.runtime.plan import Plan


class ObservedPlan(Plan):
    """A plan that tells the observers of each step and module call, so that the plain one need not look for any.

    The start and end of a call become steps of their own, which keep its inputs and outputs alive until then.
    """

    def __init__(self, program: Program, backend: Backend) -> None:
        marks: dict[int, list[Step]] = defaultdict(list)
        nest: list[ModuleCall] = []
        for call in (*program.calls, None):
            while nest and (call is None or nest[-1].depth >= call.depth):
                ended = nest.pop()
                marks[ended.stop].append(Step(UserCall("", _leave), ended.outputs, (), None, ended.path))
            if call:
                marks[call.start].append(Step(UserCall("", partial(_enter, call)), call.inputs, (), None, call.path))
                nest.append(call)
        marked = copy.copy(program)
        marked.steps = [each for i, step in enumerate(program.steps) for each in (*marks[i], step)]
        marked.steps += marks[len(program.steps)]
        super().__init__(marked, backend)

    def _function(self, step: Step) -> Callable[..., Any]:
        op, function = step.op, super()._function(step)
        if not op.name or (isinstance(op, Op) and op.host and op.name != "cond"):  # sizes and guards are no work
            return function

        def observed(*values: Any) -> Any:
            tensors = [value for value in values if type(value) not in NUMBERS]
            started, outputs = observers.start_event(_RUN.get().observers, op.name, "op", step.path, tensors), None
            try:
                result = function(*values)
                outputs = op.unpack(result) if isinstance(op, Op) else result
                return result
            finally:
                observers.end_event(started, outputs)

        return observed

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        run = _Run(observers.installed(), [])
        token = _RUN.set(run)
        try:
            return super().__call__(inputs)
        finally:
            _RUN.reset(token)
            for started in reversed(run.open_calls):  # only an error leaves any
                observers.end_event(started, None)


class _Run(NamedTuple):
    observers: Sequence[observers.Observer]
    open_calls: list[list[observers.Started]]


_RUN: ContextVar[_Run] = ContextVar("run")


def _enter(call: ModuleCall, *inputs: Any) -> None:
    run = _RUN.get()
    run.open_calls.append(observers.start_event(run.observers, call.name, "module", call.path, inputs))


def _leave(*outputs: Any) -> None:
    observers.end_event(_RUN.get().open_calls.pop(), outputs)
