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


BESSELS = [f"special_{kind}{order}" for kind in ("bessel_j", "bessel_y", "modified_bessel_k") for order in (0, 1)]


@pytest.mark.parametrize("name", [*BESSELS, "special_scaled_modified_bessel_k1", "special_ndtr", "special_log_ndtr"])
def test_bessel_and_normal_functions_on_both_sides_of_each_series(name):
    points = torch.cat([torch.linspace(-30, 30, 241), torch.logspace(-30, 3, 34)]).double()
    # Some of torch's own are good to only six digits.
    np.testing.assert_allclose(*adapted(getattr(ops, name).default, points), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("order", range(5))
def test_polygamma(order):
    points = torch.cat([torch.linspace(-20.3, 40, 100), torch.tensor([0, 1e-5, 1e8])]).double()
    np.testing.assert_allclose(*adapted(ops.polygamma.default, order, points), rtol=1e-8)


def test_zeta():
    powers, starts = torch.tensor([0.5, 1, 1.1, 2, 3, 7.5, 40]), torch.tensor([-30.25, -2, -0.7, 0, 0.1, 1, 50])
    np.testing.assert_allclose(*adapted(ops.special_zeta.default, powers.double()[:, None], starts.double()), rtol=1e-9)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
        *("hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"),
    ],
)
def test_polynomials_of_many_degrees(name):
    points, degrees = torch.linspace(-2, 2, 17).double()[:, None], torch.tensor([-1, 0, 1, 2, 5.5, 20]).double()
    np.testing.assert_allclose(*adapted(getattr(ops, f"special_{name}").default, points, degrees), 1e-9, 1e-9)
