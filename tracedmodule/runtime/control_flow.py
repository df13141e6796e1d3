"""`tm.cond`, `tm.while_loop` and `tm.scan`. A tracer records them through its hooks; anywhere else they just run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tracedmodule.graph import pytree
from tracedmodule.ops import dispatch
from tracedmodule.ops.control_flow import scan_length, uneven_results
from tracedmodule.ops.kinds import NUMBERS

T = TypeVar("T")


def cond(test: object, if_true: Callable[..., T], if_false: Callable[..., T], operands: Sequence[object] = ()) -> T:
    """`if_true(*operands)` if `test` holds, and otherwise `if_false(*operands)`. A trace records both.

    `test` is a bool, or a tensor with one element. Both functions return the same structure, dtypes and ranks.

    >>> import numpy as np, tracedmodule as tm
    >>> x = np.array([3.0, 4.0])
    >>> tm.cond(x.sum() > 1, lambda x: x / x.sum(), lambda x: x, (x,)).round(2)
    array([0.43, 0.57])
    """
    _require_functions("cond", if_true=if_true, if_false=if_false)
    operands = _as_tuple(operands, "the operands of tm.cond")
    result: T = dispatch.current().cond(test, if_true, if_false, operands)
    if result is NotImplemented:
        return if_true(*operands) if test else if_false(*operands)
    return result


def while_loop(
    test: Callable[..., Any], step: Callable[..., Sequence[Any]], carried: Sequence[object]
) -> tuple[Any, ...]:
    """Replace the tuple `carried` by `step(*carried)` for as long as `test(*carried)` holds, and give the last one.

    Each carried value is a tensor, a number or a pytree of them. It keeps its dtype and rank; its sizes may change.

    >>> import numpy as np, tracedmodule as tm
    >>> tm.while_loop(lambda x, n: x.max() > 1, lambda x, n: (x / 2, n + 1), (np.array([5.0, 2.0]), 0))
    (array([0.625, 0.25 ]), 3)
    """
    _require_functions("while_loop", test=test, step=step)
    carried = _as_tuple(carried, "the carried values of tm.while_loop")
    step = _returning(step, len(carried), "the step of tm.while_loop must return a tuple of the carried values")
    result: tuple[Any, ...] = dispatch.current().while_loop(test, step, carried)
    if result is not NotImplemented:
        return result
    while test(*carried):
        carried = step(*carried)
    return tuple(carried)


def scan(step: Callable[[Any, Any], Sequence[Any]], carry: object, xs: object) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` along the first axis of `xs`, and give the last carry and the stacked `y`.

    `carry`, `xs` and `y` may be pytrees, and `y` may be None. If `xs` is empty, `step` runs once on zeros, only to find
    the shapes of `y`.

    >>> import numpy as np, tracedmodule as tm
    >>> tm.scan(lambda total, x: (total + x, total * x), np.zeros(1), np.array([1.0, 2.0, 3.0]))[1].ravel()
    array([0., 2., 9.])
    """
    _require_functions("scan", step=step)
    step = _returning(step, 2, "the step of tm.scan must return the pair (carry, y)")
    result: tuple[Any, Any] = dispatch.current().scan(step, carry, xs)
    return _run_scan(step, carry, xs) if result is NotImplemented else result


def _require_functions(name: str, **functions: object) -> None:
    for parameter, function in functions.items():
        if not callable(function):
            raise TypeError(f"{parameter} of tm.{name} must be a function, not a {type(function).__name__}")


def _as_tuple(values: object, what: str) -> tuple[Any, ...]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{what} must be a tuple, not a {type(values).__name__}; write (x,) for one value")
    return tuple(values)


def _returning(step: Callable[..., Any], count: int, rule: str) -> Callable[..., tuple[Any, ...]]:
    @functools.wraps(step, updated=())
    def checked(*args: object) -> tuple[Any, ...]:
        result = step(*args)
        if not isinstance(result, tuple | list):
            raise TypeError(f"{rule}, not a {type(result).__name__}")
        if len(result) != count:
            raise TypeError(f"{rule}: {count} items, not {len(result)}")
        return tuple(result)

    return checked


def _is_tensor(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _library(tensor: object) -> Any:
    """torch for one of its tensors, and NumPy for anything else."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(tensor, torch.Tensor) else np


def _copied(tree: object) -> tuple[Any, list[Any]]:
    """A pytree's spec, and copies of its tensors and numbers, which a later write in place leaves alone."""
    spec, leaves = pytree.flatten(tree, lambda value: _is_tensor(value) or type(value) in NUMBERS)
    return spec, [np.array(leaf) if _library(leaf) is np else leaf.clone() for leaf in leaves]


def _run_scan(step: Callable[[Any, Any], Sequence[Any]], carry: object, xs: object) -> tuple[Any, Any]:
    x_spec, tensors = pytree.flatten(xs, _is_tensor)
    if not tensors or not all(tensor.ndim for tensor in tensors):
        raise TypeError("xs of tm.scan must be a tensor with at least one axis, or a pytree of such tensors")
    if not scan_length([len(tensor) for tensor in tensors]):
        return carry, _empty_stacks(step, carry, x_spec, tensors)
    y_spec, passes = None, list[list[Any]]()
    for row in zip(*tensors, strict=True):
        carry, y = step(carry, pytree.fill(x_spec, row))
        spec, leaves = _copied(y)
        if passes and spec != y_spec:
            raise TypeError("the step of tm.scan must return a y of the same structure in every pass")
        y_spec = spec
        passes.append(leaves)
    return carry, pytree.fill(y_spec, [_stacked(column) for column in zip(*passes, strict=True)])


def _stacked(column: Sequence[Any]) -> Any:
    for value in column:
        if value.shape != column[0].shape:
            raise uneven_results(column[0].shape, value.shape)
    return _library(column[0]).stack(column)


def _empty_stacks(step: Callable[[Any, Any], Sequence[Any]], carry: object, x_spec: object, tensors: list[Any]) -> Any:
    zeros = [np.zeros(x.shape[1:], x.dtype) if _library(x) is np else x.new_zeros(x.shape[1:]) for x in tensors]
    carry_spec, carried = pytree.flatten(carry, _is_tensor)
    with np.errstate(all="ignore"):
        _, y = step(pytree.fill(carry_spec, _copied(carried)[1]), pytree.fill(x_spec, zeros))
    y_spec, leaves = _copied(y)
    return pytree.fill(y_spec, [leaf[None][:0] for leaf in leaves])
