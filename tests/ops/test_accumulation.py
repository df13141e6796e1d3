"""Long sums give their original's answer: exact for torch and MegEngine, and with NumPy's drift for NumPy."""

import tracemalloc

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.compat.megengine.adapters.registry import FUNCTIONS
from tracedmodule.ops import accumulation

LONG = np.where(np.random.default_rng(0).random((250_000, 3)) < 0.6, 0.7, 0.9).astype("float32")
SHORT = LONG[:40]


def assert_near(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    assert abs(got - want).max() <= tolerance * abs(want).max()


@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "cumsum"])
def test_no_drift_in_any_layout(name, backend):
    pytest.importorskip(backend)
    for axis, x in ((0, LONG), (1, LONG.T), (1, LONG.T.copy())):
        traced = tm.trace_module(lambda x, axis=axis: getattr(accumulation, name)(x, axis), SHORT)
        assert_near(traced.with_backend(backend)(x), getattr(x.astype("float64"), name)(axis))


def test_a_short_sum_gets_no_casts():
    traced = tm.trace(lambda x: accumulation.mean(x, 0), (SHORT,), {}, dynamic_shapes={"x": ()})
    assert "astype" not in str(traced.graph)


@pytest.mark.parametrize("name", ["sum", "mean", "var"])
def test_no_copy_in_double_precision_is_made(name):
    traced = tm.trace_module(lambda x: getattr(accumulation, name)(x, 0), SHORT)
    tracemalloc.start()
    try:
        traced(LONG)
        assert tracemalloc.get_traced_memory()[1] < LONG.nbytes
    finally:
        tracemalloc.stop()


def test_a_torch_model_gets_torchs_answers():
    torch = pytest.importorskip("torch")
    nnf = torch.nn.functional

    def model(x):
        sums = x.sum(0), x.T.mean(1), x.std(0), x.nansum(0), torch.einsum("ij->j", x), x.half().mean(0).float()
        scans = x.cumsum(0), x.cumsum(0).sin(), (1 + x * 1e-6).cumprod(0)
        layers = nnf.adaptive_avg_pool1d(x.T[None], 1), nnf.instance_norm(x.T[None]), x.logsumexp(0), x.log_softmax(0)
        return *sums, *scans, *layers, x[:2].index_add(0, (x[:, 0] > 0.8).long(), x)

    traced = tm.loads(tm.dumps(tm.trace_module(model, torch.tensor(SHORT))))
    for got, want in zip(traced(LONG), model(torch.tensor(LONG)), strict=True):
        assert_near(got, want.numpy())


def test_a_megengine_model_does_not_drift():
    exact = LONG.astype("float64")
    for name in ("sum", "mean", "var", "std"):
        assert_near(FUNCTIONS[name](LONG, 0).value, getattr(exact, name)(0))
    assert_near(FUNCTIONS["softmax"](LONG, 0).value, np.exp(exact) / np.exp(exact).sum(0))


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_a_numpy_model_keeps_numpys_drift(backend):
    pytest.importorskip(backend)

    def model(x):
        return x.sum(0), np.mean(x, 0), x.std(0), np.cumsum(x, 0), np.nanmean(x, 0), x.sum()

    assert abs(LONG.mean(0) - LONG.mean(0, "float64")).max() > 1e-3
    for got, want in zip(tm.trace_module(model, SHORT).with_backend(backend)(LONG), model(LONG), strict=True):
        assert_near(got, want)


@pytest.mark.parametrize("model", [lambda x: x.sum(0), lambda x: x.cumsum(0), lambda x: x.var(0)])
def test_a_sum_that_stalls_in_numpys_float16_is_refused(model):
    traced = tm.trace_module(model, SHORT.astype("float16"))
    with pytest.raises(tm.GuardError, match=r"dtype=np\.float32"):
        traced(LONG[:5000].astype("float16"))


def test_float16_along_the_last_axis_has_no_such_limit():
    x = LONG[:5000].T.astype("float16", order="C")
    assert_near(tm.trace_module(lambda x: x.sum(1), x[:, :40].copy())(x), x.sum(1), 1e-3)
