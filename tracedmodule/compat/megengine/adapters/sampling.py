"""Reading images at fractional places, which the warps, the region pools and deformable convolution share."""

from __future__ import annotations

from typing import Any

from tracedmodule.compat.allowance import quoted
from tracedmodule.compat.megengine.adapters.registry import Size
from tracedmodule.compat.megengine.errors import supported
from tracedmodule.compat.megengine.tensor import INT32, cast
from tracedmodule.ops import catalog as F
from tracedmodule.ops import sizes
from tracedmodule.ops.sizes import compute

_BORDERS = ("constant", "replicate", "wrap", "reflect", "reflect_101")


def _inside(places: Any, length: Size, border: str) -> Any:
    """Integer places along an axis, moved into it."""
    last = compute("sub", length, 1)
    if border in ("constant", "replicate"):
        return F.clip(places, 0, last)
    if border == "wrap":
        return F.remainder(places, length)
    mirror = compute("add", last, length if border == "reflect" else last)
    period = compute("add", mirror, 1) if border == "reflect" else compute("max", mirror, 1)
    folded = F.remainder(places, period)
    return F.minimum(folded, F.subtract(mirror, folded))


def pixels(images: Any, which: Any, rows: Any, columns: Any, border: str = "constant", outside: float = 0.0) -> Any:
    """From (batch, height, width, channels), the pixels at integer places that broadcast together; channels last."""
    supported(border in _BORDERS, f"its border mode is {quoted(border)}")
    near_rows, near_columns = (
        _inside(rows, sizes.dim(images, 1), border),
        _inside(columns, sizes.dim(images, 2), border),
    )
    found = F.index(images, (which, near_rows, near_columns))
    if border != "constant":
        return found
    within = F.bitwise_and(F.equal(near_rows, rows), F.equal(near_columns, columns))
    return F.where(F.expand_dims(within, -1), found, outside)


def _between(a: Any, b: Any, fraction: Any) -> Any:
    return F.add(a, F.multiply(F.subtract(b, a), F.expand_dims(fraction, -1)))


def bilinear(images: Any, which: Any, rows: Any, columns: Any, border: str = "constant", outside: float = 0.0) -> Any:
    """`pixels`, for places that are floats."""
    top, left = F.floor(rows), F.floor(columns)
    down, across = F.subtract(rows, top), F.subtract(columns, left)
    top, left = cast(top, INT32), cast(left, INT32)
    sides = (left, F.add(left, 1))
    upper, lower = (
        _between(*(pixels(images, which, row, column, border, outside) for column in sides), across)  # type: ignore[call-arg]
        for row in (top, F.add(top, 1))
    )
    return _between(upper, lower, down)


def channels_last(x: Any) -> Any:
    return F.transpose(x, (0, 2, 3, 1))


def channels_first(x: Any) -> Any:
    return F.transpose(x, (0, 3, 1, 2))
