"""Runs a reduction together with the steps that expand its input, a block at a time.

`cdist` is a broadcast difference and a sum, `unfold(...).mean()` a `take` and a mean, and a bag of embeddings an
`embedding` and an `index_put`. Step by step, each would hold a tensor far larger than its inputs and its result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.plan import Kernel, Plan
from tracedmodule.backends.program import Fused, Program, Step, Var, new_var
from tracedmodule.errors import OpError
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.table import Op
from tracedmodule.ops.types import TensorType

Shape = tuple[int, ...]
Cut = dict[int, int | None]  # by the id of each variable, its axis that a block cuts, if any

_LONGEST_CHAIN = 16  # steps; a chain keeps all its inputs alive, and writes over nothing
_WORTH_CUTTING = 1 << 20  # elements in a chain's largest tensor
_BLOCK = 1 << 18  # elements of that tensor in one block


def in_blocks(program: Program, bind: Callable[[Step], Kernel]) -> Program:
    """The program with one step in the place of each chain from an expanding step to a reduction."""
    program = program.map_subgraphs(lambda _, subgraph: in_blocks(subgraph, bind))
    ends = [index for index, step in enumerate(program.steps) if _ends_chain(step)]
    if not ends:
        return program
    makers = _streamed_only(program)
    groups, absorbed = [[step] for step in program.steps], set[int]()
    for end in ends:
        links = _expanded(program, _feeding(program, end, makers))
        if links:
            absorbed.update(links)
            groups[end] = [_Chain([program.steps[index] for index in (*links, end)], bind).as_step()]
    needed = set(map(id, program.outputs))
    for index in reversed(range(len(groups)) if absorbed else ()):
        (step,) = groups[index]
        if index in absorbed and id(step.outputs[0]) not in needed:
            groups[index] = []
        else:
            needed.update(map(id, step.inputs()))
    return program.with_steps(groups)


def _type(var: Var) -> TensorType:
    assert isinstance(var.type, TensorType)
    return var.type


def _is_reduction(step: Step) -> bool:
    return isinstance(step.op, Op) and step.op.names[1:3] == ("axis", "keepdims")


def _ends_chain(step: Step) -> bool:
    if step.op is not F.index_put:
        return _is_reduction(step)
    x, indices = step.args[:2]
    rounds_once = dtypes.is_half(_type(x).dtype)  # in blocks, it would round after each
    return not rounds_once and all(_type(tensor).rank == 1 for tensor in indices)


def _is_link(step: Step) -> bool:
    op = step.op
    return isinstance(op, Op) and not op.random and (op.elementwise or op in (F.take, F.embedding, F.transpose))


def _streamed(step: Step) -> Sequence[Var]:
    """The operands of which a block of the step needs only a block."""
    if step.op in (F.take, F.embedding):
        return [step.argument("indices")]
    return [step.argument("values")] if step.op is F.index_put else list(step.inputs())


def _streamed_only(program: Program) -> dict[int, int]:
    """By the id of each variable that no step needs whole, the index of the link that makes it."""
    whole, makers = set(map(id, program.outputs)), {}
    for index, step in reversed(list(enumerate(program.steps))):
        is_streamed = _is_link(step) and id(step.outputs[0]) not in whole
        if is_streamed:
            makers[id(step.outputs[0])] = index
        in_parts = _streamed(step) if is_streamed or _ends_chain(step) else ()
        whole.update(Counter(map(id, step.inputs())) - Counter(map(id, in_parts)))
    return makers


def _feeding(program: Program, end: int, makers: dict[int, int]) -> list[int]:
    """The indices of the nearest links before the step at `end`. Each chain that needs a link computes it anew."""
    first = program.hoisted if end >= program.hoisted else 0
    found = [end]
    for index in itertools.islice(found, _LONGEST_CHAIN):  # the list grows meanwhile
        earlier = {makers.get(id(var), -1) for var in _streamed(program.steps[index])}
        found += sorted(link for link in earlier if link >= first and link not in found)
    return sorted(found[1:])


def _expanded(program: Program, links: list[int]) -> list[int]:
    """Those of the links that expand their input, or come after one that does."""
    kept, large = [], set[int]()
    for index in links:
        step = program.steps[index]
        if _expands(step) or any(id(var) in large for var in step.inputs()):
            kept.append(index)
            large.add(id(step.outputs[0]))
    return kept


def _expands(step: Step) -> bool:
    shape = _type(step.outputs[0]).shape
    if None not in shape and math.prod(filter(None, shape)) <= _WORTH_CUTTING:
        return False
    if step.op in (F.take, F.embedding):
        return True
    return all(_long_axes(var) < _long_axes(step.outputs[0]) for var in step.inputs())


def _long_axes(var: Var) -> int:
    return sum(size != 1 for size in _type(var).shape)


def _operand_axes(step: Step, axis: int) -> list[tuple[Var, int]]:
    """The operands that an axis of the step's result runs along, each with its own axis.

    For `index_put`, the axis is that of the indices. An axis that is negative is one that broadcasting adds.
    """
    x, rank = step.args[0], _type(step.outputs[0]).rank
    if step.op is F.index_put:
        _, indices, values, _ = step.args
        return [*((tensor, 0) for tensor in indices), (values, _type(values).rank - (rank - len(indices) + 1))]
    if step.op is F.transpose:
        order = step.argument("axes") or range(rank)[::-1]
        return [(x, order[axis] % rank)]
    if step.op in (F.take, F.embedding):
        table, indices, along = step.args if step.op is F.take else (step.args[1], x, 0)
        start, count = along % _type(table).rank, _type(indices).rank
        if start <= axis < start + count:
            return [(indices, axis - start)]
        return [(table, axis if axis < start else axis - count + 1)]
    if _is_reduction(step):
        given, whole = step.argument("axis"), _type(x).rank
        reduced = axis_indices((given,) if type(given) is int else given, whole)
        source = axis if step.argument("keepdims") else [i for i in range(whole) if i not in reduced][axis]
        return [] if source in reduced else [(x, source)]
    return [(var, axis - rank + _type(var).rank) for var in step.inputs()]


def _cut(steps: Sequence[Step], axis: int) -> Cut | None:
    """How a cut along an axis of the last step runs through the others. None if a tensor is needed in two ways."""
    cut: Cut = {id(steps[-1].outputs[0]): axis}
    for step in reversed(steps):
        own = cut[id(step.outputs[0])]
        operands = [] if own is None else [pair for pair in _operand_axes(step, own) if pair[1] >= 0]
        wanted = {id(var): place for var, place in operands}
        if len(operands) < sum(id(var) in wanted for var in step.inputs()):
            return None
        for key in map(id, step.inputs()):
            if cut.setdefault(key, wanted.get(key)) != wanted.get(key):
                return None
    return cut


def _pieces(length: int, most: int) -> list[slice]:
    """Even parts of an axis. None is shorter than 2, as NumPy adds in another order where an axis has size 1."""
    count = max(1, min(-(-length // max(most, 1)), length // 2))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


class _Chain:
    """Steps that end in a reduction or an `index_put`, as one function of the tensors that they read."""

    def __init__(self, steps: list[Step], bind: Callable[[Step], Kernel]) -> None:
        made = {id(step.outputs[0]) for step in steps}
        self._steps, self._end, self._bind = steps, steps[-1], bind
        self._inputs = list({id(var): var for step in steps for var in step.inputs() if id(var) not in made}.values())
        program = Program()
        program.inputs, program.steps, program.outputs = self._inputs, steps, list(self._end.outputs)
        self._plan = Plan(program, bind)
        self._split = functools.lru_cache(maxsize=8)(self._choose_split)

    def as_step(self) -> Step:
        return self._end.replace(op=self._call(), args=tuple(self._inputs))

    def _call(self) -> Fused:
        return Fused(self._end.op.name, self.run, self._steps, self._in_place)

    def _in_place(self, target: Var) -> Fused:
        return _Chain([*self._steps[:-1], self._end.replace(reuses=(target,))], self._bind)._call()

    def run(self, *arrays: Any) -> Sequence[Any]:
        shape, cuts = self._split(*[array.shape for array in arrays])
        if not cuts:
            return self._plan.call(*arrays)
        if self._end.op is F.index_put:
            return self._put_in_turn(arrays, cuts)
        result = np.empty(shape, _type(self._end.outputs[0]).dtype)
        for block in _blocks(cuts):
            (result[_key(self._end.outputs[0], shape, block)],) = self._plan.call(*self._parts(arrays, block))
        return (result,)

    def _put_in_turn(self, arrays: Sequence[Any], cuts: list[tuple[Cut, list[slice]]]) -> Sequence[Any]:
        place = [id(var) for var in self._inputs].index(id(self._end.args[0]))
        result = arrays[place]
        for block in _blocks(cuts):
            parts = self._parts(arrays, block)
            parts[place] = result
            (result,) = self._plan.call(*parts)
        return (result,)

    def _parts(self, arrays: Sequence[Any], block: Sequence[tuple[Cut, slice]]) -> list[Any]:
        return [array[_key(var, array.shape, block)] for var, array in zip(self._inputs, arrays, strict=True)]

    def _shapes(self, given: Sequence[Shape]) -> dict[int, Any]:
        """The shape of each variable, by its id."""
        shapes: dict[int, Any] = dict(zip(map(id, self._inputs), given, strict=True))
        for step in self._steps:
            assert isinstance(step.op, Op)
            args = step.op.map_values(step.args, lambda var: new_var(_type(var).with_shape(shapes[id(var)])))
            (found,) = step.op.infer(args)
            assert isinstance(found, TensorType)
            shapes[id(step.outputs[0])] = found.shape
        return shapes

    def _choose_split(self, *given: Shape) -> tuple[Shape, list[tuple[Cut, list[slice]]]]:
        """For inputs of these shapes: the result's, and each axis to cut along with its pieces."""
        try:
            shapes = self._shapes(given)
        except OpError:  # the step at fault will say so
            return (), []
        shape = shapes[id(self._end.outputs[0])]
        sizes = {id(step.outputs[0]): math.prod(shapes[id(step.outputs[0])]) for step in self._steps[:-1]}
        largest, axes, limit = max(sizes.values()), range(len(shape)), _BLOCK
        if self._end.op is F.index_put:  # each block copies the target, which no other step may read
            readers = sum(var is self._end.args[0] for step in self._steps for var in step.inputs())
            axes, limit = range(readers == 1), max(_BLOCK, math.prod(shape))
        large = [key for key, size in sizes.items() if size > limit]
        cuts = []
        for axis in axes if largest > max(_WORTH_CUTTING, limit) else ():
            cut = _cut(self._steps, axis) or {}
            # A large tensor that is not cut would be computed again for each block.
            length = min(1 if (own := cut.get(key)) is None else shapes[key][own] for key in large)
            if length > 1 and largest > limit:
                pieces = _pieces(length, length * limit // largest)
                cuts.append((cut, pieces))
                largest //= len(pieces)
        return shape, cuts


def _blocks(cuts: list[tuple[Cut, list[slice]]]) -> Iterator[tuple[tuple[Cut, slice], ...]]:
    return itertools.product(*([(cut, piece) for piece in pieces] for cut, pieces in cuts))


def _key(var: Var, shape: Shape, block: Sequence[tuple[Cut, slice]]) -> tuple[slice, ...]:
    """The part of a variable that a block needs. An axis of size 1 is broadcast, so it stays whole."""
    key = [slice(None)] * len(shape)
    for cut, piece in block:
        axis = cut[id(var)]
        if axis is not None and shape[axis] != 1:
            key[axis] = piece
    return tuple(key)
