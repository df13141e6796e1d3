"""Sizes from before a cut, in terms of the inputs of the model's second half. The dimension analysis proves each step.

An *early* guard is one that the first half checks. The second half repeats only what follows from it for its own
inputs, to catch some that the first half could not have given. Nothing else checks a *late* guard, so it must be
restated exactly, and otherwise its sizes cross the cut.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tracedmodule.errors import GraphError
from tracedmodule.graph import search
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.dimension_analysis import Description, DimensionAnalysis
from tracedmodule.graph.edit.rewiring import hoist
from tracedmodule.graph.edit.transaction import transaction
from tracedmodule.graph.expr import Expr, Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import dimensions, dispatch, scalars, sizes
from tracedmodule.ops.dimension_facts import Facts, constant_divisor
from tracedmodule.ops.dimension_math import CHOICES, compute, evaluate, map_atoms
from tracedmodule.ops.dimensions import Dimension, Expression, Formula, Symbol, Term, atom_of, dimension, leading_term
from tracedmodule.ops.table import Op


class Cut(NamedTuple):
    """A graph that has both the model's inputs and those of its second half."""

    graph: InternalGraph
    inputs: Sequence[Node]  # of the second half
    replaced: Mapping[Node, Node]  # for each new input, the value that it stands for
    lacking: Collection[Expr]  # all that is computed from an input which the second half does not have
    before: Collection[Expr]  # all that runs before the cut
    early: Collection[Expr]  # the guards that the first half checks
    originals: dict[tuple[Expr, int], Node]  # the lost size that an Expr took at a slot, before `restate_sizes`


class _Unguarded(DimensionAnalysis):
    """Takes no guard as a fact by itself, since a guard that is restated must not be proved from itself."""

    def apply(self, op: Op, args: tuple[Any, ...]) -> list[Description]:
        return [] if op is scalars.guard else super().apply(op, args)


def _record_function(function: str, *operands: Any) -> Any:
    def pair(left: Any, right: Any) -> Any:
        if function == "broadcast":
            return sizes.compute("where", sizes.compute("eq", left, 1), right, left)
        return sizes.compute(function, left, right)

    return functools.reduce(pair, operands) if function in CHOICES else sizes.compute(function, *operands)


def _limits(facts: Facts, size: Dimension) -> list[tuple[str, int]]:
    """The comparisons with numbers that a size is known to pass."""
    low, high = facts.interval(size)
    if low == high:
        return [("eq", int(low))]
    return [(name, int(end)) for name, end in (("ge", low), ("le", high)) if math.isfinite(end)]


