"""Joins, repeats and padding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of, promote_types
from tracedmodule.aten.registry import adapter, ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops import shaping
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.rules import known, require
from tracedmodule.ops.shaping import along, rank, static, with_rank
from tracedmodule.ops.sizes import assume, compute, dim, shape_of
from tracedmodule.ops.types import Symbolic

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

ordered("tril")(F.tril)
ordered("triu")(F.triu)


@ordered("repeat")
def repeat(x: Any, counts: Sequence[Any]) -> Any:
    x = with_rank(x, len(counts))
    return x if all(known(times) == 1 for times in counts) else F.tile(x, counts)


adapter("tile")(lambda x, counts: repeat(x, [*[1] * (rank(x) - len(counts)), *counts]))
adapter("fliplr")(lambda x: F.flip(x, 1))
adapter("flipud")(lambda x: F.flip(x, 0))


@adapter("rot90")
def rot90(x: Any, turns: int, dims: Sequence[int]) -> Any:
    first, second = dims
    flipped = flip(x, ([], [second], dims, [first])[turns % 4])
    return shaping.swap_axes(flipped, first, second) if turns % 2 else flipped


@ordered("flip prims::rev")
def flip(x: Any, dims: Sequence[int]) -> Any:
    return F.flip(x, dims) if dims and rank(x) else x


@ordered("roll")
def roll(x: Any, shifts: Sequence[Any], dims: Sequence[int]) -> Any:
    if not dims:
        return F.reshape(F.roll(shaping.flatten(x), shifts[0], 0), shape_of(x))
    for shift, axis in zip(shifts, dims, strict=True):
        x = F.roll(x, shift, axis)
    return x


def _joined_dtype(tensors: Sequence[Any]) -> DType:
    return promote_types(*map(dtype_of, tensors))


@ordered("cat.default concat.default concatenate.default prims::cat")
def cat(tensors: Sequence[Any], axis: int) -> Any:
    require(len(tensors) > 0, "it needs a tensor")
    total = max(map(rank, tensors))
    for x in tensors:
        if rank(x) < total:
            assume(rank(x) == 1 and compute("eq", dim(x, 0), 0), "the tensors that cat() joins must have one rank")
    # torch lets an empty vector join tensors of any rank.
    parts = [x for x in tensors if rank(x) == total and static(x) != (0,)] or tensors[:1]
    parts = [cast(x, _joined_dtype(tensors)) for x in parts]
    return parts[0] if len(parts) == 1 else F.concatenate(parts, axis)


@ordered("stack")
def stack(tensors: Sequence[Any], axis: int) -> Any:
    dtype = _joined_dtype(tensors)
    return F.stack([cast(x, dtype) for x in tensors], axis)


def _at_least(x: Any, wanted: int) -> Any:
    return with_rank(x, max(rank(x), wanted))


adapter("hstack")(lambda tensors: cat([_at_least(x, 1) for x in tensors], int(rank(tensors[0]) > 1)))
adapter("vstack row_stack")(lambda tensors: cat([_at_least(x, 2) for x in tensors], 0))
adapter("dstack")(lambda tensors: cat([x if rank(x) > 2 else F.expand_dims(with_rank(x, 2), 2) for x in tensors], 2))
adapter("column_stack")(lambda tensors: cat([x if rank(x) > 1 else along(with_rank(x, 1), 0, 2) for x in tensors], 1))


@adapter("block_diag")
def block_diag(tensors: Sequence[Any]) -> Any:
    blocks = [cast(_at_least(x, 2), _joined_dtype(tensors)) for x in tensors]
    edges = list(accumulate((dim(x, 1) for x in blocks), lambda a, b: compute("add", a, b), initial=0))
    margins = [[start, compute("sub", edges[-1], stop)] for start, stop in pairwise(edges)]
    return cat([pad(x, widths, "constant") for x, widths in zip(blocks, margins, strict=True)], 0)


@adapter("cartesian_prod")
def cartesian_product(vectors: Sequence[Any]) -> Any:
    grids = shaping.broadcast_together(*(along(x, axis, len(vectors)) for axis, x in enumerate(vectors)))
    return F.stack(list(map(shaping.flatten, grids)), 1) if len(vectors) > 1 else vectors[0]


@ordered("pad")
def pad(x: Any, widths: Sequence[Any], mode: str, value: Any = None) -> Any:
    """`widths` has a pair for each of the last axes, from the last one back. A negative width crops."""
    unpadded = [0] * (rank(x) - len(widths) // 2)
    before, after = unpadded + list(widths[-2::-2]), unpadded + list(widths[::-2])
    require(mode in _PAD_MODES, f"there is no padding mode {mode!r}")
    if mode in ("reflect", "circular"):  # ours would go round again, where torch refuses
        for axis in range(len(unpadded), rank(x)):
            fits = compute("lt" if mode == "reflect" else "le", compute("max", before[axis], after[axis]), dim(x, axis))
            assume(fits, f"axis {axis} is too short for its {mode} padding")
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


@ordered("constant_pad_nd")
def constant_pad(x: Any, widths: Sequence[Any], value: Any) -> Any:
    return pad(x, widths, "constant", value)


@adapter("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(x: Any, widths: Sequence[Any]) -> Any:
    return pad(x, widths, "reflect")


@adapter("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(x: Any, widths: Sequence[Any]) -> Any:
    return pad(x, widths, "replicate")


adapter("_pad_circular")(lambda x, widths: pad(x, widths, "circular"))


@adapter("_chunk_cat")
def joined_chunks(tensors: Sequence[Any], axis: int, chunks: int) -> Any:
    """Pad each tensor to whole chunks along an axis, and join the flattened chunks that have the same number."""
    axis, rows = axis % rank(tensors[0]), []
    for x in tensors:
        shape = shape_of(x)
        after = [-shape[axis] % chunks if place == axis else 0 for place in range(rank(x))]
        rows.append(F.reshape(F.pad(x, [0] * rank(x), after), (*shape[:axis], chunks, -1)))
    return F.concatenate(rows, -1)
