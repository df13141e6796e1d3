"""The adapters of `numpy_api/linalg.py`, against NumPy."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import check, each


@each(
    lambda s, v, x: (np.linalg.inv(s), np.linalg.solve(s, v), np.linalg.solve(s, x.T)),
    lambda s: (np.linalg.det(s), np.linalg.slogdet(s)),
    lambda s: (np.linalg.cholesky(s @ s.T), np.linalg.cholesky(s @ s.T, upper=True)),
    lambda s: (np.linalg.qr(s).Q, np.linalg.qr(s, "r")),
    lambda x: (np.linalg.svd(x, False), np.linalg.svd(x, compute_uv=False)),
    lambda s: (np.linalg.eigh(s), np.linalg.eigvalsh(s, "U")),
    lambda x: (np.linalg.pinv(x), np.linalg.matrix_rank(x)),
    lambda s: (np.linalg.matrix_power(s, 5), np.linalg.matrix_power(s, -2)),
    lambda x, v: (np.linalg.lstsq(x.T, v), np.linalg.lstsq(x, x[:, :2], rcond=None)),
    lambda x: [np.linalg.norm(x, order, axis=1) for order in (None, 0, 1, 2, 3, np.inf, -np.inf)],
    lambda x: [np.linalg.norm(x, order, keepdims=True) for order in (None, "fro", "nuc", 1, -1, 2, np.inf)],
    lambda z, i: (np.linalg.norm(z), np.linalg.norm(i, axis=0)),
    lambda z: (np.linalg.vector_norm(z, ord=1), np.linalg.matrix_norm(z)),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)


@pytest.mark.parametrize("place", [0, 1])
def test_lstsq_refuses_infinities(place):
    operands = [np.eye(3, 2), np.ones(3)]
    traced = tm.trace_module(lambda a, b: np.linalg.lstsq(a, b)[0], *operands)
    operands[place][0] = np.inf
    with pytest.raises(tm.GuardError, match="must be finite"):
        traced(*operands)
