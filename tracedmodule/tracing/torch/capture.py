"""Running `torch.export` on a source, and what the rest of the importer needs of its result."""

from __future__ import annotations

import functools
import io
import logging
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from contextvars import ContextVar
from typing import Any

import attrs
import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.fx import traceback as fx_traceback
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.nn.modules import transformer

from tracedmodule.errors import TraceError
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch
from tracedmodule.tracing.torch import aliasing, guards, recurrent, state
from tracedmodule.tracing.torch.functionalising import functionalised
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.liberties import Liberties
from tracedmodule.tracing.torch.lines import as_stack_trace, current_line, line_of_error, refusal
from tracedmodule.tracing.torch.markers import MARK, Call, Markers, SizeUse
from tracedmodule.tracing.torch.sizes import SYMBOLIC, expression
from tracedmodule.tracing.torch.source import Source
from tracedmodule.tracing.torch.values import is_tensor, without_caches
from tracedmodule.tracing.torch.wrapped import FunctionCall, Functions

Axis = tuple[int, int]  # the number of an input, and one of its axes

# Sympy's time grows much faster than the arithmetic in guards does. Past this many operations it takes minutes.
_ARITHMETIC_BUDGET = 4000
_SIZE_TESTS = (torch.is_same_size, torch.Tensor.is_same_size)  # they answer with a plain bool
_EXPORTING = threading.RLock()  # export keeps its state in globals
_environments: ContextVar[list[ShapeEnv]] = ContextVar("environments")


class TooIntricate(BaseException):
    """The guards on these axes have outgrown the budget. No handler in the model or in torch should stop this."""

    def __init__(self, axes: set[Axis]) -> None:
        self.axes = axes


@attrs.define(eq=False)
class Capture:
    """A functional ATen graph, and what it is a graph of."""

    graph: torch.fx.Graph
    signature: Signature  # with its result, whose slots number the graph's outputs
    inputs: list[torch.fx.Node]
    constants: dict[torch.fx.Node, torch.Tensor]  # for each other placeholder
    assumptions: list[Assumption]
    ranges: dict[Any, Any]
    calls: list[Call] = attrs.Factory(list)
    functions: list[FunctionCall] = attrs.Factory(list)
    size_use: SizeUse = attrs.Factory(SizeUse)

    def sizes(self) -> dict[Axis, Any]:
        """The sympy expression for every axis of every input."""
        shapes = (getattr(node.meta["val"], "shape", ()) for node in self.inputs)
        return {(i, axis): expression(size) for i, shape in enumerate(shapes) for axis, size in enumerate(shape)}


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


class _Entry(torch.nn.Module):  # type: ignore[misc]
    """What export sees: flat tensors in and out, so that it needs to know none of the model's container classes."""

    def __init__(self, source: Source, recording: _Recording) -> None:
        super().__init__()
        self.root = source.root
        self._run = functools.partial(recording.run, source)

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return self._run(tensors)


class _Recording(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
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
        _environments.get().append(shape_env)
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


@contextmanager
def exporting() -> Iterator[None]:
    """A context for torch's export machinery, in which it prints nothing and fails only with `TraceError`."""
    with _EXPORTING, warnings.catch_warnings(), redirect_stderr(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")
        disabled = logging.root.manager.disable
        logging.disable(logging.CRITICAL)
        try:
            yield
        except TraceError:
            raise
        except Exception as error:
            raise refusal(_explanation(error), line_of_error(error)) from error
        finally:
            logging.disable(disabled)


@contextmanager
def released() -> Iterator[None]:
    """Free the ShapeEnvs of the captures made in this block, after which their graphs are of no more use.

    Torch memoises their methods on the class, and they are in cycles that run through C++, which Python cannot collect.
    """
    environments: list[ShapeEnv] = []
    token = _environments.set(environments)
    try:
        yield
    finally:
        _environments.reset(token)
        for method in vars(ShapeEnv).values():
            if hasattr(method, "cache_clear"):
                method.cache_clear()
        for environment in environments:
            environment.tracked_fakes.clear()
            environment.fake_tensor_cache.clear()


def _explanation(error: Exception) -> str:
    if isinstance(error, GuardOnDataDependentSymNode):
        return (
            "the model's Python code depends on the values in a tensor, so one graph cannot stand for all "
            "inputs. Use torch.where or torch.cond for a branch, or state what always holds with torch._check"
        )
    summary = next(iter(str(error).strip().splitlines()), "")
    return f"torch.export cannot capture the model: {type(error).__name__}: {summary}"


def capture(
    source: Source, tensors: Sequence[torch.Tensor], dynamic: Collection[Axis], liberties: Liberties, *, hurry: bool
) -> Capture:
    """Export the source on these tensors, letting the `dynamic` axes vary. With `hurry` it may be `TooIntricate`."""
    markers = Markers(source.root, liberties)
    recording = _Recording(markers, _ARITHMETIC_BUDGET if hurry else float("inf"))
    shapes = [
        [torch.export.Dim.AUTO if (number, axis) in dynamic else None for axis in range(tensor.dim())]
        for number, tensor in enumerate(tensors)
    ]
    # Without this setting, torch takes every dynamic size to exceed 1, and records no guard where that matters.
    with exporting(), shape_config.patch(backed_size_oblivious=True), torch.random.fork_rng(devices=[]):
        copies = [tensor.detach() for tensor in tensors]  # export leaves attributes on its examples
        entry = _Entry(source, recording)
        functions = [source.function, *(module.forward for module in source.root.modules())]
        # Export's own undoing of writes leaves copies in the place of the model's tuples, lists and dicts.
        with state.restored(source.root), liberties.symbolic_len(functions):
            program = torch.export.export(entry, (copies,), dynamic_shapes=(shapes,) if dynamic else None, strict=False)
        marks = [node.args for node in program.graph.nodes if node.target is MARK]
        marked = {node: call for nodes, call in marks for node in nodes if node.target is torch.ops.aten.alias.default}
        for boundary in aliasing.separate(program.graph, marked):
            markers.calls[marked[boundary]].shares_memory = True
        captured = _read(functionalised(program), attrs.evolve(source.signature, result=recording.result))
    return attrs.evolve(
        captured, calls=markers.calls, functions=recording.functions.calls, size_use=markers.root_size_use
    )


def _read(program: torch.export.ExportedProgram, signature: Signature) -> Capture:
    inputs, constants = [], {}
    held = program.state_dict | program.constants
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind is not InputKind.USER_INPUT:
            if not is_tensor(held.get(spec.target)):
                raise TraceError(f"the model uses {spec.target or spec.arg.name}, which is not a tensor")
            constants[node] = held[spec.target]
        elif isinstance(node.meta["val"], (torch.Tensor, *SYMBOLIC)):
            inputs.append(node)
    captured = Capture(program.graph, signature, inputs, constants, [], {})
    _read_assumptions(captured)
    return captured


def _read_assumptions(captured: Capture) -> None:
    values = [node.meta["val"] for node in captured.inputs]
    sizes = [size for value in values for size in getattr(value, "shape", [value]) if isinstance(size, SYMBOLIC)]
    if sizes:
        shape_env = sizes[0].node.shape_env
        lines = getattr(shape_env.guards, "lines", {})
        captured.assumptions = [Assumption(shape_env.replace(g.expr), lines.get(g.expr)) for g in shape_env.guards]
        symbols = (symbol for size in sizes for symbol in sorted(size.node.expr.free_symbols, key=str))
        captured.ranges = {symbol: shape_env.var_to_range[symbol] for symbol in symbols}
