"""What a torch trace does at a module or a wrapped function: give it a graph of its own, or keep it as one step."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tracedmodule import aten
from tracedmodule.errors import GraphError, TraceError
from tracedmodule.graph import opaque_types, pytree
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.module_base import place_of
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.types import type_of
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.ops.views import Family
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.proxy import FROM_VALUES, FROM_WEIGHTS, SIZED_BY_VALUES, real
from tracedmodule.tracing.torch import private
from tracedmodule.tracing.torch.module_copy import members_of
from tracedmodule.tracing.torch.tensors import example_of, is_tensor, storage_of

if TYPE_CHECKING:
    from tracedmodule.tracing.torch.tracer import TorchTracer


_DROPOUTS = (torch.nn.Dropout, torch.nn.Dropout1d, torch.nn.Dropout2d, torch.nn.Dropout3d, torch.nn.AlphaDropout)


def call_module(tracer: TorchTracer, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Handle `module(*args, **kwargs)`. One that is outside the tree becomes part of its caller's graph."""
    run, ours = functools.partial(private.run_module, module), tracer.mirror.modules.get(id(module))
    if ours is None or tracer.is_running(ours) or place_of(ours, tracer.scope.graph.owner):
        return run(*args, **kwargs)
    if isinstance(ours, TracedModule):
        return tracer.call_inside(run, module.forward, ours, args, kwargs)
    if call_of_leaf := _leaf_call(tracer, module, ours, args, kwargs):
        return _call_leaf(tracer, module, run, call_of_leaf, args, kwargs)
    tracer.misfits.add(id(module))
    return run(*args, **kwargs)


def _leaf_call(tracer: TorchTracer, module: torch.nn.Module, layer: Any, args: Any, kwargs: Any) -> Any:
    """Record a call of our layer, and give its Expr; None if the torch layer might now compute something else."""
    with tracer.recording(), private.no_function_modes():
        copied, now = tracer.mirror.leaf_members[id(module)], members_of(module, layer)
        is_same = copied.keys() == now.keys() and all(map(operator.is_, copied.values(), now.values()))
        if not is_same or private.has_hooks(module) or is_autocasting() or module.training:
            return None
        weights = [tracer.weight_for(value) for value in now.values() if is_tensor(value)]
        spec, leaves = tracer.flatten((args, kwargs))
        if any(weight is not None and weight._memory and weight._memory.family.writes for weight in weights):
            return None
        if pytree.tokens(spec) or any(is_tensor(leaf) and private.is_transformed(leaf) for leaf in leaves):
            return None
        nodes = pytree.fill(spec, list(map(tracer.node_for, leaves)), registered=False)
        try:
            tracer.scope.builder.call_module(tracer.scope.node_for(layer), *nodes)
        except (GraphError, TraceError):
            return None
        return tracer.scope.builder.added[-1]


def _call_leaf(
    tracer: TorchTracer, module: torch.nn.Module, run: Callable[..., Any], expr: Any, args: Any, kwargs: Any
) -> Any:
    leaves = tracer.flatten((args, kwargs))[1]
    with private.no_function_modes():
        result = tracer.run_for_real(run, *map_leaves((args, kwargs), real))
    with tracer.recording(), private.no_dispatch_modes(), private.no_function_modes():
        origin, outputs = tracer.origin_of(leaves) | FROM_WEIGHTS, iter(expr.outputs)
        results = tracer.flatten(result)[1]
        if len(results) != len(expr.outputs) or not all(map(_fits, results, expr.outputs)):
            tracer.misfits.add(id(module))
            raise aten.Unsupported(f"our {type(module).__name__} gives other results than torch's")
        in_place = getattr(module, "inplace", False) is True and not isinstance(module, _DROPOUTS)
        if isinstance(module, torch.nn.Flatten) and result is not leaves[0]:  # a view for some inputs, if not for this
            result = tracer.new_value(result, expr.outputs[0], origin, tracer.proxy_of(leaves[0])._memory.family)
        else:
            result = map_leaves(
                result, lambda x: _result(tracer, x, next(outputs), origin, leaves, in_place), is_tensor
            )
        _watch_for_bypass(tracer, module, leaves, tracer.flatten(result)[1])
        return result


