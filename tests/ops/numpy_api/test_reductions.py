"""The adapters of `numpy_api/reductions.py`, against NumPy."""

import numpy as np

from tests.against_numpy import check, each


@each(
    lambda t: (t.sum(), t.sum(0), t.prod((0, -1)), t.max(1, keepdims=True)),
    lambda t: (np.min(t, ()), t.mean((1, 2)), np.ptp(t, -1)),
    lambda i: (i.sum(), i.astype("u1").sum(0), (i > 2).sum(1), i.mean()),
    lambda i: (i.std(1), i.cumsum(), i.sum(dtype="f4"), i.any(0)),
    lambda x: (x.sum().sum(-1), x.sum().argmax(0), x.sum().cumsum(0), np.pad(x.sum(), 1)),
    lambda x: (x.argmax(), x.argmin(1), x.argmax(0, keepdims=True)),
    lambda x: (x.cumprod(1), np.count_nonzero(x > 0), (x > -1).all(1)),
    lambda x: (x.var(), x.std(1, ddof=1), np.var(x, 1, keepdims=True, correction=2)),
    lambda x: (x.mean(dtype="f8"), np.count_nonzero(x, 0)),
    lambda x: (x.sum(1, where=x > 0), x.max(0, initial=0.5)),
    lambda x: (x.min(1, where=x > 0, initial=9), x[x > 9].max(initial=-1)),
    lambda x: (x.mean(1, where=x > -1), x.std(where=x > 0)),
    lambda x: (x.prod(initial=2), x.sum(0, out=np.zeros(x.shape[1], "f4"))),
    lambda x, v: (np.average(x), np.average(x, 1, abs(v)), np.average(x, 0, weights=abs(x), keepdims=True)),
    lambda holes: (np.nansum(holes, 0), np.nanprod(holes), np.nanmean(holes, 0), np.nanmax(holes, 0), np.nanmin(holes)),
    lambda holes: (np.nanvar(holes, 0, ddof=1), np.nanstd(holes), np.nanargmax(holes)),
    lambda holes: (np.nancumsum(holes, 1), holes.max(0)),
    lambda x, y: (np.sum([x, y], axis=0), np.mean([x, y * 2], 0)),
    lambda x, y: (np.max([x.sum(), y.sum()]), x.reshape(np.prod(x.shape))),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)
