"""Watching the model while export runs it: its lines, its use of sizes, and the guards that it causes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch.fx import traceback as fx_traceback
from torch.nn.modules import transformer

from tracedmodule.ops import dispatch
from tracedmodule.tracing.torch import guards, recurrent, state
from tracedmodule.tracing.torch.exporting import release_later
from tracedmodule.tracing.torch.lines import as_stack_trace, current_line, refusal
from tracedmodule.tracing.torch.markers import Markers
from tracedmodule.tracing.torch.sizes import SYMBOLIC, expression
from tracedmodule.tracing.torch.source import Source
from tracedmodule.tracing.torch.values import is_tensor, without_caches
from tracedmodule.tracing.torch.wrapped import Functions

Axis = tuple[int, int]  # the number of an input, and one of its axes

_SIZE_TESTS = (torch.is_same_size, torch.Tensor.is_same_size)  # they answer with a plain bool


class TooIntricate(BaseException):
    """The guards on these axes have outgrown the budget. No handler in the model or in torch should stop this."""

    def __init__(self, axes: set[Axis]) -> None:
        self.axes = axes


class _Guards(list[Any]):
    """Takes the place of a ShapeEnv's list, to learn which line of the model needs each guard."""

    def __init__(self, guards: list[Any]) -> None:
        super().__init__(guards)
        self.lines: dict[Any, Any] = {}
        self.arithmetic = 0
        self.costliest = sympy.true

    def append(self, guard: Any) -> None:
        super().append(guard)
        self.lines.setdefault(guard.expr, current_line())
        self.arithmetic += _operations(guard.expr)
        self.costliest = max(self.costliest, guard.expr, key=_operations)


def _operations(expr: Any) -> int:
    return sum(1 for part in sympy.preorder_traversal(expr) if part.args)


class Recording(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees each torch call of the model during export."""

    def __init__(self, markers: Markers, budget: float) -> None:
        super().__init__()
        self.markers, self.functions, self.result = markers, Functions(), None
        self.guards = _Guards([])
        self._budget, self._within_op = budget, False
        self._symbols: dict[Axis, Any] = {}

    def run(self, source: Source, tensors: list[torch.Tensor]) -> list[Any]:
        self._symbols = {
            (number, axis): expression(size)
            for number, tensor in enumerate(tensors)
            for axis, size in enumerate(tensor.shape)
        }
        shape_env = torch._guards.detect_fake_mode().shape_env
        release_later(shape_env)
        self.guards = shape_env.guards = _Guards(shape_env.guards)
        with (
            state.restored(source.root),
            self.markers.installed(),
            fx_traceback.preserve_node_meta(),
            dispatch.interpreting(self.functions),
            _without_mask_detection(),
            self,
        ):
            shape_env.evaluate_sym_node = functools.partial(self._evaluate, shape_env.evaluate_sym_node)
            try:
                result = source.call_model(tensors)
            finally:
                del shape_env.evaluate_sym_node
        self.result, leaves = without_caches(result, lambda item: is_tensor(item) or isinstance(item, SYMBOLIC))
        return leaves

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if function is torch._C._set_grad_enabled:  # it changes no value, and export would wrap the block in an op
            return None
        if function == torch.Tensor.data.__set__:  # export would miss it
            raise refusal("the model assigns to a tensor's `data`; assign the tensor itself", current_line())
        if function == torch.Tensor.data.__get__:
            function = torch.Tensor.detach
        if self.guards.arithmetic > self._budget:
            symbols = self.guards.costliest.free_symbols
            raise TooIntricate({axis for axis, symbol in self._symbols.items() if symbol in symbols})
        if line := current_line():  # an ExportedProgram has none, and brings its own
            fx_traceback.set_stack_trace([as_stack_trace(line)])
        self.markers.touch(function, args, kwargs or {})
        self._within_op = True
        try:
            result = recurrent.swapped(function, args)(*args, **(kwargs or {}))
        finally:
            self._within_op = False
        results = result if isinstance(result, tuple) else [result]
        if function in _SIZE_TESTS or any(isinstance(size, SYMBOLIC) for size in results):
            self.markers.size_use.reads = True
        return result

    def _evaluate(self, evaluate: Any, size: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._within_op and guards.may_turn_on_zero(size.expr):
            self.markers.size_use.assumes_nonempty = True
        return evaluate(size, *args, **kwargs)


@contextmanager
def _without_mask_detection() -> Iterator[None]:
    """Torch's transformer layers branch on whether a mask's values are causal, only to pick a faster kernel."""
    detect = transformer._detect_is_causal_mask
    transformer._detect_is_causal_mask = lambda mask, is_causal=None, size=None: is_causal is True
    try:
        yield
    finally:
        transformer._detect_is_causal_mask = detect
