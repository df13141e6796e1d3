"""The ONNX Runtime backends: one session for a program, for each stretch between steps of Python, or for each step."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from tracedmodule.backends.executor import Executor, WholeExecutor
from tracedmodule.backends.onnx.segments import in_segments, needs_python
from tracedmodule.backends.onnx.session import Session
from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.backends.registry import Backend, Kernel, add_backend, get_backend
from tracedmodule.errors import BackendError
from tracedmodule.ops.table import Op
from tracedmodule.utils.extras import import_extra


def _alone(step: Step) -> Program:
    """A program of one step, whose inputs are the step's distinct variables."""
    program = Program()
    program.inputs = list({id(var): var for var in step.inputs()}.values())
    program.steps, program.outputs = [step], list(step.outputs)
    return program


def _paired(specs: Sequence[Any], values: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """The id of each variable among a step's arguments, with the value that a call gives for it."""
    for spec, value in zip(specs, values, strict=True):
        if type(spec) is tuple:
            yield from _paired(spec, value)
        elif isinstance(spec, Var):
            yield id(spec), value


class OnnxBackend(Backend):
    """If it is `frozen`, each session copies the weights when the program is compiled."""

    def __init__(self, name: str, *, frozen: bool) -> None:
        super().__init__(name)
        self._frozen = frozen

    def _lacks(self, step: Step) -> str | None:
        return next(iter(Session(_alone(step)).model.lacking), None)

    def _compile(self, program: Program) -> Executor:
        import_extra("onnxruntime")
        sessions: list[Session] = []

        def as_session(part: Program) -> Executor:
            sessions.append(Session(part, one_of_many=part is not program, frozen=self._frozen))
            return WholeExecutor(part, self, sessions[-1], get_backend("numpy"))

        if any(map(needs_python, program.steps)):
            segments = Executor(in_segments(program, as_session), self)
            executor: Executor = WholeExecutor(program, self, lambda *inputs: segments(inputs), get_backend("numpy"))
        else:
            executor = as_session(program)
        if lacking := [line for session in sessions for line in session.model.lacking]:
            raise self._missing(lacking)
        if self._frozen:
            for session in sessions:
                session.open()
        return executor

    def _bind(self, step: Step) -> Kernel:
        op = step.op
        assert isinstance(op, Op)
        session = functools.cache(lambda: Session(_alone(step), one_of_many=True))

        def kernel(*tensors: Any, **attributes: Any) -> Any:
            args = (*tensors, *(attributes[name] for name in op.names[op.positional :]))
            try:
                return op.pack(session()(*dict(_paired(step.args, args)).values()))
            except BackendError:
                get_backend("numpy")._bind(step)(*tensors, **attributes)  # says what is wrong with the arguments
                raise

        return kernel


add_backend(OnnxBackend("onnxruntime", frozen=False))
add_backend(OnnxBackend("onnxruntime-frozen", frozen=True))
