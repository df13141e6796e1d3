import math

import numpy as np
import pytest
import torch

from tests.aten.checks import adapted

ops = torch.ops.aten
SIZES = torch.cat([torch.logspace(-320, 300, 63, dtype=torch.float64), torch.linspace(0, 40, 161)])
POINTS = torch.cat([SIZES, -SIZES, torch.tensor([math.nan])])
NAMES = [
    "special_erfcx",
    "special_ndtri",
    "i0",
    "special_i0e",
    "special_i1",
    "special_i1e",
    "special_spherical_bessel_j0",
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", NAMES)
def test_every_value_is_near_torchs(name, dtype):
    points = POINTS.to(dtype)
    actual, expected = adapted(getattr(ops, name).default, points[~points.isinf()])
    info = torch.finfo(dtype)
    np.testing.assert_allclose(actual, expected, rtol=info.eps * 1000, atol=info.tiny)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_frexp_is_exact(dtype):
    for actual, expected in zip(*adapted(ops.frexp.Tensor, POINTS.to(dtype)), strict=True):
        np.testing.assert_array_equal(actual, expected)
