"""torchvision's ops for detection: suppressing boxes that overlap, and pooling the features under each box."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

from tracedmodule.aten.dtypes import cast, dtype_of
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.composites import box_overlaps, unsuppressed
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, INT64, is_half
from tracedmodule.ops.shaping import along, flatten, iota
from tracedmodule.ops.sizes import assume, assume_all, compute, dim

# The samples are laid out as (box, row, column, sample down the bin, sample across it).
_RANK, _ROWS, _COLUMNS = 5, 1, 2


@adapter("torchvision::nms")
def nms(boxes: Any, scores: Any, threshold: float) -> Any:
    assume(compute("eq", dim(boxes, 0), dim(scores, 0)), "nms() needs one score for each box")
    order = F.argsort(scores, 0, True)
    overlaps = F.divide(*box_overlaps(F.take(boxes, order)))
    return unsuppressed(order, F.greater(cast(overlaps, FLOAT64), threshold))


@adapter("torchvision::roi_align")
def roi_align(x: Any, boxes: Any, scale: float, height: Any, width: Any, ratio: int, aligned: bool) -> Any:
    """The mean of the bilinear samples in each bin. Without a `ratio`, a bin has about one for each pixel."""
    dtype = FLOAT32 if is_half(dtype_of(x)) else dtype_of(x)
    table = F.expand_dims(cast(boxes, dtype), range(2, _RANK + 1))
    assume_all(F.less(F.abs(table), math.inf), "the boxes of roi_align() must be finite")
    corners = F.subtract(F.multiply(table, scale), 0.5 if aligned else 0)
    left, top, right, bottom = (F.select(corners, 1, column) for column in range(1, 5))
    rows = _neighbours(top, bottom, _ROWS, height, dim(x, 2), ratio, aligned)
    columns = _neighbours(left, right, _COLUMNS, width, dim(x, 3), ratio, aligned)

    pixels = F.reshape(F.transpose(cast(x, dtype), (0, 2, 3, 1)), (-1, dim(x, 1)))
    first_row = F.multiply(cast(F.select(table, 1, 0), INT64), dim(x, 2))
    sums = []
    for (row, row_weight), (column, column_weight) in itertools.product(rows, columns):
        found = F.take(pixels, F.add(F.multiply(F.add(first_row, row), dim(x, 3)), column))
        weight = F.expand_dims(F.multiply(row_weight, column_weight), -1)
        sums.append(F.sum(F.multiply(found, weight), (3, 4)))
    return cast(F.transpose(functools.reduce(F.add, sums), (0, 3, 1, 2)), dtype_of(x))


def _neighbours(
    start: Any, end: Any, axis: int, bins: Any, pixels: Any, ratio: int, aligned: bool
) -> list[tuple[Any, Any]]:
    """The pixel before each sample and the one after it, along one axis, with their weights in the bin's mean."""
    dtype = dtype_of(start)
    length = F.subtract(end, start) if aligned else F.maximum(F.subtract(end, start), 1)
    step = F.divide(length, bins)
    count = F.full((1,), ratio, dtype) if ratio > 0 else F.ceil(step)
    most = ratio if ratio > 0 else F.item(F.max(F.concatenate([flatten(cast(count, INT64)), F.full((1,), 1, INT64)])))
    # A box with fewer samples than another repeats its last one, with no weight.
    divisor, sample = F.maximum(count, 1), along(iota(most, dtype), axis + 2, _RANK)
    within = F.divide(F.multiply(F.add(F.minimum(sample, F.subtract(divisor, 1)), 0.5), step), divisor)
    place = F.add(F.add(start, F.multiply(along(iota(bins, dtype), axis, _RANK), step)), within)

    is_near = F.bitwise_and(F.greater_equal(place, -1), F.less_equal(place, pixels))
    weight = F.divide(cast(F.bitwise_and(is_near, F.less(sample, count)), dtype), divisor)
    place = F.clip(place, 0, compute("sub", pixels, 1))
    before = F.floor(place)
    share = F.multiply(F.subtract(place, before), weight)
    return [(cast(before, INT64), F.subtract(weight, share)), (cast(F.ceil(place), INT64), share)]
