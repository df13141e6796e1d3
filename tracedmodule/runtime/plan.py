"""A program with its kernels bound: the flat list that a call runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.program import Program, Step, UserCall, Var
from tracedmodule.backends.registry import Backend, Kernel
from tracedmodule.errors import InputIndexError, InputValueError, TracedModuleError
from tracedmodule.graph.printer import printable
from tracedmodule.ops.table import Op

_SCRATCH = 0  # the slot that a step empties when none of its inputs dies


def where(step: Step) -> str:
    """The Expr, module and line of the user's code that a step came from."""
    if step.expr is None:
        return "in the model"
    module = f" of the module {step.path}" if step.path else ""
    line = ", traced from {}:{}".format(*step.expr.source) if step.expr.source else ""
    return printable(f"in `{step.expr}`{module}{line}")


def explain(error: Exception, step: Step) -> Exception:
    """The error to raise for one that a step raised. A kernel's complaint about its input becomes one of ours too."""
    if isinstance(step.op, Op) and not isinstance(error, TracedModuleError):
        message = f"the model cannot take these inputs: {error} ({where(step)})"
        if isinstance(error, IndexError):
            return InputIndexError(message)
        if isinstance(error, ValueError | ArithmeticError):
            return InputValueError(message)
    error.add_note(where(step))
    return error


class Plan:
    """Runs a program on a backend's kernels. Each value is freed after its last use, and calls share no state."""

    def __init__(self, program: Program, backend: Backend) -> None:
        self.program, self.backend = program, backend
        given = (*program.inputs, *program.constants)
        self._slots = {id(var): slot for slot, var in enumerate(given, 1)}
        self._start: list[Any] = [None, *(var.constant for var in given)]
        last_use = {id(var): step for step in program.steps for var in (*step.outputs, *step.inputs())}
        for var in (*given, *program.outputs):
            last_use.pop(id(var), None)
        self._free: list[int] = []
        self._steps = [self._place(step, last_use) for step in program.steps]
        self._outputs = [self._slots[id(var)] for var in program.outputs]

    def _allocate(self, var: Var) -> int:
        if not self._free:
            self._free.append(len(self._start))
            self._start.append(None)
        self._slots[id(var)] = self._free.pop()
        return self._slots[id(var)]

    def _place(self, step: Step, last_use: dict[int, Step]) -> tuple[Any, ...]:
        """(kernel, first input, second input or None, output, slot to empty), or a closure over all the slots."""
        inputs = list(step.inputs())
        sources = [self._slots[id(var)] for var in inputs]
        dying = list({slot: None for var, slot in zip(inputs, sources, strict=True) if last_use.get(id(var)) is step})
        self._free += dying
        targets = [self._allocate(var) for var in step.outputs]
        unused = [slot for var, slot in zip(step.outputs, targets, strict=True) if last_use.get(id(var)) is step]
        self._free += unused
        emptied = [slot for slot in dying if slot not in targets] + unused
        function = self._function(step)
        single = isinstance(step.op, Op) and step.op.single
        if single and len(sources) in (1, 2) and len(emptied) <= 1:
            return function, sources[0], (*sources, None)[1], targets[0], (*emptied, _SCRATCH)[0]

        def general(slots: list[Any]) -> None:
            result = function(*[slots[source] for source in sources])
            for target, value in zip(targets, (result,) if single else result or (), strict=True):
                slots[target] = value
            for slot in emptied:
                slots[slot] = None

        return general, None, None, None, None

    def _function(self, step: Step) -> Callable[..., Any]:
        """The step as a function of the values of `step.inputs()`."""
        op, args = step.op, step.args
        if isinstance(op, UserCall):
            return op.run  # type: ignore[no-any-return]
        if op.host:
            return _spread(op.host, [self._branch(arg) if isinstance(arg, Program) else arg for arg in args], ())
        return _spread(self._kernel(step), list(args), op.names[op.positional :])

    def _kernel(self, step: Step) -> Kernel:
        return self.backend._bind(step)

    def _branch(self, program: Program) -> Callable[..., Any]:
        plan = type(self)(program, self.backend)
        return lambda *operands: plan(operands)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs as the kernels gave them. Values after the inputs stand in for the program's constants."""
        slots = self._start.copy()
        slots[1 : len(inputs) + 1] = inputs
        steps = iter(self._steps)
        try:
            with np.errstate(all="ignore"):
                for kernel, a, b, out, dead in steps:
                    if b is not None:
                        slots[out] = kernel(slots[a], slots[b])
                        slots[dead] = None
                    elif a is not None:
                        slots[out] = kernel(slots[a])
                        slots[dead] = None
                    else:
                        kernel(slots)
        except Exception as error:
            explained = explain(error, self.program.steps[-1 - operator.length_hint(steps)])
            if explained is error:
                raise
            raise explained from error
        return [slots[slot] for slot in self._outputs]


def _spread(kernel: Callable[..., Any], args: list[Any], keywords: Sequence[str]) -> Callable[..., Any]:
    """`kernel` as a function of the variables among `args`, the last of which go by the names in `keywords`."""
    count = len(args) - len(keywords)
    places = [(i, None) for i, arg in enumerate(args) if isinstance(arg, Var)]
    nested = [
        (i, j) for i, arg in enumerate(args) if type(arg) is tuple for j, v in enumerate(arg) if isinstance(v, Var)
    ]
    if not nested and [i for i, _ in places] == list(range(count)):
        return functools.partial(kernel, **dict(zip(keywords, args[count:], strict=True))) if keywords else kernel
    ordered = sorted([*places, *nested], key=lambda place: place[0])

    def call(*values: Any) -> Any:
        filled = args.copy()
        for (i, j), value in zip(ordered, values, strict=True):
            filled[i] = value if j is None else (*filled[i][:j], value, *filled[i][j + 1 :])
        return kernel(*filled[:count], **dict(zip(keywords, filled[count:], strict=True)))

    return call
