"""A program with its kernels bound: the flat list that a call runs."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends import loops
from tracedmodule.backends.passes.liveness import last_uses
from tracedmodule.backends.program import Program, Step, UserCall, Var
from tracedmodule.errors import InputIndexError, InputValueError, TracedModuleError
from tracedmodule.graph.printer import printable
from tracedmodule.ops.control_flow import LOOPS
from tracedmodule.ops.scalars import SIZE_FUNCTIONS, guard, size_math
from tracedmodule.ops.table import Op

Kernel = Callable[..., Any]
Wrapper = Callable[[Step, Kernel], Kernel]
_SCRATCH = 0  # the slot that a step empties when none of its inputs dies


def where(step: Step) -> str:
    """The Expr, module and line of the user's code that a step came from."""
    if step.expr is None:
        return "in the model"
    module = f" of the module {step.path}" if step.path else ""
    line = ", traced from {}:{}".format(*step.expr.source) if step.expr.source else ""
    what = f"the guard %{step.expr.id}" if step.op is guard else f"`{step.expr}`"  # which would repeat its message
    return printable(f"in {what}{module}{line}")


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
    """Runs a program on the kernels that `bind` gives. Each value is freed after its last use; calls share no state.

    `wrap` gets each step with its function, which takes the values of `step.inputs()`, and gives the one to run.
    """

    stack = loops.Stack

    def __init__(self, program: Program, bind: Callable[[Step], Kernel], wrap: Wrapper | None = None) -> None:
        self.program, self._bind, self._wrap = program, bind, wrap
        given = (*program.inputs, *program.constants)
        self._slots = {id(var): slot for slot, var in enumerate(given, 1)}
        self._start: list[Any] = [None, *(var.constant for var in given)]
        last_use = last_uses(program) | dict.fromkeys(self._slots, -1)
        self._free: list[int] = []
        self._steps = [self._place(step, index, last_use) for index, step in enumerate(program.steps)]
        self._results = _getter([self._slots[id(var)] for var in program.outputs])

    def _place(self, step: Step, index: int, last_use: dict[int, int]) -> tuple[Any, ...]:
        """(kernel, first input, second input or None, output, slot to empty), or a closure over all the slots."""
        free, sources, targets, emptied = self._free, [], [], []
        for var in step.inputs():
            sources.append(slot := self._slots[id(var)])
            if last_use[id(var)] == index and slot not in emptied:
                emptied.append(slot)
        for var in step.outputs:
            if not (emptied or free):
                free.append(len(self._start))
                self._start.append(None)
            self._slots[id(var)] = slot = (emptied or free).pop()
            targets.append(slot)
        for var in step.outputs:
            if last_use[id(var)] == index:  # nothing reads it
                emptied.append(self._slots[id(var)])
        free += emptied
        function = self._wrap(step, self._function(step)) if self._wrap else self._function(step)
        single = isinstance(step.op, Op) and step.op.single
        if (single or not targets) and len(sources) in (1, 2) and len(emptied) <= 1:
            return function, sources[0], (*sources, None)[1], (*targets, _SCRATCH)[0], (*emptied, _SCRATCH)[0]
        operands = _getter(sources)

        def general(slots: list[Any]) -> None:
            result = function(*operands(slots))
            if single:
                slots[targets[0]] = result
            else:
                for target, value in zip(targets, result or (), strict=True):
                    slots[target] = value
            for slot in emptied:
                slots[slot] = None

        return general, None, None, None, None

    def _function(self, step: Step) -> Kernel:
        """The step as a function of the values of `step.inputs()`."""
        op, args = step.op, step.args
        if isinstance(op, UserCall):
            return op.run  # type: ignore[no-any-return]
        if not op.host:
            return _spread(self._bind(step), args, op.names[op.positional :])
        if op is size_math:
            return _spread(SIZE_FUNCTIONS[args[0]][0], args[1])
        if not op.has_subgraphs:
            return _spread(op.host, args)
        if op in LOOPS:
            return _spread(loops.executor(step), [self._subplan(arg) if type(arg) is Program else arg for arg in args])
        return _spread(op.host, [self._subplan(arg).call if type(arg) is Program else arg for arg in args])

    def _subplan(self, program: Program) -> Plan:
        return type(self)(program, self._bind, self._wrap)

    def _new_slots(self) -> list[Any]:
        """The slots of a new run, with the constants in them."""
        return self._start.copy()

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The outputs as the kernels gave them."""
        with np.errstate(all="ignore"):
            return self.call(*inputs)

    def call(self, *inputs: Any) -> Sequence[Any]:
        """As `__call__`, from within another plan's run."""
        slots = self._new_slots()
        slots[1 : len(inputs) + 1] = inputs
        return self._run(self._steps, slots)

    def repeater(self, captured: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """A function for the passes of one run of a loop. It takes the inputs that come before the `captured` ones."""
        slots, steps, later = self._new_slots(), self._steps, self._later_steps
        end = 1 + len(self.program.inputs) - len(captured)
        slots[end : end + len(captured)] = captured

        def one_pass(inputs: Sequence[Any]) -> Sequence[Any]:
            nonlocal steps
            slots[1:end] = inputs
            results, steps = self._run(steps, slots), later
            return results

        return one_pass

    @functools.cached_property
    def _later_steps(self) -> list[tuple[Any, ...]]:
        return self._steps[self.program.hoisted :]

    def _run(self, last_steps: list[tuple[Any, ...]], slots: list[Any]) -> Sequence[Any]:
        steps = iter(last_steps)
        try:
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
        return self._results(slots)


def _getter(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A function that gives the items at these places, also if there is one or none."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _is_dynamic(arg: object) -> bool:
    if type(arg) is tuple:
        for item in arg:
            if isinstance(item, Var):
                return True
    return isinstance(arg, Var)


def _spread(kernel: Kernel, args: Sequence[Any], keywords: Sequence[str] = ()) -> Kernel:
    """`kernel` as a function of the variables among `args`, the last of which go by the names in `keywords`."""
    positional = args[: len(args) - len(keywords)]
    fixed: dict[str, Any] = {}
    dynamic: dict[str, Any] = {}
    for name, arg in zip(keywords, args[len(positional) :], strict=True):
        (dynamic if _is_dynamic(arg) else fixed)[name] = arg
    if fixed:
        kernel = functools.partial(kernel, **fixed)
    count = 0  # of the variables at the front
    while count < len(positional) and isinstance(positional[count], Var):
        count += 1
    rest = tuple(positional[count:])
    if dynamic or any(map(_is_dynamic, rest)):
        return _picking(kernel, positional, dynamic)
    return (lambda *values: kernel(*values, *rest)) if rest else kernel


def _picking(kernel: Kernel, positional: Sequence[Any], dynamic: dict[str, Any]) -> Kernel:
    # A call picks each argument from one pool: the variables' values, and after them the fixed ones.
    numbers, fixed = itertools.count(), list[Any]()

    def place(item: Any) -> int:
        if isinstance(item, Var):
            return next(numbers)
        fixed.insert(0, item)
        return -len(fixed)

    def picker(arg: Any) -> Callable[[Sequence[Any]], Any]:
        if type(arg) is tuple and _is_dynamic(arg):
            return _getter([place(item) for item in arg])
        return operator.itemgetter(place(arg))

    if not dynamic and not any(type(arg) is tuple and _is_dynamic(arg) for arg in positional):
        pick_all, rest = _getter([place(arg) for arg in positional]), tuple(fixed)
        return lambda *values: kernel(*pick_all(values + rest))
    by_position = [picker(arg) for arg in positional]
    by_name = [(name, picker(arg)) for name, arg in dynamic.items()]
    tail = tuple(fixed)

    def call(*values: Any) -> Any:
        pool = values + tail
        if by_name:
            return kernel(*[pick(pool) for pick in by_position], **{name: pick(pool) for name, pick in by_name})
        return kernel(*[pick(pool) for pick in by_position])

    return call
