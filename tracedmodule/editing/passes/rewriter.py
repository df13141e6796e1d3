"""The one driver of all passes. A rule is a pattern, and a function that replaces what it matches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tracedmodule import nn
from tracedmodule.editing import pruning
from tracedmodule.editing.passes import rounding_safety
from tracedmodule.graph import search
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.edit.insertion import free_name
from tracedmodule.graph.expr import Constant, Expr, GetAttr, Kind, Member
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of, members
from tracedmodule.graph.nodes import ModuleNode, Node, TensorNode
from tracedmodule.nn.module import set_member
from tracedmodule.ops import dtypes, scalars, types
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.table import OPS, Rounding
from tracedmodule.runtime.flatten import run_by_user_code
from tracedmodule.runtime.traced_module import TracedModule

MOST_CANCELLED = 16  # how much larger two terms may be than their sum, before their rounding shows in it

_LAYER_KINDS: dict[type, str] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), "conv"),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), "conv_transpose"),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), "batch_norm"),
    **dict.fromkeys((nn.Identity, nn.Dropout), "identity"),
    nn.Linear: "linear",
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.Flatten: "reshape",
}


def layer_of(expr: Expr) -> Any:
    """The built-in layer that an Expr calls, or None."""
    return expr.called_module if isinstance(expr, CallMethod) and expr.kind is Kind.LAYER_CALL else None


def kind_of(expr: Expr) -> str | None:
    """The name of the op that an Expr runs, whether as a function, a method, an OpDef or a layer."""
    if isinstance(expr, Call) and expr.op:
        return expr.op.name
    return _LAYER_KINDS.get(type(layer_of(expr)))


def rounding_of(expr: Expr) -> Rounding:
    """What an Expr does to its inputs' rounding. The Exprs inside a traced module answer for themselves."""
    if not isinstance(expr, Call) or (isinstance(expr, CallMethod) and expr.graph):
        return Rounding.STABLE
    kind = kind_of(expr)
    if kind not in OPS:  # a user's code may do anything, and a layer at most normalises
        return Rounding.STABLE if kind else Rounding.CANCELS if layer_of(expr) is not None else Rounding.MAGNIFIES
    op = OPS[kind]
    if op.elementwise and "dtype" in op.names and _is_coarse(expr.outputs[0].type.dtype):
        return Rounding.JUMPS
    if op.elementwise and op.rounding is Rounding.CANCELS and any(map(_is_small_constant, expr.args)):
        return Rounding.STABLE
    return op.rounding


def _is_coarse(dtype: DType) -> bool:
    return dtypes.kind(dtype) not in dtypes.INEXACT or dtypes.is_half(dtype)


def _is_small_constant(value: object) -> bool:
    array = static_value(value)
    return array is not None and bool(np.all(np.abs(array) <= MOST_CANCELLED))


def is_repeatable(call: Call) -> bool:
    """Whether a call does nothing but give a result, and the same one for the same arguments."""
    return call.op.is_repeatable if call.op else layer_of(call) is not None


def static_value(value: object) -> Array | None:
    """The array for a weight, a Constant or a number; None for anything that a run computes."""
    if not isinstance(value, Node):
        return None if value is None else np.asarray(value)
    if not isinstance(value, TensorNode) or not isinstance(value.expr, Constant | GetAttr):
        return None
    array: Array = value.expr.value if isinstance(value.expr, Constant) else value.expr.member()
    return array


def operand_of(expr: Expr) -> Node | None:
    """The one tensor that an Expr takes besides weights and constants, if there is exactly one."""
    found = [node for node in expr.inputs if isinstance(node, TensorNode) and static_value(node) is None]
    return found[0] if len(found) == 1 else None


def sole_use(node: Node) -> tuple[Expr, int] | None:
    """The only use of a Node's values. Reading its sizes is not one."""
    uses = (use for use in node.uses if not (isinstance(use[0], Call) and use[0].op is scalars.size))
    first = next(uses, None)
    return None if next(uses, None) or node.expr.kept else first


class Pattern(NamedTuple):
    """An Expr of one of these kinds, or with None any; and what must make its operand, for nobody else."""

    kinds: tuple[str, ...] | None
    operand: Pattern | None = None

    def match(self, expr: Expr) -> list[Expr] | None:
        """The matched Exprs, from the last to the first."""
        if self.kinds is not None and kind_of(expr) not in self.kinds:
            return None
        if self.operand is None:
            return [expr]
        node = operand_of(expr)
        earlier = self.operand.match(node.expr) if node is not None and sole_use(node) else None
        return earlier and [expr, *earlier]


