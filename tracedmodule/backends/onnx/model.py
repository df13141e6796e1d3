"""A whole program as an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

import tracedmodule
from tracedmodule.backends.onnx.control_flow import TRANSLATIONS, Subgraph
from tracedmodule.backends.onnx.dtype_emulation import Inexpressible
from tracedmodule.backends.onnx.graph import (
    Graph,
    Value,
    all_checks,
    describe,
    element_type,
    names_read,
    tensor,
    tensor_type,
)
from tracedmodule.backends.onnx.known_sizes import KnownSizes
from tracedmodule.backends.onnx.small_weights import DOMAIN, SmallWeights
from tracedmodule.backends.onnx.translation import Pair, as_variable, is_complex, translate, typed
from tracedmodule.backends.onnx.transposed_weights import fold_transposes
from tracedmodule.backends.program import Program, Step, Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import FLOAT32, Array
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType, Type

OPSET, IR_VERSION = 21, 10
Sizes = Sequence[int | str | None]


class Model:
    """The translation of a program. What ONNX cannot express is in `lacking`, and then nothing else is of use.

    A model for `running` here gives one more output: whether every guard and check held. One that is not `frozen` has
    no initializers for its weights. It takes the arrays in `fed` after its inputs, so that it holds no copy of them.
    """

    def __init__(
        self,
        program: Program,
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        running: bool = False,
        frozen: bool = True,
    ) -> None:
        self.running, self.frozen = running, frozen
        self._is_decoding = program.carries
        self.lacking: list[str] = []
        self.fed: dict[str, Array] = {}
        self._graph = graph = Graph(translate)
        graph.known_sizes = KnownSizes() if running else None
        names = [graph.claim(name) for name in (*inputs, *outputs, *["passed"] * running)]
        self.inputs, self.outputs = names[: len(inputs)], names[len(inputs) :]
        self._ports = {name: port_type(var.type) for name, var in zip(self.inputs, program.inputs, strict=True)}
        with dispatch.interpreting(graph):
            # The main graph holds each array once, for every subgraph.
            constants = {id(var.constant): var for each in program.all_programs() for var in each.constants}
            self._constants = {key: self._constant(var) for key, var in constants.items()}
            given = [self._entering(name, var.type) for name, var in zip(self.inputs, program.inputs, strict=True)]
            results = [self._leaving(value) for value in self._run(program, given)]
            if running:
                results = [*map(_for_python, results), all_checks()]
        self._results = dict(zip(self.outputs, results, strict=True))

    def proto(self, sizes: Mapping[str, Sizes] | None = None) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The model, whose initializers have no data yet, and their arrays. `sizes` has shapes by port."""
        ports = []
        for name, found in self._ports.items():
            given = (sizes or {}).get(name, ())
            ports.append(describe(name, found, [*given, *found.shape[len(given) :]]))  # a complex one has an axis more
        graph = self._graph.finish("main", ports, self._results)
        for output in graph.output:
            for axis, size in zip(output.type.tensor_type.shape.dim, (sizes or {}).get(output.name, ()), strict=False):
                if size is not None and not axis.HasField("dim_value"):
                    setattr(axis, "dim_value" if isinstance(size, int) else "dim_param", size)
        used = set(names_read(graph.node))
        arrays = {name: array for name, array in self._graph.initializers.items() if name in used}
        if not self.running:  # ONNX Runtime folds them itself, with one copy fewer
            fold_transposes(graph, arrays)
        for name, array in arrays.items():
            graph.initializer.add(name=name, data_type=element_type(array.dtype), dims=array.shape)
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET), *[helper.make_opsetid(DOMAIN, 1)] * self.running],
            producer_name="tracedmodule",
            producer_version=tracedmodule.__version__,
        )
        return model, arrays

    def _entering(self, name: str, found: Type) -> Value:
        value: Value = new_var(port_type(found), name)
        return typed(Pair(value[..., 0], value[..., 1]) if is_complex(found) else value, found)

    def _leaving(self, value: Value) -> Value:
        return typed(F.stack(value.parts, -1) if isinstance(value, Pair) else value, port_type(value.type))

    def _constant(self, var: Var) -> Value:
        array = var.constant
        assert array is not None
        if not var.name and array.ndim == 0:
            return as_variable(array)
        if self.frozen:
            return self._entering(self._graph.initializer(to_port(array), var.name or "constant"), var.type)
        # ONNX Runtime would copy, on every call, a weight whose axes lie in memory in another order.
        order = [] if array.flags.c_contiguous else np.argsort([-stride for stride in array.strides]).tolist()
        name = self._graph.claim(var.name)
        self.fed[name] = stored = array.transpose(order) if order else array
        held = tensor_type(var.type).with_shape(stored.shape)
        self._ports[name] = port_type(held)
        value = self._entering(name, held)
        return F.transpose(value, np.argsort(order).tolist()) if order else value

    def _run(self, program: Program, inputs: Sequence[Value]) -> list[Value]:
        values = {id(var): typed(value, var.type) for var, value in zip(program.inputs, inputs, strict=True)}
        values |= {id(var): self._constants[id(var.constant)] for var in program.constants}

        def substituted(arg: Any) -> Any:
            if type(arg) is tuple:
                return tuple(map(substituted, arg))
            return values[id(arg)] if isinstance(arg, Var) else arg

        graph: Any = dispatch.current()
        known = graph.known_sizes if graph is self._graph else None
        if known:
            for var in program.inputs:
                known.note(var, values[id(var)])
        small = SmallWeights(program, is_decoding=self._is_decoding) if self.running and self.frozen else None
        for step in program.steps:
            graph.place = f"/{step.path}" if step.path else ""
            try:
                results = self._step(step, substituted(step.args), small)
            except Inexpressible:
                self.lacking.append(_described(step))
                results = [self._entering(graph.claim("missing"), var.type) for var in step.outputs]
            types = known.result_types(step) if known else [var.type for var in step.outputs]
            for var, value, found in zip(step.outputs, results, types, strict=True):
                values[id(var)] = typed(value, found)
                if known:
                    known.note(var, values[id(var)])
        return [values[id(var)] for var in program.outputs]

    def _step(self, step: Step, args: tuple[Any, ...], small: SmallWeights | None) -> Sequence[Value]:
        if not isinstance(step.op, Op):
            raise Inexpressible
        if small and (product := small.product(step, args)) is not None:
            return [product]
        if not step.op.has_subgraphs:
            return step.op.unpack(translate(step.op, args))
        given = [self._argument(arg) for arg in args]
        results = TRANSLATIONS[step.op](*given, checked=self.running)
        return [self._entering(value.name, var.type) for value, var in zip(results, step.outputs, strict=True)]

    def _argument(self, arg: Any) -> Any:
        """An argument of a branch or a loop, in terms of real tensors."""
        if type(arg) is tuple:
            return [self._leaving(value) if isinstance(value, Var) else tensor(value) for value in arg]
        if not isinstance(arg, Program):
            return arg

        def add(operands: Sequence[Value]) -> list[Value]:
            inputs = [self._entering(value.name, var.type) for value, var in zip(operands, arg.inputs, strict=True)]
            return [self._leaving(value) for value in self._run(arg, inputs)]

        return Subgraph(add, [port_type(var.type) for var in arg.outputs])


def port_type(found: Type) -> TensorType:
    """How a value passes in or out: a complex one has a last axis of 2."""
    held = tensor_type(found)
    return TensorType(dtypes.real_part(held.dtype), (*held.shape, 2)) if is_complex(held) else held


def to_port(value: Any) -> Array:
    """An array or a scalar as `port_type` has it, in C order. It is a view, where that can be."""
    array = np.asarray(value)
    array = np.asarray(array, dtypes.as_dtype(array.dtype), order="C")  # ONNX would ignore a foreign byte order
    return array[..., None].view(dtypes.real_part(array.dtype)) if array.dtype.kind == "c" else array


def _for_python(result: Value) -> Value:
    """ONNX Runtime cannot give a bfloat16 result as an array."""
    return tensor(result, FLOAT32) if dtypes.name_of(result.dtype) == "bfloat16" else result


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
