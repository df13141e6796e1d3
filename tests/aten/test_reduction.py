import math

import pytest
import torch

from tests.aten.checks import check_op, check_shapes

ops = torch.ops.aten


def test_reductions_follow_dynamic_sizes():
    def model(x):
        return {
            "sums": (x.sum(), (x > 0).sum(1), x.mean(0, keepdim=True), x.prod(1), x.logsumexp(1)),
            "spread": (x.var(1), x.std(), torch.var_mean(x, 0, correction=0), x.norm(3, 1)),
            "extremes": (tuple(x.max(1)), x.amin((0, 1)), x.argmin(), (x > 0).all(0)),
            "scans": (x.cumsum(1), tuple(x.cummax(0)), x.logcumsumexp(1), x.diff(prepend=x[:, :1])),
        }

    check_shapes(model, (4, 5), (7, 3), (2, 70))


@pytest.mark.parametrize("op", [ops.max.dim, ops.min.dim, ops.cummax.default, ops.cummin.default], ids=str)
def test_indices_of_ties_and_nan(op):
    check_op(op, torch.tensor([[1, 3, 3, 1, 0, 0], [1, math.nan, 5, math.nan, 0, 5]]), 1)
    check_op(op, torch.tensor(2.0), 0)


def test_an_empty_list_is_every_axis_for_sum_and_none_for_any():
    check_op(ops.sum.dim_IntList, torch.ones(2, 3, dtype=torch.int8), [])
    check_op(ops.any.dims, torch.ones(2, 3, dtype=torch.uint8), [])


def test_logcumsumexp_keeps_early_terms_far_below_the_maximum():
    check_op(ops.logcumsumexp.default, torch.tensor([-math.inf, -2000, -2001, 0, 3]), 0, tolerance=1e-6)
