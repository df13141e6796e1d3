"""The graphs of one method as one program, which chooses among them as a call of the traced module does."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from tracedmodule.backends.program import Program, Step, Var, new_var
from tracedmodule.errors import BackendError
from tracedmodule.export.onnx_ports import Variant
from tracedmodule.ops import catalog as F
from tracedmodule.ops import control_flow, dispatch, scalars, types
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import Type
from tracedmodule.runtime.lowering import Lowering


def _has_rival(variants: Sequence[Variant]) -> bool:
    """Whether only its guards tell the first variant from a later one."""
    return any(later.flags == variants[0].flags for later in variants[1:])


def unchecked_guards(variants: Sequence[Variant]) -> list[Step]:
    """The guards that take no part in the choice."""
    tested = [variant.program.steps for number, variant in enumerate(variants) if _has_rival(variants[number:])]
    tested_ids = {id(step) for steps in tested for step in steps}
    steps = (step for variant in variants for step in variant.program.all_steps())
    return [step for step in steps if step.op is scalars.guard and id(step) not in tested_ids]


def joined(variants: Sequence[Variant], inputs: Sequence[Type]) -> Program:
    """A program that runs the first variant whose flags and guards fit, or else the last one."""
    first = variants[0]
    if len(variants) == 1:
        return first.program
    lowering = _started(inputs)
    program = lowering.program
    with dispatch.interpreting(lowering):
        fits = F.item(np.asarray(True))
        for flag, expected in zip(program.inputs[len(inputs) - len(first.flags) :], first.flags, strict=True):
            fits = scalars.size_math("and", (fits, flag if expected else scalars.size_math("not", (flag,))))
    for step in first.program.steps if _has_rival(variants) else ():
        if step.op is scalars.guard:  # one after another, since a later one may need an earlier one to hold
            (fits,) = _add_cond(program, fits, _condition_of(first.program, step), _false(inputs))
    program.outputs = _add_cond(program, fits, first.program, joined(variants[1:], inputs))
    return program


def _started(inputs: Sequence[Type]) -> Lowering:
    lowering = Lowering({})
    lowering.program.inputs = list(map(new_var, inputs))
    return lowering


def _false(inputs: Sequence[Type]) -> Program:
    lowering = _started(inputs)
    with dispatch.interpreting(lowering):
        lowering.program.outputs = [F.item(np.asarray(False))]
    return lowering.program


def _add_cond(program: Program, condition: Var, if_true: Program, if_false: Program) -> list[Var]:
    pairs = zip(if_true.outputs, if_false.outputs, strict=True)
    outputs = [new_var(types.widened(one.type, other.type)) for one, other in pairs]
    args = (condition, if_true, if_false, tuple(program.inputs))
    program.steps.append(Step(control_flow.cond, args, tuple(outputs), None, ""))
    return outputs


def _condition_of(program: Program, guard: Step) -> Program:
    """The part of a program that computes a guard's condition."""
    part = copy.copy(program)
    part.outputs, part.steps, part.calls = [guard.args[0]], [], []
    needed = {id(guard.args[0])}
    for step in reversed(program.steps):
        if needed.intersection(map(id, step.outputs)):
            needed.update(map(id, step.inputs()))
            part.steps.append(step)
    part.steps.reverse()
    if any(isinstance(step.op, Op) and step.op.random for step in part.all_steps()):
        raise BackendError(f"ONNX cannot choose among a method's graphs by a random draw: {guard.args[1]}")
    return part
