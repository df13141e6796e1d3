"""What a backend makes of a program: the passes in their order, and the plan that suits each call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tracedmodule.backends.passes.blocking import in_blocks
from tracedmodule.backends.passes.decomposition import decompose
from tracedmodule.backends.passes.growth import mark_growth
from tracedmodule.backends.passes.hoisting import hoist
from tracedmodule.backends.passes.reuse import Reuse
from tracedmodule.backends.plan import Plan, Wrapper
from tracedmodule.backends.program import Program, Var
from tracedmodule.errors import BackendError
from tracedmodule.ops.types import TensorType

if TYPE_CHECKING:
    from tracedmodule.backends.registry import Backend

Pass = Callable[[Program], Program]
LARGE = 2**16  # bytes; below this, a new array costs less than asking whether one is needed


class Instrument(Protocol):
    """Watches a run. It gets the program after every pass, so it sees the work of a call that nothing watches."""

    @property
    def keeps_values(self) -> bool:
        """Whether it holds on to values, which no step may then write over."""

    def marked(self, program: Program) -> Program:
        """The program with any steps of the instrument's own."""

    @property
    def wrap(self) -> Wrapper: ...


class _Compiled(NamedTuple):
    plan: Plan
    finishers: list[Callable[[Any], Any]]  # each makes an output the caller's own


def prepare(program: Program, backend: Backend) -> Program:
    """The passes that every plan needs. Raises a `BackendError` that lists the missing kernels."""
    # Hoisting comes first, or a loop would hold every part of a decomposition, such as all its dequantised weights.
    program = decompose(hoist(program), backend._has_kernel)
    backend._check(program)
    return program


class Executor:
    """Runs a program step by step, from its inputs to NumPy arrays that are the caller's own.

    `passes` are the backend's own, such as fusion. They run before memory is reused. A backend that schedules the
    steps in another way returns a subclass from `Backend._compile`.
    """

    def __init__(self, program: Program, backend: Backend, passes: Sequence[Pass] = ()) -> None:
        self.program, self.backend = prepare(program, backend), backend
        self._passes: list[Pass] = [functools.partial(in_blocks, bind=backend._bind), *passes, mark_growth]
        constants = (var.constant for each in program.all_programs() for var in each.constants)
        self._has_large_weight = any(map(_is_large, constants))
        self._compiled: dict[tuple[bool, Instrument | None], _Compiled] = {}

    def __call__(self, inputs: Sequence[Any], instrument: Instrument | None = None) -> list[Any]:
        key = self._has_large_weight or any(map(_is_large, inputs)), instrument
        if key not in self._compiled:
            self._compiled[key] = self._compile(*key)
        plan, finishers = self._compiled[key]
        return [finish(value) for finish, value in zip(finishers, plan(inputs), strict=True)]

    def _compile(self, is_large: bool, instrument: Instrument | None) -> _Compiled:
        if instrument and instrument.keeps_values:
            program, fresh = self.program, [False] * len(self.program.outputs)
        else:
            program, fresh = self._optimised(is_large)
        outputs = zip(program.outputs, fresh, strict=True)
        finishers = [_finisher(var, is_fresh, program.carries) for var, is_fresh in outputs]
        if instrument:
            return _Compiled(Plan(instrument.marked(program), self.backend._bind, instrument.wrap), finishers)
        return _Compiled(Plan(program, self.backend._bind), finishers)

    def _optimised(self, is_large: bool) -> tuple[Program, list[bool]]:
        """The program to run, and whether each of its outputs is fresh memory."""
        program = self.program
        for each in self._passes:
            program = each(program)
        program, aliasing = Reuse(self.backend._promises_fresh_memory, elementwise=is_large).run(program)
        return program, aliasing.fresh(program.outputs)


class WholeExecutor(Executor):
    """Hands a whole program to one function, such as a session of ONNX Runtime. Only an instrument gets the steps.

    That function gives arrays that are the caller's own. It need not tell why it failed: on a `BackendError`,
    `reference` repeats the call to find the step.
    """

    def __init__(self, program: Program, backend: Backend, whole: Callable[..., Sequence[Any]], reference: Backend):
        self._whole = whole
        self._stepwise = functools.cache(lambda: Executor(program, backend))
        self._reference = functools.cache(lambda: Executor(program, reference))

    def __call__(self, inputs: Sequence[Any], instrument: Instrument | None = None) -> list[Any]:
        if instrument:
            return self._stepwise()(inputs, instrument)
        try:
            return list(self._whole(*inputs))
        except BackendError as error:
            failure = error
        self._reference()(inputs)  # raises for the guard or the step at fault, if there is one
        raise failure


def _is_large(value: object) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE


def _finisher(var: Var, is_fresh: bool, is_carried: bool) -> Callable[[Any], Any]:
    if type(var.type) is not TensorType:
        return _unchanged
    if is_carried:  # the caller never writes to it
        return np.asarray
    return _writable if is_fresh else np.array


def _unchanged(value: Any) -> Any:
    return value


def _writable(value: Any) -> Any:
    """A fresh result as an array. One that is broadcast repeats its memory, so it is copied."""
    array = np.asarray(value)
    return array if array.flags.writeable and 0 not in array.strides else array.copy()
