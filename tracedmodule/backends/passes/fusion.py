"""Joins neighbouring elementwise steps into one, which a backend can then run a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracedmodule.backends.passes.liveness import last_uses
from tracedmodule.backends.program import Program, Step
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.types import TensorType

_LONGEST_CHAIN = 16  # steps; a chain keeps all its inputs alive
SMALL = 1 << 14  # elements; fewer gain nothing from being in a chain


def fuse(program: Program, is_link: Callable[[Step], bool], join: Callable[[Sequence[Step]], Step]) -> Program:
    """The program with `join(steps)` in the place of each run of links of which only the last one's result leaves.

    A loop's body stays as it is. Its tensors are mostly small, and each pass would pay to find that out.
    """
    program = program.map_subgraphs(lambda step, body: body if step.op in LOOPS else fuse(body, is_link, join))
    steps = program.steps
    links = [is_link(step) and _may_be_large(_result(step)) for step in steps]
    if not any(links):
        return program
    last_use, groups = last_uses(program), [[step] for step in steps]

    def belongs(index: int, end: int) -> bool:
        if index < 0 or not links[index] or end - index >= _LONGEST_CHAIN:
            return False
        is_read_only_here = index < last_use[id(steps[index].outputs[0])] <= end
        return is_read_only_here and _long_axes(steps[index]) == _long_axes(steps[end])

    end = len(steps) - 1
    while end >= 0:
        start = end
        if links[end]:
            while belongs(start - 1, end):
                start -= 1
                groups[start] = []
            groups[end] = [join(steps[start : end + 1])]
        end = start - 1
    return program.with_steps(groups)


def _result(step: Step) -> TensorType:
    found = step.outputs[0].type
    assert isinstance(found, TensorType)
    return found


def _long_axes(step: Step) -> list[bool]:
    return [size != 1 for size in _result(step).shape]


def _may_be_large(found: TensorType) -> bool:
    return None in found.shape or math.prod(filter(None, found.shape)) >= SMALL