class Rule(NamedTuple):
    """`replace(sweep, *matched)` gives the Nodes that take the place of the last Expr's outputs, or None to decline."""

    pattern: Pattern
    replace: Callable[..., Sequence[Node] | None]


class Sweep:
    """One walk over a model that is ours to change, with what rules need to know of all of it."""

    def __init__(self, model: TracedModule) -> None:
        self.model, self.graphs = model, pruning.reachable(graphs_of(model))
        self.memo: dict[Any, Any] = {}  # for a rule to remember what it has seen or made
        modules = all_modules(model)
        self._weights = {id(member) for module in modules for _, member in members(module)}
        nodes = [n for module in modules for g in graphs_of(module) for n in g.names.values()]
        self._uses = Counter(id(module) for module in run_by_user_code(modules))
        for node in (node for node in nodes if isinstance(node, ModuleNode)):
            self._uses[id(node.owner)] += len(node.uses)

    @cached_property
    def exact(self) -> set[Node]:
        """The Nodes in which not even a rounding may change."""
        return rounding_safety.sensitive_nodes(self.graphs, rounding_of)

    @cached_property
    def repeatable(self) -> set[Node]:
        """The Nodes whose elementwise arithmetic must stay in the original model's order."""
        return rounding_safety.repeatable_nodes(self.graphs, rounding_of)

    def is_shared(self, module: Owner) -> bool:
        return self._uses[id(module)] > 1

    def count_use(self, module: Owner) -> None:
        self._uses[id(module)] += 1

    def is_weight(self, array: object) -> bool:
        return id(array) in self._weights

    def add_member(self, before: Expr, stem: str, value: Member, role: str | None = None) -> Node:
        """Give the module that an Expr belongs to a new weight or child, and read it just before that Expr."""
        graph = enclosing = before.top_graph
        while ops := [call for call in enclosing.callers() if call.kind is Kind.OP_CALL]:  # a branch or a loop
            enclosing = ops[0].top_graph
        name = free_name(enclosing.owner, stem)
        set_member(enclosing.owner, name, value, role)
        self._weights.add(id(value))
        builder = Builder(graph, before)
        return builder.member(graph.inputs[0], name) if graph is enclosing else builder.constant(value)

    def hold(self, before: Expr, array: Array, sources: Iterable[object]) -> Node:
        """A Node for a new array. One made from weights is a weight, so that their old state no longer loads."""
        array = np.array(array, order="C")
        if any(map(self.is_weight, sources)):
            return self.add_member(before, "folded", array, "buffer")
        return Builder(before.top_graph, before).constant(array)

    def rebind(self, call: Call, **arguments: object) -> None:
        """Change arguments of an op."""
        assert call.op is not None
        old = call.inputs
        call.args_spec, inputs = Builder(call.top_graph, call).op_spec(
            call.op, tuple((call.named_args | arguments).values())
        )
        call.set_inputs(inputs)
        discard(node.expr for node in old)

    def run(self, rules: Sequence[Rule]) -> bool:
        """Apply the first rule that fits at each Expr. Returns whether any did."""
        by_kind: defaultdict[str | None, list[Rule]] = defaultdict(list)
        for rule in rules:
            for kind in rule.pattern.kinds or (None,):
                by_kind[kind].append(rule)
        changed = False
        for expr in (expr for graph in self.graphs for expr in graph.body if not expr.is_pinned):
            kind = kind_of(expr)
            changed |= any(self._try(rule, expr) for rule in by_kind[None] + (by_kind[kind] if kind else []))
        return changed

    def _try(self, rule: Rule, expr: Expr) -> bool:
        matched = rule.pattern.match(expr)
        replacements = matched and rule.replace(self, *matched)
        if not replacements:
            return False
        for old, new in zip(expr.outputs, replacements, strict=True):
            if isinstance(new, TensorNode):
                new.type = types.narrowed(old.type, new.type)
            expr.top_graph.replace_all_uses(old, new)
        discard([expr])
        return True


def discard(exprs: Iterable[Expr]) -> None:
    """Remove those of these Exprs that nothing uses, and then what only they used."""
    pending = list(exprs)
    while pending:
        expr = pending.pop()
        may_guard = isinstance(expr, Call) and not is_repeatable(expr)
        stays = expr.parent is None or search.is_input(expr) or expr.is_pinned or may_guard
        if not stays and not any(node.uses for node in expr.outputs):
            pending += [node.expr for node in expr.inputs]
            expr.top_graph.erase(expr)
