"""Runs `while_loop` and `scan` on the plans of their subgraphs. A pass costs little beyond its own steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracedmodule.backends.program import Step
from tracedmodule.ops import control_flow
from tracedmodule.ops.dtypes import DType

if TYPE_CHECKING:
    from tracedmodule.backends.plan import Plan

Values = Sequence[Any]


class Stack:
    """Collects what the passes of a scan give for one result, in one array that is allocated once."""

    def __init__(self, length: int) -> None:
        self.length, self.count = length, 0

    def append(self, value: Any) -> None:
        if not self.count:
            self.shape, self.rows = value.shape, np.empty((self.length, *value.shape), value.dtype)
        elif value.shape != self.shape:
            raise control_flow.uneven_results(self.shape, value.shape)
        self.rows[self.count] = value
        self.count += 1

    def finish(self) -> Any:
        return self.rows

    @staticmethod
    def zeros(shape: Sequence[int], dtype: DType) -> Any:
        return np.zeros(shape, dtype)


def executor(step: Step) -> Callable[..., Values]:
    """The loop as a function of its arguments, with a plan for each subgraph."""
    given_away = set(map(id, step.reuses))
    still_needed = {i for i in step.subgraphs()[-1].owned if id(step.argument("carried")[i]) not in given_away}

    def while_loop(test: Plan, body: Plan, carried: Values, captured: Values) -> Values:
        carried = _with_copies(carried, still_needed)
        holds, advance = test.repeater(captured), body.repeater(captured)
        while holds(carried)[0]:
            carried = advance(carried)
        return carried

    def scan(body: Plan, carried: Values, xs: Values, captured: Values) -> Values:
        carried, count = _with_copies(carried, still_needed), len(carried)
        length = control_flow.scan_length([x.shape[0] for x in xs])
        if not length:
            return (*carried, *_empty_stacks(body, carried, xs, captured))
        advance = body.repeater(captured)
        stacks = [(place, body.stack(length)) for place in range(count, len(step.outputs))]
        for row in zip(*xs, strict=True):
            results = advance((*carried, *row))
            carried = results[:count]
            for place, stack in stacks:
                stack.append(results[place])
        return (*carried, *(stack.finish() for _, stack in stacks))

    return scan if step.op is control_flow.scan else while_loop


def _with_copies(values: Values, places: Collection[int]) -> list[Any]:
    return [np.array(value) if place in places else value for place, value in enumerate(values)]


def _empty_stacks(body: Plan, carried: Values, xs: Values, captured: Values) -> list[Any]:
    """What a scan stacks in no passes. Where the types leave a size open, one pass on zeros finds it."""
    program, zeros, count = body.program, body.stack.zeros, len(carried)
    stacked = [var.type for var in program.outputs[count:]]
    shapes = [found.shape for found in stacked]
    if any(None in shape for shape in shapes):
        row = [zeros(x.shape[1:], var.type.dtype) for x, var in zip(xs, program.inputs[count:], strict=False)]
        results = body.repeater(captured)((*_with_copies(carried, program.owned), *row))
        shapes = [value.shape for value in results[count:]]
    return [zeros((0, *shape), found.dtype) for shape, found in zip(shapes, stacked, strict=True)]
