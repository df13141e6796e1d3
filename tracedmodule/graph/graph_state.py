"""A graph's state, which is what a file holds of it, and the graph again from that.

Format 1 has no field for two facts, which its readers take from the ports themselves. Only this file knows how:

- `graph.bypassed`: the graph lists its outputs again as captured ones, which no caller uses.
- `graph.added_ports`: a captured port's name begins with "routed". A name that would mislead is saved with a prefix.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from tracedmodule.errors import FormatError
from tracedmodule.graph import pytree, serde
from tracedmodule.graph.calls import Apply, CallFunction, CallMethod
from tracedmodule.graph.expr import Constant, Expr, GetAttr, Input, Kind
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import Node, new_node
from tracedmodule.graph.serde import GraphState
from tracedmodule.graph.signature import Signature
from tracedmodule.graph.state_ports import StatePorts, Variant

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph

EXPR_CLASSES: dict[str, type[Expr]] = {
    cls.__name__: cls for cls in (Input, Constant, GetAttr, CallMethod, CallFunction, Apply)
}


_ROUTED, _ROUTED_NAME = "routed", re.compile(r"routed(_\d+)*")
_PREFIXES = _ADDED, _NOT_ADDED, _REPEATED = "routed: ", "traced: ", "bypassed: "


def _hidden_ports(graph: InternalGraph) -> set[Node]:
    """The graph's captured inputs, and the captured outputs of its calls."""
    ports = set(graph._inputs[1 + pytree.slot_count(graph.signature.arguments) :])
    for expr in graph.body.snapshot():
        if isinstance(expr, CallMethod) and expr.calls_module:
            ports.update(expr._outputs[pytree.slot_count(expr.result_spec) :])
    return ports


def _may_be_marked(names: Iterable[str]) -> bool:
    text = " ".join(names)
    return _ROUTED in text or ": " in text


# Writing


def _saved_names(graph: InternalGraph) -> dict[Node, str]:
    """The names that must differ in a file."""
    if not graph.added_ports and not _may_be_marked(graph.names):
        return {}
    hidden, saved = _hidden_ports(graph), {}
    for name, node in graph.names.items():
        if node in graph.added_ports:
            saved[node] = name if _ROUTED_NAME.fullmatch(name) else _ADDED + name
        elif name.startswith(_PREFIXES) or (name.startswith(_ROUTED) and node in hidden):
            saved[node] = _NOT_ADDED + name
    return saved


def _repeated_outputs(graph: InternalGraph) -> list[Node]:
    """The outputs that a file lists twice. An op would take those of its subgraph for more results."""
    if not graph.bypassed or graph.signature.state or any(call.kind is Kind.OP_CALL for call in graph.callers()):
        return []
    return graph.outputs[: pytree.slot_count(graph.signature.result)]


def state_of(graph: InternalGraph) -> GraphState:
    exprs, signature = graph._all_exprs(), graph.signature
    expr_states = [expr.__getstate__() for expr in exprs]
    nodes: list[Node] = []
    repeated_outputs = functools.cache(_repeated_outputs)
    is_attached = hasattr(graph, "owner")
    for expr, state in zip(exprs, expr_states, strict=True):
        nodes += expr._outputs
        if state.get("graph") is not None and is_attached:
            for inner, outer in zip(repeated_outputs(expr.subgraphs[0]), expr._outputs, strict=False):
                nodes.append(new_node(expr, inner.type, _REPEATED + outer._name, -1 - outer.id))  # a free name and id
                state["outputs"].append(nodes[-1]._state())
    places, names = {node: place for place, node in enumerate(nodes)}, _saved_names(graph)
    features = {"state": signature.state, "variant": signature.variant}
    plain: GraphState = {
        "version": serde.STATE_VERSION,
        "method": graph.method,
        "qualname": graph.qualname,
        "positional": list(signature.positional),
        "arguments": serde.encode_named(signature.arguments),
        "defaults": serde.encode_named(signature.defaults),
        "result": serde.encode(signature.result),
        "ordered": signature.ordered,
        "refusal": signature.refusal,
        "notes": list(signature.notes),
        "exprs": expr_states,
        "expr_ids": [expr.id for expr in exprs],
        "node_ids": [node.id for node in nodes],
        "node_names": [names.get(node, node._name) for node in nodes],
        "operands": [places[node] for expr in exprs for node in expr._inputs],
        "outputs": [places[node] for node in graph.outputs + _repeated_outputs(graph)],
    }
    return cast(GraphState, plain | {name: field.encoded() for name, field in features.items() if field is not None})


# Reading


def expr_from_state(state: object) -> Expr:
    """An Expr that is in no graph. The loader gives it to a graph in the place of its state, as often as needed."""
    cls = EXPR_CLASSES.get(state.get("kind")) if type(state) is dict else None  # type: ignore[arg-type]
    if cls is None:
        raise FormatError("an Expr is of no known kind")
    expr = object.__new__(cls)
    expr.__setstate__(state)
    return expr


