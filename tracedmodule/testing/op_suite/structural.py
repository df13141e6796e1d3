"""Examples for the ops that reduce, rearrange and index."""

from __future__ import annotations

import numpy as np

from tracedmodule.ops.indexing import REDUCTIONS
from tracedmodule.testing.op_suite.examples import Calls, Draw, call, examples, refused


@examples("sum prod mean max min any all logsumexp var")
def _reduction(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), 1)
    yield call(draw(2, 3))
    yield call(draw(2, 3, 2), (-1, 0), keepdims=True)
    yield call(draw(2, 3), ())
    yield call(draw())
    yield call(draw(0, 3), 1)
    yield call(draw.spoilt(16, 3), -1)


@examples("sum prod mean any all logsumexp var")
def _reduction_of_nothing(draw: Draw) -> Calls:
    yield call(draw(2, 0), 1)


@refused("max min argmax argmin")
def _extreme_of_nothing(draw: Draw) -> Calls:
    yield call(draw(2, 0), 1)


@examples("var")
def _var(draw: Draw) -> Calls:
    yield call(draw(3, 5) + 100, 1, ddof=1)
    yield call(draw(3, 2), 1, ddof=2.5)


@examples("argmax argmin")
def _position(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), 1)
    yield call(draw(2, 3))
    yield call(draw(2, 3), keepdims=True)
    yield call(draw.spoilt(12, 6), -1, keepdims=True)
    yield call(draw())
    yield call(draw(0, 3), 1)


@examples("cumsum cumprod cummax cummin softmax log_softmax argsort")
def _along(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), 1)
    yield call(draw.spoilt(12, 5))
    yield call(draw(0, 3))
    yield call(draw(3, 0))


@examples("softmax log_softmax logsumexp")
def _exponentials(draw: Draw) -> Calls:
    yield call(draw.of([[1000, 1001, 999], [-1000, -1001, -np.inf], [-np.inf] * 3]), 1)


@examples("argsort")
def _argsort(draw: Draw) -> Calls:
    yield call(draw.spoilt(20, 3), 0, descending=True)
    yield call(draw.edges(), descending=True)


@examples("topk")
def _topk(draw: Draw) -> Calls:
    yield call(draw(2, 5, 3), 2, 1)
    for largest in (True, False):
        yield call(draw.between(0, 1000, 30, 2), 3, 0, largest)
        yield call(draw.spoilt(4, 30), 5, largest=largest)
    yield call(draw(2, 3), 0)
    yield call(draw(2, 3), 3)


@refused("topk")
def _too_many(draw: Draw) -> Calls:
    yield call(draw(2, 3), 4)
    yield call(draw(2, 3), -1)


@examples("searchsorted")
def _searchsorted(draw: Draw) -> Calls:
    yield call(draw.of([0, 1, 1, 2, 4]), draw(3, 4))
    for side in ("left", "right"):
        yield call(np.sort(draw.edges()), draw.edges(), side)
    yield call(draw(0), draw(2))
    yield call(draw.of([0, 1]), draw())


@examples("nonzero")
def _nonzero(draw: Draw) -> Calls:
    yield call(draw.spoilt(3, 4))
    yield call(draw.edges())
    yield call(draw.of([[0, 0]]))
    yield call(draw(0, 2))


@examples("full")
def _full(draw: Draw) -> Calls:
    yield call((2, 3), draw().item(), draw.dtype)
    yield call((), True, draw.dtype)
    yield call((0, 2), 1, draw.dtype)
    yield call((2,), -np.inf if draw.kind == "f" else -7, draw.dtype)


@refused("full")
def _bad_fill(draw: Draw) -> Calls:
    yield call((-2,), 1, draw.dtype)
    yield call((2,), 300, "int8")


@examples("arange")
def _arange(draw: Draw) -> Calls:
    yield call(1, 11, 3, draw.dtype)
    yield call(5, -4, -2, draw.dtype)
    yield call(3, 1, 1, draw.dtype)
    yield call(0.5, 2, 0.25, draw.dtype)


@refused("arange")
def _no_step(draw: Draw) -> Calls:
    yield call(0, 3, 0, draw.dtype)


