"""A model as backends see it: one flat list of ops on typed variables, with every module call expanded."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.operators import ScalarLike, TensorLike
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import Symbolic, TensorType, Type


class Var(Symbolic):
    """A value of a program. `constant` is its array if it is a weight or a constant, and then no step makes it."""

    __slots__ = ("constant", "name", "type")

    def __init__(self, type: Type, name: str = "", constant: Array | None = None) -> None:
        self.type, self.name, self.constant = type, name, constant

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


class TensorVar(Var, TensorLike):
    __slots__ = ()


class ScalarVar(Var, ScalarLike):
    __slots__ = ()


def new_var(type: Type, name: str = "", constant: Array | None = None) -> Var:
    """Variables have operators, for the sake of layers, so compare them with `is`."""
    return (TensorVar if isinstance(type, TensorType) else ScalarVar)(type, name, constant)


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Step:
    """One op, or one call of a user's code.

    For an op, `args` has a value for each parameter: tensors are `Var`s, never bare arrays or numbers; a size is
    an int or a `Var`; and subgraphs are `Program`s. For user code, `op` is a `UserCall` and `args` is the flat
    tuple of its `Var`s. `expr` is the Expr that the step came from, and `path` its module's path. A pass puts in
    `reuses` the operands whose memory the step may use for its results.
    """

    op: Op | UserCall
    args: tuple[Any, ...]
    outputs: tuple[Var, ...]
    expr: Any
    path: str
    reuses: tuple[Var, ...] = ()
    _inputs: list[Var] | None = dataclasses.field(default=None, init=False)  # every pass asks for them

    def replace(self, **changes: Any) -> Step:
        fields: dict[str, Any] = {"op": self.op, "args": self.args, "outputs": self.outputs, "reuses": self.reuses}
        return Step(expr=self.expr, path=self.path, **(fields | changes))

    def argument(self, name: str) -> Any:
        assert isinstance(self.op, Op)
        return self.args[self.op.names.index(name)]

    def inputs(self) -> Sequence[Var]:
        if self._inputs is None:
            found = []
            for arg in self.args:
                if isinstance(arg, Var):
                    found.append(arg)
                elif type(arg) is tuple:
                    found += [item for item in arg if isinstance(item, Var)]
            self._inputs = found
        return self._inputs

    def subgraphs(self) -> list[Program]:
        return [arg for arg in self.args if isinstance(arg, Program)]

    def operands(self) -> list[Any]:
        """Of a step with subgraphs: the variable or number behind each of their inputs."""
        return [item for arg in self.args if type(arg) is tuple for item in arg]

    def with_subgraphs(self, subgraphs: Sequence[Program]) -> Step:
        new = iter(subgraphs)
        return self.replace(args=tuple(next(new) if isinstance(arg, Program) else arg for arg in self.args))


class UserCall:
    """A wrapped function or a registered module: `run(*arrays)` gives a tuple of NumPy arrays, on any backend.

    One with no name is a pass's own, and observers do not see it.
    """

    __slots__ = ("name", "run")

    def __init__(self, name: str, run: Any) -> None:
        self.name, self.run = name, run


class Fused(UserCall):
    """Several `steps` that a pass runs as one. Only the last one's results leave it, and any sizes.

    `in_place(target)` gives the same call, writing into that operand. It is the tensor that the last step updates, or
    for a call that is `elementwise`, any operand of the result's type.
    """

    __slots__ = ("elementwise", "in_place", "steps")

    def __init__(
        self, name: str, run: Any, steps: Sequence[Step], in_place: Callable[[Var], Fused], *, elementwise: bool = False
    ) -> None:
        super().__init__(name, run)
        self.steps, self.in_place, self.elementwise = steps, in_place, elementwise


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class ModuleCall:
    """The steps `start:stop` are one call of the module at `path`, nested `depth` calls below the top."""

    name: str
    path: str
    depth: int
    start: int
    inputs: tuple[Var, ...]
    stop: int = 0
    outputs: tuple[Var, ...] = ()

    replace = dataclasses.replace

    def moved(self, start: int, stop: int) -> ModuleCall:
        return ModuleCall(self.name, self.path, self.depth, start, self.inputs, stop, self.outputs)


class Program:
    """Steps in run order. `calls` lists the module calls in the order that they start, the top one first."""

    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self.constants: list[Var] = []  # one for each array, so a tied weight has one; a subgraph has its own list
        self.steps: list[Step] = []
        self.outputs: list[Var] = []
        self.calls: list[ModuleCall] = []
        self.hoisted = 0  # in a loop, this many steps at the front run in the first pass only
        self.owned: frozenset[int] = frozenset()  # the numbers of the inputs that it may write over
        self.carries = False  # its caller is a loop, which only reads the outputs and hands them back as inputs

    def all_programs(self) -> Iterator[Program]:
        """This program, and its subgraphs at any depth."""
        yield self
        for step in self.steps:
            if isinstance(step.op, Op) and step.op.has_subgraphs:
                for subgraph in step.subgraphs():
                    yield from subgraph.all_programs()

    def all_steps(self) -> Iterator[Step]:
        """The steps, with those of every subgraph."""
        return (step for program in self.all_programs() for step in program.steps)

    def with_steps(self, groups: Sequence[Sequence[Step]], hoisted: Sequence[Step] = ()) -> Program:
        """A copy that has the steps `groups[i]` in the place of step `i`, and more `hoisted` ones after its own."""
        result, flat = copy.copy(self), itertools.chain.from_iterable
        front = [*flat(groups[: self.hoisted]), *hoisted]
        result.steps, result.hoisted = [*front, *flat(groups[self.hoisted :])], len(front)
        if hoisted or any(len(group) != 1 for group in groups):
            lengths = map(len, groups[self.hoisted :])  # no call starts among the hoisted steps
            starts = dict(enumerate(itertools.accumulate(lengths, initial=len(front)), self.hoisted))
            result.calls = [call.moved(starts[call.start], starts[call.stop]) for call in self.calls]
        return result

    def map_subgraphs(self, change: Callable[[Step, Program], Program]) -> Program:
        """A copy that has `change(step, subgraph)` in the place of each of its steps' subgraphs."""
        result = copy.copy(self)
        result.steps = [
            step.with_subgraphs([change(step, subgraph) for subgraph in step.subgraphs()])
            if isinstance(step.op, Op) and step.op.has_subgraphs
            else step
            for step in self.steps
        ]
        return result
