import ml_dtypes
import numpy as np
import pytest

from tracedmodule.runtime.comparison import difference


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("c8", 1e-4), ("f2", 1e-2), (ml_dtypes.bfloat16, 5e-2)])
@pytest.mark.parametrize("largest", [0.25, 100])
def test_the_tolerance_scales_with_the_largest_value_above_one(dtype, tolerance, largest):
    allowed, want = tolerance * max(1, largest), np.array([0, largest, np.inf, np.nan], dtype)
    near, far = (want + np.array([share * allowed, 0, 0, 0], dtype) for share in (0.9, 1.1))
    assert difference(near, want) is None and difference(far, want, tolerance * 2) is None
    assert difference(far, want).startswith("output is off by")


@pytest.mark.parametrize(
    ("got", "want", "message"),
    [
        (np.ones(2, "f4"), np.ones(2), "output is float32[2], not float64[2]"),
        (np.ones(1), np.ones(()), "output is float64[1], not float64[]"),
        ({"a": [np.array([10**9 + 1])]}, {"a": [np.array([10**9])]}, "output['a'][0] differs in 1 of 1 elements"),
        (np.array([np.inf]), np.array([-np.inf]), "output is NaN or infinite in different places"),
        (np.array([np.nan]), np.array([1.0]), "output is NaN or infinite in different places"),
        ((np.ones(1), None), (np.ones(1), np.ones(1)), "output[1] is None, not a tensor"),
        ([3], [3, 4], "output is a sequence of 1, not a sequence of 2"),
    ],
)
def test_everything_else_must_be_equal(got, want, message):
    assert difference(got, want) == message


def test_a_tolerance_of_nan_admits_nothing():
    assert "is off by 1" in difference(np.zeros(2), np.ones(2), float("nan"))
