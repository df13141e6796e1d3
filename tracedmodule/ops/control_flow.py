"""Ops that call traced modules, their subgraphs.

A subgraph is a function of flat values: it takes all of the op's operands, in order, and returns a flat tuple.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.ops import dtypes, types
from tracedmodule.ops.kinds import Branch, OwnTensors, Scalar, Values
from tracedmodule.ops.rules import product, require, same_size
from tracedmodule.ops.table import Op, Rounding, op
from tracedmodule.ops.types import TensorType, Type


def _types(values: Values) -> list[Type]:
    return [value if isinstance(value, Type) else types.type_of(value) for value in values]


def _listed(found: Sequence[Type]) -> str:
    return f"({', '.join(map(str, found))})"


def _without_sizes(found: Sequence[Type]) -> list[Type]:
    return [each.with_shape([None] * each.rank) if isinstance(each, TensorType) else each for each in found]


def _check_call(name: str, subgraph: Branch, given: Sequence[Type]) -> None:
    fits = len(subgraph.inputs) == len(given) and all(map(types.compatible, subgraph.inputs, given))
    require(fits, f"{name} takes {_listed(subgraph.inputs)}, but it is given {_listed(given)}")


@op(
    rounding=Rounding.STABLE,
    host=lambda condition, if_true, if_false, operands: tuple((if_true if condition else if_false)(*operands)),
)
def cond(condition: Scalar, if_true: Branch, if_false: Branch, operands: Values) -> Values:
    """Call one of two traced modules on `operands`. Both return a flat tuple, of the same dtypes and ranks."""
    _check_call("a branch", if_true, _types(operands))
    _check_call("a branch", if_false, _types(operands))
    require(
        _without_sizes(if_true.outputs) == _without_sizes(if_false.outputs),
        f"the branches return different dtypes or ranks: {_listed(if_true.outputs)} and {_listed(if_false.outputs)}",
    )
    return tuple(map(types.widened, if_true.outputs, if_false.outputs))


def carried_types(first: Sequence[Type], stepped: Sequence[Type]) -> list[Type]:
    """The types that hold both the first carried values and those after a pass. Raises `OpError` if there are none.

    A tracer records the step again on these types until they stay the same.
    """
    require(
        _without_sizes(first) == _without_sizes(stepped),
        f"a carried value must keep its dtype and rank, but the step turns {_listed(first)} into {_listed(stepped)}",
    )
    return list(map(types.widened, first, stepped))


def _check_passes(name: str, subgraph: Branch, first: list[Type], later: Sequence[Type], others: list[Type]) -> None:
    _check_call(name, subgraph, [*first, *others])
    _check_call(f"after the first pass, {name}", subgraph, [*later, *others])


def _run_while(test: Callable[..., Any], step: Callable[..., Any], carried: Any, captured: Any) -> tuple[Any, ...]:
    while test(*carried, *captured)[0]:
        carried = step(*carried, *captured)
    return tuple(carried)


@op(rounding=Rounding.STABLE, host=_run_while)
def while_loop(test: Branch, step: Branch, carried: Values, captured: Values = ()) -> Values:
    """Replace `carried` by `step(*carried, *captured)` while `test(*carried, *captured)` holds, and give the last.

    Both are traced modules that return a flat tuple; `test`'s holds one bool, as a scalar or a tensor. A carried
    value keeps its dtype and rank, and its sizes may change.
    """
    first, others = _types(carried), _types(captured)
    results = carried_types(first, step.outputs)
    _check_passes("the test", test, first, step.outputs, others)
    _check_passes("the step", step, first, step.outputs, others)
    is_bool = len(test.outputs) == 1 and _is_one_bool(test.outputs[0])
    require(is_bool, f"the test must return one bool, not {_listed(test.outputs)}")
    return tuple(results)  # type: ignore[arg-type]


def _is_one_bool(found: Type) -> bool:
    if isinstance(found, TensorType):
        return found.dtype == dtypes.BOOL and product(found.shape) in (1, None)
    return found == types.BOOL


def scan_length(lengths: Sequence[int]) -> int:
    """The number of passes over tensors whose first axes have these lengths."""
    if len(set(lengths)) != 1:
        raise ValueError(f"scan needs tensors of one length along the first axis, but the lengths are {list(lengths)}")
    return lengths[0]


def uneven_results(first: Sequence[int], later: Sequence[int]) -> ValueError:
    return ValueError(
        f"scan stacks the results of its passes, but their shapes differ: {tuple(first)} and {tuple(later)}. "
        "Carry a value whose sizes change"
    )


def _run_scan(step: Callable[..., Any], carried: Any, xs: Any, captured: Any) -> tuple[Any, ...]:
    count = len(carried)
    if not scan_length([len(x) for x in xs]):
        results = step(*carried, *(np.zeros(x.shape[1:], x.dtype) for x in xs), *captured)
        return (*carried, *(np.zeros((0, *y.shape), y.dtype) for y in results[count:]))
    passes = []
    for row in zip(*xs, strict=True):
        results = step(*carried, *row, *captured)
        carried = results[:count]
        passes.append(results[count:])
    return (*carried, *map(np.stack, zip(*passes, strict=True)))


@op(rounding=Rounding.STABLE, host=_run_scan)
def scan(step: Branch, carried: Values, xs: OwnTensors, captured: Values = ()) -> Values:
    """Call the traced module `step(*carried, *row, *captured)` for each row along the first axis of `xs`.

    It returns the next carried values, as for `while_loop`, and then tensors that have one shape in all passes. The
    result is the last carried values, and then each of those tensors stacked. With no rows, the stacks' other sizes
    are those that a pass on zeros gives.
    """
    require(len(xs) > 0 and all(x.rank for x in xs), "it needs tensors to scan, each with at least one axis")
    length = xs[0].shape[0]
    for x in xs[1:]:
        length = same_size(length, x.shape[0], "the lengths of the scanned tensors")
    first, later, stacked = _types(carried), step.outputs[: len(carried)], step.outputs[len(carried) :]
    results = carried_types(first, later)
    _check_passes("the step", step, first, later, [*map(_row, xs), *_types(captured)])
    for found in stacked:
        require(isinstance(found, TensorType), f"only tensors can be stacked, not {found}")
        results.append(found.with_shape((length, *found.shape)))  # type: ignore[union-attr]
    return tuple(results)  # type: ignore[arg-type]


def _row(x: TensorType) -> TensorType:
    return x.with_shape(x.shape[1:])


LOOPS = (while_loop, scan)


def operand_types(op: Op, args: Sequence[Any], results: Sequence[Type]) -> list[Type]:
    """What the subgraphs of a call can be given, in any pass, if the call's results have these types."""
    groups = {
        name: list(map(types.type_of, arg)) for name, arg in zip(op.names, args, strict=True) if type(arg) is tuple
    }
    if op in LOOPS:
        groups["carried"] = list(map(types.widened, groups["carried"], results))
    if op is scan:
        groups["xs"] = list(map(_row, groups["xs"]))
    return [found for group in groups.values() for found in group]
