"""A whole program as an ONNX model."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

import tracedmodule
from tracedmodule.backends.onnx.dtype_emulation import Inexpressible
from tracedmodule.backends.onnx.graph import (
    Graph,
    Value,
    all_checks,
    branch,
    describe,
    element_type,
    names_read,
    tensor,
    tensor_type,
)
from tracedmodule.backends.onnx.translation import Pair, as_variable, is_complex, translate, typed
from tracedmodule.backends.program import Program, Step, Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import BOOL, FLOAT32, Array
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType, Type

OPSET, IR_VERSION = 21, 10
Sizes = Sequence[int | str | None]


class Model:
    """The translation of a program. What ONNX cannot express is in `lacking`, and then nothing else is of use.

    A model for export stands alone. One for `running` here takes the arrays in `fed` after its inputs, so that it
    holds no copy of a weight, and gives one more output: whether every guard and check held.
    """

    def __init__(
        self, program: Program, inputs: Sequence[str], outputs: Sequence[str], *, running: bool = False
    ) -> None:
        self.running = running
        self.lacking: list[str] = []
        self.fed: dict[str, Array] = {}
        self._graph = graph = Graph(translate)
        names = [graph.claim(name) for name in (*inputs, *outputs, *["passed"] * running)]
        self.inputs, self.outputs = names[: len(inputs)], names[len(inputs) :]
        self._ports = {name: self.port_type(var.type) for name, var in zip(self.inputs, program.inputs, strict=True)}
        with dispatch.interpreting(graph):
            given = [self._entering(name, var.type) for name, var in zip(self.inputs, program.inputs, strict=True)]
            results = [self._leaving(value) for value in self._run(program, given)]
            results += [all_checks()] if running else []
        self._results = dict(zip(self.outputs, results, strict=True))

    def port_type(self, found: Type) -> TensorType:
        """How a value passes in or out: a complex one with a last axis of 2, and bfloat16 as Python's API allows."""
        held = tensor_type(found)
        if is_complex(held):
            return TensorType(dtypes.real_part(held.dtype), (*held.shape, 2))
        return held.with_dtype(FLOAT32) if self.running and dtypes.name_of(held.dtype) == "bfloat16" else held

    def to_port(self, value: Any) -> Array:
        """An array or a scalar, as `port_type` has it."""
        array = np.asarray(value)
        array = array.astype(dtypes.as_dtype(array.dtype), copy=False)  # ONNX would ignore a foreign byte order
        if array.dtype.kind == "c":
            return np.stack([array.real, array.imag], -1)
        return array.astype(FLOAT32) if self.running and array.dtype.kind == "V" else array

    def proto(self, sizes: Mapping[str, Sizes] | None = None) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The model, whose initializers have no data yet, and their arrays. `sizes` replaces the inputs' shapes."""
        ports = []
        for name, found in self._ports.items():
            given = (sizes or {}).get(name, ())
            ports.append(describe(name, found, [*given, *found.shape[len(given) :]]))  # a complex one has an axis more
        graph = self._graph.finish("main", ports, self._results)
        used = set(names_read(graph.node))
        arrays = {name: array for name, array in self._graph.initializers.items() if name in used}
        for name, array in arrays.items():
            graph.initializer.add(name=name, data_type=element_type(array.dtype), dims=array.shape)
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="tracedmodule",
            producer_version=tracedmodule.__version__,
        )
        return model, arrays

    def _entering(self, name: str, found: Type) -> Value:
        value: Value = new_var(self.port_type(found), name)
        return typed(Pair(value[..., 0], value[..., 1]) if is_complex(found) else value, found)

    def _leaving(self, value: Value) -> Value:
        return typed(F.stack(value.parts, -1) if isinstance(value, Pair) else value, self.port_type(value.type))

    def _constant(self, var: Var) -> Value:
        array = var.constant
        assert array is not None
        if not var.name and array.ndim == 0:
            return as_variable(array)
        if self.running:
            name = self._graph.claim(var.name)
            self.fed[name], self._ports[name] = array, self.port_type(var.type)
        else:
            name = self._graph.initializer(self.to_port(array), var.name or "constant")
        return self._entering(name, var.type)

    def _run(self, program: Program, inputs: Sequence[Value]) -> list[Value]:
        values = {id(var): typed(value, var.type) for var, value in zip(program.inputs, inputs, strict=True)}
        values |= {id(var): self._constant(var) for var in program.constants}

        def substituted(arg: Any) -> Any:
            if type(arg) is tuple:
                return tuple(map(substituted, arg))
            return values[id(arg)] if isinstance(arg, Var) else arg

        graph: Any = dispatch.current()
        for step in program.steps:
            graph.place = f"/{step.path}" if step.path else ""
            try:
                results = self._step(step, substituted(step.args))
            except Inexpressible:
                self.lacking.append(_described(step))
                results = [self._entering(graph.claim("missing"), var.type) for var in step.outputs]
            values |= {id(var): typed(value, var.type) for var, value in zip(step.outputs, results, strict=True)}
        return [values[id(var)] for var in program.outputs]

    def _step(self, step: Step, args: tuple[Any, ...]) -> Sequence[Value]:
        if not isinstance(step.op, Op):
            raise Inexpressible
        if step.op is not F.cond:
            return step.op.unpack(translate(step.op, args))
        condition, *sides, operands = args

        def side(program: Program) -> list[Value]:
            return [self._leaving(value) for value in self._run(program, operands)]

        results = branch(tensor(condition, BOOL), *(functools.partial(side, program) for program in sides))
        return [self._entering(value.name, var.type) for value, var in zip(results, step.outputs, strict=True)]


def _described(step: Step) -> str:
    if not isinstance(step.op, Op):
        return f"{step.op.name}, which is Python code"
    dtype = step.op.shared_dtype(step.args)
    return step.op.schema + ("" if dtype is None else f", on {dtypes.name_of(dtype)}")


def embed(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> None:
    """Put these arrays into the model's initializers of the same names."""
    for initializer in model.graph.initializer:
        if initializer.name in arrays:
            initializer.raw_data = arrays[initializer.name].tobytes()
