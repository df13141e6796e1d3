"""Joins neighbouring elementwise steps into one, which a backend can then run a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracedmodule.backends.passes.liveness import last_uses
from tracedmodule.backends.program import Program, Step
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.scalars import ON_SIZES, size
from tracedmodule.ops.types import TensorType

_LONGEST_CHAIN = 16  # steps; a chain keeps all its inputs alive
SMALL = 1 << 14  # elements; fewer gain nothing from being in a chain


def fuse(program: Program, is_link: Callable[[Step], bool], join: Callable[[Sequence[Step]], Step]) -> Program:
    """The program with `join(steps)` in the place of each run of links of which only the last one's tensor leaves.

    Steps on sizes do not end a run. A `size` of a link's result is among the `steps`, and the rest move out of the way.
    A loop's body stays as it is. Its tensors are mostly small, and each pass would pay to find that out.
    """
    program = program.map_subgraphs(lambda step, body: body if step.op in LOOPS else fuse(body, is_link, join))
    steps = program.steps
    links = [index for index, step in enumerate(steps) if is_link(step) and _may_be_large(_result(step))]
    if not links:
        return program
    last_use, groups = last_uses(program), [[step] for step in steps]

    def belongs(index: int, start: int, end: int) -> bool:
        """Whether the link at `index` can join the run that follows it."""
        is_next = all(steps[between].op in ON_SIZES for between in range(index + 1, start))
        is_read_only_here = index < last_use[id(steps[index].outputs[0])] <= end
        return is_next and is_read_only_here and _long_axes(steps[index]) == _long_axes(steps[end])

    while links:
        start = end = links.pop()
        for _ in range(_LONGEST_CHAIN - 1):
            if not (links and belongs(links[-1], start, end)):
                break
            start = links.pop()
        groups[start : end + 1] = [*([] for _ in range(start, end)), _joined(steps[start : end + 1], join)]
    return program.with_steps(groups)


def _joined(run: Sequence[Step], join: Callable[[Sequence[Step]], Step]) -> list[Step]:
    """Other tensors are measured first, as the chain may write over them. Guards can wait until after it."""
    made = {id(step.outputs[0]) for step in run if step.op not in ON_SIZES}
    before, inside, after = [], [], []
    for step in run:
        if step.op not in ON_SIZES or id(step.args[0]) in made:
            inside.append(step)
        elif step.op is size:
            before.append(step)
        else:
            after.append(step)
    return [*before, join(inside), *after]


def _result(step: Step) -> TensorType:
    found = step.outputs[0].type
    assert isinstance(found, TensorType)
    return found


def _long_axes(step: Step) -> list[bool]:
    return [size != 1 for size in _result(step).shape]


def _may_be_large(found: TensorType) -> bool:
    return None in found.shape or math.prod(filter(None, found.shape)) >= SMALL
