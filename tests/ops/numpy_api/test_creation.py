"""The adapters of `numpy_api/creation.py`, against NumPy."""

import numpy as np

from tests.against_numpy import check, each

TABLE = np.arange(60.0).reshape(20, 3)


@each(
    lambda x: (np.zeros(x.shape), np.ones((len(x), 2), bool), np.full(len(x), 3)),
    lambda x: (np.full(x.shape, x.max()), np.full(2, len(x))),
    lambda x: (np.zeros_like(x), np.ones_like(x, int), np.full_like(x, 2.5, "i4"), np.zeros_like(x, shape=(2, len(x)))),
    lambda x: (np.arange(len(x)), np.arange(1, x.size, 2)),
    lambda x: (np.arange(0, len(x), 0.5), np.arange(len(x), 0, -1, dtype="f4")),
    lambda x: (np.linspace(0, 1, len(x)), np.linspace(x.min(), x.max(), 5)),
    lambda x: np.linspace(0, x[0], len(x), endpoint=False),
    lambda x: (np.linspace(0, 9, len(x), dtype=int), np.logspace(0, 2, len(x))),
    lambda x: (np.hanning(len(x)), np.blackman(len(x))),
    lambda x: (np.eye(len(x)), np.eye(*x.shape, k=1, dtype="f4")),
    lambda x: (np.identity(len(x)), np.tri(len(x), k=-1, dtype=bool)),
    lambda x: (np.triu_indices(len(x), 1), np.tril_indices(len(x)), np.diag_indices(len(x)), np.indices(x.shape)),
    lambda x, v: (np.meshgrid(v, x[:, 0]), np.meshgrid(v, x[:, 0], [1, 2], indexing="ij")),
    lambda v: np.meshgrid(v, v, sparse=True),
    lambda x: (np.array(x), np.array([x[0, 0], 1.5]), np.array([[len(x), 2], x.shape])),
    lambda x: (np.asarray(x, "f8"), np.array(x, ndmin=3)),
    lambda x, v: (np.ascontiguousarray(x.T), np.copy(x), x.view("i4"), np.vander(v, 3), np.array([v, v], "f2")),
    lambda i: (np.eye(12)[i], np.arange(20)[i], np.array([1.0, 2.0])[i % 2]),
    lambda x, i: (np.asarray(TABLE)[i], np.ones(30)[: len(x)]),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
