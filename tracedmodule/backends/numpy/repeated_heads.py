"""Lets attention read keys and values as they lie, where the program first repeats their heads.

Models repeat heads by a broadcast and a reshape, and that reshape would copy a whole key-value cache for each token.
The pass finds the pattern. Each run then checks the sizes, and does the reshape after all if they mean something else.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracedmodule.backends.program import Program, Step, UserCall, Var, new_var
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.types import TensorType

_LAST_TWO_SWAPPED = (0, 1, 3, 2)


class _Copies:
    """The operands of one reshape. It repeats heads if it merges (batch, heads, copies, length, width) to rank 4."""

    def __init__(self, reshape: Step, values: Iterator[Any]) -> None:
        self._tensor: Array = next(values)
        self._shape = tuple(next(values) if isinstance(size, Var) else size for size in reshape.args[1])

    def heads(self) -> Array | None:
        """Each head once, if the reshape only repeats them."""
        batch, heads, copies, length, width = self._tensor.shape
        are_copies = self._tensor.size > 0 and self._tensor.strides[2] == 0
        merged = (batch, heads * copies, length, width)
        is_merge = all(size in (wanted, -1) for size, wanted in zip(self._shape, merged, strict=True))
        return self._tensor[:, :, 0] if are_copies and is_merge else None

    @property
    def count(self) -> int:
        return int(self._tensor.shape[2])

    def suits(self, query: Array) -> bool:
        """Whether there is a copy for each head of the query."""
        return bool(query.shape[1] == self._tensor.shape[1] * self.count)

    def reshaped(self) -> Array:
        return self._tensor.reshape(self._shape)


def without_repeated_heads(program: Program) -> Program:
    """The program, in which `attention` and `matmul` get each such head once."""
    program = program.map_subgraphs(lambda _, subgraph: without_repeated_heads(subgraph))
    if not any(step.op is F.broadcast_to and _rank(step.outputs[0]) == 5 for step in program.steps):
        return program
    finder = _Finder(program)
    for step in program.steps[program.hoisted :]:
        if step.op is F.attention:
            finder.try_attention(step)
        elif step.op is F.matmul:
            finder.try_matmul(step)
    return program.with_steps([finder.replacements.get(step, [step]) for step in program.steps])


def _rank(var: Var) -> int | None:
    return var.type.rank if isinstance(var.type, TensorType) else None


class _Finder:
    def __init__(self, program: Program) -> None:
        self._makers = {id(var): step for step in program.steps[program.hoisted :] for var in step.outputs}
        self._uses = Counter(id(var) for step in program.steps for var in step.inputs())
        self._uses.update(map(id, program.outputs))
        self.replacements: dict[Step, list[Step]] = {}

    def _maker(self, var: Var, op: object) -> Step | None:
        """The step of this op that makes a variable for one user alone."""
        step = self._makers.get(id(var))
        return step if step and step.op is op and self._uses[id(var)] == 1 else None

    def _reshape_of_copies(self, var: Var) -> Step | None:
        reshape = self._maker(var, F.reshape)
        if reshape is None or (_rank(reshape.args[0]), _rank(var)) != (5, 4):
            return None
        return reshape if self._maker(reshape.args[0], F.broadcast_to) else None

    def try_attention(self, step: Step) -> None:
        keys, values = map(self._reshape_of_copies, step.args[1:3])
        if keys is None or values is None:
            return

        def shared_heads(query: Array, *operands: Any) -> Sequence[Array]:
            rest = iter(operands)
            key, value = _Copies(keys, rest), _Copies(values, rest)
            key_heads, value_heads = key.heads(), value.heads()
            if key_heads is None or value_heads is None or not key.suits(query) or not value.suits(query):
                return key.reshaped(), value.reshaped()
            return (key_heads, value_heads) if key.count == value.count else (key.reshaped(), value.reshaped())

        outputs = tuple(_of_any_size(var, 4) for var in step.args[1:3])
        sharing = _own_step(step, shared_heads, (step.args[0], *keys.inputs(), *values.inputs()), outputs)
        attention = step.replace(args=(step.args[0], *outputs, *step.args[3:]))
        self.replacements |= {keys: [], values: [], step: [sharing, attention]}

    def try_matmul(self, step: Step) -> None:
        left, right = step.args
        transpose = self._maker(right, F.transpose)
        if transpose and transpose.argument("axes") != _LAST_TWO_SWAPPED:
            return
        reshape = self._reshape_of_copies(transpose.args[0] if transpose else right)
        if reshape is None or _rank(left) != 4:
            return

        def grouped(x: Array, *operands: Any) -> Sequence[Array]:
            """Both operands, with an axis for the heads of `x` that share a head of the other."""
            copies = _Copies(reshape, iter(operands))
            y = copies.heads()
            if y is not None and copies.suits(x):
                x = x.reshape(len(x), y.shape[1], copies.count, *x.shape[2:])
            else:
                x, y = x[:, :, None], copies.reshaped()
            return x, (y.mT if transpose else y)[:, :, None]

        x, y, product = (_of_any_size(var, 5) for var in (left, right, step.outputs[0]))
        self.replacements |= {dropped: [] for dropped in (reshape, transpose) if dropped}
        self.replacements[step] = [
            _own_step(step, grouped, (left, *reshape.inputs()), (x, y)),
            step.replace(args=(x, y), outputs=(product,)),
            _own_step(step, _ungrouped, (product,), step.outputs),
        ]


def _ungrouped(product: Array) -> Sequence[Array]:
    batch, groups, heads, rows, columns = product.shape
    return (product.reshape(batch, groups * heads, rows, columns),)


def _of_any_size(like: Var, rank: int) -> Var:
    assert isinstance(like.type, TensorType)
    return new_var(like.type.with_shape((None,) * rank), like.name)


def _own_step(
    origin: Step, run: Callable[..., Sequence[Array]], args: tuple[Var, ...], outputs: tuple[Var, ...]
) -> Step:
    return origin.replace(op=UserCall("", run), args=args, outputs=outputs)
