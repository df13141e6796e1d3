"""Running one module's graphs on torch tensors, with the weights and children that its torch module now has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from tracedmodule.backends import loops
from tracedmodule.backends.executor import prepare
from tracedmodule.backends.plan import Kernel, Plan, Wrapper
from tracedmodule.backends.program import Program, Step, UserCall, Var, new_var
from tracedmodule.backends.torch.backend import BACKEND, DEVICE
from tracedmodule.backends.torch.tensors import to_numpy, to_numpy_dtype, to_tensor, to_torch_dtype
from tracedmodule.errors import BackendError, GraphError, GuardError
from tracedmodule.export.torch_state import TorchState
from tracedmodule.graph import pytree
from tracedmodule.graph.calls import CallMethod
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import category_of, graphs_of, type_name
from tracedmodule.ops import control_flow, dispatch, generator
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.generator import Generator
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType, Type
from tracedmodule.runtime import state_store
from tracedmodule.runtime.inputs import Entry, check_type, input_value
from tracedmodule.runtime.lowering import Lowering, member_paths
from tracedmodule.runtime.traced_module import runtime_of


class _Ports(NamedTuple):
    """What passes between a graph and its parent beside the arguments and result that torch's hooks see."""

    graph: InternalGraph | None
    inputs: Sequence[Any]
    outputs: list[Any]  # all the graph's, or none if the child was replaced


# The calls in progress, innermost last, and the ports of the child that is being called.
_CALLERS: ContextVar[tuple[tuple[Blueprint, Any], ...]] = ContextVar("callers", default=())
_PORTS: ContextVar[_Ports | None] = ContextVar("ports", default=None)


