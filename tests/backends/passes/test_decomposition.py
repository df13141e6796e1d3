"""An op that declares a decomposition runs everywhere with no kernel."""

from __future__ import annotations

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import weights
from tracedmodule.ops.dtypes import FLOAT
from tracedmodule.ops.kinds import Tensor
from tracedmodule.ops.table import OPS, Op

F, X = tm.functional, weights(3, 4)
WANT = 2 * np.sign(X) * np.maximum(np.abs(X) - 0.25, 0) + 1


def rule(x: Tensor, threshold: float = 0.5) -> Tensor:
    return x


@pytest.fixture
def traced(monkeypatch):
    shrink = Op("shrink", rule, accepts=FLOAT, decompose=lambda x, threshold: x - F.clip(x, -threshold, threshold))
    twice = Op("twice", rule, accepts=FLOAT, decompose=lambda x, threshold: shrink(x, threshold) * np.float32([2]))
    monkeypatch.setitem(OPS, "shrink", shrink)
    monkeypatch.setitem(OPS, "twice", twice)
    return tm.trace_module(lambda x: twice(x, 0.25) + 1, X)


@pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
def test_it_runs_on_every_backend_also_when_observed(traced, backend):
    assert "twice(" in str(traced.graph)
    module, seen = traced.with_backend(backend), []
    np.testing.assert_allclose(module(X), WANT, atol=1e-6)
    with tm.observe(None, lambda event, _: seen.append(event.outputs), scopes={"module"}, needs_outputs=True):
        module(X)
    np.testing.assert_allclose(seen[-1][0], WANT, atol=1e-6)


def test_it_exports(traced, tmp_path):
    import onnxruntime
    import torch

    x = torch.tensor(X, requires_grad=True)
    tm.to_torch(traced)(x).sum().backward()
    np.testing.assert_array_equal(x.grad, 2 * (np.abs(X) > 0.25))
    tm.to_onnx(traced, tmp_path / "model.onnx")
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": X})
    np.testing.assert_allclose(got, WANT, atol=1e-6)


def test_a_kernel_comes_before_the_decomposition(traced):
    tm.register_backend("tests.shrinking", fallback="numpy").kernel("shrink")(lambda x, threshold: x * 0)
    np.testing.assert_array_equal(traced.with_backend("tests.shrinking")(X), np.ones_like(X))
