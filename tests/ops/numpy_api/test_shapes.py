"""The adapters of `numpy_api/shapes.py`, against NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.against_numpy import check, each
from tracedmodule.ops.numpy_api import registry

TABLE = np.arange(60.0).reshape(20, 3)


@each(
    lambda t: (t.reshape(len(t), -1), t.reshape((-1, *t.shape[1:])), t.ravel()),
    lambda t: (t.flatten("F"), t.reshape(3, -1, order="F")),
    lambda t: (t.T, t.mT, t.transpose(1, 0, 2)),
    lambda t: (t.transpose([2, 0, 1]), t.swapaxes(0, -1), np.moveaxis(t, (0, 1), (-1, 0))),
    lambda t: (np.rollaxis(t, 2), np.rollaxis(t, 0, 3), np.expand_dims(t, (0, -1))),
    lambda t: (t[:, :1].squeeze(1), t[0, None].squeeze()),
    lambda x, v: (np.atleast_1d(x.sum()), np.atleast_2d(v, x), np.atleast_3d(v)),
    lambda x, v: (np.atleast_3d(x), np.broadcast_arrays(x, v)),
    lambda x: (np.flip(x), np.flip(x, 1), np.flipud(x), np.fliplr(x)),
    lambda x: (np.rot90(x), np.rot90(x, 2), np.rot90(x, -1, (1, 0))),
    lambda x: (np.roll(x, 2), np.roll(x, -1, 1), np.roll(x, (1, 2), (0, 1))),
    lambda x: (np.roll(x, len(x), (0, 1)), np.resize(x, (5, 9))),
    lambda x, i: (np.tile(x, 2), np.tile(x[0], (len(x), 1)), x.repeat(2, 0), np.repeat(x, 2), np.repeat(x, i[0], 1)),
    lambda x: (np.tile(TABLE[0], (len(x), 1)), np.broadcast_to(TABLE[0], (len(x), 3)), x.size),
    lambda x: (x.nbytes, np.ndim(x), x.shape),
    lambda x: (np.pad(x, 1), np.pad(x, (1, 2), "edge")),
    lambda x: (np.pad(x, ((0, 0), (2, 1)), "reflect"), np.pad(x, [[1], [2]], "wrap")),
    lambda x: np.pad(x, ((0, -len(x) % 4), (0, 0)), constant_values=-1),
    lambda x: np.pad(x, 1, constant_values=((1, 2), (3, 4))),
    lambda x: (sliding_window_view(x, 3, 1), sliding_window_view(x, (1, 2))),
    lambda x: sliding_window_view(x[0], x.shape[1] // 2),
    lambda x, v: (np.diag(v), np.diag(v, -2), np.diag(x), np.diag(x, 2)),
    lambda x, v: (x.diagonal(-3), np.diagflat(x[:, :2]), np.triu(v)),
    lambda t: (np.diagonal(t, 1, 2, 0), np.tril(t), np.triu(t, 1), np.trace(t), np.trim_zeros(np.maximum(t[0, 0], 0))),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)


def test_reshape_takes_the_keyword_of_numpy_2_0():
    """Later releases refuse it before they dispatch, so the call is made as `__array_function__` gets it."""
    np.testing.assert_array_equal(registry.function(np.reshape, (TABLE,), {"newshape": (6, -1)}), TABLE.reshape(6, 10))
