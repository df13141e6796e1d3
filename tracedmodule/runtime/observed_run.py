"""The instrument that tells observers of each step and module call, so that a plain plan need not look for any."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from tracedmodule.backends.executor import Executor
from tracedmodule.backends.program import ModuleCall, Program, Step, UserCall, Var
from tracedmodule.ops.kinds import NUMBERS
from tracedmodule.ops.table import Op
from tracedmodule.runtime import observers


class _Run(NamedTuple):
    observers: Sequence[observers.Observer]
    open_calls: list[list[observers.Started]]

    def close_calls(self, depth: int) -> None:
        """End the module calls that an error has left open."""
        while len(self.open_calls) > depth:
            observers.end_event(self.open_calls.pop(), None)


_RUN: ContextVar[_Run] = ContextVar("run")


def run_observed(executor: Executor, inputs: Sequence[object], watching: Sequence[observers.Observer]) -> list[Any]:
    run = _Run(watching, [])
    token = _RUN.set(run)
    try:
        return executor(inputs, _Events(observers.keeps_values(watching)))
    finally:
        _RUN.reset(token)
        run.close_calls(0)


class _Events(NamedTuple):
    keeps_values: bool

    def marked(self, program: Program) -> Program:
        """The start and end of a module call become steps, which keep its inputs and outputs alive until then."""
        ready = dict.fromkeys(map(id, (*program.inputs, *program.constants)), 0)
        ready |= {id(var): index for index, step in enumerate(program.steps, 1) for var in step.outputs}

        def mark(callback: Callable[..., None], values: Sequence[Var], call: ModuleCall, place: int) -> Step:
            # A fused step holds none of its parts, and gives their sizes later.
            existing = tuple(var for var in values if ready.get(id(var), place + 1) <= place)
            return Step(UserCall("", callback), existing, (), None, call.path)

        marks: dict[int, list[Step]] = defaultdict(list)
        nest: list[ModuleCall] = []
        for call in (*program.calls, None):
            while nest and (call is None or nest[-1].depth >= call.depth):
                ended = nest.pop()
                marks[ended.stop].append(mark(_leave, ended.outputs, ended, ended.stop))
            if call:
                marks[call.start].append(mark(partial(_enter, call), call.inputs, call, call.start))
                nest.append(call)
        marked = copy.copy(program)
        marked.steps = [each for i, step in enumerate(program.steps) for each in (*marks[i], step)]
        marked.steps += marks[len(program.steps)]
        return marked.map_subgraphs(lambda _, subgraph: self.marked(subgraph))

    def wrap(self, step: Step, function: Callable[..., Any]) -> Callable[..., Any]:
        op = step.op
        if not op.name or (isinstance(op, Op) and op.host and not op.has_subgraphs):  # sizes and guards are no work
            return function

        def observed(*values: object) -> Any:
            run, tensors = _RUN.get(), [value for value in values if type(value) not in NUMBERS]
            started = observers.start_event(run.observers, op.name, "op", step.path, tensors)
            depth, outputs = len(run.open_calls), None
            try:
                result = function(*values)
                outputs = op.unpack(result) if isinstance(op, Op) else result
                return result
            finally:
                run.close_calls(depth)
                observers.end_event(started, outputs)

        return observed


def _enter(call: ModuleCall, *inputs: object) -> None:
    run = _RUN.get()
    run.open_calls.append(observers.start_event(run.observers, call.name, "module", call.path, inputs))


def _leave(*outputs: object) -> None:
    observers.end_event(_RUN.get().open_calls.pop(), outputs)
