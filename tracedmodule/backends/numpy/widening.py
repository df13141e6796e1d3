"""Lets a sum read float32 where the program first casts it to float64, which saves a copy of twice its size."""

from __future__ import annotations

import itertools

import numpy as np

from tracedmodule.backends.numpy.long_sums import AFTER_WIDENING
from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.backends.registry import Kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType


def _is_narrow(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.rank > 0 and var.type.dtype in (np.float16, np.float32)


def _is_sum(step: Step) -> bool:
    return isinstance(step.op, Op) and step.op.name in AFTER_WIDENING


def without_widening(program: Program) -> Program:
    """The program, with sums whose results are wider than their operands. Only `widening_kernel` can run those."""
    program = program.map_subgraphs(lambda _, subgraph: without_widening(subgraph))
    casts = (step for step in program.steps if step.op is F.astype and step.argument("dtype") == FLOAT64)
    narrow = {id(step.outputs[0]): step.args[0] for step in casts if _is_narrow(step.args[0])}
    if not narrow:
        return program
    steps = [
        step.replace(args=(narrow[id(step.args[0])], *step.args[1:]))
        if _is_sum(step) and id(step.args[0]) in narrow
        else step
        for step in program.steps
    ]
    unused = narrow.keys() - map(id, itertools.chain(program.outputs, *(step.inputs() for step in steps)))
    return program.with_steps(
        [[] if step.op is F.astype and id(step.outputs[0]) in unused else [step] for step in steps]
    )


def widening_kernel(step: Step) -> Kernel | None:
    """The kernel for a step that `without_widening` has changed."""
    is_changed = _is_sum(step) and _is_narrow(step.args[0]) and any(map(_is_double, step.outputs))
    return AFTER_WIDENING[step.op.name] if is_changed else None


def _is_double(var: Var) -> bool:
    return isinstance(var.type, TensorType) and var.type.dtype == FLOAT64
