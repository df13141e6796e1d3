"""Activations at the ends of the number line, against answers that no kernel computed."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import each_way

F = tm.functional
CORNERS = [np.inf, -np.inf, np.nan, 3e38, -3e38, 1e4, -1e4]
GATED = [np.inf, np.nan, np.nan, 3e38, 0, 1e4, 0]
ANSWERS = {
    F.gelu: GATED,
    lambda x: F.gelu(x, "tanh"): GATED,
    F.silu: GATED,
    F.softplus: [np.inf, 0, np.nan, 3e38, 0, 1e4, 0],
    F.elu: [np.inf, -1, np.nan, 3e38, -1, 1e4, -1],
    F.sigmoid: [1, 0, np.nan, 1, 0, 1, 0],
    F.erf: [1, -1, np.nan, 1, -1, 1, -1],
}


@each_way
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_corners_alone_and_fused_with_a_bias(run, dtype):
    x = np.tile(np.array(CORNERS, dtype), (2, 5))  # long enough for a processor's vectors, and with a tail
    biases = [np.full(35, 1e-9 * (number + 1), dtype) for number in range(len(ANSWERS))]

    def model(x):
        return [function(given) for function, bias in zip(ANSWERS, biases, strict=True) for given in (x, x + bias)]

    results = run(tm.trace(model, (np.ones_like(x),), dynamic_shapes=({0: "rows"},)), x)
    for number, got in enumerate(results):
        np.testing.assert_allclose(got, np.tile(list(ANSWERS.values())[number // 2], (2, 5)), 1e-6, 1e-6)
