"""Ops whose result shares memory with their first tensor, always or for some layouts. These work on handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.aten import indexing, scatter
from tracedmodule.aten.axes import axes_of
from tracedmodule.aten.conversions import clone, conj, contiguous
from tracedmodule.aten.creation import filled
from tracedmodule.aten.dtypes import cast, sum_type
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.registry import aliasing
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import accumulation, shaping
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import INT64
from tracedmodule.ops.rules import axis_index, axis_indices, known, require
from tracedmodule.ops.shaping import along, broadcast_shapes, iota
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of

# Other shapes


def _reshaped(x: Tensor, get: Callable[[Any], Any]) -> Tensor:
    """A view that keeps the elements in their order."""
    return x.viewed(get, lambda base, new: shaping.reshape(new, shape_of(base)), contiguous=x.contiguous)


@aliasing("view.default _unsafe_view")
def view(x: Tensor, shape: Sequence[Any]) -> Tensor:
    return _reshaped(x, lambda base: shaping.reshape(base, shape))


@aliasing("reshape prims::reshape _reshape_alias")
def reshape(x: Tensor, shape: Sequence[Any], strides: Any = None) -> Tensor:
    if x.contiguous or x.rank <= 1 or shaping.has_shape(x.value, shape):
        return view(x, shape)
    return x.view_or_copy(F.reshape(x.value, shape), rearranged=x.view is not None)


aliasing("_reshape_copy")(lambda x, shape: Tensor(shaping.reshape(x.value, shape), contiguous=True))
aliasing("view_as")(lambda x, other: view(x, shape_of(other.value)))
aliasing("reshape_as")(lambda x, other: reshape(x, shape_of(other.value)))
aliasing("ravel")(lambda x: view(contiguous(x), [-1]))


@aliasing("flatten.using_ints prims::collapse_view")
def flatten(x: Tensor, first: int, last: int) -> Tensor:
    if x.rank == 0:
        return view(x, [1])
    first, last = axis_index(first, x.rank), axis_index(last, x.rank)
    require(first <= last, "the first axis to flatten comes after the last")
    if first == last:
        return x
    before, after = ([dim(x.value, axis) for axis in axes] for axes in (range(first), range(last + 1, x.rank)))
    # A -1 needs no arithmetic, but has no meaning beside a size of 0.
    is_safe = all(map(known, (*before, *after)))
    return reshape(x, [*before, -1 if is_safe else shaping.count(x.value, range(first, last + 1)), *after])


aliasing("prims::collapse")(lambda x, first, last: clone(flatten(x, first, last)))


@aliasing("unflatten.int")
def unflatten(x: Tensor, axis: int, sizes: Sequence[Any]) -> Tensor:
    axis, shape = axis_index(axis, x.rank), shape_of(x.value)
    rest = product(size for size in sizes if known(size) != -1)
    require(known(rest) != 0 or -1 not in map(known, sizes), "a size of -1 has no meaning beside one of 0")
    sizes = [compute("floordiv", shape[axis], rest) if known(size) == -1 else size for size in sizes]
    return view(x, [*shape[:axis], *sizes, *shape[axis + 1 :]])


aliasing("prims::split_dim")(lambda x, axis, outer: unflatten(x, axis, [outer, -1]))


@aliasing("unsqueeze")
def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    return x.viewed(
        lambda base: F.expand_dims(base, axis), lambda _, new: F.squeeze(new, axis), contiguous=x.contiguous
    )


@aliasing("squeeze prims::squeeze")
def squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    candidates = () if dims == [] else axes_of(x.value, dims)
    axes = [axis for axis in candidates if compute("eq", dim(x.value, axis), 1)]
    if not axes:
        return x.alias()
    return x.viewed(
        lambda base: F.squeeze(base, axes), lambda _, new: F.expand_dims(new, axes), contiguous=x.contiguous
    )


def at_least(x: Tensor, rank: int) -> Tensor:
    """`torch.atleast_1d` and its kin."""
    if x.rank >= rank:
        return x
    return unsqueeze(at_least(x, rank - 1), -1 if rank == 3 else 0)


def _register_at_least(rank: int) -> None:
    aliasing(f"atleast_{rank}d.default")(lambda x: at_least(x, rank))
    aliasing(f"atleast_{rank}d.Sequence")(lambda tensors: [at_least(x, rank) for x in tensors])


for _rank in (1, 2, 3):
    _register_at_least(_rank)


# Other orders of the axes


@aliasing("permute prims::transpose")
def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    axes = axis_indices(order, x.rank)
    require(len(axes) == x.rank, f"{x.type} needs {x.rank} axes")
    inverse = [axes.index(axis) for axis in range(x.rank)]
    return x.viewed(lambda base: shaping.permute(base, axes), lambda _, new: shaping.permute(new, inverse))


@aliasing("transpose.int swapaxes swapdims")
def transpose(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    if x.rank == 0:
        return x.alias()
    order, first, second = list(range(x.rank)), axis_index(first, x.rank), axis_index(second, x.rank)
    order[first], order[second] = second, first
    return permute(x, order)


@aliasing("movedim moveaxis")
def movedim(x: Tensor, source: Any, destination: Any) -> Tensor:
    if x.rank == 0:
        return x.alias()
    source, destination = ([axes] if isinstance(axes, int) else axes for axes in (source, destination))
    return permute(x, shaping.order_after_moving(x.rank, source, destination))


aliasing("t")(lambda x: transpose(x, 0, -1))
aliasing("mT")(lambda x: transpose(x))
aliasing("numpy_T")(lambda x: permute(x, range(x.rank)[::-1]))
aliasing("mH adjoint matrix_H")(lambda x: conj(transpose(x)))


# Repeated elements


@aliasing("expand broadcast_to")
def expand(x: Tensor, shape: Sequence[Any], *, implicit: bool = False) -> Tensor:
    require(len(shape) >= x.rank, f"{x.type} cannot be expanded to {len(shape)} axes")
    if len(shape) == x.rank and all(known(size) == -1 for size in shape):
        return x.alias()
    sizes = [dim(x.value, axis) if known(size) == -1 else size for axis, size in enumerate(shape, -len(shape))]
    return x.viewed(lambda base: shaping.broadcast_to(base, sizes))


aliasing("expand_as")(lambda x, other: expand(x, shape_of(other.value)))


@aliasing("broadcast_tensors")
def broadcast_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = broadcast_shapes(*(shape_of(x.value) for x in tensors))
    return [expand(x, shape) for x in tensors]


@aliasing("prims::broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Sequence[Any], places: Sequence[int]) -> Tensor:
    new = [axis for axis in range(len(shape)) if axis not in places]
    return expand(unsqueeze(x, new) if new else x, shape)


@aliasing("meshgrid")
def meshgrid(tensors: Sequence[Tensor], *, indexing: str = "ij") -> list[Tensor]:
    require(indexing in ("ij", "xy"), 'indexing must be "ij" or "xy"')
    vectors, axes = [at_least(x, 1) for x in tensors], list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [dim(vectors[axis].value, 0) for axis in axes]
    return [broadcast_in_dim(x, shape, [axis]) for x, axis in zip(vectors, axes, strict=True)]


@aliasing("sum_to_size")
def sum_to_size(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """The inverse of `expand`."""
    kept = [axis for axis, size in enumerate(shape, x.rank - len(shape)) if compute("eq", size, dim(x.value, axis))]
    axes = [axis for axis in range(x.rank) if axis not in kept]
    return (
        Tensor(F.reshape(accumulation.sum(cast(x.value, sum_type(x.value)), axes), shape)) if axes or not x.rank else x
    )


# Some of the elements


@aliasing("slice.Tensor")
def slice_(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = 1) -> Tensor:
    assume(compute("gt", step, 0), "the step of a slice must be positive")
    return x.viewed(
        lambda base: indexing.slice_(base, axis, start, stop, step),
        lambda base, new: scatter.slice_scatter(base, new, axis, start, stop, step),
        contiguous=x.contiguous and axis_index(axis, x.rank) == 0 and known(step) == 1,
    )


@aliasing("select.int")
def select(x: Tensor, axis: int, index: Any) -> Tensor:
    return x.viewed(
        lambda base: F.select(base, axis, index),
        lambda base, new: scatter.select_scatter(base, new, axis, index),
        contiguous=x.contiguous and axis_index(axis, x.rank) == 0,
    )


@aliasing("narrow.default")
def narrow(x: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    size = dim(x.value, axis)
    if known(start) is None:
        start = compute("where", compute("lt", start, 0), compute("add", start, size), start)
    elif start < 0:
        start = compute("add", start, size)
    stop = compute("add", start, length)
    message = f"the part that narrow() takes must lie within axis {axis}"
    assume(compute("ge", compute("min", start, length), 0), message)
    assume(compute("le", stop, size), message)
    part = slice_(x, axis, start, stop)
    if known(length) is None or part.type.shape[axis] is not None:
        return part
    return view(part, [length if other == axis % x.rank else size for other, size in enumerate(shape_of(x.value))])


aliasing("narrow.Tensor")(lambda x, axis, start, length: narrow(x, axis, F.item(start.value), length))


@aliasing("diagonal.default linalg_diagonal")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return x.viewed(
        lambda base: indexing.diagonal(base, offset, dim1, dim2),
        lambda base, new: scatter.diagonal_scatter(base, new, offset, dim1, dim2),
    )


@aliasing("fill_diagonal_")
def fill_diagonal(x: Tensor, value: Any, wrap: bool) -> Tensor:
    if wrap or x.rank != 2:
        raise Unsupported("it takes only a matrix, with wrap=False")
    part = diagonal(x)
    part.write(filled(part.value, value))
    return x


aliasing("unfold")(lambda x, axis, size, step: x.viewed(lambda base: indexing.windows(base, axis, size, step)))


@aliasing("as_strided")
def as_strided(x: Tensor, shape: Sequence[Any], strides: Sequence[Any], offset: Any = None) -> Tensor:
    if not x.contiguous or (offset is not None and x.view is not None):
        raise Unsupported("it reads memory whose layout is not known; call it on a new, contiguous tensor")
    addresses = F.full((), 0 if offset is None else offset, INT64)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        addresses = F.add(addresses, along(F.multiply(iota(size), stride), axis, len(shape)))
    return x.viewed(lambda base: F.take(shaping.flatten(base), addresses))


@aliasing("as_strided_scatter")
def as_strided_scatter(x: Tensor, values: Tensor, *layout: Any) -> Tensor:
    as_strided(x, *layout)  # refuses an unknown layout
    result = clone(x)
    as_strided(result, *layout).write(cast(values.value, x.type.dtype))
    return result
