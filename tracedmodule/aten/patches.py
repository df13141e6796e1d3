"""Moving the pixels of images about: shuffles, patches, unpooling and grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.creation import linspace
from tracedmodule.aten.dtypes import dtype_of
from tracedmodule.aten.indexing import from_front
from tracedmodule.aten.layout import pad
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.rules import per_axis
from tracedmodule.ops.shaping import along, iota, move_axes, permute, rank, reshape, swap_axes
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of

Ints = Sequence[int]


def _rearranged(x: Any, parts: Sequence[Any], order: Ints, shape: Sequence[Any]) -> Any:
    """Split the last three axes into five `parts`, put those in another order, and join them to `shape`."""
    batch = shape_of(x)[:-3]
    assume(compute("gt", product(shape_of(x)), 0), "a pixel shuffle needs elements: torch skips it without any")
    axes = [*range(len(batch)), *(len(batch) + axis for axis in order)]
    return F.reshape(permute(F.reshape(x, (*batch, *parts)), axes), (*batch, *shape))


@adapter("pixel_shuffle")
def pixel_shuffle(x: Any, factor: int) -> Any:
    channels, height, width = compute("floordiv", dim(x, -3), factor * factor), dim(x, -2), dim(x, -1)
    shape = (channels, compute("mul", height, factor), compute("mul", width, factor))
    return _rearranged(x, (channels, factor, factor, height, width), (0, 3, 1, 4, 2), shape)


@adapter("pixel_unshuffle")
def pixel_unshuffle(x: Any, factor: int) -> Any:
    channels, height, width = dim(x, -3), *(compute("floordiv", dim(x, axis), factor) for axis in (-2, -1))
    shape = (compute("mul", channels, factor * factor), height, width)
    return _rearranged(x, (channels, height, factor, width, factor), (0, 2, 4, 1, 3), shape)


@adapter("channel_shuffle native_channel_shuffle")
def channel_shuffle(x: Any, groups: Any) -> Any:
    batch, channels, *rest = shape = shape_of(x)
    return F.reshape(
        swap_axes(F.reshape(x, (batch, groups, compute("floordiv", channels, groups), *rest)), 1, 2), shape
    )


def _patch_places(sizes: Sequence[Any], kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Any:
    """For each element of a patch, and each patch, its place in the padded and flattened image."""
    per_side = zip(sizes, *(per_axis(tuple(given), 2) for given in (kernel, dilation, padding, stride)), strict=True)
    sides, counts = [], []
    for size, length, spacing, margin, step in per_side:
        padded = compute("add", size, 2 * margin)
        room = compute("sub", padded, compute("mul", compute("sub", length, 1), spacing))
        assume(compute("gt", room, 0), "a patch must fit in the padded image")
        starts = F.arange(0, room, step, "int64")
        sides.append(F.add(along(F.multiply(iota(length), spacing), 0, 2), starts))
        counts.append((length, dim(starts, 0)))
    places = F.add(F.expand_dims(F.multiply(sides[0], padded), (1, 3)), F.expand_dims(sides[1], (0, 2)))
    return F.reshape(places, [product(pair) for pair in zip(*counts, strict=True)])


def _margins(padding: Ints, sign: int) -> list[int]:
    rows, columns = per_axis(tuple(padding), 2)
    return [sign * columns] * 2 + [sign * rows] * 2


@adapter("im2col")
def im2col(x: Any, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Any:
    places = _patch_places(shape_of(x)[-2:], kernel, dilation, padding, stride)
    padded = pad(x, _margins(padding, 1), "constant")
    *batch, channels, height, width = shape_of(padded)
    patches = F.take(F.reshape(padded, (*batch, channels, product([height, width]))), places, -1)
    return F.reshape(patches, (*batch, product([channels, dim(places, 0)]), dim(places, 1)))


@adapter("col2im")
def col2im(x: Any, size: Sequence[Any], kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Any:
    places = _patch_places(size, kernel, dilation, padding, stride)
    assume(compute("eq", dim(x, -1), dim(places, 1)), "the number of patches does not fit the output's size")
    leading = (*shape_of(x)[:-2], compute("floordiv", dim(x, -2), dim(places, 0)))
    patches = move_axes(F.reshape(x, (*leading, *shape_of(places))), (-2, -1), (0, 1))
    padded = [compute("add", side, 2 * margin) for side, margin in zip(size, per_axis(tuple(padding), 2), strict=True)]
    pixels = F.index_put(F.full((product(padded), *leading), 0, dtype_of(x)), [places], patches, "add")
    return pad(F.reshape(move_axes(pixels, [0], [-1]), (*leading, *padded)), _margins(padding, -1), "constant")


@adapter("max_unpool2d max_unpool3d")
def max_unpool(x: Any, indices: Any, size: Sequence[Any], *window: Ints) -> Any:
    shape = shape_of(x)
    leading = shape[: rank(x) - len(size)]
    rows = (*leading, product(shape[len(leading) :]))
    places = reshape(from_front(indices, "the indices of max_unpool()"), rows)
    filled = F.put_along_axis(F.full((*leading, product(size)), 0, dtype_of(x)), places, reshape(x, rows))
    return F.reshape(filled, (*leading, *size))


@adapter("affine_grid_generator")
def affine_grid(theta: Any, size: Sequence[Any], align_corners: bool) -> Any:
    batch, _, *sides = size
    assume(compute("eq", dim(theta, 0), batch), "affine_grid() needs one matrix for each image")
    columns = F.expand_dims(theta, range(1, 1 + len(sides)))
    grid = F.select(columns, -1, len(sides))
    for axis, side in enumerate(sides):
        edge = compute("min", compute("sub", side, 1), 1) if align_corners else 1 - 1 / side
        places = along(linspace(-edge, edge, side, dtype=dtype_of(theta)), axis, len(sides) + 1)
        grid = F.add(grid, F.multiply(F.select(columns, -1, len(sides) - 1 - axis), places))
    return grid
