"""A program as one session of ONNX Runtime, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx

from tracedmodule.backends.onnx.graph import element_type
from tracedmodule.backends.onnx.model import Model, embed, to_port
from tracedmodule.backends.program import Program
from tracedmodule.errors import BackendError
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import TensorType, Type
from tracedmodule.utils.extras import import_extra
from tracedmodule.utils.threads import cpu_count, usable_cores

_SMALL = 1024  # bytes; shapes and axes stay in the model, where ONNX's shape inference can read them


class Session:
    """Runs a program, and gives arrays that are the caller's own.

    It reads the weights afresh on each call, so they stay shared with every other backend. A `frozen` one copies them
    when it is opened, which lets ONNX Runtime fold and repack them.
    """

    def __init__(self, program: Program, *, one_of_many: bool = False, frozen: bool = False) -> None:
        inputs, outputs = ["input"] * len(program.inputs), ["output"] * len(program.outputs)
        self.model = Model(program, inputs, outputs, running=True, frozen=frozen)
        self._has_loop = any(step.op in LOOPS for step in program.all_steps())
        self._types, self._one_of_many = [var.type for var in program.outputs], one_of_many
        self._session: Any = None

    def open(self) -> Any:
        self._session = self._session or self._new_session()
        return self._session

    def _new_session(self) -> Any:
        onnxruntime = import_extra("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, not logged
        if self._one_of_many:  # or each would keep a pool of threads and of memory
            options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        elif usable_cores() < cpu_count():
            options.intra_op_num_threads = usable_cores()
        proto, arrays = self.model.proto()
        embed(proto, {name: array for name, array in arrays.items() if array.nbytes <= _SMALL})
        large = _lend(proto, {name: array for name, array in arrays.items() if array.nbytes > _SMALL})
        options.add_external_initializers(list(large), list(large.values()))
        try:
            return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no base
            raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error

    def __call__(self, *inputs: Any) -> list[Any]:
        model, session = self.model, self.open()
        given = dict(zip(model.inputs, inputs, strict=True)) | model.fed
        try:
            feeds = {name: _feed(value) for name, value in given.items()}
            *results, passed = _run_interruptibly(session, feeds) if self._has_loop else session.run(None, feeds)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error
        if not passed:
            raise BackendError("these inputs are outside what the model's translation to ONNX can compute")
        return list(map(_from_port, results, self._types))


def _lend(proto: onnx.ModelProto, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Mark these initializers as external, and give their values. That spares two copies, and the limit of 2 GB."""
    for initializer in proto.graph.initializer:
        if initializer.name in arrays:
            initializer.data_location = onnx.TensorProto.EXTERNAL
            initializer.external_data.add(key="location", value="memory")
    return {name: _ort_value(array) for name, array in arrays.items()}


def _run_interruptibly(session: Any, feeds: dict[str, Any]) -> Any:
    """Python sees Ctrl-C only between its own statements, so a run that may be endless goes to another thread."""
    options = import_extra("onnxruntime").RunOptions()
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(session.run, None, feeds, options).result()
        finally:
            options.terminate = True


def _ort_value(array: Array) -> Any:
    """A view of an array in C order."""
    wrap = import_extra("onnxruntime").OrtValue.ortvalue_from_numpy_with_onnx_type
    return wrap(array.view(np.uint16) if array.dtype.kind == "V" else array, element_type(array.dtype))


def _feed(value: Any) -> Any:
    array = to_port(value)
    return _ort_value(array) if array.dtype.kind == "V" else array  # it does not know bfloat16 as an array's dtype


def _from_port(array: Any, wanted: Type) -> Any:
    if not isinstance(wanted, TensorType):
        return array.item()
    if wanted.dtype.kind == "c":
        return np.ascontiguousarray(array).view(wanted.dtype)[..., 0]
    return array.astype(wanted.dtype, copy=False)
