"""The edits that graphs and Exprs offer. Each happens whole, or raises `GraphError` and changes nothing."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tracedmodule.errors import GraphError, TraceError
from tracedmodule.graph import pytree, search
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.edit import variants
from tracedmodule.graph.edit.insertion import Inserter
from tracedmodule.graph.edit.rewiring import CycleError, Rewiring
from tracedmodule.graph.edit.transaction import Transaction, transaction
from tracedmodule.graph.expr import Expr, GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, type_name
from tracedmodule.graph.nodes import ModuleNode, Node, Use
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch, dtypes, types
from tracedmodule.ops.types import TensorType, Type
from tracedmodule.utils.garbage_collection import collector_paused


@contextmanager
def _recording(graph: InternalGraph, changes: Transaction, after: Expr | None = None) -> Iterator[Inserter]:
    inserter = Inserter(graph, changes)
    with dispatch.interpreting(inserter):
        yield inserter
    inserter.place(after)


@contextmanager
def _as_edit() -> Iterator[Transaction]:
    """A transaction in which an argument that no graph can hold is a `GraphError` like any other."""
    with transaction() as changes:
        try:
            yield changes
        except TraceError as error:
            if isinstance(error, GraphError):
                raise
            raise GraphError(str(error)) from error


@contextmanager
def insert_exprs(graph: InternalGraph, after: Expr | None) -> Iterator[None]:
    if after is not None and getattr(after, "parent", None) is not graph:
        raise GraphError(f"cannot insert after `{after}`, which is not an Expr of this graph of {graph.qualname}")
    with _as_edit() as changes, _recording(graph, changes, after):
        yield


# Edges


def _check_pairs(graph: InternalGraph, replacements: Mapping[Node, Node]) -> None:
    for old, new in replacements.items():
        search.require_node(graph, old)
        search.require_node(graph, new)


def _uses_to_redirect(old: Node, new: Node) -> list[Use]:
    """The uses of `old`, but for those by which `new` is computed."""
    if old is new or not old._uses:
        return []
    makers = search.ancestors([new.expr], since=min(expr.order for expr, _ in old._uses))
    uses = [use for use in old._uses if use[0] not in makers]
    if not uses and new._uses:
        raise CycleError(f"{new.name} is computed from every user of {old.name}, so replacing it would be a cycle")
    return uses


def _redirect(changes: Transaction, planned: Sequence[tuple[Node, Node, Sequence[Use]]]) -> None:
    rewiring = Rewiring(changes)
    for old, new, uses in planned:
        rewiring.redirect(old, new, uses)
        if uses and old is not new:
            variants.note_edit(changes, old.top_graph, f"{_action(old.expr)} was replaced by {_action(new.expr)}")
    rewiring.settle()


def _action(expr: Expr) -> str:
    """What an Expr does, in words that are the same for its counterpart in another graph."""
    if not isinstance(expr, Call):
        return f"the attribute {expr.name}" if isinstance(expr, GetAttr) else f"a {type(expr).__name__}"
    return type_name(expr.called_module) if expr.target is None else expr.target.name  # type: ignore[attr-defined]


def replace_node(graph: InternalGraph, replacements: Mapping[Node, Node]) -> None:
    with transaction() as changes:
        _check_pairs(graph, replacements)
        _redirect(changes, [(old, new, _uses_to_redirect(old, new)) for old, new in replacements.items()])


def replace_inputs(expr: Expr, replacements: Mapping[Node, Node]) -> None:
    with transaction() as changes:
        _check_pairs(expr.top_graph, replacements)
        if strangers := replacements.keys() - set(expr._inputs):
            raise GraphError(f"{strangers.pop()!r} is not an input of `{expr}`")
        slots = [(slot, old) for slot, old in enumerate(expr._inputs) if old in replacements]
        _redirect(changes, [(old, replacements[old], [(expr, slot)]) for slot, old in slots])


# Arguments


def _as_call(expr: Expr) -> Call:
    if not isinstance(expr, Call):
        raise GraphError(f"`{expr}` is not a call, so it has no arguments")
    if expr.op and expr.op.random:
        raise GraphError(f"the arguments of the random draw `{expr}` cannot be set; use replace_inputs or replace_node")
    if expr.op and expr.op.kept:
        raise GraphError(f"`{expr}` is a guard, which no edit may loosen; trace the model again instead")
    return expr


def set_arg(expr: Expr, name: str | int, value: object) -> None:
    call = _as_call(expr)
    with dispatch.interpreting(dispatch.EAGER):
        args, kwargs, names = list(call.args), call.kwargs, list(call.named_args)
    if not isinstance(name, str):
        if not -len(names) <= operator.index(name) < len(names):
            raise GraphError(f"`{expr}` has no argument number {name}; it has {names}")
        name = names[name]
    if name in names[: len(args)]:
        args[names.index(name)] = value
    else:
        kwargs[name] = value
    set_args_kwargs(call, args, kwargs)


def set_args_kwargs(expr: Expr, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    call = _as_call(expr)
    with _as_edit() as changes:
        with _recording(call.top_graph, changes) as inserter:
            if call.op:
                named: dict[str, Any] = {}
                specs, inputs = inserter.op_spec(call.op, call.op.promote(call.op.bind(tuple(args), kwargs)))
            else:
                specs, named, inputs = _call_spec(call, inserter, args, kwargs)
        rewiring = Rewiring(changes)
        rewiring.connect(call, inputs)
        changes.set(call, "args_spec", specs)
        changes.set(call, "kwargs_spec", named)
        rewiring.mark(call, unlike=True)
        variants.note_edit(changes, call.top_graph, f"the arguments of {_action(call)} were set")
        rewiring.settle()


def _call_spec(
    call: Call, inserter: Inserter, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[tuple[Any, ...], dict[str, Any], list[Node]]:
    """The `args_spec`, `kwargs_spec` and inputs for a call of a module or a wrapped function. Captured ones stay."""
    if isinstance(call, CallMethod):
        if not args or not isinstance(args[0], ModuleNode | Owner):
            raise GraphError(f"the first argument of `{call}` must be the module to call")
        args = inserter.node_for(args[0]), *args[1:]
    (specs, named), leaves = pytree.flatten((tuple(args), kwargs))
    hidden = call._inputs[pytree.slot_count((call.args_spec, call.kwargs_spec)) :]
    return specs, named, [*map(inserter.node_for, leaves), *hidden]


# A graph's inputs and outputs


def _require_top(graph: InternalGraph) -> None:
    if calls := graph.callers():
        raise GraphError(
            f"{graph.qualname} is called by {calls[0].top_graph.qualname}, and only a top graph's inputs and outputs "
            "can change. Flatten the model first, or use tm.extract"
        )


def _set_signature(changes: Transaction, graph: InternalGraph, **fields: Any) -> None:
    changes.touch(graph.owner)
    changes.set(graph, "signature", graph.signature.replace(**fields))
    variants.note_edit(changes, graph, "the outputs were changed" if "result" in fields else "the inputs were changed")


def _new_input(changes: Transaction, graph: InternalGraph, name: str, type_: Type) -> Node:
    changes.touch(graph.owner)
    changes.set(graph, "_inputs", graph.inputs)
    node = graph.new_input(name, type_)
    changes.on_undo(graph.names.pop, node.name)
    return node


def _drop_input(changes: Transaction, node: Node) -> None:
    graph = node.top_graph
    if node._uses:
        raise GraphError(f"the input {node.name} is still used; redirect its users with replace_node() first")
    changes.on_undo(graph.names.__setitem__, node.name, graph.names.pop(node.name))
    changes.set(node.expr, "parent", None)


def _type_for(node: Node, example: object) -> Type:
    """The type of an input that is to take this example. Sizes that were dynamic stay so."""
    old, new = node.type, types.type_of(example)
    if types.compatible(old, new):
        return old  # type: ignore[no-any-return]
    if isinstance(old, TensorType) and old.rank == new.rank:
        new = new.with_shape(None if was is None else size for was, size in zip(old.shape, new.shape, strict=True))
    return new  # type: ignore[no-any-return]


def reset_inputs(graph: InternalGraph, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Node]:
    """A Node among the arguments stands for that input. Each array takes the next of the others, or a new one."""
    with _as_edit() as changes:
        _require_top(graph)
        signature, leaves = Signature.of(None, args, kwargs)
        named = [leaf for leaf in leaves if isinstance(leaf, Node)]
        state = list(graph.state_inputs().values())
        own = graph._inputs[1 : len(graph._inputs) - len(state)]
        if len(set(named)) < len(named) or not set(named) <= set(own):
            raise GraphError(f"a Node among the arguments must be an input of {graph.qualname}, and come only once")
        spare = [node for node in own if node not in set(named)]
        rewiring, inputs = Rewiring(changes), []
        for name, leaf in zip(signature.input_names(), leaves, strict=True):
            if isinstance(leaf, Node):
                inputs.append(leaf)
            elif spare:
                inputs.append(spare.pop(0))
                rewiring.retype(inputs[-1], _type_for(inputs[-1], leaf))
            else:
                inputs.append(_new_input(changes, graph, name, types.type_of(leaf)))
        for node in spare:
            _drop_input(changes, node)
        changes.set(graph, "_inputs", [graph._inputs[0], *inputs, *state])
        _set_signature(changes, graph, defaults={}, ordered=False, **_named_after(signature, inputs))
        rewiring.settle()
    return inputs


def _named_after(signature: Signature, inputs: Sequence[Node]) -> dict[str, Any]:
    """The signature's parameters, in which a positional one that is a lone tensor takes its Node's name."""
    names = {
        name: inputs[spec.number].name
        for name, spec in signature.arguments.items()
        if name in signature.positional and type(spec) is pytree.Slot
    }
    names = {old: new for old, new in names.items() if new not in signature.arguments}
    return {
        "positional": tuple(names.get(name, name) for name in signature.positional),
        "arguments": {names.get(name, name): spec for name, spec in signature.arguments.items()},
    }


def add_input_node(graph: InternalGraph, shape: Sequence[int | None], dtype: object, name: str) -> Node:
    try:
        type_ = TensorType(dtypes.as_dtype(dtype), tuple(None if n is None else operator.index(n) for n in shape))
    except TypeError as error:
        raise GraphError(f"an input needs a dtype, and a shape of integers and Nones: {error}") from None
    if type_.rank > types.MAX_RANK or any(size is not None and not 0 <= size < 2**63 for size in type_.shape):
        raise GraphError(f"no tensor has the shape {type_.shape}; write None for a dynamic size")
    with transaction() as changes:
        _require_top(graph)
        signature = graph.signature
        while graph.fresh_name(name) in (*signature.arguments, *signature.positional):
            name += "_"
        node, slot = _new_input(changes, graph, str(name), type_), pytree.slot_count(signature.arguments)
        graph._inputs.insert(1 + slot, graph._inputs.pop())
        # It follows the last traced positional argument. Later parameters can still be given their defaults by name.
        count = max((i + 1 for i, given in enumerate(signature.positional) if given in signature.arguments), default=0)
        positional, arguments = (*signature.positional[:count], node.name), {node.name: pytree.Slot(slot)}
        _set_signature(changes, graph, positional=positional, arguments=signature.arguments | arguments)
    return node


def reset_outputs(graph: InternalGraph, outputs: object) -> None:
    with _as_edit() as changes:
        _require_top(graph)
        spec, nodes = pytree.flatten_result(outputs)
        for node in nodes:
            search.require_node(graph, node)
            if isinstance(node, ModuleNode):
                raise GraphError(f"{node!r} is a module, which a graph cannot return")
        changes.set_inputs(graph.return_expr, [*nodes, *graph.state_outputs().values()])
        _set_signature(changes, graph, result=spec)


def add_output_node(graph: InternalGraph, node: Node) -> None:
    search.require_node(graph, node)
    reset_outputs(graph, (pytree.fill(graph.signature.result, graph.outputs, registered=False), node))


# Dead code


@collector_paused()
def remove_dead_exprs(graph: InternalGraph) -> None:
    pinning: dict[InternalGraph, bool] = {}  # whether each graph holds something pinned, at any depth

    def sweep(current: InternalGraph) -> bool:
        if current not in pinning:
            pinning[current] = False
            for expr in reversed(current.body):
                inner = [sweep(called) for called in expr.subgraphs]
                if expr.is_pinned or any(inner):
                    pinning[current] = True
                elif not any(node._uses for node in expr._outputs):
                    changes.erase(expr)
        return pinning[current]

    with transaction() as changes:
        sweep(graph)
