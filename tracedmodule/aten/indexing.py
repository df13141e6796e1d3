"""Reading parts of a tensor: slices, diagonals, lookups, masks and advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracedmodule.aten.axes import takes_rank_0
from tracedmodule.aten.dtypes import cast, dtype_of, kind_of
from tracedmodule.aten.registry import adapter, ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, INT64
from tracedmodule.ops.rules import axis_index, known, require
from tracedmodule.ops.shaping import (
    along,
    broadcast_shapes,
    broadcast_to,
    flatten,
    head,
    iota,
    move_axes,
    rank,
    reshape,
    static,
)
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of
from tracedmodule.ops.types import Symbolic

_TO_THE_END = 2**63 - 1


def from_front(indices: Any, what: str) -> Any:
    """Indices for an op that, unlike ours, does not count negative ones from the end. `what` names them."""
    message = f"{what} must not be negative"
    if isinstance(indices, Symbolic):
        assume_all(F.greater_equal(indices, 0), message)
    else:
        assume(not (indices < 0).any(), message)
    return indices


def slice_bounds(start: Any, stop: Any) -> tuple[Any, Any]:
    """ATen's bounds as Python's, with None for an open end."""
    return None if known(start) == 0 else start, None if known(stop) == _TO_THE_END else stop


def slice_(x: Any, axis: int, start: Any, stop: Any, step: Any) -> Any:
    start, stop = slice_bounds(start, stop)
    if start is None and known(step) == 1:
        return x if stop is None else head(x, axis, stop)
    return F.slice(x, axis, start, stop, step)


def diagonal_indices(x: Any, offset: int, first: int, second: int) -> list[Any]:
    """The rows and the columns of a diagonal."""
    row, column = max(-offset, 0), max(offset, 0)
    length = compute("min", compute("sub", dim(x, first), row), compute("sub", dim(x, second), column))
    return [F.arange(start, compute("add", length, start), 1, INT64) for start in (row, column)]


def diagonal(x: Any, offset: int = 0, first: int = -2, second: int = -1) -> Any:
    picked = F.index(move_axes(x, (first, second), (0, 1)), diagonal_indices(x, offset, first, second))
    return move_axes(picked, [0], [-1])


def windows(x: Any, axis: int, size: Any, step: Any) -> Any:
    """`Tensor.unfold`."""
    if rank(x) == 0:
        return head(F.reshape(x, (1,)), 0, size)
    axis = axis_index(axis, rank(x))
    room = compute("sub", dim(x, axis), size)
    assume(compute("ge", room, 0), f"a window must fit in axis {axis}")
    starts = F.arange(0, compute("add", room, 1), step, INT64)
    return move_axes(F.take(x, F.add(along(starts, 0, 2), iota(size)), axis), [axis + 1], [-1])


@ordered("embedding")
def embedding(weight: Any, indices: Any, padding_index: int, scale_grad_by_freq: bool, sparse: bool) -> Any:
    rows = F.embedding(indices, weight)
    if padding_index < 0:
        return rows
    # The values are the same, but fine-tuning leaves the padding row as it is.
    return F.where(F.equal(F.expand_dims(indices, -1), padding_index), F.detach(rows), rows)


@ordered("index_select.default")
@takes_rank_0
def index_select(x: Any, axis: int, indices: Any) -> Any:
    return F.take(x, flatten(from_front(indices, "the indices of index_select()")), axis)


@adapter("take")
def take(x: Any, indices: Any) -> Any:
    return F.take(flatten(x), indices)


@ordered("gather.default")
def gather(x: Any, axis: int, indices: Any, *, sparse_grad: bool = False) -> Any:
    if 0 in static(indices):
        return F.full(shape_of(indices), cast(0, dtype_of(x)), dtype_of(x))
    indices = from_front(indices, "the indices of gather()")
    if rank(x) == 0 or rank(indices) == 0:
        return F.take(flatten(x), indices)
    for other in range(rank(x)):
        if other != axis_index(axis, rank(x)):
            x = head(x, other, dim(indices, other))
    return F.take_along_axis(x, indices, axis)


@adapter("take_along_dim")
def take_along(x: Any, indices: Any, axis: int | None) -> Any:
    if axis is None or rank(x) == 0:
        return gather(flatten(x), 0, flatten(indices) if axis is None else indices)
    require(rank(x) == rank(indices), "the indices must have the rank of the tensor")
    axis = axis_index(axis, rank(x))
    others = broadcast_shapes(*((*shape_of(one)[:axis], *shape_of(one)[axis + 1 :]) for one in (x, indices)))
    x, indices = (broadcast_to(one, (*others[:axis], dim(one, axis), *others[axis:])) for one in (x, indices))
    return F.take_along_axis(x, F.remainder(indices, dim(x, axis)), axis)


@adapter("one_hot")
def one_hot(labels: Any, classes: Any) -> Any:
    labels = from_front(labels, "the labels of one_hot()")
    if compute("eq", classes, -1):
        classes = compute("add", F.item(F.max(labels)), 1)
    else:
        assume_all(F.less(labels, classes), "the labels of one_hot() must be less than num_classes")
    return cast(F.equal(F.expand_dims(labels, -1), iota(classes)), INT64)


class Advanced(NamedTuple):
    """An advanced index, with each mask turned into integers."""

    axes: list[int]
    indices: list[Any]

    @property
    def result_axes(self) -> range:
        """Where the indices' own axes go: in place of the indexed axes if those are neighbours, and otherwise first."""
        start = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        return range(start, start + max(map(rank, self.indices)))


