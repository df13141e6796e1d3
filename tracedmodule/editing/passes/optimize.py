"""`optimize`, and the passes that need no knowledge of particular ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracedmodule.editing import pruning
from tracedmodule.editing.passes import fusion
from tracedmodule.editing.passes.rewriter import (
    Pattern,
    Rule,
    Sweep,
    is_repeatable,
    kind_of,
    rounding_of,
    sole_use,
    static_value,
)
from tracedmodule.editing.sites import require_traced
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.edit.transaction import apart
from tracedmodule.graph.expr import Constant, Expr, GetAttr
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.module_base import Owner, graphs_of
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import catalog as F
from tracedmodule.ops import types
from tracedmodule.ops.dtypes import is_half
from tracedmodule.ops.table import Rounding
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.flatten import Inlining
from tracedmodule.runtime.traced_module import TracedModule

_SMALL = 4096  # elements: a folded result of up to this many is stored even if its inputs were smaller
_MOST_ROUNDS = 8


def _widens_weight(sweep: Sweep, call: Call, given: list[Any]) -> bool:
    """Whether folding would store in full a weight that is kept small."""
    is_from_half = call.op is F.astype and is_half(given[0].dtype) and given[0].ndim > 1 and sweep.is_weight(given[0])
    return is_from_half or call.op is F.dequantize


def _fold_constants(sweep: Sweep, expr: Expr) -> list[Node] | None:
    if not isinstance(expr, Call) or expr.op is None or expr.op.host or not expr.op.is_repeatable:
        return None
    given: list[Any] = [static_value(node) for node in expr.inputs]
    if any(array is None for array in given):
        return None
    if _widens_weight(sweep, expr, given):
        return None
    if expr.op.view and all(rounding_of(user) is Rounding.REORDERS for user in expr.outputs[0].users):
        return None  # a view costs nothing to run, and here it would open the way to no other rule
    shapes: list[Any] = [found.shape for found in expr.infer_types() if isinstance(found, types.TensorType)]
    room = _SMALL if expr.op.view else max([_SMALL, *(array.size for array in given)])
    if any(None in shape for shape in shapes) or sum(math.prod(shape) for shape in shapes) > room:
        return None
    try:
        with np.errstate(all="ignore"):
            results = expr.interpret(*given)
    except (ValueError, IndexError, ArithmeticError):  # it is the run's to raise, with the Expr's place
        return None
    return [sweep.hold(expr, result, given) for result in results]


def _identity(sweep: Sweep, expr: Expr) -> Any:
    """Equal for Exprs of one graph that surely give equal values, or None."""
    inputs = tuple(node.id for node in expr.inputs)
    if isinstance(expr, Constant):
        is_shared = isinstance(expr.value, Owner) or sweep.is_weight(expr.value)
        return id(expr.value) if is_shared else content_key(expr.value)
    if isinstance(expr, GetAttr):
        return inputs, expr.name
    if isinstance(expr, Call) and is_repeatable(expr):
        return inputs, expr.op, repr((expr.args_spec, expr.kwargs_spec))  # the repr tells 1 from 1.0
    return None


def _is_returned(expr: Expr) -> bool:
    return any(user is expr.top_graph.return_expr for node in expr.outputs for user, _ in node.uses)


def _remove_duplicate(sweep: Sweep, expr: Expr) -> list[Node] | None:
    if (key := _identity(sweep, expr)) is None:
        return None
    first = sweep.memo.setdefault((expr.top_graph, key), expr)
    if first is expr or first.parent is None or (_is_returned(expr) and _is_returned(first)):  # results stay apart
        return None
    outputs: list[Node] = first.outputs
    return outputs


def _is_filtered(node: Node) -> bool:
    """Whether a convolution or linear map makes this, perhaps inside a call, and for one use only."""
    expr = node.expr
    if not sole_use(node):
        return False
    if isinstance(expr, CallMethod) and expr.graph:
        return _is_filtered(expr.graph_results(expr.graph, expr.graph.outputs)[expr.outputs.index(node)])
    return kind_of(expr) in fusion.FILTERS


def _is_normalised(node: Node) -> bool:
    """Whether the only use of this is a batch norm, perhaps inside a call."""
    if not (use := sole_use(node)):
        return False
    user, slot = use
    if isinstance(user, CallMethod) and user.graph:
        return _is_normalised(user.graph.inputs[1 + user.input_slots().index(slot)])
    return kind_of(user) == "batch_norm"


def _inline_wrappers(model: TracedModule) -> bool:
    """Inline one level of the calls that part a convolution from its batch norm, as a subclass of either layer does."""
    changed = False
    for graph in reversed(pruning.reachable(graphs_of(model))):
        links = [n for n in graph.names.values() if isinstance(n, TensorNode) and _is_filtered(n) and _is_normalised(n)]
        ends = {expr for node in links for expr in (node.expr, *node.users)}
        if wrappers := {expr for expr in ends if isinstance(expr, CallMethod) and expr.graph}:
            inlining = Inlining(graph, {(call,) for call in wrappers}.__contains__)
            inlining.run()
            inlining.replace_source()
            changed = True
    return changed


def _rules(rules: Sequence[Rule]) -> Callable[[TracedModule], bool]:
    return lambda model: Sweep(model).run(rules)


def _remove_dead_code(model: TracedModule) -> bool:
    """This enables no rule in a later round, since it is the first of each."""
    for graph in graphs_of(model):
        graph.compile()
    return False


# Each step returns whether it changed something that another round might build on.
PASSES: dict[str, list[Callable[[TracedModule], bool]]] = {
    "RemoveDeadCode": [_remove_dead_code],
    "FoldConstants": [_rules([Rule(Pattern(None), _fold_constants)])],
    "FuseConvBn": [_inline_wrappers, _rules(fusion.FUSE_CONV_BN)],
    "FuseAddMul": [_rules(fusion.FUSE_ADD_MUL)],
    "BackwardFoldScale": [_rules(fusion.BACKWARD_FOLD_SCALE)],
    "RemoveDuplicates": [_rules([Rule(Pattern(None), _remove_duplicate)])],
}


def optimize(traced: TracedModule, enabled_pass: str | Iterable[str] | None = None) -> TracedModule:
    """A module that gives the same answers with less work. Arrays that do not change are shared with `traced`.

    `enabled_pass` picks from RemoveDeadCode, FoldConstants, FuseConvBn, FuseAddMul, BackwardFoldScale and
    RemoveDuplicates; by default all run. Weights are folded as they are now, so load a state before optimising.

    >>> import numpy as np, tracedmodule as tm
    >>> model = tm.nn.Sequential(tm.nn.Conv1d(1, 2, 3, bias=False), tm.nn.BatchNorm1d(2))
    >>> list(tm.optimize(tm.trace_module(model, np.ones((1, 1, 5), "float32"))).state_dict())
    ['0.weight', '0.bias']
    """
    require_traced(traced)
    names = [enabled_pass] if isinstance(enabled_pass, str) else list(PASSES if enabled_pass is None else enabled_pass)
    if unknown := [name for name in names if name not in PASSES]:
        raise ValueError(f"there is no pass called {unknown[0]!r}; the passes are {', '.join(PASSES)}")
    steps = [step for name, listed in PASSES.items() if name in names for step in listed]
    with apart():
        model = copy_model(traced)
        idle = pruning.parts(model) - pruning.usage(model)  # what was never used stays, as part of the original's state
        for _ in range(_MOST_ROUNDS):
            changed = False
            for step in steps:
                changed |= step(model)
                pruning.prune(model, spared=idle)
            if not changed:
                break
        return pruning.finish(model)
