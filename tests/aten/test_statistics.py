import math

import pytest
import torch

from tests.aten.programs import check_program

GAPS = torch.tensor([[2, math.nan, 1, 7], [math.nan] * 4, [3, 0, 5, 4]])


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles_follow_dynamic_sizes(interpolation):
    def program(a, x):
        return [
            a.quantile(x, torch.tensor([0, 0.3, 1]), 1, True, interpolation=interpolation),
            a.nanquantile(x, 0.5, 1, interpolation=interpolation),
            a.nanquantile(x, 0.7, interpolation=interpolation),
        ]

    check_program(program, (4, 5), (1, 1), GAPS)


def test_sums_and_spreads_follow_dynamic_sizes():
    def program(a, x):
        return {
            "gaps": (a.nansum(x, [1]), a.nanmean(x, [1]), a.count_nonzero(a.relu(x), [0])),
            "spreads": (a.std_mean(x, [0], False), a.aminmax(x, dim=1)),
            "areas": (a.trapezoid(x, dx=2), a.cumulative_trapezoid(x, a.cos(x), dim=0)),
        }

    check_program(program, (4, 5), (2, 1), GAPS)


@pytest.mark.parametrize("edge_order", [1, 2])
def test_gradient_with_even_and_uneven_spacing(edge_order):
    def program(a, x):
        places = a.cumsum(a.exp(a.select(x, 1, 0)), 0)
        uneven = a.gradient(x, spacing=[places], dim=[0], edge_order=edge_order)
        return a.gradient(x, spacing=0.5, edge_order=edge_order), uneven

    check_program(program, (4, 5), (7, 3))


def test_covariance_and_correlation():
    def program(a, x):
        weights = a.abs(a.select(x, 0, 0))
        return a.cov(x), a.cov(x, correction=2, aweights=weights), a.cov(weights), a.corrcoef(x)

    check_program(program, (3, 8), (5, 11))