def _connect(graph: InternalGraph, state: GraphState) -> tuple[list[Expr], list[Node], list[Node]]:
    """The state's Exprs, with every edge in place; all their Nodes; and those that the graph returns."""
    ids, names, operands = state["node_ids"], state["node_names"], state["operands"]
    if not len(set(ids)) == len(ids) == len(names) == len(set(names)):
        raise FormatError("the Nodes of a graph do not each have an id and a name of their own")
    if min([0, *operands, *state["outputs"]]) < 0 or len(state["exprs"]) != len(state["expr_ids"]):
        raise FormatError("a graph has a negative place, or has not one id for each Expr")
    exprs: list[Expr] = []
    nodes: list[Node] = []
    taken = 0
    try:
        for given, id in zip(state["exprs"], state["expr_ids"], strict=True):
            original: Any = expr_from_state(given) if type(given) is dict else given
            expr = original._copy()
            expr.id, expr.parent, expr.order, expr._inputs, expr._outputs = id, graph, 0, [], []
            for slot in original._inputs:
                node = nodes[operands[taken]]
                node._uses[expr, slot] = None
                expr._inputs.append(node)
                taken += 1
            for like in original._outputs:
                node = type(like)(expr, like.type, names[len(nodes)], ids[len(nodes)], like._example)
                expr._outputs.append(node)
                nodes.append(node)
            exprs.append(expr)
        outputs = [nodes[place] for place in state["outputs"]]
    except IndexError:
        raise FormatError("a Node is used before any Expr makes it, or a graph lists too few") from None
    if taken != len(operands) or len(nodes) != len(names):
        raise FormatError("a graph lists more Nodes or operands than its Exprs have")
    return exprs, nodes, outputs


def _read_added_ports(graph: InternalGraph) -> None:
    hidden, nodes = _hidden_ports(graph), list(graph.names.values())
    for node in nodes:
        name = node._name
        if name.startswith(_ADDED) or (node in hidden and _ROUTED_NAME.fullmatch(name)):
            graph.added_ports.add(node)
        node._name = name.removeprefix(_ADDED if name.startswith(_ADDED) else _NOT_ADDED)
    graph.names = {node._name: node for node in nodes}
    if len(graph.names) != len(nodes):
        raise FormatError("the Nodes of a graph do not each have a name of their own")


def restore(graph: InternalGraph, state: GraphState) -> None:
    """Fill a new graph. Outputs that are listed twice stay so, until `read_bypasses` has seen the whole model."""
    serde.checked(GraphState, state)
    signature = Signature(
        tuple(state["positional"]),
        serde.decode_named(state["arguments"]),
        serde.decode_named(state["defaults"]),
        serde.decode(state["result"]),
        state["ordered"],
        state["refusal"],
        tuple(state["notes"]),
        StatePorts.decoded(state.get("state")) if "state" in state else None,
        Variant.decoded(state.get("variant")) if "variant" in state else None,
    )
    graph._reset(state["method"], state["qualname"], signature)
    graph._fill(*_connect(graph, state))
    graph.ids.expr = max(state["expr_ids"], default=-1) + 1
    graph.ids.node = max(state["node_ids"], default=-1) + 1
    if _may_be_marked(state["node_names"]):
        _read_added_ports(graph)


def _without(nodes: Sequence[Node], places: set[int]) -> list[Node]:
    return [node for place, node in enumerate(nodes) if place not in places]


def _read_bypass(graph: InternalGraph) -> None:
    outputs, calls = graph.outputs, graph.callers()
    count = pytree.slot_count(graph.signature.result)
    declared = set(outputs[:count])
    if not declared or graph.signature.state or any(call.kind is Kind.OP_CALL for call in calls):
        return

    def is_idle(place: int) -> bool:
        ports = (call._outputs[place] for call in calls)
        return not any(port._uses or port in port.top_graph.added_ports for port in ports)

    repeats = {place for place in range(count, len(outputs)) if outputs[place] in declared and is_idle(place)}
    if {outputs[place] for place in repeats} != declared:
        return
    graph.bypassed = True
    graph.return_expr.set_inputs(_without(outputs, repeats))
    for call in calls:
        for place in repeats:
            del call.top_graph.names[call._outputs[place]._name]
        call._outputs = _without(call._outputs, repeats)


def read_bypasses(modules: Iterable[Owner]) -> None:
    """In a loaded and verified model, turn outputs that are listed twice into `graph.bypassed`."""
    for module in modules:
        for graph in module._graphs:
            outputs = graph.return_expr._inputs
            if len(outputs) > 1 and len(set(outputs)) < len(outputs):
                _read_bypass(graph)