def is_mask(index: Any) -> bool:
    return index is not None and (kind_of(index) == "b" or dtype_of(index) == "uint8")


def assume_mask_fits(x: Any, axis: int, mask: Any) -> None:
    for offset, size in enumerate(shape_of(mask)):
        assume(compute("eq", size, dim(x, axis + offset)), "a mask must have the sizes of the axes that it indexes")


def advanced(x: Any, items: Sequence[Any]) -> Advanced:
    """Read ATen's list of indices, in which None skips an axis."""
    found, axis = Advanced([], []), 0
    for item in items:
        if is_mask(item):
            assume_mask_fits(x, axis, item)
        for index in coordinates(item) if is_mask(item) else [item]:
            if index is not None:
                found.axes.append(axis)
                found.indices.append(index)
            axis += 1
    return found


@adapter("index.Tensor _unsafe_index.Tensor")
def index(x: Any, items: Sequence[Any]) -> Any:
    found = advanced(x, items)
    if len(found.axes) == 1:
        return F.take(x, found.indices[0], found.axes[0])
    picked = F.index(move_axes(x, found.axes, range(len(found.axes))), found.indices)
    return move_axes(picked, range(len(found.result_axes)), found.result_axes)


@adapter("nonzero_numpy where.default")
def coordinates(x: Any) -> list[Any]:
    """For each axis, the indices of the elements that are not zero."""
    found = F.nonzero(x if rank(x) else flatten(x))
    return [F.select(found, 0, axis) for axis in range(max(rank(x), 1))]


@adapter("nonzero argwhere")
def nonzero(x: Any) -> Any:
    return F.transpose(F.nonzero(x) if rank(x) else head(F.nonzero(flatten(x)), 0, 0))


@adapter("nonzero_static")
def nonzero_static(x: Any, *, size: Any, fill_value: int) -> Any:
    found = head(nonzero(x), 0, size)
    padded = F.pad(found, (0, 0), (compute("sub", size, dim(found, 0)), 0), value=fill_value)
    return reshape(padded, (size, rank(x)))


def broadcast_mask(x: Any, mask: Any) -> tuple[Any, Any]:
    """A tensor and a mask, broadcast to one shape."""
    x = F.where(mask, x, x)
    return x, F.broadcast_to(cast(mask, BOOL), shape_of(x))


@adapter("masked_select")
def masked_select(x: Any, mask: Any) -> Any:
    x, mask = broadcast_mask(x, mask)
    return F.take(flatten(x), *coordinates(flatten(mask)))


@adapter("repeat_interleave.Tensor")
def repeated_indices(counts: Any, *, output_size: Any = None) -> Any:
    """Each index as often as `counts` says."""
    wide_counts = cast(counts, INT64)
    assume_all(F.greater_equal(wide_counts, 0), "repeat_interleave() needs counts that are not negative")
    total = F.item(F.sum(wide_counts))
    if output_size is not None:
        assume(compute("eq", total, output_size), "the counts of repeat_interleave() must add up to its output_size")
        total = output_size
    return cast(F.searchsorted(F.cumsum(wide_counts), iota(total), "right"), dtype_of(counts))


@adapter("repeat_interleave.self_int")
def repeat_interleave(x: Any, times: Any, axis: int | None, *, output_size: Any = None) -> Any:
    return F.repeat(flatten(x), times, 0) if axis is None else F.repeat(x, times, axis)


@adapter("repeat_interleave.self_Tensor")
def repeat_each(x: Any, counts: Any, axis: int | None, *, output_size: Any = None) -> Any:
    x, axis = (flatten(x), 0) if axis is None else (x, axis)
    counts = F.broadcast_to(counts, [dim(x, axis)])
    return F.take(x, repeated_indices(counts, output_size=output_size), axis)
