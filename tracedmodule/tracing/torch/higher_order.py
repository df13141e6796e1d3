"""torch's own `cond`, `while_loop` and `scan`, as calls of ours, which also run for real with no compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracedmodule.errors import TraceError
from tracedmodule.graph import pytree
from tracedmodule.runtime import control_flow
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.torch.tensors import is_tensor

Function = Callable[..., Any]


def cond(pred: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()) -> Any:
    return control_flow.cond(pred, true_fn, false_fn, operands)


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Sequence[Any], others: Sequence[Any] = ()) -> Any:
    def step(*carried: Any) -> Any:
        result = body_fn(*carried, *others)
        return (result,) if is_tensor(result) else result

    test = (lambda *carried: cond_fn(*carried, *others)) if others else cond_fn
    return control_flow.while_loop(test, step, carried_inputs)


def scan(combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    """The passes lie along `dim` in each stacked result that has such an axis, and otherwise along the first."""
    dim += pytree.flatten(xs, is_tensor, opaque=True)[1][0].dim() if dim < 0 else 0
    if dim and torch.__version__ < "2.13":
        raise TraceError("before torch 2.13, scan can be traced only along dim 0. Move that axis to the front first")

    def ordered(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.flip(0) if reverse else tensor

    carry, ys = control_flow.scan(combine_fn, init, map_leaves(xs, lambda x: ordered(x.movedim(dim, 0)), is_tensor))
    return carry, map_leaves(ys, lambda y: ordered(y).movedim(0, dim) if dim < y.dim() else ordered(y), is_tensor)


FUNCTIONS: dict[str, Function] = {"cond": cond, "while_loop": while_loop, "scan": scan}


def _flat_scan(combine_fn: Function, init: Sequence[Any], xs: Sequence[Any], others: Sequence[Any] = ()) -> Any:
    def step(carry: Sequence[Any], row: Sequence[Any]) -> Any:
        results = combine_fn(*carry, *row, *others)
        return list(results[: len(init)]), list(results[len(init) :])

    carry, ys = control_flow.scan(step, list(init), list(xs))
    return [*carry, *ys]


def _flat_map(function: Function, xs: Sequence[Any], others: Sequence[Any]) -> Any:
    return _flat_scan(function, (), xs, others)


def _with_grad_mode(enabled: bool, function: Function, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _with_autocast(device: str, dtype: Any, enabled: bool, cached: Any, function: Function, *args: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cached):
        return function(*args)


_OPERATORS: dict[str, Function] = {
    "cond": cond,
    "while_loop": while_loop,
    "scan": _flat_scan,
    "map_impl": _flat_map,
    "wrap_with_set_grad_enabled": _with_grad_mode,
    "wrap_with_autocast": _with_autocast,
}


def python_form(operator: Any) -> Function | None:
    """What a higher-order operator in an exported graph does."""
    return _OPERATORS.get(operator.name())
