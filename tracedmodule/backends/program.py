"""A model as backends see it: one flat list of ops on typed variables, with every module call expanded."""

from __future__ import annotations

from collections.abc import Iterator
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


class Step:
    """One op, or one call of a user's code.

    For an op, `args` has a value for each parameter: tensors are `Var`s, never bare arrays or numbers; a size is
    an int or a `Var`; and the branches of `cond` are `Program`s. For user code, `op` is a `UserCall` and `args` is
    the flat tuple of its `Var`s. `expr` is the Expr that the step came from, and `path` its module's path.
    """

    __slots__ = ("args", "expr", "op", "outputs", "path")

    def __init__(
        self, op: Op | UserCall, args: tuple[Any, ...], outputs: tuple[Var, ...], expr: Any, path: str
    ) -> None:
        self.op, self.args, self.outputs, self.expr, self.path = op, args, outputs, expr, path

    def inputs(self) -> Iterator[Var]:
        for arg in self.args:
            if isinstance(arg, Var):
                yield arg
            elif type(arg) is tuple:
                yield from (item for item in arg if isinstance(item, Var))

    def subgraphs(self) -> list[Program]:
        return [arg for arg in self.args if isinstance(arg, Program)]


class UserCall:
    """A wrapped function or a registered module: `run(*arrays)` gives a tuple of NumPy arrays, on any backend."""

    __slots__ = ("name", "run")

    def __init__(self, name: str, run: Any) -> None:
        self.name, self.run = name, run


class ModuleCall:
    """The steps `start:stop` are one call of the module at `path`, nested `depth` calls below the top."""

    __slots__ = ("depth", "inputs", "name", "outputs", "path", "start", "stop")

    def __init__(self, name: str, path: str, depth: int, start: int, inputs: tuple[Var, ...]) -> None:
        self.name, self.path, self.depth, self.start, self.stop, self.inputs = name, path, depth, start, start, inputs
        self.outputs: tuple[Var, ...] = ()


class Program:
    """Steps in run order. `calls` lists the module calls in the order that they start, the top one first."""

    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self.constants: list[Var] = []  # one for each array, so a tied weight has one; a branch has its own list
        self.steps: list[Step] = []
        self.outputs: list[Var] = []
        self.calls: list[ModuleCall] = []

    def all_steps(self) -> Iterator[Step]:
        """The steps, with those of every branch."""
        for step in self.steps:
            yield step
            for subgraph in step.subgraphs():
                yield from subgraph.all_steps()
