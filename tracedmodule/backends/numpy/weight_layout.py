"""A pass that copies a loop's small matrices, once per run of it, into the order that BLAS multiplies fastest.

With a few rows on the left, as in a recurrent cell, BLAS otherwise repacks the matrix in every pass.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from tracedmodule.backends.program import Program, Step, UserCall, Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType

Order = Literal["C", "F"]

# The parameters that our kernels put on the right of a product, and their best order: "F" if they transpose them.
_BEST_ORDER: dict[Op | UserCall, dict[str, Order]] = {
    F.matmul: {"y": "C"},
    F.linear: {"weight": "F"},
    **{op: {"w_ih": "F", "w_hh": "F"} for op in (F.rnn, F.gru, F.lstm)},
}
_LARGEST, _BUDGET = 2**18, 2**22  # elements of one matrix, and of all in one loop


def lay_out_weights(program: Program) -> Program:
    return program.map_subgraphs(_laid_out)


def _laid_out(loop: Step, body: Program) -> Program:
    body = lay_out_weights(body)
    if loop.op not in LOOPS:
        return body
    captured = body.inputs[len(body.inputs) - len(loop.argument("captured")) :]
    hoisted = [var for step in body.steps[: body.hoisted] for var in step.outputs]
    fixed = set(map(id, (*captured, *body.constants, *hoisted)))
    copies: dict[tuple[int, Order], Step] = {}
    budget = _BUDGET

    def rebound(step: Step) -> Step:
        nonlocal budget
        args = list(step.args)
        for name, order in _BEST_ORDER.get(step.op, {}).items():
            matrix = step.argument(name)
            key = id(matrix), order
            if key not in copies and id(matrix) in fixed and 0 < _elements(matrix) <= min(_LARGEST, budget):
                budget -= _elements(matrix)
                copies[key] = _copying(matrix, order, step)
            if key in copies:
                args[step.op.names.index(name)] = copies[key].outputs[0]  # type: ignore[union-attr]
        return step.replace(args=tuple(args))

    repeated = [[rebound(step)] for step in body.steps[body.hoisted :]]
    return body.with_steps([*([step] for step in body.steps[: body.hoisted]), *repeated], hoisted=list(copies.values()))


def _elements(var: Var) -> int:
    """Of a matrix whose sizes are static, and otherwise 0."""
    assert isinstance(var.type, TensorType)
    rows, columns = var.type.shape if var.type.rank == 2 else (0, 0)
    return (rows or 0) * (columns or 0)


def _copying(matrix: Var, order: Order, user: Step) -> Step:
    call = UserCall("", lambda array: (np.asarray(array, order=order),))
    return Step(call, (matrix,), (new_var(matrix.type),), user.expr, user.path)
