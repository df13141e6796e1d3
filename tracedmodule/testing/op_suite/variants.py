"""Empty and large cases. Most are derived from an op's examples, by giving their tensors other sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tracedmodule import functional as F
from tracedmodule.errors import OpError
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, Array
from tracedmodule.ops.table import Op, static_key
from tracedmodule.testing.op_suite import large  # noqa: F401  (adds examples)
from tracedmodule.testing.op_suite.case import Case, drawn, usual_cases, with_kernel
from tracedmodule.testing.op_suite.examples import EXPANDING, LONG_SUMS
from tracedmodule.testing.op_suite.layouts import as_given

Shapes = list[tuple[int, ...]]

_ELEMENTS = 150_001  # more than a kernel takes in one block, and odd, so that vectorised loops have a tail
_SLOW_ELEMENTS = 10_001  # for ops that take a step of Python, or a call of LAPACK, for each few elements
_SLOW = {"rnn", "gru", "lstm", "inv", "solve", "det", "slogdet", "cholesky", "qr", "svd", "eigh"}
_MAY_DRIFT = {"sum", "mean", "var", "cumsum", "cumprod", "softmax", "log_softmax", "index_put", "put_along_axis"}


class _LongSum(Case):
    """A case in float32 whose answer is worked out in float64."""

    def answers(self) -> list[tuple[Array, ...]]:
        wide = self.call([x.astype(FLOAT64) if x.dtype == FLOAT32 else x for x in self.inputs()])
        exact = tuple(result.astype(FLOAT32) for result in wide)
        if self.op.name not in _MAY_DRIFT:
            return [exact]
        return [self.expected(), self.call([x.copy() for x in self.inputs()]), exact]

    def difference(self, results: Sequence[Array], answer: Sequence[Array]) -> str | None:
        scale = abs(answer[0]).max()  # a softmax's values are so small that any would pass beside 1
        return super().difference([results[0] / scale], [answer[0] / scale])


def _resized(case: Case, shapes: Shapes, label: str) -> Case | None:
    """The case with its tensors cut or repeated to these shapes, if the op gives an answer for them."""
    tensors = []
    for x, shape in zip(case.inputs(), shapes, strict=True):
        for axis, size in enumerate(shape):
            x = x.take(np.arange(size) % x.shape[axis], axis) if size != x.shape[axis] else x
        tensors.append(x)
    if case.op is F.searchsorted:
        tensors[0] = np.sort(tensors[0])
    sizes = "-".join("x".join(map(str, shape)) for shape in shapes)
    resized = attrs.evolve(case.with_inputs(tensors), id=f"{case.id}-{label}-{sizes}", layouts=(as_given,))
    try:
        resized.expected()
    except (OpError, ValueError, IndexError):
        return None
    return resized


def _with_size(shapes: Shapes, old: int, new: int) -> Shapes:
    """Axes of one size mostly have to agree, so they change together."""
    return [tuple(new if size == old else size for size in shape) for shape in shapes]


def _emptied(shapes: Shapes) -> Iterator[Shapes]:
    for size in sorted({size for shape in shapes for size in shape}):
        yield _with_size(shapes, size, 0)
    for number, shape in enumerate(shapes):
        for axis in range(len(shape)):
            yield [*shapes[:number], (*shape[:axis], 0, *shape[axis + 1 :]), *shapes[number + 1 :]]
    yield [(0, *shape[1:]) if shape else () for shape in shapes]


def _of_distinct_kinds(found: Sequence[Case]) -> list[Case]:
    """The first case with elements for each choice of dtypes, ranks, modes and absent arguments."""
    kinds: dict[object, Case] = {}
    for case in found:
        tensors = case.inputs()
        options = tuple(arg for arg in case.args if arg is None or isinstance(arg, str | bool))
        if all(x.size for x in tensors):
            kinds.setdefault((options, *((x.dtype, x.ndim) for x in tensors)), case)
    return list(kinds.values())


def empty_cases(op: Op | str) -> list[Case]:
    """The op's examples with each axis empty in turn, wherever the op still has an answer."""
    found: dict[object, Case] = {}
    for case in _of_distinct_kinds(usual_cases(op)):
        for shapes in _emptied([x.shape for x in case.inputs()]):
            empty = _resized(case, shapes, "empty")
            if empty and any(0 in shape for shape in shapes):
                found.setdefault(static_key(empty.args), empty)
    return list(found.values())


def _stretched(case: Case, elements: int) -> Iterator[Case]:
    """The case with each of its sizes in turn so long that its largest tensor has about this many elements."""
    shapes = [x.shape for x in case.inputs()]
    results = [x.shape for x in case.expected()]
    for size in sorted({size for shape in shapes for size in shape}):
        affected = [shape for shape in shapes + results if size in shape]
        repeats = max(shape.count(size) for shape in affected)
        if repeats > 1 and case.op.name in _SLOW:  # repeating its rows would make a matrix singular
            continue
        length = int(size * (elements / max(map(math.prod, affected))) ** (1 / repeats)) | 1
        if long := _resized(case, _with_size(shapes, size, length), "long"):
            yield long


def long_cases(op: Op | str) -> list[Case]:
    """The op's examples of long sums if it has any, or else its first example with each axis long in turn."""
    op = with_kernel(op)
    if op.name in LONG_SUMS:
        found = drawn(op, LONG_SUMS[op.name], "float32", "long")
        return [_LongSum(case.id, op, case.args, (as_given,)) for case in found]
    stretched = _stretched(usual_cases(op)[0], _SLOW_ELEMENTS if op.name in _SLOW else _ELEMENTS)
    return list(itertools.islice(stretched, 1 if op.elementwise else None))


def expanding_cases(op: Op | str) -> list[Case]:
    """Calls whose peak memory is worth measuring. Most ops have none."""
    op = with_kernel(op)
    found = drawn(op, EXPANDING.get(op.name, ()), "float32", "expanding")
    return [attrs.evolve(case, layouts=(as_given,)) for case in found]
