"""From the frames of a captured graph to the graphs of our modules."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import attrs
import torch
from torch.fx import Node
from torch.utils._pytree import tree_map

from tracedmodule import aten
from tracedmodule.errors import GraphError, TraceError
from tracedmodule.graph import pytree
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import join, type_name
from tracedmodule.graph.signature import Signature
from tracedmodule.nn.module import Module
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, sizes, types
from tracedmodule.ops.dtypes import FLOAT32
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.torch import aten_calls, frames, recurrent, shortcuts
from tracedmodule.tracing.torch.capture import Capture
from tracedmodule.tracing.torch.frames import Frame
from tracedmodule.tracing.torch.guards import Assumption
from tracedmodule.tracing.torch.lines import at, line_of_node
from tracedmodule.tracing.torch.markers import Call
from tracedmodule.tracing.torch.scope import Scope, fake_of, type_of_fake
from tracedmodule.tracing.torch.sizes import PYTHON_FUNCTIONS
from tracedmodule.tracing.torch.tree import Mirror, Weights
from tracedmodule.tracing.torch.wrapped import WRAPPED

_PLACES_SHOWN = 3


class Translation:
    """Adds the graphs of one capture to the mirrored modules.

    `misfits` collects the modules that were made leaves, but whose calls our layers do not repeat. Those calls are
    inlined, so the result is right either way; the caller may translate again with them as traced modules.
    """

    def __init__(self, captured: Capture, mirror: Mirror, weights: Weights, assumptions: Sequence[Assumption]) -> None:
        self.misfits: set[torch.nn.Module] = set()
        self._captured, self._mirror, self._assumptions = captured, mirror, assumptions
        self._constants = {node: weights.array(tensor) for node, tensor in captured.constants.items()}
        self._plain = frames.plain_sizes(captured.graph)
        self._unsupported: dict[str, dict[str, None]] = {}  # the places of each problem
        self._name = ""

    def run(self, root: Module, method: str) -> InternalGraph:
        captured, self._name = self._captured, type_name(root)
        frame = frames.cut(captured.graph, captured.inputs, captured.calls, self._plain)
        scope = Scope(InternalGraph(root, method), self._constants, self._plain)
        with dispatch.interpreting(scope.builder):
            scope.open(captured.signature.input_names(), frame.inputs, guarded=True)
            if captured.size_use.assumes_nonempty:
                scope.require_nonempty()
            unsettled = scope.guard(self._assumptions, everything=True)
            self._body(scope, frame, captured.signature, captured.signature.result)
        if self._unsupported:
            raise TraceError(self._report())
        for unknown in (*scope.hidden, *(assumption.condition for assumption in unsettled)):
            raise TraceError(f"the model depends on {unknown}, which cannot be worked out from the sizes of its inputs")
        return scope.builder.graph

    def _body(self, scope: Scope, frame: Frame, signature: Signature, result: Any) -> None:
        self._steps(scope, frame)
        outputs = [scope.value(port) for port in frame.outputs]
        escapes = [scope.tensor_or_size(port) for port in frame.escapes]
        scope.builder.finish(signature, pytree.fill(result, outputs, registered=False), escapes)
        scope.sweep()

    def _steps(self, scope: Scope, frame: Frame) -> None:
        for step in frame.steps:
            if isinstance(step, Frame):
                assert step.call
                self._call(scope, step, step.call)
            else:
                scope.locate(line_of_node(step))
                try:
                    value = self._op(scope, step)
                except aten.Unsupported as problem:
                    value = self._skip(scope, frame, step, problem)
                scope.define(step, value)

    # Calls of modules

    def _call(self, scope: Scope, frame: Frame, call: Call) -> None:
        module = self._mirror.modules[call.module]
        if isinstance(module, TracedModule):
            self._call_traced(scope, frame, call, module)
        elif not self._call_leaf(scope, frame, call, module):
            self.misfits.add(call.module)
            self._steps(scope, frame)

    def _call_traced(self, scope: Scope, frame: Frame, call: Call, module: Module) -> None:
        graph = InternalGraph(module, qualname=join(self._name, self._mirror.paths[call.module]))
        inner = Scope(graph, self._constants, self._plain)
        signature, ports = _with_fixed_sizes(call.signature, frame.inputs)
        with dispatch.interpreting(inner.builder):
            inner.locate(call.line)
            # Ops alone are right at any size, so only a module that looks at sizes repeats the guards on them.
            inner.open(signature.input_names(), ports, guarded=frame.uses_sizes, unmeasured=frame.unmeasured())
            if call.size_use.assumes_nonempty:
                inner.require_nonempty()
            unsettled = inner.guard(self._assumptions) if frame.uses_sizes else []
            self._body(inner, frame, signature, call.result)
        graph.signature = attrs.evolve(graph.signature, refusal=_refusal(call, inner, unsettled))
        scope.locate(call.line)
        scope.prefer(ports)
        args, kwargs = signature.call([scope.tensor_or_size(port) for port in ports], call.positional)
        hidden = [scope.tensor_or_size(port) for port in inner.hidden]
        result, escapes = scope.builder.call_graph(module, graph, args, kwargs, hidden)
        scope.sizes.forget()
        outputs: dict[int, Any] = {}
        pytree.match(call.result, result, "the result", outputs)
        for port, value in zip((*frame.outputs, *frame.escapes), (*outputs.values(), *escapes), strict=True):
            scope.define(port, value)

    def _call_leaf(self, scope: Scope, frame: Frame, call: Call, layer: Module) -> bool:
        """Record the call of a built-in layer, if that is all that happened in the frame."""
        if frame.escapes or not self._is_self_contained(frame, call, layer):
            return False
        scope.locate(call.line)
        args, kwargs = call.signature.call([scope.value(port) for port in frame.inputs], call.positional)
        outputs: dict[int, Any] = {}
        try:
            pytree.match(call.result, scope.builder.call_module(layer, args, kwargs), "the result", outputs)
        except (GraphError, TraceError):
            return False
        pairs = list(zip(frame.outputs, outputs.values(), strict=True))
        if not all(types.compatible(type_of_fake(fake_of(port)), value.type) for port, value in pairs):
            scope.builder.graph.erase(scope.builder.added[-1])
            return False
        for port, value in pairs:
            scope.define(port, value)
        return True

    def _is_self_contained(self, frame: Frame, call: Call, layer: Module) -> bool:
        """Whether the layer ran on its own weights and settings, which its caller might have swapped."""
        weights, known = set(map(id, vars(layer).values())), {*frame.steps, *frame.inputs}
        used = {node for step in frame.steps if isinstance(step, Node) for node in step.all_input_nodes}
        own = all(node in self._plain or id(self._constants.get(node, self)) in weights for node in used - known)
        return own and all(call.attributes.get(name) is vars(call.module).get(name) for name in vars(layer))

    # Ops

    def _op(self, scope: Scope, node: Node) -> Any:
        if shortcuts.changes_nothing(node):
            return scope.value(node.args[0])
        if any(map(shortcuts.batched_product, node.users)):  # made when the view of it is
            return None
        if found := shortcuts.batched_product(node):
            product, operands = found
            return aten_calls.call(
                product.target, [*map(scope.value, operands)], scope.arguments(product)[1], fake_of(node)
            )
        target, (args, kwargs) = node.target, scope.arguments(node)
        if target is operator.getitem:
            if isinstance(item := args[0][args[1]], aten.Unsupported):
                raise item
            return item
        if target in PYTHON_FUNCTIONS:
            return PYTHON_FUNCTIONS[target](*args)
        if target in frames.ASSERTS:
            return _assert(node, *args)
        if target is WRAPPED:
            return self._captured.functions[args[1]].record(scope.builder, args[0], args[2])
        if target is torch.ops.higher_order.cond:
            return self._cond(*args)
        if not isinstance(target, torch._ops.OpOverload):
            raise aten.Unsupported("of torch's control flow and Python's functions, only torch.cond is supported")
        return aten_calls.call(recurrent.ORIGINALS.get(target, target), args, kwargs, node.meta.get("val"))

    def _cond(self, test: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
        if isinstance(types.type_of(test), types.TensorType):
            test = F.item(test)
        return F.cond(test, self._branch(if_true.graph), self._branch(if_false.graph), operands)

    def _branch(self, graph: torch.fx.Graph) -> Module:
        inputs, plain, module = graph.find_nodes(op="placeholder"), frames.plain_sizes(graph), TracedModule("Branch")
        signature, _ = Signature.of(None, inputs, {}, lambda item: isinstance(item, Node))
        frame = frames.cut(graph, inputs, (), plain)
        scope = Scope(InternalGraph(module), {}, plain)
        with dispatch.interpreting(scope.builder):
            scope.open(signature.input_names(), inputs, guarded=False)
            self._body(scope, frame, signature, tuple(map(pytree.Slot, range(len(frame.outputs)))))
        if scope.hidden:
            raise aten.Unsupported("a branch uses a size that is not among its operands")
        return module

    def _skip(self, scope: Scope, frame: Frame, node: Node, problem: Exception) -> Any:
        """Note an unsupported op, and make up its result, so that the ops after it are checked too."""
        op = (node.args[0] if node.target is operator.getitem else node).target
        name = str(op) if isinstance(op, torch._ops.OpOverload) else op.__name__
        place = join(self._name, self._path(frame, node)).rstrip(".")
        self._unsupported.setdefault(f"{name}: {problem}", {})[f"in {place}{at(line_of_node(node))}"] = None
        return tree_map(lambda fake: scope.builder.input("missing", _some_type(fake)), node.meta.get("val"))

    def _path(self, frame: Frame, node: Node) -> str:
        """The path of the module that a node is from. An ExportedProgram has no frames, but remembers it."""
        if frame.call:
            return self._mirror.paths[frame.call.module]
        stack = {} if self._captured.calls else node.meta.get("nn_module_stack", {})
        return next((path for path, _ in reversed(stack.values())), "")

    def _report(self) -> str:
        lines = []
        for what, places in self._unsupported.items():
            lines += [f"  {what}", *(f"    {place}" for place in list(places)[:_PLACES_SHOWN])]
            if len(places) > _PLACES_SHOWN:
                lines.append(f"    and in {len(places) - _PLACES_SHOWN} more places")
        return "\n".join(["the model uses ops that cannot be traced; write those steps with other ops:", *lines])


def _some_type(fake: Any) -> types.Type:
    """The type of a result, or a near one where we lack its dtype."""
    try:
        return type_of_fake(fake)
    except GraphError:
        return types.TensorType(FLOAT32, (None,) * fake.dim())


def _assert(node: Node, condition: Any, message: str = "an assertion") -> None:
    if isinstance(types.type_of(condition), types.TensorType):
        condition = F.item(condition)
    sizes.assume(condition, f"the input fails a check of the model{at(line_of_node(node))}: {message}")


def _with_fixed_sizes(signature: Signature, ports: list[Any]) -> tuple[Signature, list[Any]]:
    """The signature, and its ports, once each size that turned out to be fixed is a constant in it."""
    given = [int(port) if getattr(port, "is_Integer", False) else pytree.Slot(i) for i, port in enumerate(ports)]
    filled = pytree.fill(signature.arguments, given, registered=False)
    arguments, slots = pytree.flatten(filled, lambda item: type(item) is pytree.Slot)
    return attrs.evolve(signature, arguments=arguments), [ports[slot.number] for slot in slots]


def _refusal(call: Call, scope: Scope, unsettled: Sequence[Assumption]) -> str | None:
    """Why a child's graph is right only when its parent calls it."""
    if call.merges_arguments:
        return "it was traced with one tensor as several of its arguments"
    if any(type(part) is pytree.Token for part in pytree.parts(call.result)):
        return "it returns an object that a graph cannot hold"
    if scope.hidden:
        return "it uses sizes or tensors that are not among its arguments"
    if unsettled:
        return f"it relies on a guard{at(unsettled[0].line)} that needs the sizes of the whole model's inputs"
    return None
