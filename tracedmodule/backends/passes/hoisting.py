"""Moves the steps of a loop that give the same in every pass to the front, where they run once."""

from __future__ import annotations

from tracedmodule.backends.program import Program, Step
from tracedmodule.ops import scalars
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.table import Op


def hoist(program: Program) -> Program:
    """The program with `hoisted` set in the subgraphs of every loop. A loop that makes no pass does not run them."""
    return program.map_subgraphs(_hoist_in)


def _hoist_in(step: Step, subgraph: Program) -> Program:
    subgraph = hoist(subgraph)
    if step.op not in LOOPS:
        return subgraph
    first_row, first_captured = len(step.argument("carried")), len(subgraph.inputs) - len(step.argument("captured"))
    fixed = set(map(id, (*subgraph.inputs[first_captured:], *subgraph.constants)))
    rows = set(map(id, subgraph.inputs[first_row:first_captured]))  # of a scan: their sizes are fixed
    front: list[Step] = []
    rest: list[list[Step]] = []
    for inner in subgraph.steps:
        reads_fixed = all(id(var) in fixed for var in inner.inputs())
        measures_row = inner.op is scalars.size and id(inner.args[0]) in rows
        if isinstance(inner.op, Op) and inner.op.is_repeatable and (reads_fixed or measures_row):
            fixed.update(map(id, inner.outputs))
            front.append(inner)
            rest.append([])
        else:
            rest.append([inner])
    return subgraph.with_steps(rest, hoisted=front)
