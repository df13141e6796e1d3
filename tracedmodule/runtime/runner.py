"""Runs a program on a backend, under whichever observers the calling thread has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.backends.program import Program
from tracedmodule.backends.registry import Backend
from tracedmodule.ops.table import Op
from tracedmodule.runtime import observers
from tracedmodule.runtime.observed_run import run_observed


class Runner:
    """From a program's inputs to NumPy arrays that are the caller's own. It notices kernels that are added later."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program, self.backend = program, backend
        self.draws = any(isinstance(step.op, Op) and step.op.random for step in program.all_steps())
        self._compile()

    def _compile(self) -> None:
        revision = self.backend._revision()
        self._executor = self.backend._compile(self.program)
        self._revision = revision

    def __call__(self, inputs: Sequence[object]) -> list[Any]:
        if self._revision != self.backend._revision():
            self._compile()
        if (watching := observers.installed()) and observers.watches_runs(watching):
            return run_observed(self._executor, inputs, watching)
        return self._executor(inputs)
