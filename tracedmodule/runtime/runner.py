"""Chooses how each call of a program runs: whole on its backend, or as the plan that suits the call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.program import Program, UserCall
from tracedmodule.backends.registry import Backend, get_backend
from tracedmodule.errors import BackendError
from tracedmodule.ops.types import TensorType
from tracedmodule.runtime import observers
from tracedmodule.runtime.in_place_plan import LARGE, InPlacePlan
from tracedmodule.runtime.observed_plan import ObservedPlan
from tracedmodule.runtime.plan import Plan

Run = Callable[[Sequence[Any]], Sequence[Any]]


def _needs_copy(program: Program) -> list[bool]:
    """For each output, whether its memory may be not this call's own, not fit to be written, or an earlier output's."""
    taken = {id(var) for var in (*program.inputs, *program.constants)}
    bases: dict[int, int] = {}  # for the id of each view, that of the variable whose memory it is in
    for step in program.steps:
        op = step.op
        if isinstance(op, UserCall) or op.name in ("cond", "broadcast_to"):
            taken.update(map(id, step.outputs))
        elif op.view:
            bases[id(step.outputs[0])] = bases.get(id(step.args[0]), id(step.args[0]))
    needs = []
    for base in (bases.get(id(var), id(var)) for var in program.outputs):
        needs.append(base in taken)
        taken.add(base)
    return needs


def _is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE


class Runner:
    """Runs a program on a backend, from its inputs to NumPy arrays that are the caller's own."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program, self.backend = program, backend
        self._bind()
        self._has_large_weight = any(_is_large(var.constant) for var in program.constants)
        # Only our NumPy kernels promise which of their results are fresh.
        copied = _needs_copy(program) if backend.name == "numpy" else [True] * len(program.outputs)
        self._finish = [
            (np.array if copy else np.asarray) if isinstance(var.type, TensorType) else None
            for var, copy in zip(program.outputs, copied, strict=True)
        ]

    def _bind(self) -> None:
        program, backend, revision = self.program, self.backend, self.backend._revision()
        backend._check(program)
        whole = backend._runner(program)
        self._plain: Callable[[], Run] = functools.cache(
            lambda: Plan(program, backend) if whole is None else functools.partial(self._run_whole, whole)
        )
        self._observed: Callable[[], Run] = functools.cache(lambda: ObservedPlan(program, backend))
        self._in_place: Callable[[], Run] = functools.cache(lambda: InPlacePlan(program, backend))
        self._revision = revision

    def _run_whole(self, whole: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            return whole(*inputs)
        except BackendError as error:
            failure = error
        Plan(self.program, get_backend("numpy"))(inputs)  # raises for the guard or the step at fault, if there is one
        raise failure

    def _run_for(self, inputs: Sequence[Any]) -> Run:
        if (watching := observers.installed()) and observers.watches_runs(watching):
            return self._observed()
        if self.backend.name == "numpy" and (self._has_large_weight or any(map(_is_large, inputs))):
            return self._in_place()
        return self._plain()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if self._revision != self.backend._revision():
            self._bind()
        outputs = self._run_for(inputs)(inputs)
        return [finish(value) if finish else value for value, finish in zip(outputs, self._finish, strict=True)]
