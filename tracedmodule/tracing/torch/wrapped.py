"""Functions registered with `tm.wrap`, which export sees as one op and the graph keeps as one Expr."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tracedmodule.backends.torch.tensors import to_numpy_dtype
from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.opaque_types import result_types
from tracedmodule.ops import dispatch, dtypes, sizes
from tracedmodule.ops.types import TensorType
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.tracing.torch import guards
from tracedmodule.tracing.torch.lines import current_line, refusal
from tracedmodule.tracing.torch.sizes import hint
from tracedmodule.tracing.torch.values import is_tensor

_LIBRARY = torch.library.Library("tracedmodule", "FRAGMENT")
_LIBRARY.define("wrapped(Tensor[] inputs, int call, SymInt[] sizes, int[] ranks, int[] dtypes) -> Tensor[]")
WRAPPED = torch.fx.node.has_side_effect(torch.ops.tracedmodule.wrapped.default)  # its guards must stay


@torch.library.register_fake(WRAPPED, lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _empty_results(inputs: Any, call: int, all_sizes: Any, ranks: Any, codes: Any) -> list[torch.Tensor]:
    remaining = iter(all_sizes)
    return [
        inputs[0].new_empty(list(itertools.islice(remaining, rank)), dtype=getattr(torch, dtypes.NAMES[code]))
        for rank, code in zip(ranks, codes, strict=True)
    ]


class FunctionCall(NamedTuple):
    function: UserFunction
    arguments: Any  # the template of (args, kwargs)
    result: Any
    types: Sequence[Any]

    def record(self, builder: Builder, inputs: Sequence[Any], all_sizes: Sequence[Any]) -> list[Any]:
        """Add the call, with guards that its results have the sizes that export was told."""
        args, kwargs = pytree.fill(self.arguments, inputs)
        outputs = builder.call_opaque(self.function, args, kwargs, self.result, self.types)
        claim = f"each size of the result of {self.function.name} is fixed, or follows the same size of an argument"
        found = [size for output in outputs for size in sizes.shape_of(output)]
        for size, expected in zip(found, all_sizes, strict=True):
            sizes.assume(size == expected, guards.message(claim, None))
        return outputs


class Functions(dispatch.Eager):
    """The interpreter during export. It tries a wrapped function on made-up arrays, to learn what it returns."""

    def __init__(self) -> None:
        self.calls: list[FunctionCall] = []

    def apply(self, op: Any, args: tuple[Any, ...]) -> Any:
        return dispatch.EAGER.apply(op, args)

    def call_function(self, function: UserFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, tensors = pytree.flatten((args, kwargs), is_tensor, opaque=True)
        if not tensors:
            return super().call_function(function, args, kwargs)
        try:
            args, kwargs = pytree.fill(pytree.flatten((args, kwargs), is_tensor)[0], list(map(_made_up, tensors)))
            with dispatch.interpreting(dispatch.EAGER), np.errstate(all="ignore"):
                result = function(*args, **kwargs)
            template, types = result_types(result)
            if not all(isinstance(each, TensorType) for each in types):
                raise TypeError("it returns a Python number")
        except Exception as error:
            message = f"{function.name} is registered with tm.wrap, so it must take NumPy arrays and return them"
            raise refusal(f"{message}, but: {error}", current_line()) from error
        arrays = pytree.flatten(result)[1]
        all_sizes = [_size(size, axis, tensors) for array in arrays for axis, size in enumerate(array.shape)]
        codes = [dtypes.NAMES.index(dtypes.name_of(array.dtype)) for array in arrays]
        self.calls.append(FunctionCall(function, arguments, template, types))
        return pytree.fill(template, WRAPPED(tensors, len(self.calls) - 1, all_sizes, [a.ndim for a in arrays], codes))


def _made_up(fake: torch.Tensor) -> Any:
    shape = [hint(size) or 0 for size in fake.shape]
    return np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(to_numpy_dtype(fake.dtype))


def _size(seen: int, axis: int, tensors: Sequence[torch.Tensor]) -> Any:
    """The size of an argument that a result's size probably follows: one on the same axis, if any fits."""
    candidates = [(place != axis, size) for tensor in tensors for place, size in enumerate(tensor.shape)]
    return next((size for _, size in sorted(candidates, key=lambda pair: pair[0]) if hint(size) == seen), seen)
