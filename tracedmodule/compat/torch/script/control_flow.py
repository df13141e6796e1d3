"""Branches and loops as `cond` and `while_loop`.

Each body is tried in a graph of its own, and its changes are taken back. If the paths' values can be merged, the op is
added. If not, the example decides, under a guard.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tracedmodule.aten import Tensor, Unsupported
from tracedmodule.aten.script import limits, numbers
from tracedmodule.aten.script.evaluator import Loop, OverLimit, Variables
from tracedmodule.aten.script.values import Raised
from tracedmodule.compat.torch.script.journal import Journal, Mismatch, Place
from tracedmodule.compat.torch.script.merging import CARRIED, SHARED, Families, Merged, Merger, Snapshot, Snapshots
from tracedmodule.compat.torch.script.recorder import Body, Recorder, Undecided
from tracedmodule.errors import GuardError, OpError
from tracedmodule.graph.calls import Call
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import control_flow, scalars
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import ScalarType, Symbolic
from tracedmodule.ops.views import Family, Memory
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.scope import Scope, close_subgraphs

_FAILURES = (Unsupported, GuardError, OpError)
_MAX_UNROLLED = 64  # passes of a loop whose length is known
_MAX_PEELED = 3  # first passes that may run on their own, until the types settle
_MAX_TRIALS = 8  # of a step, until its carried values settle
_NEVER_RAISE = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "add", "sub", "neg", "where"})
_TEST = "<test>"


class ControlFlow:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._script = recorder, recorder.script
        self.has_guessed = False  # a graph without any such op, or with other guards, might serve where this one fails
        self._of_results: set[Family] = set()  # the families of the tensors that came out of a branch or a loop

    def may_be_one(self, a: object, b: object) -> bool:
        """Whether a branch or a loop has made two handles of what for some inputs is one tensor."""
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.memory is b.memory:
            return False
        first, second = a.memory.family, b.memory.family
        are_related = first is second or first.frozen == second.frozen == SHARED
        return are_related and not self._of_results.isdisjoint((first, second))

    @property
    def in_loop(self) -> bool:
        return any(body.scope.graph.name == "LoopBody" for body in self._recorder.bodies)

    def note(self, holder: object) -> None:
        """Call this before an object changes, or a tensor is read."""
        if self._recorder.bodies:
            self._recorder.bodies[-1].journal.note(holder)

    # Branches

    def branch(self, statement: ast.If, test: Node, variables: Variables) -> None:
        self.has_guessed, line = True, statement.lineno
        blocks = {True: statement.body, False: statement.orelse}
        guards, sides = self._recorder.guards, dict[bool, tuple[Body, list[Place]]]()
        file = self._script.file
        for side in (False, True) if _ends_in_raising(statement.orelse) else (True, False):
            body, decisions = self._body("Branch", variables, test, side), self._recorder.decisions
            try:
                with self._inside(body):
                    self._script.run(blocks[side], variables)
                    sides[side] = body, self._changes(body)
            except Raised as error:
                self._script.file, self._script.line = file, line
                if decisions == self._recorder.decisions:  # or it might raise only for the example's values
                    scalars.guard(numbers.negated(test) if side else test, f"the model raises {error}")
                    return self._script.run(blocks[not side], variables)
            except _FAILURES:
                self._script.file = file
        self._script.line = line
        if len(sides) < 2 or not self._joined(test, [sides[True], sides[False]], variables, guards):
            self._script.run(blocks[bool(test)], variables)

    def _joined(self, test: Node, sides: list[tuple[Body, list[Place]]], variables: Variables, guards: int) -> bool:
        bodies = [body for body, _ in sides]
        in_both = set(sides[0][1]) & set(sides[1][1])
        changed = dict.fromkeys(place for _, places in sides for place in places)
        places = [
            place for place in changed if place in in_both or place.holder is not variables or place.name in variables
        ]
        serial = bodies[0].journal.serial
        try:
            paths = [self._snapshots_after(body, places) for body in bodies]
            merger = Merger(
                {place: [path[place] for path in paths] for place in places}, serial, stacks_tensors=self.in_loop
            )
            outputs = [self._outputs(body, merger, number) for number, body in enumerate(bodies)]
        except _FAILURES:
            return False
        is_cheap = all(_never_raises(expr) for body in bodies for expr in body.scope.builder.added)
        if is_cheap and all(isinstance(port.type, ScalarType) for port in merger.ports):
            choices = [
                [self._hoisted(port.ref(n), body.scope) for port in merger.ports] for n, body in enumerate(bodies)
            ]
            nodes = [numbers.choose(test, *pair) for pair in zip(*choices, strict=True)]
        else:
            modules, captured = close_subgraphs([body.scope for body in bodies], [[], []], outputs)
            nodes = self._add(control_flow.cond, guards, test, *modules, captured)
        self._commit(merger, nodes, Families(serial))
        return True

    def _hoisted(self, value: Any, scope: Scope) -> Any:
        """A scalar of a side, computed outside it."""
        if not isinstance(value, Node) or value.top_graph is not scope.graph:
            return value
        if not isinstance(value.expr, Call):
            return scope.outside[value]
        return value.expr.interpret(*[self._hoisted(operand, scope) for operand in value.expr.inputs])[0]

    # Loops

    def loop(self, loop: Loop) -> None:
        if type(loop.count) is int and loop.count > limits.MAX_PASSES and isinstance(loop.test(), bool):
            raise OverLimit(f"a loop has more than the limit of {limits.MAX_PASSES:,} passes")
        is_long, attempts = type(loop.count) is int and loop.count > _MAX_UNROLLED, 0
        while (test := loop.test()) is not False:
            if (is_long or isinstance(test, Symbolic)) and attempts < _MAX_PEELED:
                self.has_guessed, attempts = True, attempts + 1
                if self._rolled(loop, test):
                    return
            if isinstance(test, Symbolic) and not self._recorder.is_reached():
                raise Undecided("a loop that the example does not reach cannot be unrolled")
            if not test:
                return
            loop.step()

    def _rolled(self, loop: Loop, test: Any) -> bool:
        """Add the remaining passes as one `while_loop`, if their types allow it."""
        variables, script = loop.variables, self._script
        outer, file, guards = variables.get(_TEST), script.file, self._recorder.guards
        variables[_TEST] = test
        try:
            body, merger, inputs = self._settled(loop, test)
            self._add_loop(body, merger, inputs, Place.of(variables, _TEST), guards)
        except _FAILURES:
            return False
        finally:
            script.file, script.line = file, loop.statement.lineno
            if outer is None:
                del variables[_TEST]
            else:
                variables[_TEST] = outer
        return True

    def _settled(self, loop: Loop, test: Any) -> tuple[Body, Merger, dict[Merged, Family]]:
        """Record the step on ever wider inputs, until it gives back what it takes."""
        variables, serial, first = loop.variables, Family().serial, Snapshots(self.note, self._script.spend)
        paths: dict[Place, list[Snapshot]] = {}
        merger = Merger(paths, serial, stacks_tensors=True)
        for _ in range(_MAX_TRIALS):
            starts = [port.paths[0].ref if port.paths[0].parts is None else port.ref(0) for port in merger.ports]
            body = self._body("LoopBody", variables, test, True)
            with self._inside(body):
                nodes = [body.scope.builder.input("carried", port.type) for port in merger.ports]  # type: ignore[arg-type]
                body.carried.update(zip(nodes, starts, strict=True))
                families = {port: Family(frozen=CARRIED) for port in merger.ports}
                self._assign(merger, nodes, families.__getitem__)
                loop.step()
                variables[_TEST] = loop.test()
                places = list(dict.fromkeys([*paths, *self._changes(body)]))
            after = self._snapshots_after(body, places)
            count = max(map(len, paths.values()), default=1)
            paths = {place: [*(paths.get(place) or [first.of_place(place)] * count), after[place]] for place in places}
            wider = Merger(paths, serial, stacks_tensors=True)
            if wider.layout() == merger.layout():
                return body, wider, dict(zip(wider.ports, families.values(), strict=True))
            merger = wider
        raise Mismatch("the values that a loop carries do not settle")

    def _add_loop(self, body: Body, merger: Merger, inputs: dict[Merged, Family], test: Place, guards: int) -> None:
        if test not in merger.places or merger.places[test].type is None:
            raise OverLimit("a loop never ends")
        if merger.loses_writes():
            raise Mismatch("a loop carries another name for a value that it writes to")
        outputs, starts = self._outputs(body, merger, -1), [port.ref(0) for port in merger.ports]
        testing = self._scope("LoopBody")
        tested = [testing.builder.input("carried", node.type) for node in body.carried]
        result = tested[merger.ports.index(merger.places[test])]
        modules, captured = close_subgraphs([testing, body.scope], [tested, list(body.carried)], [[result], outputs])
        nodes = self._add(control_flow.while_loop, guards, *modules, starts, captured)
        others = set(inputs.values())
        if any(port.paths[-1].family in others - {own} for port, own in inputs.items()):  # they change places
            for family in (family for port in merger.ports for family in port.families):
                family.frozen = SHARED
        self._commit(merger, nodes, Families(body.journal.serial))

    # Bodies

    def _scope(self, name: str) -> Scope:
        recorder = self._recorder
        outer, scope = recorder.scope, recorder.enter(TracedModule(name), "forward")
        recorder.scope = outer
        return scope

    def _body(self, name: str, variables: Variables, test: Any, side: bool) -> Body:
        return Body(self._scope(name), Journal(variables), test, side, {})

    @contextmanager
    def _inside(self, body: Body) -> Iterator[None]:
        """Go on with a body from where it stopped, and then take all its changes back."""
        recorder, outer = self._recorder, self._recorder.scope
        body.journal.redo()
        recorder.scope = body.scope
        recorder.bodies.append(body)
        try:
            yield
        finally:
            recorder.bodies.pop()
            recorder.scope = outer
            body.journal.undo()

    def _changes(self, body: Body) -> list[Place]:
        places = body.journal.changes()
        for whole in (body.journal.first_whole(place.holder) for place in places if isinstance(place.holder, Memory)):
            if isinstance(whole, Node) and body.scope in self._recorder.scopes[whole.top_graph].open_scopes():
                raise Mismatch("a branch or a loop writes to a tensor that may be a view of one from outside")
        return places

    def _snapshots_after(self, body: Body, places: Sequence[Place]) -> dict[Place, Snapshot]:
        with self._inside(body):
            snapshots = Snapshots(self.note, self._script.spend)
            return {place: snapshots.of_place(place) for place in places}

    def _outputs(self, body: Body, merger: Merger, path: int) -> list[Node]:
        with self._inside(body):
            return [self._recorder.node_for(port.ref(path)) for port in merger.ports]

    def _add(self, op: Op, guards: int, *args: Any) -> list[Node]:
        nodes = list(op(*args))
        scope = self._recorder.scope
        if self._recorder.guards > guards:  # it has to run even if nothing uses its results
            scope.tried.add(scope.builder.added[-1])
        return nodes

    def _assign(self, merger: Merger, nodes: Sequence[Any], family_of: Any) -> None:
        for place in merger.places:
            self.note(place.holder)
        merger.assign(nodes, family_of)

    def _commit(self, merger: Merger, nodes: Sequence[Any], families: Families) -> None:
        merger.forbid_lost_writes()
        chosen = {port: families(port) for port in merger.ports if port.families}
        self._of_results.update(chosen.values())
        self._assign(merger, nodes, chosen.__getitem__)


def _ends_in_raising(block: list[ast.stmt]) -> bool:
    calls = (statement.value for statement in block if isinstance(statement, ast.Expr))
    return any(getattr(getattr(call, "func", None), "attr", "") == "RaiseException" for call in calls)


def _never_raises(expr: Expr) -> bool:
    if not isinstance(expr, Call) or expr.op not in (scalars.size, scalars.size_math):
        return False
    if expr.op is scalars.size:
        return True
    return expr.named_args["function"] in _NEVER_RAISE or not expr.inputs