class _Translation:
    """From expressions in the model's symbols to ones in the second half's, and from those to Exprs."""

    def __init__(self, cut: Cut) -> None:
        self.cut, self.analysis = cut, _Unguarded()
        self._places: dict[Symbol, tuple[Node, int | None]] = {}  # the second half's own symbols
        self._known: dict[Term, Term] = {}  # for each of them, as a term, its expression in the model's symbols
        self._checked = Facts()  # by the guards that were added

    def walk(self, needed: Iterable[Expr]) -> Iterator[Expr]:
        """Analyse all that these Exprs depend on. Each is given just after its turn, and not before the cut's."""
        cut, analysis, wanted = self.cut, self.analysis, set(needed)
        analysis.values[cut.graph.inputs[0]] = cut.graph.owner
        for node in cut.graph.inputs[1:]:
            if node not in cut.replaced:
                analysis.values[node] = analysis.input(node.name, node.type)
        exprs = search.in_order(self._ancestors([*wanted, *(node.expr for node in cut.replaced.values())]))
        first_half = [expr for expr in exprs if expr in cut.before]
        for expr in first_half:
            self._step(expr)
        for node in cut.inputs:
            self._add_input(node)
        yield from filter(wanted.__contains__, first_half)
        for expr in exprs:
            if expr not in cut.before and expr.kind is not Kind.INPUT:
                self._step(expr)
                if expr in wanted:
                    yield expr

    def _original_inputs(self, expr: Expr) -> list[Node]:
        return [self.cut.originals.get((expr, slot), node) for slot, node in enumerate(expr.inputs)]

    def _ancestors(self, pending: list[Expr]) -> set[Expr]:
        """As in the original model, where nothing before the cut reads a size from after it."""
        found: set[Expr] = set()
        while pending:
            if (expr := pending.pop()) not in found:
                found.add(expr)
                pending += [node.expr for node in self._original_inputs(expr)]
        return found

    def _step(self, expr: Expr) -> None:
        given = [self._description(node) for node in self._original_inputs(expr)]
        values = dict(zip(expr.inputs, given, strict=True))
        self.analysis.run_exprs([expr], values)
        self.analysis.values |= {node: values[node] for node in expr.outputs}
        if expr in self.cut.early and given:
            self.analysis.assume(given[0])

    def _description(self, node: Node) -> Description:
        if node in self.cut.replaced:
            self.analysis.values[node] = self._description(self.cut.replaced[node])
        return self.analysis.values[node]

    def _add_input(self, node: Node) -> None:
        found = self._description(node)
        if isinstance(node, TensorNode):
            for axis in (axis for axis, size in enumerate(node.type.shape) if size is None):
                symbol = Symbol(f"{node.name}.shape[{axis}]", is_size=True)
                self._places[symbol], self._known[dimension(symbol)] = (node, axis), found.shape[axis]
        else:
            symbol = Symbol(node.name, node.type.kind)
            self._places[symbol] = node, None
            self._known[dimension(symbol) if symbol.kind is int else symbol] = found

    def express(self, term: Term) -> Term | None:
        """An equal term in the second half's symbols, or None if none is found."""
        if not isinstance(term, Expression):
            return term
        simplest = self.analysis.value(term) if isinstance(term, Dimension) else term
        for own, meaning in self._known.items():
            if (found := self._solve(simplest, own, self.analysis.value(meaning))) is not None:
                return found
        found = self._express_parts(term)  # first as it is written: a guard's own fact would simplify it away
        return self.express(simplest) if found is None and simplest != term and self._is_simplest(simplest) else found

    def _is_simplest(self, term: Term) -> bool:
        return bool(self.analysis.value(term) == term)

    def _express_parts(self, term: Expression) -> Term | None:
        atom = atom_of(term)
        if isinstance(atom, Formula):
            operands = [self.express(operand) for operand in atom.operands]
            return None if None in operands else compute(atom.function, *operands)
        if atom is not None or not isinstance(term, Dimension):
            return None
        parts = {atom: self.express(dimension(atom)) for monomial in term.terms for atom in monomial}
        return None if None in parts.values() else map_atoms(term, parts.__getitem__)

    def _solve(self, term: Term, own: Term, meaning: Term) -> Term | None:
        """`term` as a linear function of `own`, which is equal to `meaning`."""
        if not (isinstance(term, Dimension) and isinstance(own, Dimension) and isinstance(meaning, Dimension)):
            return own if isinstance(term, Expression) and term == meaning else None
        monomial, divisor = leading_term(meaning)
        for stride in {1, constant_divisor(monomial[0])}:
            factor = leading_term(term)[1] * stride
            offset = self.analysis.value(meaning * factor - term * divisor)
            if isinstance(offset, int):
                return (own * factor - offset) // divisor
        return None

    def record(self, term: Term) -> Any:
        """Add the Exprs that compute a term in the second half's symbols. Gives a Node or a number."""

        def read(symbol: Symbol) -> Any:
            node, axis = self._places[symbol]
            return node if axis is None else sizes.dim(node, axis)

        return evaluate(term, read, _record_function)

    def restate(self, scalar: Node) -> Any:
        """Compute a scalar from what the second half has. Gives a Node or a number, or None if it cannot."""
        values: dict[Node, Any] = {}
        steps, pending = [], [scalar]
        while pending:
            node = pending.pop()
            if node in values:
                continue
            if node.expr not in self.cut.lacking:
                values[node] = node
            elif (term := self.express(self.analysis.values[node])) is not None:
                values[node] = self.record(term)
            elif isinstance(node.expr, Call) and node.expr.op is scalars.size_math:
                values[node] = None
                steps.append(node.expr)
                pending += node.expr.inputs
            else:
                return None
        for step in sorted(steps, key=lambda step: step.order):
            function, operands = step.bound_args([values[node] for node in step.inputs])
            values[step.outputs[0]] = sizes.compute(function, *operands)
        return values[scalar]

    def _check(self, condition: Term, message: str) -> None:
        if self._checked.decide(condition) is not True:
            self._checked.assume(condition)
            scalars.guard(self.record(condition), message)

    def restate_early(self, condition: Node, message: str) -> bool:
        """Returns False for a guard on more than the inputs' sizes, unless the second half can check it."""
        found = self.analysis.values[condition]
        if (term := self.express(found)) is not None:
            self._check(term, message)
            return True
        return all(symbol.place and symbol.is_size for symbol in getattr(found, "symbols", ()))

    def check_inputs(self) -> None:
        """Add guards for the ranges and equalities that are known of the second half's sizes."""
        firsts: dict[Term, Term] = {}
        for own, meaning in self._known.items():
            if isinstance(own, Dimension):
                size = self.analysis.value(meaning)
                limits = [*_limits(self.analysis.facts, size), ("eq", firsts.setdefault(size, own))]
                for claim in (compute(name, own, limit) for name, limit in limits):
                    self._check(claim, f"the model before the cut gives only {dimensions.text(claim)}")

    def restate_late(self, condition: Node, message: str) -> bool:
        """Returns False unless it adds guards that hold exactly when the condition does."""
        found = self.analysis.value(condition)
        if (same := self._equivalent(found)) is not None:
            for claim in same:
                self._check(claim, message)
        elif (restated := self.restate(condition)) is not None:
            sizes.assume(restated, message)
        else:
            return False
        self.analysis.assume(found)
        return True

    def _equivalent(self, condition: Term) -> list[Term] | None:
        """The condition in the second half's symbols, or ranges of its sizes that follow from it and imply it."""
        if (term := self.express(condition)) is not None:
            return [term]
        given, ranges, claims = Facts(), Facts(), []
        given.assume(condition)
        for own, meaning in self._known.items():
            if isinstance(size := self.analysis.value(meaning), Dimension):
                for name, limit in _limits(given, size):
                    ranges.assume(compute(name, size, limit))
                    claims.append(compute(name, own, limit))
        return claims if ranges.decide(condition) else None