def _watch_for_bypass(tracer: TorchTracer, module: torch.nn.Module, arguments: list[Any], results: list[Any]) -> None:
    """A leaf cannot say that values get round it through memory. If one does, the module is traced into instead."""
    taken, given = ([tracer.proxy_of(x)._memory for x in side if is_tensor(x)] for side in (arguments, results))
    shared = {home.family for home in taken if home} & {home.family for home in given if home}
    for home in {*taken, *given}:
        if home and home.family in shared:
            home.crossed.append(functools.partial(tracer.misfits.add, id(module)))


def _result(
    tracer: TorchTracer, tensor: torch.Tensor, node: Node, origin: int, arguments: list[Any], in_place: bool
) -> Any:
    """What the model gets for a result of code that we do not look into, which may share an argument's memory."""
    storage = storage_of(tensor)
    base = next((x for x in arguments if is_tensor(x) and (x is tensor or 0 != storage == storage_of(x))), None)
    if base is None:
        value = tracer.new_value(tensor, node, origin, Family())
        given = [tracer.proxy_of(x)._handle for x in arguments if is_tensor(x)]
        tracer.proxy_of(value)._handle.contiguous = tensor.is_contiguous() and all(x and x.contiguous for x in given)
        return value
    if base is tensor and in_place:
        written = tracer.proxy_of(base)
        tracer.assign(written, tracer.proxy(node, None, origin))
        result = tracer.alias(base, node)
        written._ref = None  # so that `current` sees the caller read it again
        return result
    if base is tensor:
        return tracer.alias(base, node)
    return tracer.new_value(tensor, node, origin, tracer.proxy_of(base)._memory.family)


def call_wrapped(tracer: TorchTracer, function: UserFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A wrapped function runs on tensors for the model, and on arrays to show what a graph will get from it."""
    with tracer.recording():
        spec, leaves = pytree.flatten((args, kwargs), lambda item: tracer.is_leaf(item) or types.is_value(item))
        node_args, node_kwargs = pytree.fill(spec, list(map(tracer.node_for, leaves)), registered=False)
        values = [real(tracer.proxy_of(leaf)) for leaf in leaves]
        before = [content_key(value) for value in values if isinstance(value, np.ndarray)]
        result_spec, result_types = _result_on_arrays(tracer, function, spec, values)
    result = tracer.run_for_real(function, *map_leaves((args, kwargs), real))
    with tracer.recording():
        if before != [content_key(value) for value in values if isinstance(value, np.ndarray)]:
            tracer.refuse(f"{function.name} writes to its argument. Make it return a new tensor instead")
        outputs = iter(tracer.scope.builder.call_opaque(function, node_args, node_kwargs, result_spec, result_types))
        origin = tracer.origin_of(leaves) | FROM_VALUES | SIZED_BY_VALUES

        def traced(value: Any) -> Any:
            node = next(outputs, None)
            if node is None or not _fits(value, node):
                tracer.refuse(f"{function.name} gives other dtypes or ranks for NumPy arrays than for tensors")
            if is_tensor(value):
                return _result(tracer, value, node, origin, leaves, False)
            return tracer.housed(tracer.proxy(node, value, origin), Family())

        return map_leaves(result, traced, lambda item: is_tensor(item) or opaque_types.is_result(item))


def _result_on_arrays(tracer: TorchTracer, function: UserFunction, spec: Any, values: list[Any]) -> tuple[Any, Any]:
    args, kwargs = pytree.fill(spec, [np.array(x) if isinstance(x, np.ndarray) else x for x in values])
    try:
        with dispatch.interpreting(dispatch.EAGER), np.errstate(all="ignore"):
            return opaque_types.result_types(function(*args, **kwargs))
    except Exception as error:
        message = f"{function.name} is registered with tm.wrap, so it must take NumPy arrays and return them"
        tracer.refuse(f"{message}, but: {error}", error)


def is_autocasting() -> bool:
    return bool(torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"))


def _fits(value: Any, node: Node) -> bool:
    return types.compatible(node.type, type_of(example_of(value, "a result") if is_tensor(value) else value))
