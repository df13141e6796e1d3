"""For some sizes of 0 or 1, torch's kernels leave their own rule. A trace must not answer by the rule there."""

import pytest
import torch

import tracedmodule as tm
from tests.aten.checks import check_shapes, randn

nn = torch.nn.functional

CASES = {
    "addmv": (lambda x: torch.addmv(torch.ones(1), x, x.sum(0)), (2, 3), (0, 3)),
    "var": (lambda x: x.var(correction=-1), (3,), (0,)),
    "cross_entropy": (lambda x: nn.cross_entropy(x, x), (2, 3), (2, 0)),
    "conv": (lambda x: nn.conv1d(x, x), (2, 3, 4), (2, 0, 4)),
    "antialias": (
        lambda x: nn.interpolate(x, (2, x.shape[3]), mode="bilinear", antialias=True),
        (1, 1, 4, 3),
        (1, 1, 4, 1),
    ),
    "pooling": (lambda x: nn.max_pool1d(x, 2, 1, 1, 2, return_indices=True), (2, 5), (2, 1)),
    "attention": (lambda x: nn.scaled_dot_product_attention(x, x[None], x[None]), (2, 3, 4), (0, 3, 4)),
    "bincount": (lambda x: torch.bincount(x.abs().long(), x), (3,), (0,)),
    "trapezoid": (lambda x: torch.trapezoid(x.long()), (2, 3), (2, 0)),
    "pixel_shuffle": (lambda x: nn.pixel_shuffle(x, 2), (2, 4, 3, 3), (0, 4, 3, 3)),
}


@pytest.mark.parametrize(("function", "ordinary", "degenerate"), CASES.values(), ids=CASES)
def test_a_size_that_torch_treats_apart_is_refused(function, ordinary, degenerate):
    traced = check_shapes(function, ordinary)
    with pytest.raises(tm.GuardError):
        traced(randn(*degenerate))
