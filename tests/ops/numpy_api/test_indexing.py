"""The adapters of `numpy_api/indexing.py`, against NumPy."""

import numpy as np

from tests.against_numpy import after, check, each, written

TABLE = np.arange(60.0).reshape(20, 3)


@each(
    lambda x: (x[0], x[-1, 2], x[:, 1:], x[::-1, ::2], x[..., None]),
    lambda x: (x[None, :, None, -1], x[()], x[...], x[5:], x[:-9:-1]),
    lambda x: (x[: len(x) // 2], x[x.shape[0] - 1], x[:, -x.shape[1] // 3 :], x[:, :: x.shape[0]], x[np.int64(0)]),
    lambda x, i: (x[:, i], x[0, i], x[np.arange(len(x)), i[:, 0]]),
    lambda x, i: (x[np.arange(len(x))[:, None], i], x[[]], x[:, [[0], [-1]]]),
    lambda t: (t[0, :, [1, 2]], t[:, [0, 1], [1, 2]], t[[0], :, [1]]),
    lambda t: (t[:, 0, [1, 2]], t[:, [0], ..., [1]], t[[0], None, [1]]),
    lambda t: (t[..., [0, 1], 0], t[None, [0], 1:], t[:, None, [[0], [1]], [1, 2]], t[0, None, :, [1, 2]]),
    lambda t: (t[t > 0], t[t[..., 0] > 0], t[:, t[0] > 0], t[..., t[0, 0] > 0]),
    lambda t: (t[0, :, t[0, 0] > 0], t[True], t[:, False]),
    lambda x: (x[x[:, 0].argmax()], x[:, : x[0].argmax()], x[x[:, 0].argmin(), 1:]),
    lambda x: (x[np.where(x > 0)], x[np.ix_([0], [1, 2])]),
    lambda x, v: (written(x, 0, v), written(x, (..., -1), 7)),
    lambda x, v: (written(x, np.s_[:, ::2], v[::2]), written(x, ..., v[None, None])),
    lambda x: (written(x, (len(x) - 1, 2), x.sum()), written(x, np.s_[None, :, 1], x[:, 0])),
    lambda x: written(x, np.s_[::-1], x),
    lambda x, y: (written(x, x > 0, 0), written(x, x > 0, y[x > 0])),
    lambda x, y: (written(x, x[:, 0] > 0, y[0]), written(x, x[:, 0] > 0, 1)),
    lambda x, i: (written(i, 0, x[0] * 3), written(i, i > 2, 2.7), written(x, np.s_[:, i[0]], 1), written(x > 0, 0, 2)),
    lambda t: (written(t, np.s_[0, :, [1, 2]], t[0, :, :2].T), written(t, np.s_[:, 1:, [0, 3]], t[:, :2, 1:3])),
    lambda t: (written(t, np.s_[:, [0, 1], [1, 2]], t[:, 0, :2]), written(t, np.s_[[0], :, [1]], [1, 2, 3])),
    lambda x, i: (np.take(x, i), x.take(i[0], 1)),
    lambda x, i: (np.take(x, i * 5 - 9, 1, mode="wrap"), np.take(x, i * 5 - 9, mode="clip")),
    lambda i: np.take(TABLE, i, axis=0),
    lambda x, i: (np.take_along_axis(x, i[:, :2], 1), np.take_along_axis(x, i[:1], -1)),
    lambda x, i: np.take_along_axis(x[:1], i, 1),
    lambda x, i: after(x, lambda a: np.put_along_axis(a, i[:, :2], 9, 1)),
    lambda x: after(x, lambda a: a.put([0, 3, 4], [7, 8])),
    lambda x, y: (after(x, lambda a: np.copyto(a, y, where=y > 0)), after(x, lambda a: np.fill_diagonal(a, 5))),
    lambda x: (np.nonzero(x > 0), np.flatnonzero(x > 0), np.argwhere(x > 0)),
    lambda x: (np.extract(x > 0, x), x.compress(x[0] > 0, 1)),
    lambda x: (np.delete(x, 1, 1), np.delete(x, [0, -1], axis=1)),
    lambda x: (np.delete(x, np.s_[::2]), np.unravel_index(x.argmax(), x.shape)),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