def restate_sizes(cut: Cut, users: Collection[Expr]) -> None:
    """Make these Exprs take each lost size from the second half's inputs, where it follows from those."""
    takers = {user for user in users if not _is_arithmetic(user)}
    taken = {node for user in takers for node in user.inputs}
    lost = {node.expr: node for node in taken if node.expr in cut.lacking and _is_arithmetic(node.expr)}
    translation = _Translation(cut)
    for expr in translation.walk([*lost, *cut.early]):
        uses = [use for use in lost[expr].uses if use[0] in takers] if expr in lost else []
        if not uses:
            continue
        with dispatch.interpreting(builder := Builder(cut.graph, before=expr)):
            builder.source = expr.source
            new = translation.restate(lost[expr])
            if new is not None:
                node = new if isinstance(new, Node) else _constant(new)
                cut.originals.update(dict.fromkeys(uses, lost[expr]))
                cut.graph.replace_all_uses(lost[expr], node, uses)


def _constant(number: bool | float) -> Any:
    """A Node that holds a number."""
    return (
        scalars.size_math("or", (number, False)) if isinstance(number, bool) else scalars.size_math("mul", (number, 1))
    )


def _is_arithmetic(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op in (scalars.size, scalars.size_math)


def restate_guards(cut: Cut, lost: Sequence[Expr]) -> list[Expr]:
    """Add guards that do for the `lost` ones, and need nothing that the second half lacks. Returns what it added."""
    translation, builder, is_lost = _Translation(cut), Builder(cut.graph), set(lost)
    with dispatch.interpreting(builder):
        for guard in translation.walk([*lost, *cut.early]):
            if guard in is_lost:
                builder.source = guard.source
                _restate_guard(translation, guard)
    first = cut.graph.return_expr.next
    ready = {node.expr for node in cut.graph.inputs}
    with transaction() as changes:
        for expr in builder.added:  # those that need only the inputs go first, so that they speak before a kernel does
            if all(node.expr in ready for node in expr.inputs):
                ready.add(expr)
                hoist(changes, expr, first)
    return builder.added


def _restate_guard(translation: _Translation, guard: Expr) -> None:
    condition, message = guard.inputs[0], f"before the cut, {guard.named_args['message']}"
    if guard in translation.cut.early:
        is_restated = translation.restate_early(condition, message)
        translation.check_inputs()
    else:
        is_restated = translation.restate_late(condition, message)
    if not is_restated:
        raise GraphError(
            f"`{dimensions.text(translation.analysis.values[condition])}` crosses the cut: what follows was traced "
            f"under the guard `{guard}`, and the values at the cut do not prove it. "
            "Name the modules or the model's arguments that it comes from in inputs="
        )
