"""Runs a chain of elementwise steps on one block after another, so that what lies between them stays in the cache."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.backends.in_place import takes_out
from tracedmodule.backends.numpy.parts import CACHED, CORES, Block, in_parallel, shared_blocks
from tracedmodule.backends.passes.fusion import SMALL
from tracedmodule.backends.plan import Kernel, Plan, explain
from tracedmodule.backends.program import Fused, Program, Step, Var
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import Array, DType
from tracedmodule.ops.scalars import size
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType

Shape = tuple[int, ...]

_WORTH_A_THREAD = 1 << 20  # elements times passes over them
_RESULT = -1
_BUFFER = 1024  # elements; NumPy copies a broadcast operand whose rows are shorter than its buffer
_PASSES = 4  # about how many a kernel makes, if it is not a bare ufunc


def is_link(step: Step) -> bool:
    op = step.op
    if op is F.astype:
        return _dtype(step.args[0]) != _dtype(step.outputs[0])  # and so it copies
    return op is F.batch_norm or (isinstance(op, Op) and op.elementwise and not (op.view or op.random))


def _dtype(var: Var) -> DType:
    assert isinstance(var.type, TensorType)
    return var.type.dtype


class _Link(NamedTuple):
    """A step on one block. Its values are numbered: None, each operand's part, and then each step's result."""

    step: Step
    kernel: Kernel
    operands: list[int]
    out: int  # the value that it writes over: also `_RESULT`, or 0 for none


class _Operand(NamedTuple):
    place: int  # among the chain's inputs
    per_channel: bool  # it runs along axis 1, and does not broadcast


class Chain:
    """The steps as one function of the tensors that they read. It gives the last result, and then each `size` step's.

    `bind` gives a step's usual kernel, and `bare` the same without any check of sizes.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        bind: Callable[[Step], Kernel],
        bare: Callable[[Op, tuple[Any, ...]], Kernel],
    ) -> None:
        self._all_steps, self._bind, self._bare = steps, bind, bare
        self._steps = [step for step in steps if step.op is not size]
        self._sizes = [step for step in steps if step.op is size]
        self._outputs = (*steps[-1].outputs, *[step.outputs[0] for step in self._sizes])
        read = {id(var): var for step in steps for var in step.inputs()}
        for step in self._steps[:-1]:
            del read[id(step.outputs[0])]
        self._inputs, self._places = list(read.values()), dict(zip(read, itertools.count(), strict=False))
        self._target: int | None = None  # the place of an input that it may write over
        self._latest: tuple[list[Shape] | None, Shape | None] = None, None

    def as_step(self) -> Step:
        return self._steps[-1].replace(op=self._call(), args=tuple(self._inputs), outputs=self._outputs)

    def _call(self) -> Fused:
        name = "+".join(dict.fromkeys(step.op.name for step in self._steps))
        return Fused(name, self.run, self._all_steps, self._in_place, elementwise=True)

    def _in_place(self, target: Var) -> Fused:
        other = Chain(self._all_steps, self._bind, self._bare)
        other._target = self._places[id(target)]
        return other._call()

    def run(self, *arrays: Any) -> Sequence[Any]:
        shapes = [array.shape for array in arrays]
        seen, shape = self._latest
        if shapes != seen:
            self._latest = _, shape = shapes, self._common_shape(shapes)
        if shape is None:
            return self._stepwise.call(*arrays)
        return self._in_blocks(arrays, shape), *[shape[step.args[1]] for step in self._sizes]

    @functools.cached_property
    def _stepwise(self) -> Plan:
        program = Program()
        program.inputs, program.steps, program.outputs = self._inputs, list(self._all_steps), list(self._outputs)
        return Plan(program, self._bind)

    def _common_shape(self, given: Sequence[Shape]) -> Shape | None:
        """The shape of every step's result, if there is one and it is large. Otherwise a step may have to complain."""
        shapes, common = dict(zip(self._places, given, strict=True)), None
        for step in self._steps:
            shape = _result_shape(step, [shapes[id(var)] for var in step.inputs()])
            if shape is None or math.prod(shape) < SMALL or common not in (None, shape):
                return None
            shapes[id(step.outputs[0])] = common = shape
        return common

    @functools.cached_property
    def _operands(self) -> list[_Operand]:
        return list(dict.fromkeys(key for step in self._steps for key in self._keys(step) if type(key) is _Operand))

    def _keys(self, step: Step) -> list[_Operand | int | None]:
        """For each tensor parameter: None, an operand of the chain, or the id of an earlier step's result."""
        assert isinstance(step.op, Op)
        keys: list[_Operand | int | None] = []
        for number, var in enumerate(step.args[: step.op.positional]):
            if id(var) in self._places:
                keys.append(_Operand(self._places[id(var)], step.op is F.batch_norm and number > 0))
            else:
                keys.append(None if var is None else id(var))
        return keys

    @functools.cached_property
    def _links(self) -> list[_Link]:
        """Each step writes over a value that it is the last to read, or else into the result, if that is free."""
        results = [id(step.outputs[0]) for step in self._steps]
        dtypes = dict(zip(results, (_dtype(step.outputs[0]) for step in self._steps), strict=True))
        numbers = {key: number for number, key in enumerate((None, *self._operands, *results))}
        keys = list(map(self._keys, self._steps))
        last_read = {key: index for index, own in enumerate(keys) for key in own}
        # Until this step, the result's memory holds the target, or then a step's own result.
        taken_until = 0 if self._target is None else last_read[_Operand(self._target, False)]
        links, in_result = [], set[int]()
        for index, step in enumerate(self._steps):
            assert isinstance(step.op, Op)
            kernel, own = self._bare(step.op, step.args), results[index]
            dead = [key for key in keys[index] if key in results and last_read[key] == index]
            spare = [key for key in dead if dtypes[key] == dtypes[own] and key not in in_result]
            if not takes_out(kernel):
                out = 0
            elif taken_until <= index and dtypes[own] == dtypes[results[-1]]:
                out, taken_until = _RESULT, last_read.get(own, index)
                in_result.add(own)
            else:
                out = numbers[spare[0]] if spare else 0
            links.append(_Link(step, _with_attributes(kernel, step), [numbers[key] for key in keys[index]], out))
        return links

    def _result(self, arrays: Sequence[Any], shape: Shape) -> Array:
        """Room for the result. As with a ufunc, it lies in memory as the operands do, if they agree."""
        dtype = _dtype(self._steps[-1].outputs[0])
        whole = [array for array in arrays if array.shape == shape and 0 not in array.strides]
        orders = {_order(array) for array in whole}
        if self._target is not None:
            target = arrays[self._target]
            is_dense = target.shape == shape and target.transpose(_order(target)).flags.carray
            if is_dense and (target.flags.c_contiguous or len(orders) == 1):
                return target  # type: ignore[no-any-return]
        return np.empty_like(whole[0], dtype) if len(orders) == 1 else np.empty(shape, dtype)

    def _in_blocks(self, arrays: Sequence[Any], shape: Shape) -> Array:
        result, links = self._result(arrays, shape), self._links
        operands = [(arrays[place], per_channel) for place, per_channel in self._operands]
        if result.size <= CACHED:
            _run(links, [array for array, _ in operands], result)
            return result
        order = _order(result)
        places = [order.index(axis) for axis in range(len(shape))]

        def fill(in_memory_order: Block) -> None:
            block = tuple(in_memory_order[place] for place in places)
            parts = [array[block[1]] if per_channel else _part(array, block) for array, per_channel in operands]
            _run(links, parts, result[block])

        passes = sum(1 if isinstance(link.kernel, np.ufunc) else _PASSES for link in links)
        shares = max(1, min(CORES, result.size * passes // _WORTH_A_THREAD))
        with np.errstate():  # which also restores the buffer's size
            np.setbufsize(_BUFFER)
            in_parallel(fill, shared_blocks([shape[axis] for axis in order], CACHED, shares), shares)
        return result


def _with_attributes(kernel: Kernel, step: Step) -> Kernel:
    assert isinstance(step.op, Op)
    attributes = dict(zip(step.op.names[step.op.positional :], step.args[step.op.positional :], strict=True))
    return functools.partial(kernel, **attributes) if attributes else kernel


def _run(links: Sequence[_Link], parts: Sequence[Any], result: Array) -> None:
    values = [None, *parts]
    for step, kernel, operands, out in links:
        given = [values[number] for number in operands]
        try:
            values.append(kernel(*given, out=result if out == _RESULT else values[out]) if out else kernel(*given))
        except Exception as error:
            raise explain(error, step) from error
    if values[-1] is not result:
        result[...] = values[-1]


def _result_shape(step: Step, operands: Sequence[Shape]) -> Shape | None:
    """None if the operands do not fit."""
    if step.op is F.batch_norm:
        x, *vectors = operands
        return x if set(vectors) == {x[1:2]} else None
    return _broadcast(*operands)


@functools.lru_cache(maxsize=256)
def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _order(array: Array) -> tuple[int, ...]:
    """The axes, from the outermost in memory."""
    axes = range(array.ndim)
    return tuple(axes if array.flags.c_contiguous else sorted(axes, key=lambda axis: -abs(array.strides[axis])))


def _part(array: Any, block: Block) -> Any:
    """What a block needs of an operand. An axis of size 1 is broadcast, so it stays whole."""
    if not array.ndim:
        return array
    return array[
        tuple(
            slice(None) if length == 1 else piece
            for length, piece in zip(array.shape, block[-array.ndim :], strict=True)
        )
    ]
