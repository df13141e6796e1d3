"""Finds where a loop concatenates onto a carried value, so that the kernel can leave room for the later passes.

The loop may be one of the program's, or the caller's own, as in a generation that carries a key-value cache.
"""

from __future__ import annotations

from tracedmodule.backends.program import Program, Step, Var
from tracedmodule.ops import indexing, layout
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.table import Op

# For the number of each input that a value is made from: the concatenations on the way, each with that operand.
_Origins = dict[int, dict[Step, Var]]


def mark_growth(program: Program) -> Program:
    """The program in which each such `concatenate` has the growing operand in `reuses`."""
    growing: dict[Step, Var] = {}
    if program.carries or any(step.op in LOOPS for step in program.all_steps()):
        results = _follow(program, growing)
        for origins in results if program.carries else ():
            for way in reversed(origins.values()):  # the first input is the likeliest to be the long one
                growing |= way
    return _marked(program, growing) if growing else program


def _marked(program: Program, growing: dict[Step, Var]) -> Program:
    steps = [[step.replace(reuses=(growing[step],)) if step in growing else step] for step in program.steps]
    return program.with_steps(steps).map_subgraphs(lambda _, subgraph: _marked(subgraph, growing))


def _follow(program: Program, growing: dict[Step, Var]) -> list[_Origins]:
    """The origins of each output. Adds to `growing` the ways that lead from a carried value back to itself."""
    origins: dict[int, _Origins] = {id(var): {number: {}} for number, var in enumerate(program.inputs)}

    def extend(result: Var, operand: object, way: dict[Step, Var]) -> None:
        for number, earlier in origins.get(id(operand), {}).items():
            origins.setdefault(id(result), {}).setdefault(number, {}).update(earlier | way)

    for step in program.steps:
        if step.op is layout.concatenate:
            for operand in step.args[0]:
                extend(step.outputs[0], operand, {step: operand})
        elif step.op is indexing.slice_ or (isinstance(step.op, Op) and step.op.updates):
            extend(step.outputs[0], step.args[0], {})
        elif step.op in LOOPS:
            *_, results = [_follow(subgraph, growing) for subgraph in step.subgraphs()]
            for number, operand in enumerate(step.argument("carried")):
                growing |= results[number].get(number, {})
                extend(step.outputs[number], operand, {})
        else:
            for side in step.subgraphs():
                for result, found in zip(step.outputs, _follow(side, growing), strict=True):
                    for number, way in found.items():
                        extend(result, step.operands()[number], way)
    return [origins.get(id(var), {}) for var in program.outputs]