class Blueprint:
    """What a torch module computes: its `source`, which is below that of `top`. Copies of the module share it."""

    def __init__(self, source: Any, top: Blueprint | None = None) -> None:
        self.source, self.top = source, top or self
        self._graph_plan = functools.cache(self._plan_graph)
        self._layer_plans: dict[str, tuple[Plan, Any]] = {}

    def __deepcopy__(self, memo: Any) -> Blueprint:
        return self

    def __reduce__(self) -> Any:
        if self is self.top:
            return Blueprint, (self.source,)
        return Blueprint._below, (self.top, self.top.paths[id(self.source)])

    def _below(self, path: str) -> Blueprint:
        return Blueprint(self.source.get_submodule(path), self)

    @functools.cached_property
    def paths(self) -> dict[int, str]:
        return member_paths(self.source)

    def call(self, module: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        callers = _CALLERS.get()
        spec, tensors = pytree.flatten((args, kwargs), torch.is_tensor, opaque=True)
        placed = next(iter(tensors), None) if tensors else next(module.parameters(), next(module.buffers(), None))
        with (
            dispatch.setting(_CALLERS, (*callers, (self, module))),
            dispatch.setting(DEVICE, DEVICE.get() if placed is None else placed.device),
        ):
            if category_of(self.source) == "layer":
                result, outputs = self._run_layer(spec, tensors)
            elif callers:
                result, outputs = self._run_graph(module, method, args, kwargs)
            else:
                source = vars(module).setdefault("_generator", Generator()).source(_key_from_torch)
                result, outputs = source.attempt(self._run_graph, module, method, args, kwargs)
        if not callers:  # a result may be a view of a weight, a constant or an input
            outputs = [value.clone() if torch.is_tensor(value) else value for value in outputs]
        return pytree.fill(result, outputs, registered=not callers)  # a type used only inside needs no class

    def _run_graph(self, module: Any, method: str, args: Any, kwargs: Any) -> tuple[Any, Sequence[Any]]:
        """The result's spec, and its values."""
        ports = _PORTS.get()
        if ports and ports.graph and ports.graph.owner is self.source:
            (entry, plan), signature = self._graph_plan(ports.graph), ports.graph.signature
            outputs = plan([*map(_input, entry.names, signature.bind(args, kwargs), entry.types), *ports.inputs])
            ports.outputs[:] = outputs
            return signature.result, outputs
        if not graphs_of(self.source):
            raise GraphError(f"{type_name(self.source)} has no graph, so it cannot be called on its own")

        def attempt(graph: InternalGraph) -> tuple[Any, Sequence[Any]]:
            entry, plan = self._graph_plan(graph)
            outputs = generator.attempt(plan, entry.values(args, kwargs, _input, state.read))
            state.write(state_store.new_state(graph, outputs))
            return graph.signature.result, outputs

        runtime, state = runtime_of(self.source), TorchState(self.source, module)
        with runtime.state.turn if state_store.uses_state(self.source) else nullcontext():
            return runtime.first_that_fits(method, attempt)

    def _plan_graph(self, graph: InternalGraph) -> tuple[Entry, Plan]:
        return Entry(graph), _plan(_OneLevel(self.paths).lower(graph))

    def _run_layer(self, spec: Any, tensors: list[Any]) -> tuple[Any, Sequence[Any]]:
        types = [TensorType(to_numpy_dtype(tensor.dtype), (None,) * tensor.ndim) for tensor in tensors]
        key = repr((spec, types))
        if key not in self._layer_plans:
            lowering = Lowering(self.paths)
            lowering.program.inputs = [new_var(found) for found in types]
            args, kwargs = pytree.fill(spec, lowering.program.inputs)
            with dispatch.interpreting(lowering):
                result, outputs = pytree.flatten(self.source.forward(*args, **kwargs))
            lowering.program.outputs = [lowering.var_for(value) for value in outputs]
            self._layer_plans[key] = _plan(lowering.program), result
        plan, result = self._layer_plans[key]
        return result, plan(tensors)


def _key_from_torch() -> generator.Key:
    """Without `tm.seed`, the draws follow `torch.manual_seed`, as those of any torch module do."""
    return int(torch.randint(2**63 - 1, (), device="cpu")), 0


def _drawn_on_host(draw: Kernel, *values: Any) -> Any:
    arrays = (to_numpy(value) if torch.is_tensor(value) else value for value in values)
    return to_tensor(draw(*arrays)).to(DEVICE.get())


def _member(module: Any, path: str) -> Any:
    """A torch module's weight or descendant, also one whose name an attribute of torch's hides."""
    for name in path.split("."):
        found = (kind[name] for kind in (module._modules, module._parameters, module._buffers) if name in kind)
        if (member := next(found, None)) is None:  # pruning and parametrisation leave a weight as an attribute
            member = getattr(module, name)
        module = member
    return module


def _input(name: str, value: Any, declared: Type) -> Any:
    if not isinstance(declared, TensorType):
        return input_value(name, value, declared)
    if not torch.is_tensor(value):
        return to_tensor(input_value(name, value, declared)).to(DEVICE.get())
    check_type(name, declared, to_numpy_dtype(value.dtype), value.shape)
    return value


class _ChildCall(UserCall):
    """A call of a child, which takes and gives tensors."""

    def __init__(self, path: str, expr: CallMethod) -> None:
        call, graph = (expr.args_spec[1:], expr.kwargs_spec), expr.graph
        visible, returned = pytree.slot_count(call), pytree.slot_count(expr.result_spec)

        def run(*values: Any) -> list[Any]:
            args, kwargs = pytree.fill(call, (None, *values), registered=False)
            ports = _Ports(graph, values[visible:], [])
            child = _member(_CALLERS.get()[-1][1], path)
            with dispatch.setting(_PORTS, ports):
                result = (child if expr.method == "__call__" else getattr(child, expr.method))(*args, **kwargs)
            outputs = expr.flat_results(result, ports.outputs[returned:])
            if len(outputs) != len(expr.outputs) or (graph and graph.bypassed and not ports.outputs):
                raise GraphError(f"{path} cannot be replaced, since its parent also takes values from inside it")
            return outputs

        super().__init__(path, run)


class _OneLevel(Lowering):
    """Leaves each call of a module of the tree as one step."""

    def _module_call(self, expr: CallMethod, given: list[Any]) -> list[Any]:
        module, *values = given
        if not self.paths.get(id(module)) or category_of(module) == "user":
            return super()._module_call(expr, given)
        outputs = [new_var(node.type) for node in expr.outputs]
        return self._step(_ChildCall(self.paths[id(module)], expr), tuple(map(self.var_for, values)), outputs)


class _InNumpy(torch.autograd.Function):  # type: ignore[misc]
    """A user's own code, through which no gradient can pass."""

    @staticmethod
    def forward(context: Any, call: UserCall, *values: Any) -> tuple[Any, ...]:
        context.name = call.name
        results = call.run(*(to_numpy(value) if torch.is_tensor(value) else value for value in values))
        return tuple(to_tensor(x).to(DEVICE.get(), copy=True) if hasattr(x, "dtype") else x for x in results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise BackendError(f"{context.name} is NumPy code, so torch has no gradient for what comes before it")


def _plan(program: Program) -> Plan:
    """No memory is reused, since the backward pass reads old values."""
    return _TorchPlan(prepare(program, BACKEND), BACKEND.tensor_kernel)


class _TensorStack(loops.Stack):
    """Writing each row into one tensor would make the backward pass quadratic."""

    def append(self, value: Any) -> None:
        if not self.count:
            self.shape, self.parts = value.shape, []
        elif value.shape != self.shape:
            raise control_flow.uneven_results(self.shape, value.shape)
        self.parts.append(value)
        self.count += 1

    def finish(self) -> Any:
        return torch.stack(self.parts)

    @staticmethod
    def zeros(shape: Sequence[int], dtype: DType) -> Any:
        return torch.zeros(tuple(shape), dtype=to_torch_dtype(dtype), device=DEVICE.get())


class _TorchPlan(Plan):
    stack = _TensorStack

    def __init__(self, program: Program, bind: Callable[[Step], Kernel], wrap: Wrapper | None = None) -> None:
        super().__init__(program, bind, wrap)
        self._copy_on = functools.cache(self._copy)

    def _function(self, step: Step) -> Kernel:
        if type(step.op) is UserCall:
            return functools.partial(_InNumpy.apply, step.op)
        if isinstance(step.op, Op) and step.op.random:
            return functools.partial(_drawn_on_host, super()._function(step))
        return super()._function(step)

    def _new_slots(self) -> list[Any]:
        slots, first, count = super()._new_slots(), 1 + len(self.program.inputs), len(self.program.constants)
        slots[first : first + count] = map(self._tensor, range(count))
        return slots

    def _tensor(self, number: int) -> Any:
        """A constant of the program: a weight of the nearest caller that holds it, or else a copy on the device."""
        var: Var = self.program.constants[number]
        for blueprint, module in reversed(_CALLERS.get()):
            if path := blueprint.paths.get(id(var.constant)):
                weight = _member(module, path)
                assert isinstance(var.type, TensorType)
                if (to_numpy_dtype(weight.dtype), weight.shape) != (var.type.dtype, var.type.shape):
                    found = f"{weight.dtype}{list(weight.shape)}"
                    raise GuardError(f"the weight {path} is now {found}, but the trace assumed {var.type}")
                return weight
        return self._copy_on(number, DEVICE.get())

    def _copy(self, number: int, device: Any) -> Any:
        array = self.program.constants[number].constant
        assert array is not None
        if path := _CALLERS.get()[-1][0].top.paths.get(id(array)):
            raise GuardError(f"this module reads {path}, which lies outside it; call the whole model instead")
        with torch.inference_mode(False):  # or a later call could not train
            return to_tensor(array).to(device)
