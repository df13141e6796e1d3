"""Quantised weights stay small on the frozen backend, and the arithmetic stays float32."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import on_frozen
from tests.models import weights
from tracedmodule.backends.onnx.session import Session
from tracedmodule.runtime.lowering import lower

F = tm.functional


def quantised(kind, width):
    """The operands of `quantized_linear`, with every stored value among them, and the floats that they stand for."""
    rng = np.random.default_rng(0)
    if kind == "int8":
        weight, scale = rng.integers(-128, 128, (21, width), dtype="i1"), weights(21, 1) / 100
        return (weight, scale, None), weight * scale.astype("f8")
    values, zero = rng.integers(0, 16, (21, 3, width // 3), dtype="u1"), rng.integers(0, 16, (21, 3), dtype="u1")
    scale, flat = weights(21, 3) / 10, values.reshape(21, width)
    floats = (values.astype("f8") - zero[..., None]) * scale[..., None]
    return (flat[:, ::2] + 16 * flat[:, 1::2], scale, zero), floats.reshape(21, width)


@pytest.mark.parametrize(
    ("kind", "width", "rows", "operator"),
    [
        ("int8", 96, (1,), "MatMulNBits"),
        ("int8", 256, (1, 1), "MatMulNBits"),
        ("int8", 96, (2, 9), "DequantizeLinear"),
        ("int8", 30, (1,), "DequantizeLinear"),
        ("int4", 96, (1,), "MatMulNBits"),
        ("int4", 48, (2, 9), "MatMulNBits"),
        ("int4", 30, (2,), "MatMul"),
    ],
)
def test_a_product_is_as_exact_as_in_float32(kind, width, rows, operator):
    (stored, floats), bias, x = quantised(kind, width), weights(21, seed=2), weights(*rows, width, seed=1)
    traced = tm.trace(lambda x: F.quantized_linear(x * 0.5, *stored, bias) * 2, (x,), dynamic_shapes=({},))
    np.testing.assert_allclose(on_frozen(traced, x), x @ floats.T + 2 * bias, 1e-5, 3e-5)
    proto, _ = Session(lower(traced.graph), frozen=True).model.proto()
    assert operator in [node.op_type for node in proto.graph.node]


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_no_rows_give_none_and_a_wrong_width_is_refused(kind):
    stored, _ = quantised(kind, 96)
    traced = tm.trace_module(lambda x: F.quantized_linear(x, *stored), weights(2, 96))
    assert on_frozen(traced, weights(0, 96)).shape == (0, 21)
    with pytest.raises(tm.GuardError):
        on_frozen(traced, weights(2, 95))


def test_a_weight_that_is_stored_transposed():
    (weight, scale, _), floats = quantised("int8", 96)
    by_columns, x = (weight.T.copy(), scale.T.copy()), weights(1, 96)
    traced = tm.trace(lambda x: F.quantized_linear(x, *map(F.transpose, by_columns)), (x,), dynamic_shapes=({},))
    np.testing.assert_allclose(on_frozen(traced, x), x @ floats.T, 1e-5, 3e-5)
