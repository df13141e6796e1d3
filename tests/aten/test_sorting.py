import math

import pytest
import torch

from tests.aten.checks import check_op, check_shapes, randn

ops = torch.ops.aten
TIES = torch.tensor([[2, 1, 2, 1, 1, 3], [1, math.nan, 5, math.nan, 0, 5]])


def test_orders_follow_dynamic_sizes():
    def model(x):
        ordered = x.sort(1).values
        return {
            "order": (x.argsort(0, descending=True), tuple(x.topk(x.shape[1] // 2)), tuple(x.kthvalue(2))),
            "median": (x.median(), tuple(x.median(1))),
            "search": (torch.searchsorted(ordered, x * 2), torch.bucketize(x, ordered[0], right=True)),
            "distinct": x.round().unique(return_inverse=True, return_counts=True),
            "counts": (x.abs().long().flatten().bincount(), x.histc(4)),
        }

    check_shapes(model, (4, 5), (7, 4), (2, 9))


@pytest.mark.parametrize("op", [ops.median.dim, ops.nanmedian.dim], ids=str)
def test_medians_of_ties_and_nan(op):
    check_op(op, TIES, 1)
    check_op(op.overloadpacket.default, TIES[:0])


@pytest.mark.parametrize("descending", [False, True])
def test_a_stable_sort_keeps_ties_in_order(descending):
    check_op(ops.sort.stable, TIES, stable=True, descending=descending)


@pytest.mark.parametrize("right", [False, True])
def test_searching_rows_with_ties(right):
    check_op(ops.searchsorted.Tensor, randn(3, 9).round().sort().values, randn(3, 5).round(), right=right)


def test_distinct_rows():
    check_op(ops.unique_dim.default, (randn(12, 2) > 0).long(), 0, True, True, True)


def test_histograms_and_combinations_follow_the_length():
    def model(x):
        by_edges = torch.histogram(x, torch.tensor([-1.0, 0.0, 0.5]), weight=x.abs(), density=True)
        return *torch.histogram(x, 4), *by_edges, torch.combinations(x, 3), torch.combinations(x, 2, True)

    check_shapes(model, (6,), (11,))
