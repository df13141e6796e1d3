"""Replaces each op that a backend has no kernel for by its declared decomposition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracedmodule.backends.program import ModuleCall, Program, Step, Var, new_var
from tracedmodule.ops import dispatch
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import type_of


def decompose(program: Program, has_kernel: Callable[[Op], bool]) -> Program:
    """The program, subgraphs included, in ops that have a kernel or no decomposition."""
    ops = {step.op for step in program.all_steps()}
    if all(not isinstance(op, Op) or not op.decompose or has_kernel(op) for op in ops):
        return program
    return _Decomposer(has_kernel).run(program)


class _Decomposer(dispatch.Interpreter):
    def __init__(self, has_kernel: Callable[[Op], bool]) -> None:
        self._has_kernel = has_kernel
        self._renamed: dict[int, Var] = {}  # by the id of a decomposed step's output
        self._constants: list[Var] = []

    def run(self, program: Program) -> Program:
        with dispatch.interpreting(self):
            result = program.with_steps([self._replacement(step) for step in program.steps])
        result.constants = [*program.constants, *self._constants]
        result.outputs = list(self._rename(tuple(program.outputs)))
        result.calls = [self._renamed_call(call) for call in result.calls]
        return result

    def _replacement(self, step: Step) -> list[Step]:
        op, args = step.op, self._rename(step.args)
        if not isinstance(op, Op) or not op.decompose or self._has_kernel(op):
            subgraphs = [decompose(subgraph, self._has_kernel) for subgraph in step.subgraphs()]
            return [step.replace(args=args).with_subgraphs(subgraphs)]
        self._original, self._steps = step, list[Step]()
        results = map(self._variable, op.unpack(self.apply(op, args)))
        self._renamed.update(zip(map(id, step.outputs), results, strict=True))
        return self._steps

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.decompose and not self._has_kernel(op):
            return op.decompose(*args)
        outputs = tuple(map(new_var, op.infer(args)))
        args = op.map_values(op.with_tensor_operands(args), self._variable)
        self._steps.append(self._original.replace(op=op, args=args, outputs=outputs))
        return op.pack(list(outputs))

    def _variable(self, value: Any) -> Var:
        if isinstance(value, Var):
            return value
        array = as_tensor(value)
        self._constants.append(new_var(type_of(array), constant=array))
        return self._constants[-1]

    def _rename(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._rename, value))
        return self._renamed.get(id(value), value)

    def _renamed_call(self, call: ModuleCall) -> ModuleCall:
        return call.replace(inputs=self._rename(call.inputs), outputs=self._rename(call.outputs))
