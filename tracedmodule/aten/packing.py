"""Batches of sequences of different lengths: packed as torch's recurrent layers take them, or padded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.indexing import coordinates
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import INT64
from tracedmodule.ops.rules import one_of
from tracedmodule.ops.shaping import along, expanded, flatten, iota, rank, swap_axes
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of


def occupancy(batch_sizes: Any, batch: Any) -> Any:
    """For each step and each sequence, whether the sequence is that long."""
    return F.less(iota(batch), along(batch_sizes, 0, 2))


def lengths_of(occupied: Any) -> Any:
    return F.sum(cast(occupied, INT64), 0)


def packed(padded: Any, occupied: Any) -> Any:
    return F.index(padded, coordinates(occupied))


def unpacked(data: Any, occupied: Any, filler: Any = 0) -> Any:
    rows = F.reshape(F.subtract(F.cumsum(cast(flatten(occupied), INT64)), 1), shape_of(occupied))
    return F.where(expanded(occupied, range(2, rank(data) + 1)), F.take(data, rows), cast(filler, dtype_of(data)))


@adapter("_pack_padded_sequence")
def pack(x: Any, lengths: Any, batch_first: bool) -> Any:
    x = swap_axes(x, 0, 1) if batch_first else x
    assume(compute("eq", dim(lengths, 0), dim(x, 1)), "packing needs one length for each sequence")
    following = F.pad(F.slice(lengths, 0, 1), [0], [1], value=1)
    assume_all(F.greater_equal(lengths, following), "the lengths to pack must be positive, and longest first")
    longest = F.item(F.select(lengths, 0, 0))
    assume(compute("le", longest, dim(x, 0)), "a length to pack is longer than the padded sequences")
    occupied = F.less(along(iota(longest), 0, 2), lengths)
    return packed(x, occupied), F.sum(cast(occupied, INT64), 1)


@adapter("_pad_packed_sequence")
def unpack(data: Any, batch_sizes: Any, batch_first: bool, filler: Any, total_length: Any) -> Any:
    steps = dim(batch_sizes, 0)
    total_length = compute("where", compute("gt", total_length, 0), total_length, steps)
    assume(compute("ge", total_length, steps), "total_length is shorter than the longest sequence")
    batch = F.item(F.select(batch_sizes, 0, 0))
    occupied = occupancy(F.pad(batch_sizes, [0], [compute("sub", total_length, steps)]), batch)
    padded = unpacked(data, occupied, filler)
    return swap_axes(padded, 0, 1) if batch_first else padded, lengths_of(occupied)


@adapter("pad_sequence")
def pad_sequence(sequences: Sequence[Any], batch_first: bool, filler: Any, side: str) -> Any:
    one_of("padding_side", side, "left", "right")
    longest, dtype, rows = 0, dtype_of(sequences[0]), []
    for x in sequences:
        longest = compute("max", longest, dim(x, 0))
    for x in sequences:
        none, missing = [0] * rank(x), [compute("sub", longest, dim(x, 0)), *[0] * (rank(x) - 1)]
        before, after = (missing, none) if side == "left" else (none, missing)
        rows.append(F.pad(cast(x, dtype), before, after, value=cast(filler, dtype)))
    return F.stack(rows, 0 if batch_first else 1)
