"""How long each value of a program is needed."""

from __future__ import annotations

from tracedmodule.backends.program import Program


def last_uses(program: Program) -> dict[int, int]:
    """By the id of each variable, the index of the last step that needs it.

    That is past the end for an output, and for a value that a loop computes once and reads in every pass.
    """
    last: dict[int, int] = {}
    for index, step in enumerate(program.steps):
        for var in step.inputs():
            last[id(var)] = index
        for var in step.outputs:
            last[id(var)] = index
    lasting = [var for step in program.steps[: program.hoisted] for var in step.outputs]
    lasting = [var for var in lasting if last[id(var)] >= program.hoisted]
    return last | dict.fromkeys(map(id, (*lasting, *program.outputs)), len(program.steps))
