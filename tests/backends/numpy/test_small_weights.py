import numpy as np
import pytest

from tracedmodule import functional as F
from tracedmodule.backends.numpy import small_weights
from tracedmodule.ops import dtypes


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("finite", [True, False])
def test_every_half_is_widened_exactly(name, finite):
    halves = np.arange(2**16, dtype="u2").view(dtypes.from_name(name))
    with np.errstate(invalid="ignore"):
        halves = halves[np.isfinite(halves)] if finite else halves
        np.testing.assert_array_equal(F.quantized_linear(np.ones(1, "f4"), halves[:, None]), halves.astype("f4"))


@pytest.mark.parametrize("rows", [1, 3, 20])
@pytest.mark.parametrize("order", "CF")
def test_uneven_blocks_make_up_the_whole_product(rows, order, monkeypatch):
    monkeypatch.setattr(small_weights, "_SMALL_BLOCK", 100)
    monkeypatch.setattr(small_weights, "_LARGE_BLOCK", 170)
    monkeypatch.setattr(small_weights, "product_shares", lambda multiplications: 2)
    rng = np.random.default_rng(rows)
    x, scale = rng.standard_normal((rows, 24)), rng.random((11, 3))
    packed, zero = rng.integers(0, 256, (11, 12), "u1").copy(order), rng.integers(0, 256, (11, 3), "u1")
    values = np.dstack([packed % 16, packed // 16]).reshape(11, 24).astype("i1").copy(order)
    np.testing.assert_allclose(F.quantized_linear(x, values, scale[:, :1]), x @ (values * scale[:, :1]).T)
    weight = (values.astype(float) - zero.repeat(8, 1)) * scale.repeat(8, 1)
    np.testing.assert_allclose(F.quantized_linear(x, packed, scale, zero), x @ weight.T)