@examples("reshape")
def _reshape(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), (4, -1))
    yield call(draw(1, 1), ())
    yield call(draw(), (1, 1))
    yield call(draw(2, 0, 3), (0, 6))


@refused("reshape")
def _bad_shape(draw: Draw) -> Calls:
    yield call(draw(2, 3), (-2, 3))
    yield call(draw(2, 3), (4, 2))


@examples("transpose flip")
def _reordering(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), (1, -1, 0))
    yield call(draw(2, 3))
    yield call(draw(0, 3))
    yield call(draw())


@examples("flip squeeze expand_dims")
def _some_axes(draw: Draw) -> Calls:
    yield call(draw(1, 3, 1, 2), (0, -2))
    yield call(draw(1, 3), ())
    yield call(draw(1), 0)


@refused("squeeze")
def _wide_axis(draw: Draw) -> Calls:
    yield call(draw(2, 3), 0)


@examples("broadcast_to")
def _broadcast_to(draw: Draw) -> Calls:
    yield call(draw(3, 1), (2, 3, 4))
    yield call(draw(), (2,))
    yield call(draw(1), (0,))


@refused("broadcast_to")
def _narrower(draw: Draw) -> Calls:
    yield call(draw(3), (1,))
    yield call(draw(3), (-1,))


@examples("concatenate stack")
def _joining(draw: Draw) -> Calls:
    yield call([draw(2, 3), draw(2, 3), draw(2, 3)], -1)
    yield call([draw(2, 3)])
    yield call([draw(0, 3), draw(0, 3)], 1)


@examples("concatenate")
def _uneven(draw: Draw) -> Calls:
    yield call([draw(2, 3), draw(0, 3), draw(1, 3)])


@refused("concatenate stack")
def _unequal(draw: Draw) -> Calls:
    yield call([draw(2, 3), draw(2, 1)])


@examples("roll")
def _roll(draw: Draw) -> Calls:
    for shift in (1, -7, 0):
        yield call(draw(2, 5), shift, -1)
    yield call(draw(0, 2), 1, 0)


@examples("tile")
def _tile(draw: Draw) -> Calls:
    for reps in ((2, 3), (1, 1), (0, 2)):
        yield call(draw(2, 3), reps)
    yield call(draw(), ())


@examples("repeat")
def _repeat(draw: Draw) -> Calls:
    for repeats, axis in ((3, 0), (2, -1), (1, 0), (0, 1)):
        yield call(draw(2, 3), repeats, axis)


@examples("pad")
def _pad(draw: Draw) -> Calls:
    yield call(draw(2, 3), (1, 0), (2, 3), value=1)
    for mode in ("edge", "reflect", "symmetric", "wrap"):
        yield call(draw(3, 4), (1, 0), (2, 3), mode)
        yield call(draw(1, 3), (2, 7), (0, 7), mode)
    yield call(draw(0, 2), (1, 0), (1, 0))
    yield call(draw(), (), ())


@refused("pad")
def _negative_width(draw: Draw) -> Calls:
    yield call(draw(3), (-1,), (1,))


@examples("tril triu")
def _triangle(draw: Draw) -> Calls:
    for k in (0, 1, -2, 2**40):
        yield call(draw.spoilt(2, 4, 5), k)
    yield call(draw(0, 3))


@examples("slice")
def _slice(draw: Draw) -> Calls:
    for bounds in (
        (1, 4),
        (None, None, 2),
        (-2, None),
        (None, None, -1),
        (4, -9, -2),
        (3, 1),
        (-9, 2**63 - 1),
        (-9, None, -1),
    ):
        yield call(draw(2, 5), -1, *bounds)
    yield call(draw(0, 2), 0, 1)


@examples("select")
def _select(draw: Draw) -> Calls:
    yield call(draw(2, 3, 4), 1, -1)
    yield call(draw(3), -1, 2)


@refused("select")
def _beyond(draw: Draw) -> Calls:
    yield call(draw(2, 3), 0, 2)
    yield call(draw(2, 3), 0, -3)


