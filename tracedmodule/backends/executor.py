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
from tracedmodule.backends.passes.specialisation import specialise
from tracedmodule.backends.plan import Plan, Wrapper
from tracedmodule.backends.program import Program, Var
from tracedmodule.errors import BackendError
from tracedmodule.ops import scalars
from tracedmodule.ops.types import TensorType
from tracedmodule.utils.garbage_collection import collector_paused

if TYPE_CHECKING:
    from tracedmodule.backends.registry import Backend

Pass = Callable[[Program], Program]
Shapes = tuple[tuple[int, ...] | None, ...]
_PATIENCE = 8  # calls in a row with the same shapes, after which the first plan for such shapes is made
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

    `passes` are the backend's own, and `large_passes` follow them if a weight or an input is large. Both run before
    memory is reused. A backend that schedules the steps in another way returns a subclass from `Backend._compile`.
    """

    def __init__(
        self, program: Program, backend: Backend, passes: Sequence[Pass] = (), large_passes: Sequence[Pass] = ()
    ) -> None:
        self.program, self.backend = prepare(program, backend), backend
        self._passes: list[Pass] = [functools.partial(in_blocks, bind=backend._bind), *passes, mark_growth]
        self._large_passes = large_passes
        constants = (var.constant for each in program.all_programs() for var in each.constants)
        self._has_large_weight = any(map(_is_large, constants))
        self._compiled: dict[tuple[bool, Instrument | None], _Compiled] = {}
        self._specialised: dict[Shapes, _Compiled] = {}
        self._latest: Shapes = ()
        self._repeats, self._patience = 0, _PATIENCE

    def __call__(self, inputs: Sequence[Any], instrument: Instrument | None = None) -> list[Any]:
        plan, finishers = self._general(inputs, instrument) if instrument else self._fitted(inputs)
        return [finish(value) for finish, value in zip(finishers, plan(inputs), strict=True)]

    def _general(self, inputs: Sequence[Any], instrument: Instrument | None) -> _Compiled:
        key = self._has_large_weight or any(map(_is_large, inputs)), instrument
        if key not in self._compiled:
            with collector_paused():
                self._compiled[key] = self._compile(*key)
        return self._compiled[key]

    def _fitted(self, inputs: Sequence[Any]) -> _Compiled:
        """The plan for these shapes, if they keep coming. Instruments see no sizes or guards, and need none."""
        shapes = tuple([getattr(value, "shape", None) for value in inputs])
        if found := self._specialised.get(shapes):
            return found
        general = self._general(inputs, None)
        self._repeats = self._repeats + 1 if shapes == self._latest else 1
        self._latest = shapes
        if self._repeats < self._patience:
            return general
        self._patience *= 2  # so the planning costs ever less beside the calls, and the plans stay few
        self._specialised[shapes] = general
        if any(step.op is scalars.size for step in general.plan.program.steps):
            with collector_paused():
                plan = Plan(specialise(general.plan.program, shapes), self.backend._bind)
            self._specialised[shapes] = general._replace(plan=plan)
        return self._specialised[shapes]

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
        for each in (*self._passes, *(self._large_passes if is_large else ())):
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
