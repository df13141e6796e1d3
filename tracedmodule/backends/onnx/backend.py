"""The "onnxruntime" backend: one session for a program, for each stretch between steps of Python, or for each step."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tracedmodule.backends.executor import Executor, WholeExecutor
from tracedmodule.backends.onnx.graph import element_type
from tracedmodule.backends.onnx.model import Model, embed, to_port
from tracedmodule.backends.onnx.segments import in_segments, needs_python
from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.backends.registry import Backend, Kernel, add_backend, get_backend
from tracedmodule.errors import BackendError
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType, Type
from tracedmodule.utils.extras import import_extra


class Session:
    """Runs a program. It reads the weights afresh on each call, so they stay shared with every other backend."""

    def __init__(self, program: Program, *, one_of_many: bool = False) -> None:
        self.model = Model(program, ["input"] * len(program.inputs), ["output"] * len(program.outputs), running=True)
        self._has_loop = any(step.op in LOOPS for step in program.all_steps())
        self._types, self._one_of_many = [var.type for var in program.outputs], one_of_many

    @functools.cached_property
    def _session(self) -> Any:
        onnxruntime = import_extra("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, not logged
        if self._one_of_many:  # or each would keep a pool of threads and of memory
            options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        proto, arrays = self.model.proto()
        embed(proto, arrays)
        try:
            return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no base
            raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error

    def __call__(self, *inputs: Any) -> list[Any]:
        model, session = self.model, self._session
        given = dict(zip(model.inputs, inputs, strict=True)) | model.fed
        try:
            feeds = {name: _feed(value) for name, value in given.items()}
            *results, passed = _run_interruptibly(session, feeds) if self._has_loop else session.run(None, feeds)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error
        if not passed:
            raise BackendError("these inputs are outside what the model's translation to ONNX can compute")
        return list(map(_from_port, results, self._types))


def _run_interruptibly(session: Any, feeds: dict[str, Any]) -> Any:
    """Python sees Ctrl-C only between its own statements, so a run that may be endless goes to another thread."""
    options = import_extra("onnxruntime").RunOptions()
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(session.run, None, feeds, options).result()
        finally:
            options.terminate = True


def _feed(value: Any) -> Any:
    array = to_port(value)
    if array.dtype.kind != "V":
        return array
    wrap = import_extra("onnxruntime").OrtValue.ortvalue_from_numpy_with_onnx_type  # for bfloat16, without a copy
    return wrap(array.view(np.uint16), element_type(array.dtype))


def _from_port(array: Any, wanted: Type) -> Any:
    if not isinstance(wanted, TensorType):
        return array.item()
    if wanted.dtype.kind == "c":
        return np.ascontiguousarray(array).view(wanted.dtype)[..., 0]
    return array.astype(wanted.dtype, copy=False)


def _alone(step: Step) -> Program:
    """A program of one step, whose inputs are the step's distinct variables."""
    program = Program()
    program.inputs = list({id(var): var for var in step.inputs()}.values())
    program.steps, program.outputs = [step], list(step.outputs)
    return program


def _paired(templates: Sequence[Any], values: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """The id of each variable among a step's arguments, with the value that a call gives for it."""
    for template, value in zip(templates, values, strict=True):
        if type(template) is tuple:
            yield from _paired(template, value)
        elif isinstance(template, Var):
            yield id(template), value


class OnnxBackend(Backend):
    def _lacks(self, step: Step) -> str | None:
        return next(iter(Session(_alone(step)).model.lacking), None)

    def _compile(self, program: Program) -> Executor:
        import_extra("onnxruntime")
        lacking: list[str] = []

        def as_session(part: Program) -> Executor:
            session = Session(part, one_of_many=part is not program)
            lacking.extend(session.model.lacking)
            return WholeExecutor(part, self, session, get_backend("numpy"))

        if any(map(needs_python, program.steps)):
            segments = Executor(in_segments(program, as_session), self)
            executor: Executor = WholeExecutor(program, self, lambda *inputs: segments(inputs), get_backend("numpy"))
        else:
            executor = as_session(program)
        if lacking:
            raise self._missing(lacking)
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


add_backend(OnnxBackend("onnxruntime"))
