"""`cond`, `while_loop` and `scan` as ONNX's If and Loop.

Values are real tensors here. With `checked`, a loop stops at the first pass in which a check fails, since
it might otherwise never end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracedmodule.backends.onnx.graph import (
    Graph,
    Value,
    all_checks,
    branch,
    check,
    current,
    emit_all,
    loosened,
    tensor,
)
from tracedmodule.backends.program import new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch
from tracedmodule.ops.dtypes import BOOL
from tracedmodule.ops.sizes import dim
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import INT, TensorType

Values = Sequence[Value]


class Subgraph(NamedTuple):
    add: Callable[[Values], Values]  # adds its nodes to the current graph
    results: Sequence[TensorType]


def _cond(condition: Value, if_true: Subgraph, if_false: Subgraph, operands: Values, *, checked: bool) -> Values:
    return branch(tensor(condition, BOOL), *(functools.partial(side.add, operands) for side in (if_true, if_false)))


def _while_loop(test: Subgraph, step: Subgraph, carried: Values, captured: Values, *, checked: bool) -> Values:
    def holds(values: Values) -> Value:
        return F.reshape(test.add([*values, *captured])[0], ())

    def one_pass(_: Value, values: Values) -> tuple[Value, Values]:
        results = step.add([*values, *captured])
        return holds(results), results

    return _loop(None, holds(carried), carried, one_pass, checked)


def _scan(step: Subgraph, carried: Values, xs: Values, captured: Values, *, checked: bool) -> Values:
    length, count = dim(xs[0], 0), len(carried)
    for x in xs[1:]:
        check(dim(x, 0) == length)
    may_be_empty = not (isinstance(length, int) and length)
    finding_sizes = may_be_empty and any(None in found.shape for found in step.results[count:])
    passes, rows = length, xs
    if finding_sizes:  # as the op promises, one pass on zeros finds the sizes of an empty stack
        passes = F.size_math("max", (length, 1))
        rows = [F.concatenate([x, F.full((passes - length, *_sizes(x)[1:]), 0, x.dtype)]) for x in xs]

    def one_pass(turn: Value, values: Values) -> tuple[Value, Values]:
        return tensor(True), step.add([*values, *(F.select(x, 0, turn) for x in rows), *captured])

    results = _loop(passes, tensor(True), carried, one_pass, checked)
    last, stacks = results[:count], results[count:]
    if not may_be_empty:
        return results
    if not finding_sizes:
        shapes = [(length, *found.shape) for found in step.results[count:]]
        return [*last, *map(F.reshape, stacks, shapes)]
    last = branch(tensor(length > 0), lambda: last, lambda: carried)
    return [*last, *(F.slice(stack, 0, 0, length) for stack in stacks)]


def _sizes(x: Value) -> list[Value]:
    return [dim(x, axis) for axis in range(x.ndim)]


def _loop(
    most: Value, going: Value, carried: Values, one_pass: Callable[[Value, Values], tuple[Value, Values]], checked: bool
) -> Values:
    """The last carried values, and the stacks of what a pass gives after them. A pass also says whether to go on."""
    outer = current()
    graph, flag = Graph(outer.translate, outer), TensorType(BOOL, ())
    types = [INT, flag, flag, *(loosened(value.type) for value in carried)]
    turn, _, _, *values = inputs = [new_var(found, graph.claim("carried")) for found in types]
    if checked:
        going = going & all_checks()
    with dispatch.interpreting(graph):
        goes_on, results = one_pass(turn, values)
        passed = all_checks() if checked else tensor(True)
        body = graph.as_subgraph(inputs, [goes_on & passed if checked else goes_on, passed, *results])
    stacks = [TensorType(value.dtype, (None,) * (value.ndim + 1)) for value in results[len(carried) :]]
    passed, *results = emit_all("Loop", [most, going, True, *carried], [*types[2:], *stacks], body=body)
    if checked:
        check(passed)
    return results


TRANSLATIONS: dict[Op, Callable[..., Values]] = {F.cond: _cond, F.while_loop: _while_loop, F.scan: _scan}
