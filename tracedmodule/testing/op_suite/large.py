"""Examples that only a large size makes hard: sums that could drift, and ops that could expand their input."""

from __future__ import annotations

import numpy as np

from tracedmodule.ops.dtypes import Array
from tracedmodule.testing.op_suite.examples import Calls, Draw, call, expanding, long_sums

_SIDE = 512
_LONG = _SIDE * _SIDE  # added one at a time in float32, this many like terms lose their fourth digit


def _bright(draw: Draw, *shape: int) -> Array:
    """Positive values that repeat, as in a flat photo. Their rounding errors pile up; random ones would cancel."""
    return draw.of(np.where(draw.mask(*shape), 0.7, 0.9))


def _channels_last(draw: Draw, *shape: int) -> Array:
    return np.moveaxis(_bright(draw, shape[0], *shape[2:], shape[1]), -1, 1)


@long_sums("sum mean var logsumexp cumsum softmax log_softmax")
def _along_each_axis(draw: Draw) -> Calls:
    yield call(_bright(draw, _LONG, 2), 0)
    yield call(_bright(draw, 2, _LONG), 1)
    yield call(_bright(draw, _LONG, 2).T, 1)


@long_sums("sum mean var logsumexp")
def _along_several_axes(draw: Draw) -> Calls:
    yield call(_bright(draw, _SIDE, _SIDE, 3), (0, 1))
    yield call(_bright(draw, _LONG // 2, 2, 2), (0, 2), keepdims=True)
    yield call(_bright(draw, _LONG, 2))


@long_sums("cumprod")
def _many_factors(draw: Draw) -> Calls:
    yield call(1 + _bright(draw, _LONG // 8, 2) * 1e-5, 0)


@long_sums("layer_norm rms_norm")
def _long_rows(draw: Draw) -> Calls:
    yield call(_bright(draw, 1, 4 * _LONG))
    yield call(_bright(draw, _LONG, 2).T)


@long_sums("group_norm")
def _large_groups(draw: Draw) -> Calls:
    yield call(_bright(draw, 1, 2, _SIDE, _SIDE))
    yield call(_channels_last(draw, 1, 2, _SIDE, _SIDE), groups=2)


@long_sums("adaptive_avg_pool")
def _large_cells(draw: Draw) -> Calls:
    yield call(_channels_last(draw, 1, 2, _SIDE, _SIDE), 1)
    yield call(_bright(draw, 1, 1, _SIDE, 2 * _SIDE + 1), (1, 2))
    yield call(_channels_last(draw, 1, 2, 2 * _LONG), 2)


@long_sums("avg_pool")
def _large_windows(draw: Draw) -> Calls:
    yield call(_bright(draw, 1, 2, _SIDE, _SIDE), _SIDE)
    yield call(_channels_last(draw, 1, 2, _LONG + 2), _LONG, 1)


@long_sums("attention")
def _many_keys(draw: Draw) -> Calls:
    for queries in (1, 3):
        yield call(_bright(draw, 1, 1, queries, 2), _bright(draw, 1, 1, _LONG, 2), _bright(draw, 1, 1, _LONG, 2))


@long_sums("index_put")
def _many_to_one(draw: Draw) -> Calls:
    yield call(draw(2, 2), [draw.indices(0, 2, _LONG)], _bright(draw, _LONG, 2), "add")


@long_sums("put_along_axis")
def _many_to_one_along(draw: Draw) -> Calls:
    yield call(draw(2, 2), draw.indices(0, 2, _LONG, 2), _bright(draw, _LONG, 2), 0, "add")


@expanding("conv")
def _large_filters(draw: Draw) -> Calls:
    yield call(draw(1, 1, 30000), draw(1, 1, 25000))
    yield call(draw(1, 1, 31, 20000), draw(1, 1, 31, 31))
    yield call(draw(1, 1, 9, 200, 200), draw(1, 1, 9, 7, 7))
    yield call(draw(8, 32, 32, 32), draw(32, 1, 9, 9), padding=4, groups=32)


@expanding("conv_transpose")
def _large_spreads(draw: Draw) -> Calls:
    yield call(draw(1, 2, 256, 256), draw(2, 4, 9, 9))
    yield call(draw(1, 1, 100000), draw(1, 1, 200))


@expanding("max_pool argmax_pool avg_pool")
def _overlapping_windows(draw: Draw) -> Calls:
    yield call(draw(1, 1, 50000), 200, 1)
    yield call(draw(1, 4, 256, 256), 9, 1)


@expanding("adaptive_avg_pool adaptive_max_pool resize")
def _turned_image(draw: Draw) -> Calls:
    yield call(draw(1, 16, 2, 1000), (1000, 2))
    yield call(draw(1, 16, 1000, 2), (2, 1001))


@expanding("adaptive_argmax_pool")
def _many_channels(draw: Draw) -> Calls:
    yield call(draw(1, 16, 256, 256), 200)


@expanding("resize")
def _wide_filter(draw: Draw) -> Calls:
    yield call(draw(1, 1, 1024, 1024), (8, 8), "cubic", antialias=True)


@expanding("grid_sample")
def _many_points(draw: Draw) -> Calls:
    yield call(draw(1, 1, 8, 8), draw(1, 768, 768, 2), "cubic")


@expanding("attention")
def _many_scores(draw: Draw) -> Calls:
    yield call(draw(1, 4096, 2), draw(1, 4096, 2), draw(1, 4096, 2), causal=True)
    yield call(draw(128, 1), draw(100000, 1), draw(100000, 1))


@expanding("einsum")
def _large_middle(draw: Draw) -> Calls:
    yield call([draw(5000, 2), draw(2, 5000), draw(5000)], "ij,jk,k->i")


@expanding("matmul")
def _shared_matrix(draw: Draw) -> Calls:
    yield call(draw(100, 1, 1, 512), draw(1, 1, 512, 512))


@expanding("index_put")
def _broadcast_values(draw: Draw) -> Calls:
    for reduce in ("replace", "add"):
        yield call(draw(10, 100), [draw.indices(0, 10, 100000)], draw(100000, 1), reduce)
