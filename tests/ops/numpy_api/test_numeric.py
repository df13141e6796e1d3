"""The adapters of `numpy_api/numeric.py`, against NumPy."""

import numpy as np

from tests.against_numpy import check, each


@each(
    lambda x, i: (np.where(x > 0, x, 0), np.where(i, 1, 0.5), np.where(x > 0, i, x), np.where(x > 0, len(x), i)),
    lambda x, i: (np.select([x > 1, x > 0], [x, 2], -1), np.choose(i % 2, [x, 0]), np.choose(i % 3, [1, 2, 3])),
    lambda x, i: (x.clip(0), np.clip(x, None, x[0]), i.clip(1.5, 3)),
    lambda x, i: (np.clip(i.astype("u1"), 0, 255), x.clip(max=len(x))),
    lambda x, i: (x.round(), np.round(x, 2), np.around(i * 7, -1), i.round()),
    lambda x: (round(x.sum()), np.sinc(x), np.polyval([1, 2], x)),
    lambda holes: (np.nan_to_num(holes), np.nan_to_num(holes / 0, nan=1, posinf=2)),
    lambda holes: (np.isposinf(holes / 0), np.isneginf(holes)),
    lambda holes: (np.isclose(holes, holes + 1e-6), np.isclose(holes, holes, equal_nan=True)),
    lambda i: np.isclose(i, 2, atol=1),
    lambda x, y: (np.allclose(x, y), np.allclose(x, x), np.array_equal(x, x)),
    lambda x, y: (np.array_equal(x, y), np.array_equal(x, y[0])),
    lambda x: (np.diff(x), np.diff(x, 2), np.diff(x > 0), np.diff(x, axis=0, prepend=0), np.diff(x, append=x[:, :1])),
    lambda x, v: (np.gradient(v), np.gradient(x, 0.5, axis=1), np.trapezoid(x)),
    lambda x, v: (np.trapezoid(x.T, v, axis=0), np.trapezoid(x, x)),
    lambda holes, v: (np.interp(holes, np.sort(v), v), np.interp(holes, [-1, 0, 1], [3, 4, 9], left=0, right=-1)),
    lambda x, i: (x.astype(np.result_type(x, i)), np.iscomplexobj(x), x.imag),
    lambda x: (x.item(1), x[0, 0].item(), x[0, :2].sum().tolist()),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
