"""Views, joins, splits and padding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from typing import Any

from tracedmodule.aten import shapes
from tracedmodule.aten.dtypes import cast, dtype_of, promote_types
from tracedmodule.aten.registry import Unsupported, adapter, static_shape
from tracedmodule.aten.shapes import along, axes_of, iota, rank, static, with_rank
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import INT64, DType
from tracedmodule.ops.rules import axis_index, known
from tracedmodule.ops.sizes import assume, compute, dim, product, shape_of
from tracedmodule.ops.types import Symbolic

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

adapter("permute prims::transpose")(shapes.permute)
adapter("tril")(F.tril)
adapter("triu")(F.triu)


@adapter("view.default reshape _unsafe_view prims::reshape")
def view(x: Any, shape: Sequence[Any], *, result: Any) -> Any:
    # torch often knows what a -1 stands for where our types, which do not relate dynamic sizes, cannot.
    sizes = zip(shape, static_shape(result), strict=True)
    return shapes.reshape(x, [fixed if known(size) == -1 and fixed is not None else size for size, fixed in sizes])


@adapter("prims::collapse prims::collapse_view")
def collapse(x: Any, first: int, last: int) -> Any:
    shape = shape_of(x)
    return shapes.reshape(x, (*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]))


@adapter("flatten.using_ints")
def flatten(x: Any, first: int, last: int, *, result: Any) -> Any:
    if result.dim() >= rank(x):
        return with_rank(x, result.dim())
    return collapse(x, axis_index(first, rank(x)), axis_index(last, rank(x)))


@adapter("prims::split_dim")
def split_dim(x: Any, axis: int, outer: Any) -> Any:
    shape = shape_of(x)
    return F.reshape(x, (*shape[:axis], outer, compute("floordiv", shape[axis], outer), *shape[axis + 1 :]))


@adapter("transpose.int")
def transpose(x: Any, first: int, second: int) -> Any:
    return shapes.swap_axes(x, first, second) if rank(x) else x


@adapter("t")
def t(x: Any) -> Any:
    return transpose(x, 0, -1)


@adapter("unsqueeze")
def unsqueeze(x: Any, axis: int) -> Any:
    return F.expand_dims(x, axis)


@adapter("squeeze prims::squeeze")
def squeeze(x: Any, dims: int | Sequence[int] | None = None, *, result: Any) -> Any:
    candidates = () if dims in ([], ()) else axes_of(x, dims)
    removed = [axis for axis in candidates if static(x)[axis] == 1]
    dynamic = [axis for axis in candidates if static(x)[axis] is None]
    ones = _axes_of_size_1(static(x), removed, dynamic, static_shape(result))
    for axis in dynamic:
        test, was = ("eq", "was 1") if axis in ones else ("ne", "was not 1")
        advice = "Trace again with an example of this size, or squeeze only axes that always have size 1."
        assume(compute(test, dim(x, axis), 1), f"squeeze() met axis {axis}, whose size {was} in the trace. {advice}")
    return F.squeeze(x, removed + ones) if removed or ones else x


def _axes_of_size_1(shape: Sequence[Any], removed: list[int], dynamic: list[int], kept: Sequence[Any]) -> list[int]:
    """The dynamic axes that torch squeezed, going by the shape that it kept."""
    wanted = len(shape) - len(removed) - len(kept)
    choices = []
    for ones in combinations(dynamic, wanted):
        left = (size for axis, size in enumerate(shape) if axis not in (*removed, *ones))
        if all(size is None or size == its for size, its in zip(left, kept, strict=True)):
            choices.append(list(ones))
    if len(choices) != 1:
        raise Unsupported("it is unclear which dynamic axes have size 1; name the axes to squeeze")
    return choices[0]


@adapter("expand")
def expand(x: Any, shape: Sequence[Any], *, implicit: bool = False) -> Any:
    if len(shape) == rank(x) and all(known(size) == -1 for size in shape):
        return x
    sizes = [dim(x, axis) if known(size) == -1 else size for axis, size in enumerate(shape, -len(shape))]
    return shapes.broadcast_to(x, sizes)


@adapter("prims::broadcast_in_dim")
def broadcast_in_dim(x: Any, shape: Sequence[Any], places: Sequence[int]) -> Any:
    new = [axis for axis in range(len(shape)) if axis not in places]
    return shapes.broadcast_to(F.expand_dims(x, new) if new else x, shape)


@adapter("repeat")
def repeat(x: Any, counts: Sequence[Any]) -> Any:
    x = with_rank(x, len(counts))
    return x if all(known(times) == 1 for times in counts) else F.tile(x, counts)


@adapter("flip prims::rev")
def flip(x: Any, dims: Sequence[int]) -> Any:
    return F.flip(x, dims) if dims and rank(x) else x


@adapter("roll")
def roll(x: Any, shifts: Sequence[Any], dims: Sequence[int]) -> Any:
    if not dims:
        return F.reshape(F.roll(shapes.flatten(x), shifts[0], 0), shape_of(x))
    for shift, axis in zip(shifts, dims, strict=True):
        x = F.roll(x, shift, axis)
    return x


def _joined_dtype(tensors: Sequence[Any]) -> DType:
    return promote_types(*map(dtype_of, tensors))


@adapter("cat.default prims::cat")
def cat(tensors: Sequence[Any], axis: int, *, result: Any) -> Any:
    # torch lets an empty vector join tensors of any rank.
    parts = [x for x in tensors if rank(x) == result.dim() and static(x) != (0,)] or tensors[:1]
    parts = [cast(x, _joined_dtype(tensors)) for x in parts]
    return parts[0] if len(parts) == 1 else F.concatenate(parts, axis)


@adapter("stack")
def stack(tensors: Sequence[Any], axis: int) -> Any:
    dtype = _joined_dtype(tensors)
    return F.stack([cast(x, dtype) for x in tensors], axis)


def _pieces(x: Any, axis: int, bounds: Sequence[Any]) -> list[Any]:
    return [F.slice(x, axis, start, stop) for start, stop in pairwise(bounds)]


@adapter("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(x: Any, sizes: Sequence[Any], axis: int) -> Any:
    bounds = list(accumulate(sizes, lambda start, size: compute("add", start, size), initial=0))
    assume(compute("eq", bounds[-1], dim(x, axis)), f"the sizes given to split() must add up to that of axis {axis}")
    return _pieces(x, axis, bounds)


@adapter("split.Tensor unsafe_split.Tensor")
def split(x: Any, size: Any, axis: int, *, result: Any) -> Any:
    if static(x)[axis] != 0:
        _assume_pieces(shapes.ceil_divide(dim(x, axis), size), len(result), "split()")
    return _pieces(x, axis, [*(compute("mul", size, piece) if piece else 0 for piece in range(len(result))), None])


@adapter("unbind.int")
def unbind(x: Any, axis: int, *, result: Any) -> Any:
    _assume_pieces(dim(x, axis), len(result), "unbind(), or a loop over a tensor,")
    return [F.select(x, axis, index) for index in range(len(result))]


def _assume_pieces(pieces: Any, traced: int, what: str) -> None:
    message = f"{what} gave {traced} pieces in the trace. Trace again with an example of this size."
    assume(compute("eq", pieces, traced), message)


@adapter("unfold")
def unfold(x: Any, axis: int, size: Any, step: Any) -> Any:
    if rank(x) == 0:
        return shapes.head(F.reshape(x, (1,)), 0, size)
    axis = axis_index(axis, rank(x))
    room = compute("sub", dim(x, axis), size)
    assume(compute("ge", room, 0), f"the window of unfold() must fit in axis {axis}")
    starts = F.arange(0, compute("add", room, 1), step, INT64)
    return shapes.move_axes(F.take(x, F.add(along(starts, 0, 2), iota(size)), axis), [axis + 1], [-1])


@adapter("pad")
def pad(x: Any, widths: Sequence[Any], mode: str, value: Any = None) -> Any:
    """`widths` has a pair for each of the last axes, from the last one back. A negative width crops."""
    unpadded = [0] * (rank(x) - len(widths) // 2)
    before, after = unpadded + list(widths[-2::-2]), unpadded + list(widths[::-2])
    # Circular padding wraps what the crop leaves; the other modes read the whole tensor.
    if mode == "circular":
        return _extend(_crop(x, before, after), before, after, mode, value)
    return _crop(_extend(x, before, after, mode, value), before, after)


def _extend(x: Any, before: Sequence[Any], after: Sequence[Any], mode: str, value: Any) -> Any:
    before, after = ([compute("max", width, 0) for width in side] for side in (before, after))
    if all(known(width) == 0 for width in (*before, *after)):
        return x
    return F.pad(x, before, after, _PAD_MODES[mode], cast(0 if value is None else value, dtype_of(x)))


def _crop(x: Any, before: Sequence[Any], after: Sequence[Any]) -> Any:
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(isinstance(width, Symbolic) or width < 0 for width in widths):
            first, last = (compute("min", width, 0) for width in widths)
            x = F.slice(x, axis, compute("neg", first), compute("add", dim(x, axis), last))
    return x


@adapter("constant_pad_nd")
def constant_pad(x: Any, widths: Sequence[Any], value: Any) -> Any:
    return pad(x, widths, "constant", value)


@adapter("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(x: Any, widths: Sequence[Any]) -> Any:
    return pad(x, widths, "reflect")


@adapter("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(x: Any, widths: Sequence[Any]) -> Any:
    return pad(x, widths, "replicate")
