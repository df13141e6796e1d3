"""The guards of a model's second half, where those that the trace made read sizes from before the cut.

Each lost size is worked out from a size of the new inputs, and the guard is checked on that. A relation such as
`height = 8 * features.shape[2]` is found by inferring types for several input shapes, with no data.

An early guard, one that runs before the cut, is checked by the first half, and is restated only to catch inputs that
this could not have given. So a rough relation will do, and where there is none, the new inputs' sizes that vary with
the lost one must be as in the trace. Nothing else checks a late guard, so its sizes must follow exactly from the new
inputs', and otherwise cross the cut.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tracedmodule.editing.sizing import run_sizes
from tracedmodule.errors import GraphError, GuardError
from tracedmodule.graph import inference, search
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.edit.rewiring import hoist
from tracedmodule.graph.edit.transaction import transaction
from tracedmodule.graph.expr import Expr, Input
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import dispatch, scalars, sizes
from tracedmodule.ops.types import TensorType, type_of

Axis = tuple[Node, int]
# A strided layer's size is linear in its input's only over steps that the stride divides.
_STRIDES = (1, 64, 6720)
_STEPS = [stride * count for stride in _STRIDES for count in (1, 2)]


class _Sample(NamedTuple):
    """The values of a run in which some of the model's input sizes are `step` more than in the trace."""

    step: int
    values: dict[Node, Any]

    def size(self, axis: Axis) -> Any:
        return type_of(self.values[axis[0]]).shape[axis[1]]


def _dynamic_axes(nodes: Collection[Node]) -> list[Axis]:
    tensors = [node for node in nodes if isinstance(node, TensorNode)]
    return [(node, axis) for node in tensors for axis, size in enumerate(node.type.shape) if size is None]


def _samples(graph: InternalGraph, exprs: Sequence[Expr], replaced: Mapping[Node, Node]) -> list[_Sample]:
    """The traced shapes first, then each variation of them that the model takes."""
    inputs = [node for node in graph.inputs[1:] if node not in replaced]

    def run(axes: Sequence[Axis], step: int) -> _Sample:
        values: dict[Node, Any] = {graph.inputs[0]: graph.owner}
        for node in inputs:
            type_ = node.type
            if isinstance(type_, TensorType) and node.example:
                type_ = type_.with_shape(n + step * ((node, i) in axes) for i, n in enumerate(node.example))
            values[node] = inference.stand_in(type_)

        def value(node: Node) -> Any:
            return value(replaced[node]) if node in replaced else values[node]

        run_sizes(exprs, values, value)
        return _Sample(step, values | {node: value(node) for node in replaced})

    alike: defaultdict[int, list[Axis]] = defaultdict(list)  # sizes that were equal may have to stay so
    for node, axis in _dynamic_axes([node for node in inputs if node.example]):
        alike[node.example[axis]].append((node, axis))
    found = [run((), 0)]
    for size, group in alike.items():
        smaller = {size - 1, *(size >> shift for shift in range(1, size.bit_length()))}
        steps = [*_STEPS, *(other - size for other in sorted(smaller) if other > 0)]
        for axes in [group, *([axis] for axis in group if len(group) > 1)]:
            for step in steps:
                try:
                    found.append(run(axes, step))
                except (GraphError, GuardError, ArithmeticError):
                    continue
    return found


