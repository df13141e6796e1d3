"""Marks the steps that may put their result in the memory of an operand that nothing reads again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tracedmodule.backends.passes.aliasing import Aliasing
from tracedmodule.backends.program import Fused, Program, Step, Var
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType, compatible


class Reused(NamedTuple):
    program: Program
    aliasing: Aliasing


class Reuse:
    """The pass. `promises(step)` says whether a kernel keeps no operand, and gives fresh memory unless it is a view.

    Ops that update part of a tensor always reuse it. Elementwise ones do if asked, as that repays only large tensors.
    """

    def __init__(self, promises: Callable[[Step], bool], *, elementwise: bool) -> None:
        self._promises, self._elementwise = promises, elementwise
        self._done: dict[tuple[Program, frozenset[int]], Reused] = {}  # or nested loops would take exponential time

    def run(self, program: Program, owned: frozenset[int] = frozenset()) -> Reused:
        """`owned` numbers the inputs that the caller gives away."""
        if (program, owned) not in self._done:
            aliasing, steps = Aliasing(program, owned), []
            for index, step in enumerate(program.steps):
                steps.append([self._step(step, index, aliasing)])
                for var in step.outputs if index < program.hoisted else ():
                    aliasing.of(var).borrowed = True  # the next pass needs it too
            result = program.with_steps(steps)
            result.owned = owned
            self._done[program, owned] = Reused(result, aliasing)
        return self._done[program, owned]

    def _step(self, step: Step, index: int, aliasing: Aliasing) -> Step:
        op = step.op
        if isinstance(op, Op) and op.host:
            if not op.has_subgraphs:
                return step
            return (self._loop if op in LOOPS else self._branches)(step, index, aliasing)
        if isinstance(op, Fused) and all(map(self._promises, op.steps)):
            return _fused(op, step, index, aliasing)
        if not isinstance(op, Op) or not self._promises(step):
            aliasing.escape((*step.inputs(), *step.outputs))
        elif op.view:
            aliasing.share(step.args[0], step.outputs[0])
        elif step.reuses:  # it grows this operand; see `growth`
            aliasing.share(*step.reuses, step.outputs[0])
        elif (target := self._target(op, step, index, aliasing)) is not None:
            aliasing.of(target).written = True
            return step.replace(reuses=(target,))
        return step

    def _target(self, op: Op, step: Step, index: int, aliasing: Aliasing) -> Var | None:
        if op.updates:
            candidates = step.args[:1]
        elif op.elementwise and self._elementwise:
            candidates = tuple(var for var in step.inputs() if compatible(var.type, step.outputs[0].type))
        else:
            return None
        return next((var for var in candidates if aliasing.is_spare(var, index)), None)

    def _branches(self, step: Step, index: int, aliasing: Aliasing) -> Step:
        operands = step.operands()
        given_away = _given_away(step, index, aliasing)
        sides = [self.run(side, given_away) for side in step.subgraphs()]
        for side, inner in sides:
            aliasing.adopt(inner, zip((*side.inputs, *side.outputs), (*operands, *step.outputs), strict=True))
        return step.with_subgraphs([side.program for side in sides])

    def _loop(self, step: Step, index: int, aliasing: Aliasing) -> Step:
        """A loop owns the carried values that its body writes. It copies each once, unless it is given away."""
        operands, count = step.operands(), len(step.argument("carried"))
        *tests, body = step.subgraphs()
        planned = [self.run(test) for test in tests]
        kept_by_test = {i for test, inner in planned for i in range(count) if inner.of(test.inputs[i]).foreign}
        tensors = {i for i in range(count) if type(body.inputs[i].type) is TensorType}
        planned.append(self._owning(body, count, frozenset(tensors - kept_by_test)))

        owned = planned[-1].program.owned
        given = [operands[i] for i in owned & _given_away(step, index, aliasing)]
        for var in given:
            aliasing.of(var).written = True
        shared = [i for i in range(len(operands)) if i not in owned]
        for subgraph, inner in planned:
            pairs = [(subgraph.inputs[i], operands[i]) for i in shared]
            if subgraph is planned[-1].program:
                carried = [i for i in shared if i < count]
                pairs += [(side[i], step.outputs[i]) for i in carried for side in (body.inputs, body.outputs)]
            aliasing.adopt(inner, pairs)
        return step.with_subgraphs([each.program for each in planned]).replace(reuses=tuple(given))

    def _owning(self, body: Program, count: int, owned: frozenset[int]) -> Reused:
        """The body, owning as many of these carried values as it hands on to the next pass in memory of their own."""
        while True:
            planned = self.run(body, owned)
            handed_on = [planned.aliasing.of(var) for var in body.outputs[:count]]
            sharers = Counter(handed_on)
            still_owned = frozenset(i for i in owned if handed_on[i].is_owned and sharers[handed_on[i]] == 1)
            if not any(planned.aliasing.of(body.inputs[i]).written for i in still_owned):
                still_owned = frozenset()
            if still_owned == owned:
                return planned
            owned = still_owned


def _fused(call: Fused, step: Step, index: int, aliasing: Aliasing) -> Step:
    """It may read its other operands after its first write, so none of them may share the target's memory."""
    last = call.steps[-1]
    if call.elementwise:
        candidates = [var for var in step.args if compatible(var.type, step.outputs[0].type)]
    else:
        candidates = [var for var in step.args if isinstance(last.op, Op) and last.op.updates and var is last.args[0]]
    for target in candidates:
        memory = aliasing.of(target)
        if aliasing.is_spare(target, index) and sum(aliasing.of(var) is memory for var in step.args) == 1:
            memory.written = True
            return step.replace(op=call.in_place(target))
    return step


def _given_away(step: Step, index: int, aliasing: Aliasing) -> frozenset[int]:
    """The numbers of the operands whose memory nothing else needs, not even another operand."""
    operands = [(i, var) for i, var in enumerate(step.operands()) if isinstance(var, Var)]
    sharers = Counter(aliasing.of(var) for _, var in operands)
    return frozenset(i for i, var in operands if aliasing.is_spare(var, index) and sharers[aliasing.of(var)] == 1)
