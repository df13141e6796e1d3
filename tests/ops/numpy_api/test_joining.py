"""The adapters of `numpy_api/joining.py`, against NumPy."""

import numpy as np

from tests.against_numpy import check, each


@each(
    lambda x, i: (np.concatenate([x, i]), np.concatenate((x, x), None)),
    lambda x, i: (np.concatenate([x, i], -1, dtype="f8"), np.stack([x, i], 1)),
    lambda x, v: (np.vstack([x, v]), np.hstack([x, x]), np.hstack([v, 1, len(x)])),
    lambda x, v: (np.dstack([x, x]), np.column_stack([v, x.T])),
    lambda x, v: (np.block([[x, x], [v, v]]), np.append(x, v), np.append(x, [v], 0)),
    lambda x, v: (np.insert(x, 1, 5, 1), np.insert(x, 0, v, 0)),
    lambda x: (np.split(x, 3, 1), np.split(x, [1, -1], axis=-1), np.array_split(x, 3)),
    lambda x: (np.hsplit(x, 2), np.split(x, [len(x) // 2])),
    lambda x, v: (np.c_[x, np.ones(len(x))], np.c_[v, v], np.r_[v, 0, v], np.r_[x, x], np.r_[0, v.argmax(), 1:4]),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