def _slope(samples: Sequence[_Sample], lost: Axis, known: Axis) -> int | None:
    """How much the lost size grows for each step of the known one, if it is a whole number in all these samples."""
    first = samples[0]
    changes = [(s.size(lost) - first.size(lost), s.size(known) - first.size(known)) for s in samples]
    slope = next((rise // run for rise, run in changes if run), 0)
    return slope if slope and all(rise == slope * run for rise, run in changes) else None


class _Restating:
    def __init__(self, samples: list[_Sample], new_inputs: Collection[Node], lacking: Collection[Expr]) -> None:
        self._samples, self._lacking, self._axes = samples, lacking, _dynamic_axes(new_inputs)
        self._values: dict[Node, Any] = {}
        for axis in self._axes:
            if not self._varies(axis, samples):
                self._pin(axis)
        self._axes = [axis for axis in self._axes if self._varies(axis, samples)]

    def _varies(self, axis: Axis, samples: Sequence[_Sample]) -> bool:
        seen = {sample.size(axis) for sample in (self._samples[0], *samples)}
        return len(seen) > 1 and None not in seen

    def _pin(self, axis: Axis) -> None:
        node, index = axis
        size = node.example[index] if node.example else self._samples[0].size(axis)
        if size is None:
            raise GraphError(f"the guards before the cut say which sizes of {node.name} are right; cut elsewhere")
        sizes.assume(
            sizes.dim(node, index) == size,
            f"{node.name}.shape[{index}] must be {size}, as in the trace, because a guard from before the cut cannot "
            "be checked otherwise. Trace again with an input of this size, and cut that model",
        )

    def _size(self, lost: Axis, exact: bool) -> Any:
        """A lost size in terms of the new inputs' sizes, or None if they do not tell it."""
        first = self._samples[0]
        if any(sample.size(lost) is None for sample in self._samples):
            return None
        for stride in _STRIDES[:1] if exact else _STRIDES:
            samples = [sample for sample in self._samples if sample.step % stride == 0]
            fits = [(axis, slope) for axis in self._axes if (slope := _slope(samples, lost, axis))]
            if fits:
                (known, slope), *others = fits
                size, seen = sizes.dim(*known), first.size(known)
                for node, index in (axis for axis, other in others if other == slope and first.size(axis) == seen):
                    claim = f"{node.name}.shape[{index}] == {known[0].name}.shape[{known[1]}]"
                    sizes.assume(sizes.dim(node, index) == size, f"the model before the cut gives {claim}")
                return sizes.compute("add", sizes.compute("mul", size, slope), first.size(lost) - seen * slope)
        moved = [sample for sample in self._samples if sample.size(lost) != first.size(lost)]
        if exact and moved:
            return None
        for axis in (axis for axis in self._axes if self._varies(axis, moved)):
            self._pin(axis)
        return first.size(lost)

    def restate(self, guard: Expr, *, exact: bool) -> None:
        """Record the guard again, on values that the second half has."""
        steps, pending = set(), [guard]
        while pending:
            expr = pending.pop()
            if expr in self._lacking and expr not in steps and not self._values.keys() & expr.outputs:
                steps.add(expr)
                pending += [node.expr for node in expr.inputs if not isinstance(node, TensorNode)]
        for expr in search.in_order(steps):
            op = expr.op if isinstance(expr, Call) else None
            args: Any = expr.bound_args([self._values.get(node, node) for node in expr.inputs]) if op else ()  # type: ignore[attr-defined]
            if op is scalars.guard:
                sizes.assume(args[0], f"before the cut, {args[1]}")
            elif op is scalars.size_math:
                self._values[expr.outputs[0]] = sizes.compute(args[0], *args[1])
            elif op is scalars.size and (size := self._size((args[0], args[1]), exact)) is not None:
                self._values[expr.outputs[0]] = size
            else:
                raise GraphError(
                    f"{expr.outputs[0].name} crosses the cut, because what follows was traced under the guard "
                    f"`{guard}`. Name the modules or the model's arguments that it comes from in inputs="
                )


def restate_guards(
    graph: InternalGraph, lost: Sequence[Expr], cut: int, lacking: Collection[Expr], replaced: Mapping[Node, Node]
) -> list[Expr]:
    """Add guards that do for the `lost` ones, without the Exprs in `lacking`. Returns what it added.

    `cut` is the order of the last Expr before the cut. `replaced` has the value that each new input stands for.
    """
    early, late = [guard for guard in lost if guard.order <= cut], [guard for guard in lost if guard.order > cut]
    conditions = [node for guard in late for node in guard.inputs]  # so that a late guard turns no sample away
    needed = search.ancestors([*early, *(node.expr for node in (*conditions, *replaced.values()))])
    samples = _samples(graph, [expr for expr in search.in_order(needed) if type(expr) is not Input], replaced)
    builder = Builder(graph)
    with dispatch.interpreting(builder):
        restating = _Restating(samples, replaced, lacking)
        for guard in (*late, *early):  # a size that is known exactly serves both
            builder.source = guard.source
            restating.restate(guard, exact=guard.order > cut)
    first = graph.return_expr.next
    ready = {node.expr for node in graph.inputs}
    with transaction() as changes:
        for expr in builder.added:  # those that need only the inputs go first, so that they speak before a kernel does
            if all(node.expr in ready for node in expr.inputs):
                ready.add(expr)
                hoist(changes, expr, first)
    return builder.added
