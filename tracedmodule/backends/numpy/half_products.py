"""A pass for models in half precision: a large matrix is then widened a block at a time, and not whole in each call."""

from __future__ import annotations

from typing import Any

from tracedmodule.backends.program import Program, Step, Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32, is_half
from tracedmodule.ops.table import Op

_LARGE = 2**16  # elements


def with_half_products_in_blocks(program: Program) -> Program:
    program = program.map_subgraphs(lambda _, subgraph: with_half_products_in_blocks(subgraph))
    return program.with_steps([_in_blocks(step) if _is_large_half_product(step) else [step] for step in program.steps])


def _is_large_half_product(step: Step) -> bool:
    if step.op is not F.linear and step.op is not F.matmul:
        return False
    matrix = step.args[1].type
    return is_half(matrix.dtype) and matrix.rank == 2 and (matrix.shape[0] or 0) * (matrix.shape[1] or 0) > _LARGE


def _in_blocks(product: Step) -> list[Step]:
    steps: list[Step] = []

    def add(op: Op, *given: Any) -> Var:
        args = op.bind(given, {})
        steps.append(product.replace(op=op, args=args, outputs=(new_var(op.infer(args)[0]),)))
        return steps[-1].outputs[0]

    x, weight, bias = (
        product.args if product.op is F.linear else (product.args[0], add(F.transpose, product.args[1]), None)
    )
    wide_bias = None if bias is None else add(F.astype, bias, FLOAT32)
    wide = add(F.quantized_linear, add(F.astype, x, FLOAT32), weight, None, None, wide_bias)
    return [*steps, product.replace(op=F.astype, args=(wide, x.type.dtype))]
