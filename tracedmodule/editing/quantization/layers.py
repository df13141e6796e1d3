"""Turning built-in layers into traced modules, so that their use of a weight is in a graph, where it can be changed."""

from __future__ import annotations

from collections.abc import Collection

from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import CallMethod
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, category_of, graphs_of, join, members, type_name
from tracedmodule.graph.signature import Signature
from tracedmodule.nn import weights
from tracedmodule.nn.module import roles_of
from tracedmodule.ops import dispatch
from tracedmodule.runtime.lowering import member_paths
from tracedmodule.runtime.traced_module import TracedModule


def expand_layers(model: TracedModule, arrays: Collection[int]) -> None:
    """Replace each layer that holds one of these arrays, given by their ids. It gets a graph for each kind of call."""
    modules, paths = all_modules(model), member_paths(model)
    layers = [module for module in modules if category_of(module) == "layer"]
    mirrors = {id(layer): _mirror(layer) for layer in layers if any(id(held) in arrays for _, held in members(layer))}
    exprs = (expr for module in modules for graph in graphs_of(module) for expr in graph.body)
    calls = [expr for expr in exprs if isinstance(expr, CallMethod) and id(expr.called_module) in mirrors]
    graphs: dict[tuple[object, ...], InternalGraph] = {}
    for call in calls:
        layer = call.called_module
        key = (id(layer), repr((call.args_spec, call.kwargs_spec)), *(node.type for node in call.inputs[1:]))
        if key not in graphs:
            qualname = join(type_name(model), paths.get(id(layer), type_name(layer)))
            graphs[key] = _record(call, InternalGraph(mirrors[id(layer)], qualname=qualname))
        call.set_graph(graphs[key])
    weights.replace(model, mirrors)


def _mirror(layer: Owner) -> TracedModule:
    mirror = TracedModule(type_name(layer))
    roles_of(mirror).update(roles_of(layer))
    vars(mirror).update(members(layer))
    return mirror


def _record(call: CallMethod, graph: InternalGraph) -> InternalGraph:
    layer, builder = call.called_module, Builder(graph)
    args, kwargs = pytree.fill((call.args_spec[1:], call.kwargs_spec), call.inputs)
    signature, given = Signature.of(layer.forward, args, kwargs)
    inputs = [builder.input(name, node.type) for name, node in zip(signature.input_names(), given, strict=True)]
    builder.source = call.source
    with dispatch.interpreting(builder):
        builder.finish(signature, layer.forward(**signature.call(inputs)[1]))
    return graph