@examples("set_slice")
def _set_slice(draw: Draw) -> Calls:
    yield call(draw(4, 5), draw(2, 3), (0, -1), (1, None), (3, None), (1, 2))
    yield call(draw(4, 5), draw(3), (1,), (None,), (None,), (-2,))
    yield call(draw(4, 5), 1, (0,), (-1,), (9,), (1,))
    yield call(draw(4), 1, (0,), (3,), (1,), (1,))
    yield call(draw(), draw(), (), (), (), ())


@refused("set_slice")
def _misfit(draw: Draw) -> Calls:
    yield call(draw(4), draw(3), (0,), (0,), (2,), (1,))


@examples("take")
def _take(draw: Draw) -> Calls:
    yield call(draw(2, 5, 3), draw.indices(-5, 5, 2, 4), 1)
    yield call(draw(2, 5), draw.indices(0, 5, dtype="int32"), -1)
    yield call(draw(5), draw.indices(0, 5, 3, dtype="uint8"))
    yield call(draw(5, 2), draw.indices(0, 5, 0))


@refused("take take_along_axis")
def _out_of_range(draw: Draw) -> Calls:
    for indices in (np.array([0, 3]), np.array([-4]), np.array([2**64 - 1], "uint64")):
        yield call(draw(3), indices)


@examples("embedding")
def _embedding(draw: Draw) -> Calls:
    yield call(draw.indices(0, 5, 2, 3), draw(5, 4))
    yield call(draw.indices(0, 5, dtype="int32"), draw(5, 4))
    yield call(draw.indices(0, 5, 2, 0), draw(5, 4))


@refused("embedding")
def _no_such_row(draw: Draw) -> Calls:
    for row in (5, -1):
        yield call(np.array([0, row]), draw(5, 4))


@examples("take_along_axis")
def _take_along_axis(draw: Draw) -> Calls:
    yield call(draw(2, 5, 3), draw.indices(-5, 5, 2, 4, 3), 1)
    yield call(draw(2, 5), draw.indices(0, 5, 2, 7, dtype="int32"))
    yield call(draw(2, 5), draw.indices(0, 5, 2, 0))


@refused("take_along_axis")
def _other_axes(draw: Draw) -> Calls:
    yield call(draw(2, 5), draw.indices(0, 5, 1, 3))


@examples("put_along_axis")
def _put_along_axis(draw: Draw) -> Calls:
    for reduce in REDUCTIONS:
        yield call(draw(2, 3, 2), draw.indices(-3, 3, 2, 5, 2), draw(2, 5, 2), 1, reduce)
    yield call(draw(2, 5), draw.indices(0, 5, 2, 2, dtype="int32"), 1)
    yield call(draw(2, 5), draw.indices(0, 5, 2, 0), draw())


@refused("put_along_axis")
def _bad_put(draw: Draw) -> Calls:
    yield call(draw(2, 5), draw.indices(0, 5, 1, 3), draw())
    yield call(draw(3), np.array([3]), draw())


@examples("index")
def _index(draw: Draw) -> Calls:
    yield call(draw(3, 4, 2), [draw.indices(-3, 3, 2, 1), draw.indices(0, 4, 5, dtype="int32")])
    yield call(draw(3, 4), [draw.indices(0, 3)])
    yield call(draw(3, 4), [draw.indices(0, 3), draw.indices(0, 4)])
    yield call(draw(3, 4), [draw.indices(0, 3, 0)])


@refused("index")
def _bad_index(draw: Draw) -> Calls:
    yield call(draw(3, 4), [np.array([0]), np.array([4])])


@examples("index_put")
def _index_put(draw: Draw) -> Calls:
    for reduce in REDUCTIONS:
        yield call(draw(2, 3, 2), [draw.indices(-2, 2, 3, 1), draw.indices(0, 3, 4)], draw(4, 2), reduce)
    yield call(draw.spoilt(8, 4), [draw.indices(0, 8, 12)], draw.spoilt(12, 4), "max")
    yield call(draw(3, 4), [draw.indices(0, 3, dtype="int32")], 1)
    yield call(draw(3), [draw.indices(0, 3, 0)], draw(0), "add")


@refused("index_put")
def _bad_index_put(draw: Draw) -> Calls:
    yield call(draw(3, 4), [np.array([0]), np.array([4])], draw())
    yield call(draw(3), [np.array([0, 1])], draw(3), "add")
