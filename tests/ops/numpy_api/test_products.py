"""The adapters of `numpy_api/products.py`, against NumPy."""

import numpy as np

from tests.against_numpy import check, each


@each(
    lambda x, t: (np.einsum("ij,kj", x, x), np.einsum("...j,ij->...i", t, x)),
    lambda x: (np.einsum("ii->i", x.T @ x), np.einsum("ba", x)),
    lambda x, t: (np.einsum("i...,i...", t, t), np.einsum("ij->", x), np.einsum("ij,ij,ij->i", x, x, x, optimize=True)),
    lambda x, t, v: (np.dot(x, v), x.dot(x.T), np.dot(t, v), np.dot(x, t.mT)),
    lambda x, t: (np.dot(2, x), np.inner(t, x), np.vdot(x, x)),
    lambda t, x: (np.tensordot(t, x, (2, 1)), np.tensordot(t, t, ([0, 2], [0, 2]))),
    lambda t, x: (np.tensordot(t, t[0]), np.tensordot(x, x, 0)),
    lambda x, v: (np.outer(x, v), np.kron(x, v), np.cross(x[:, :3], v[:3]), np.linalg.multi_dot([x, x.T, x])),
    lambda x, v: [np.convolve(x[:, 0], v[:4], mode) for mode in ("full", "same", "valid")],
    lambda z: [np.correlate(z[:, 0], z[0, :4], mode) for mode in ("full", "same", "valid")],
    lambda x, v: (np.cov(x.T, bias=True), np.cov(v), np.cov(v, v * v)),
    lambda x, v: (np.corrcoef(v, v**3), np.cov(np.vstack([x, v]), rowvar=False, ddof=0)),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
