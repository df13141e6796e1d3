"""Cuts a program at the steps that Python must run, so that each stretch between them can be one session."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracedmodule.backends.passes.liveness import last_uses
from tracedmodule.backends.program import Program, Step, UserCall

Compile = Callable[[Program], Callable[[Sequence[Any]], Sequence[Any]]]


def needs_python(step: Step) -> bool:
    """Whether the step, or one inside it, is a user's code or draws from the module's generator."""
    if isinstance(step.op, UserCall) or step.op.random:
        return True
    return any(needs_python(inner) for subgraph in step.subgraphs() for inner in subgraph.steps)


def _as_one_step(steps: list[Step], end: int, last_use: Mapping[int, int], compile: Compile) -> Step:
    made = {id(var): var for step in steps for var in step.outputs}
    read = {id(var): var for step in steps for var in step.inputs() if id(var) not in made}
    segment = Program()
    segment.steps = steps
    segment.inputs = [var for var in read.values() if var.constant is None]
    segment.constants = [var for var in read.values() if var.constant is not None]
    segment.outputs = [var for key, var in made.items() if last_use.get(key, -1) >= end]
    run = compile(segment)
    return Step(UserCall("", lambda *inputs: run(inputs)), tuple(segment.inputs), tuple(segment.outputs), None, "")


def in_segments(program: Program, compile: Compile) -> Program:
    """A copy in which one step, which calls what `compile` gave for them, stands for each stretch of other steps."""
    last_use = last_uses(program)
    groups: list[list[Step]] = []
    for in_python, found in itertools.groupby(program.steps, needs_python):
        steps = list(found)
        if in_python:
            groups += [[step] for step in steps]
        else:
            groups.append([_as_one_step(steps, len(groups) + len(steps), last_use, compile)])
            groups += [[] for _ in steps[1:]]
    return program.with_steps(groups).map_subgraphs(lambda _, subgraph: in_segments(subgraph, compile))
