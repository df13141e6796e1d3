"""Kernels that put their result in an operand's memory, for the steps that a pass has marked."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracedmodule.backends.executor import LARGE
from tracedmodule.backends.program import Step
from tracedmodule.ops.dtypes import Array
from tracedmodule.ops.table import Op

Kernel = Callable[..., Any]
_WORTH_GROWING = 2**12  # bytes; a smaller array is copied faster than its room is found


class _Filled(NamedTuple):
    """The part of a buffer that holds values. Nothing can see the rest, so filling that changes no value."""

    axis: int
    start: int
    stop: int
    reference: weakref.ref[Array]


_filled: dict[int, _Filled] = {}  # for each buffer that has room to grow, by its id


def reusing(step: Step, kernel: Kernel) -> Kernel:
    """A NumPy kernel that uses the memory in `step.reuses`, if it is a ufunc or has the parameter `out`."""
    op, (target,) = step.op, step.reuses
    assert isinstance(op, Op)
    if not (op.updates or op.elementwise):
        return _growing(kernel, _place(target, step.args[0]))
    if not takes_out(kernel):
        return kernel
    return _updating(kernel) if op.updates else _writing_over(kernel, _place(target, step.args))


@functools.lru_cache(maxsize=256)
def takes_out(kernel: Kernel) -> bool:
    return isinstance(kernel, np.ufunc) or "out" in inspect.signature(kernel, follow_wrapped=False).parameters


def _place(target: object, args: Sequence[object]) -> int:
    return [id(arg) for arg in args].index(id(target))


def _writing_over(kernel: Kernel, place: int) -> Kernel:
    def elementwise(*arrays: Any, **attributes: Any) -> Any:
        target = arrays[place]
        if target.nbytes >= LARGE and target.flags.carray and np.broadcast(*arrays).shape == target.shape:
            return kernel(*arrays, out=target, **attributes)
        return kernel(*arrays, **attributes)

    return elementwise


def _updating(kernel: Kernel) -> Kernel:
    def update(target: Any, *operands: Any, **attributes: Any) -> Any:
        if type(target) is not np.ndarray or not target.flags.writeable or 0 in target.strides:
            return kernel(target, *operands, **attributes)
        return kernel(target, *_apart(operands, target), out=target, **attributes)

    return update


def _apart(operands: Sequence[Any], target: Array) -> tuple[Any, ...]:
    """The operands, with a copy of each that a write to `target` might change while it is read."""
    return tuple(
        _apart(value, target) if type(value) is tuple else value.copy() if np.may_share_memory(value, target) else value
        for value in operands
    )


def _growing(kernel: Kernel, place: int) -> Kernel:
    """`concatenate`, into a buffer that doubles when it is full. So a pass copies only what it adds."""

    def concatenate(tensors: Sequence[Array], axis: int) -> Any:
        grown = tensors[place]
        axis %= grown.ndim
        others = {tensor.shape[:axis] + tensor.shape[axis + 1 :] for tensor in tensors}
        if grown.nbytes < _WORTH_GROWING or len(others) > 1:  # the kernel says what is wrong with the shapes
            return kernel(tensors, axis=axis)
        lengths = [tensor.shape[axis] for tensor in tensors]
        before, total = sum(lengths[:place]), sum(lengths)
        whole = (slice(None),) * axis

        buffer, start, filled = _room(grown, axis, before, total)
        is_new = buffer is None
        if buffer is None:
            start = total if place else 0
            capacity = start + total * (2 if place < len(tensors) - 1 else 1)
            buffer = np.empty((*grown.shape[:axis], capacity, *grown.shape[axis + 1 :]), grown.dtype)
        stop = start
        for number, (tensor, length) in enumerate(zip(tensors, lengths, strict=True)):
            stop += length
            if is_new or number != place:
                buffer[(*whole, slice(stop - length, stop))] = tensor
        _remember(buffer, axis, start, stop, filled)
        return buffer[(*whole, slice(start, stop))]

    return concatenate


def _room(grown: Array, axis: int, before: int, total: int) -> tuple[Array | None, int, _Filled | None]:
    """The buffer round `grown` and the result's start in it, if the new parts fit in its room. That is then taken.

    `grown` may be a slice of what is filled, as when a window drops its oldest entries.
    """
    buffer, filled = grown.base, _filled.pop(id(grown.base), None)
    if buffer is None or filled is None or filled.axis != axis or not _is_slice(grown, buffer, axis):
        return None, 0, None
    first = (grown.ctypes.data - buffer.ctypes.data) // buffer.strides[axis]
    last, start = first + grown.shape[axis], first - before
    fits_before = start == first or (first == filled.start and start >= 0)
    fits_after = start + total == last or (last == filled.stop and start + total <= buffer.shape[axis])
    return (buffer, start, filled) if fits_before and fits_after else (None, 0, None)


def _is_slice(view: Array, buffer: Array, axis: int) -> bool:
    """Whether a view of a buffer has all of it, but for a range of one axis."""
    whole = (*view.shape[:axis], buffer.shape[axis], *view.shape[axis + 1 :])
    return whole == buffer.shape and view.strides == buffer.strides and view.dtype == buffer.dtype


def _remember(buffer: Array, axis: int, start: int, stop: int, earlier: _Filled | None) -> None:
    key = id(buffer)
    if earlier:
        _filled[key] = _Filled(axis, min(start, earlier.start), max(stop, earlier.stop), earlier.reference)
    else:
        _filled[key] = _Filled(axis, start, stop, weakref.ref(buffer, lambda _: _filled.pop(key, None)))
