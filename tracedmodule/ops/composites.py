"""Functions of several ops that more than one of the layers, ATen and MegEngine have."""

from __future__ import annotations

from typing import Any

from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT32
from tracedmodule.ops.sizes import assume_all, dim

_SUPPRESSION_ROUNDS = 32


def hard_sigmoid(x: Any) -> Any:
    return F.divide(F.clip(F.add(x, 3), 0, 6), 6)


def hard_swish(x: Any) -> Any:
    return F.multiply(x, hard_sigmoid(x))


def log_sigmoid(x: Any) -> Any:
    return F.negative(F.softplus(F.negative(x)))


def box_overlaps(boxes: Any) -> tuple[Any, Any]:
    """For each pair of boxes, given by two corners, the areas of their intersection and of their union."""
    low, high = F.slice(boxes, 1, 0, 2), F.slice(boxes, 1, 2, 4)
    sides = F.subtract(F.minimum(F.expand_dims(high, 1), high), F.maximum(F.expand_dims(low, 1), low))
    shared, areas = F.prod(F.relu(sides), 2), F.prod(F.subtract(high, low), 1)
    return shared, F.subtract(F.add(F.expand_dims(areas, 1), areas), shared)


def unsuppressed(order: Any, overlapping: Any) -> Any:
    """Non-maximum suppression: the items of `order` that no earlier, kept one is `overlapping`.

    Each round settles one more link of any chain of boxes that suppress each other. The rounds are no loop, so that
    release 1.0.0 can open the file.
    """
    suppresses = F.triu(F.astype(overlapping, FLOAT32), 1)
    before = kept = F.full((dim(order, 0),), True, BOOL)
    for _ in range(_SUPPRESSION_ROUNDS):
        before, kept = kept, F.equal(F.matmul(F.astype(kept, FLOAT32), suppresses), 0)
    message = f"nms handles chains of up to {_SUPPRESSION_ROUNDS} boxes of which each overlaps the next"
    assume_all(F.equal(before, kept), message)
    return F.take(order, F.select(F.nonzero(kept), 0, 0))
