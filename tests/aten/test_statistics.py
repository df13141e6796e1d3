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
