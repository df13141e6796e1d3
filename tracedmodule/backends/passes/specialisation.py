"""Does a program's arithmetic on sizes, and checks the guards on them, once for all inputs of the same shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.backends.program import Fused, Program, Step, Var, new_var
from tracedmodule.errors import OpError
from tracedmodule.ops import scalars
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType


def specialise(program: Program, shapes: Sequence[tuple[int, ...] | None]) -> Program:
    """The program for inputs of these shapes; a scalar has None. Its other steps are the same, and so are its bits.

    What depends on a tensor's values, on a scalar input or on a subgraph is still computed in each call.
    """
    known = _Known()
    for var, shape in zip(program.inputs, shapes, strict=True):
        if isinstance(var.type, TensorType) and shape is not None:
            known.tensors[id(var)] = new_var(var.type.with_shape(shape))
    steps = [known.visit(step) for step in program.steps]
    needed, groups = set(map(id, program.outputs)), list[list[Step]]()
    for step in reversed(steps):
        if known.is_settled(step) and not any(id(var) in needed for var in step.outputs):
            groups.append([])
        else:
            needed.update(map(id, step.inputs()))
            groups.append([step])
    return program.with_steps(groups[::-1])


class _Known:
    """By the id of each variable: a scalar's value, or a symbolic tensor with the sizes that its op's rule gives."""

    def __init__(self) -> None:
        self.numbers: dict[int, Any] = {}
        self.tensors: dict[int, Var] = {}

    def is_settled(self, step: Step) -> bool:
        if step.op is scalars.guard:
            return not isinstance(step.args[0], Var) and bool(step.args[0])
        return step.op in (scalars.size, scalars.size_math) and id(step.outputs[0]) in self.numbers

    def visit(self, step: Step) -> Step:
        """Learn of the step's results. Gives the step with numbers in the place of the known scalars."""
        op = step.op
        if isinstance(op, Fused):
            for inner in op.steps:
                self.visit(inner)
        if not isinstance(op, Op) or op.has_subgraphs:
            return step
        args = op.map_values(step.args, lambda var: self.numbers.get(id(var), var))
        try:
            self._learn(op, op.map_values(args, lambda var: self.tensors.get(id(var), var)), step.outputs)
        except (OpError, ArithmeticError, ValueError):  # the step will say so, if a call gets that far
            return step
        return step.replace(args=args)

    def _learn(self, op: Op, args: tuple[Any, ...], outputs: Sequence[Var]) -> None:
        if op is scalars.size:
            x, axis = args
            if (size := x.type.shape[axis]) is not None:
                self.numbers[id(outputs[0])] = size
        elif op is scalars.size_math:
            if not op.has_symbolic(args):
                self.numbers[id(outputs[0])] = scalars.SIZE_FUNCTIONS[args[0]][0](*args[1])
        else:
            for var, found in zip(outputs, op.infer(args), strict=True):
                if isinstance(var.type, TensorType) and isinstance(found, TensorType):
                    self.tensors[id(var)] = new_var(var.type.with_shape(found.shape))
