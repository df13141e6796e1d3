"""Cases that are derived from an op's examples, by giving their tensors other sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tracedmodule.errors import OpError
from tracedmodule.ops.table import Op, static_key
from tracedmodule.testing.op_suite.case import Case, usual_cases

Shapes = list[tuple[int, ...]]


def _resized(case: Case, shapes: Shapes, label: str) -> Case | None:
    """The case with its tensors cut or repeated to these shapes, if the op gives an answer for them."""
    tensors = []
    for x, shape in zip(case.inputs(), shapes, strict=True):
        for axis, size in enumerate(shape):
            x = x.take(np.arange(size) % x.shape[axis], axis) if size != x.shape[axis] else x
        tensors.append(x)
    sizes = "-".join("x".join(map(str, shape)) for shape in shapes)
    resized = attrs.evolve(case.with_inputs(tensors), id=f"{case.id}-{label}-{sizes}")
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
